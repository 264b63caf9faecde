"""Run many fits as jobs, extracting once per data set and labelling once per fold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gcbm_toolkit import registry
from gcbm_toolkit.core.bundle import Bundle
from gcbm_toolkit.core.concepts import ConceptTable
from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.dataset import Task
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.core.hashing import fingerprint
from gcbm_toolkit.experiments.jobs import Job, Runner, code_digest
from gcbm_toolkit.model.baselines import reads_table
from gcbm_toolkit.model.fit import Plan, fit_task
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
) -> list[str]:
    """Fit each request and return the keys under which `runner` holds what `finish` made of it."""
    graphs = tables.graphs
    keys = [fingerprint(tables.digest, request.key, finish.__name__, runner.device) for request in requests]
    waiting = {key: request for key, request in zip(keys, requests, strict=True) if not runner.finished(key)}
    labelling_keys = {
        key: fingerprint(tables.digest, request.labelling_key)
        for key, request in waiting.items()
        if request.config.model == "bottleneck"
    }

    def table_for(key: str) -> ConceptTable | None:
        try:
            return tables[waiting[key].config]
        except Exception as error:
            if not keep_going:
                raise
            runner.failures[key] = error
            return None

    labelling = [
        Job(label_key, _label, (graphs, table), partial(tuple, [waiting[key]]), _needs_torch(waiting[key].config))
        for key, label_key in labelling_keys.items()
        if not runner.finished(label_key) and (table := table_for(key))
    ]
    runner.run(labelling, "Choosing concepts", keep_going)

    def arguments(key: str) -> tuple:
        labels = runner.result(labelling_keys[key]) if key in labelling_keys else None
        return waiting[key], labels, finish, runner.device

    fitting = []
    for key, request in waiting.items():
        table = table_for(key) if reads_table(request.config, graphs) else None
        if labelling_keys.get(key) in runner.failures:
            runner.failures[key] = runner.failures[labelling_keys[key]]
        if key not in runner.failures:
            fitting.append(Job(key, _fit, (graphs, table), partial(arguments, key), request.config.has_network))
    runner.run(fitting, "Fitting", keep_going)
    return keys


def _needs_torch(config: Config) -> bool:
    return config.has_network or config.uses_torch_embedder


def _label(graphs: GraphSet, table: ConceptTable, request: Request) -> Bundle:
    rows = request.plan.select
    return label_concepts(request.config, graphs, table, rows, request.task.y[rows]).to_bundle()


def _fit(
    graphs: GraphSet, table: ConceptTable | None, request: Request, saved: Bundle | None, finish: Finish, device: str
) -> Bundle:
    labels = ConceptLabels.from_bundle(saved) if saved else None
    model = fit_task(request.config, graphs, request.task, request.plan, labels or table, device)
    return finish(model, request, graphs, labels, device)
