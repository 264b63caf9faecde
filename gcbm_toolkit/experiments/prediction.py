"""Predict a file of any length, part by part, over all cores."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

import numpy as np

from gcbm_toolkit import registry
from gcbm_toolkit.core.dataset import ReadOptions, Records
from gcbm_toolkit.core.files import csv_text
from gcbm_toolkit.core.isolation import isolated
from gcbm_toolkit.data.load import read_records
from gcbm_toolkit.model.fitted import Model
from gcbm_toolkit.model.storage import read_model

_MOST_NAMED = 10


@dataclass
class Tally:
    """Counts over some rows, and the first few rows of each kind by name."""

    rows: int = 0
    errors: int = 0
    unfamiliar: int = 0
    first_errors: list[str] = field(default_factory=list)
    first_unfamiliar: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.errors += other.errors
        self.unfamiliar += other.unfamiliar
        self.first_errors = (self.first_errors + other.first_errors)[:_MOST_NAMED]
        self.first_unfamiliar = (self.first_unfamiliar + other.first_unfamiliar)[:_MOST_NAMED]
        self.notes = list(dict.fromkeys(self.notes + other.notes))


def output_columns(model: Model, flag: bool) -> list[str]:
    columns = []
    for task in model.tasks:
        tag = f"_{task.name}" if len(model.tasks) > 1 else ""
        columns += [f"prediction{tag}", *(f"p{tag}_{name}" for name in task.classes)]
    return [*columns, "coverage", "error", *(["unfamiliar"] if flag else [])]


def predict_file(
    model_path: Path, path: Path, options: ReadOptions, jobs: int, device: str = "auto", flag: bool = False
) -> Iterator[tuple[str, Tally]]:
    """CSV text in input order, header first. Only a few parts are in memory at a time."""
    stamp = (model_path.resolve(), model_path.stat().st_mtime_ns)
    parts = read_records(path, options)
    head = list(islice(parts, 3))
    own = output_columns(_loaded(*stamp), flag)
    yield csv_text([[*(f"input_{name}" if name in own else name for name in head[0].columns), *own]]), Tally()
    settings = (stamp, registry.local_components(), device, flag)
    if jobs == 1 or len(head) < 3:
        yield from (_predict_part(part, *settings) for part in chain(head, parts))
        return
    from joblib.externals.loky import ProcessPoolExecutor

    with ProcessPoolExecutor(jobs, env={"OMP_NUM_THREADS": "1"}) as pool:
        pending: deque = deque()
        for part in chain(head, parts):
            pending.append(pool.submit(_predict_part, part, *settings))
            if len(pending) > 2 * jobs:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


@lru_cache(maxsize=1)
def _loaded(path: Path, modified: int) -> Model:
    return read_model(path)


def _predict_part(part: Records, stamp: tuple[Path, int], plugins: dict, device: str, flag: bool) -> tuple[str, Tally]:
    registry.adopt(plugins)
    model = _loaded(*stamp)
    graphs, faults = part.parse()
    columns: list[list] = []
    strange = np.zeros(0, dtype=bool)
    if len(graphs):
        graphs = model.familiarity.adapt(graphs)
        with isolated(model.config.has_network):
            for task, scores in zip(model.tasks, model.scores(graphs, device), strict=True):
                columns.append(np.array(task.classes)[task.decide(scores)].tolist())
                columns += task.probabilities(scores).round(10).T.tolist()
        coverage = model.familiarity.coverage(graphs)
        strange = model.familiarity.unfamiliar(coverage)
        columns += [coverage.round(4).tolist(), [""] * len(graphs), *([strange.astype(int).tolist()] if flag else [])]
    answers, names = zip(*columns, strict=True), output_columns(model, flag)
    rows = [
        [*cells, *([faults[index] if name == "error" else "" for name in names] if index in faults else next(answers))]
        for index, cells in enumerate(part.cells)
    ]
    usable = np.delete(part.places, list(faults))
    return csv_text(rows), Tally(
        len(rows),
        len(faults),
        int(strange.sum()),
        [f"{part.unit} {part.places[index]} ({faults[index]})" for index in sorted(faults)[:_MOST_NAMED]],
        [f"{part.unit} {place}" for place in usable[strange][:_MOST_NAMED]],
        part.notes,
    )
