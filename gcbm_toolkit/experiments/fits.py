"""Run many fits as jobs, extracting once per data set and labelling once per fold."""

from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, islice, zip_longest

import numpy as np

from gcbm_toolkit import registry
from gcbm_toolkit.core.bundle import Bundle, prefixed, under
from gcbm_toolkit.core.concepts import ConceptTable
from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.dataset import Task
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.core.hashing import fingerprint
from gcbm_toolkit.experiments.jobs import Job, Runner, code_digest
from gcbm_toolkit.model.baselines import reads_table
from gcbm_toolkit.model.fit import Fit, Plan, can_stack, fit_tasks
from gcbm_toolkit.model.fitted import TaskModel
from gcbm_toolkit.model.labelling import ConceptLabels, extraction_settings, label_concepts, labelling_settings
from gcbm_toolkit.model.scorers import extraction_for


class Tables:
    """The tables of counts of one set of graphs, each made when first needed."""

    def __init__(self, graphs: GraphSet) -> None:
        self.graphs = graphs
        self._made: dict[str, ConceptTable] = {}

    @cached_property
    def digest(self) -> str:
        """Covers the molecules too: a plugin may read what the graphs drop, such as stereochemistry."""
        return fingerprint(self.graphs.fingerprint, np.frombuffer(b"".join(self.graphs.packed_molecules), np.uint8))

    def __getitem__(self, config: Config) -> ConceptTable:
        key = repr(extraction_settings(config))
        if key not in self._made:
            self._made[key] = extraction_for(config).table(self.graphs)
        return self._made[key]


@dataclass(frozen=True, eq=False)
class Request:
    """One fit, and the rows to test it on."""

    config: Config
    task: Task
    plan: Plan
    test: np.ndarray

    @cached_property
    def labelling_key(self) -> str:
        rows, code = self.plan.select, code_digest(self.config, ("extractor", "selector", "embedder"))
        return fingerprint(code, labelling_settings(self.config), rows, self.task.y[rows])

    @cached_property
    def key(self) -> str:
        task, code = self.task, code_digest(self.config, tuple(registry.REGISTRIES))
        rows = (*vars(self.plan).values(), self.test)
        return fingerprint(code, self.config.model_dump_json(), task.name, task.classes, task.positive, task.y, *rows)


# Runs in the worker on a new model, its request, the graphs, their concept labels and the device.
Finish = Callable[[TaskModel, Request, GraphSet, ConceptLabels | None, str], Bundle]


def run_fits(
    tables: Tables, requests: list[Request], finish: Finish, runner: Runner, keep_going: bool = False
) -> list[Callable[[], Bundle]]:
    """Fit each request. Returns for each a function that loads what `finish` made of it, or raises its failure."""
    graphs = tables.graphs
    stacks = [
        (fingerprint(tables.digest, *(request.key for request in stack), finish.__name__, runner.device), stack)
        for stack in _stacks(requests, runner.stack)
    ]
    waiting = {key: stack for key, stack in stacks if not runner.finished(key)}
    labelling_keys = {
        key: {request: fingerprint(tables.digest, request.labelling_key) for request in stack}
        for key, stack in waiting.items()
        if stack[0].config.model == "bottleneck"
    }

    def table_for(key: str) -> ConceptTable | None:
        try:
            return tables[waiting[key][0].config]
        except Exception as error:
            if not keep_going:
                raise
            runner.failures[key] = error
            return None

    labelling = [
        Job(label_key, _label, (graphs, table), partial(tuple, [request]), _needs_torch(request.config))
        for key, label_keys in labelling_keys.items()
        for request, label_key in label_keys.items()
        if not runner.finished(label_key) and (table := table_for(key))
    ]
    runner.run(labelling, "Choosing concepts", keep_going)

    def arguments(key: str) -> tuple:
        labels = [runner.result(label_key) for label_key in labelling_keys.get(key, {}).values()]
        return waiting[key], labels, finish, runner.device

    fitting = []
    for key, stack in waiting.items():
        table = table_for(key) if reads_table(stack[0].config, graphs) else None
        for label_key in labelling_keys.get(key, {}).values():
            if label_key in runner.failures:
                runner.failures[key] = runner.failures[label_key]
        if key not in runner.failures:
            fitting.append(Job(key, _fit, (graphs, table), partial(arguments, key), stack[0].config.has_network))
    runner.run(fitting, "Fitting", keep_going)
    return [partial(_result, runner, key, place) for key, stack in stacks for place in range(len(stack))]


def _stacks(requests: list[Request], most: int) -> Iterator[list[Request]]:
    """The requests in order, cut into jobs. Stacking changes rounding, so the cuts ignore what has finished."""
    for config, alike in groupby(requests, lambda request: request.config):
        while stack := list(islice(alike, most if most > 1 and can_stack(config) else 1)):
            yield stack


def _result(runner: Runner, key: str, place: int) -> Bundle:
    whole = runner.result(key)
    return Bundle(whole.values["fits"][place], under(str(place), whole.arrays))


def _needs_torch(config: Config) -> bool:
    return config.has_network or config.uses_torch_embedder


def _label(graphs: GraphSet, table: ConceptTable, request: Request) -> Bundle:
    rows = request.plan.select
    return label_concepts(request.config, graphs, table, rows, request.task.y[rows]).to_bundle()


def _fit(
    graphs: GraphSet, table: ConceptTable | None, stack: list[Request], saved: list[Bundle], finish: Finish, device: str
) -> Bundle:
    pairs = list(zip_longest(stack, map(ConceptLabels.from_bundle, saved)))
    fits = [Fit(request.task, request.plan, labels or table) for request, labels in pairs]
    models = fit_tasks(stack[0].config, graphs, fits, device)
    results = [
        finish(model, request, graphs, labels, device) for model, (request, labels) in zip(models, pairs, strict=True)
    ]
    arrays = ChainMap(*(prefixed(str(place), result.arrays) for place, result in enumerate(results)))
    return Bundle({"fits": [result.values for result in results]}, dict(arrays))
