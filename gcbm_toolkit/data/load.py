"""From a name or path to a `Dataset`."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_toolkit import registry
from gcbm_toolkit.core.dataset import Dataset, ReadOptions, Records, Task
from gcbm_toolkit.core.graphs import GraphSet, concatenate
from gcbm_toolkit.data.labels import label_columns, make_task
from gcbm_toolkit.data.sources import locate
from gcbm_toolkit.data.text import suffix_of
from gcbm_toolkit.errors import DataError, PluginError, listing

log = logging.getLogger(__name__)

_ID_NAMES = (r"(.*[\W_])?id", r"(.*[\W_])?(name|title)|compound|graph|file|.*_[sc]id")


def load_dataset(source: str | Path, label: str | list[str] | None = None, **options: Any) -> Dataset:
    """Read a data set by name or path. `options` are the fields of `ReadOptions`, such as `threshold`."""
    labels = (label,) if isinstance(label, str) else tuple(label or ())
    return read_dataset(source, ReadOptions(labels=labels, **options))


def read_records(path: Path, options: ReadOptions) -> Iterator[Records]:
    reader = registry.readers.get(options.reader or _reader_for(path))()
    empty = True
    for records in reader.read(path, options):
        empty = empty and not records.cells
        yield records
    if empty:
        raise DataError(f"{path} has no rows of data.")


def _reader_for(path: Path) -> str:
    if path.is_dir():
        return "graphml" if any(suffix_of(file) == ".graphml" for file in path.iterdir()) else "tu"
    if path.name.lower().endswith(("_a.txt", "_graph_indicator.txt")):
        raise DataError(f"{path} is one file of a TU data set. Pass its folder.")
    known: list[str] = []
    for name in dict.fromkeys([*registry.readers.builtin, *registry.readers.names()]):
        try:
            suffixes = registry.readers.get(name).suffixes
        except PluginError as error:
            log.warning(str(error))
            continue
        if suffix_of(path) in suffixes:
            return name
        known += suffixes
    raise DataError(
        f"Can't tell what kind of file {path} is. Save it as one of {listing(known, 30)}, or pass --reader."
    )


def read_dataset(source: str | Path, options: ReadOptions, labels_optional: bool = False) -> Dataset:
    """Read everything. With `labels_optional`, use those of `options.labels` that exist and keep rows with none."""
    path = locate(source)
    parts = list(read_records(path, options))
    first, sets, faults = parts[0], [], {}
    cells: list[list[str]] = []
    for part in parts:
        graphs, part_faults = part.parse()
        sets.append(graphs)
        faults.update({len(cells) + index: cause for index, cause in part_faults.items()})
        cells += part.cells
    places = [f"{part.unit} {number}" for part in parts for number in part.places]
    rows = np.array([row for row in range(len(cells)) if row not in faults], dtype=np.int64)
    columns = {name: [cells[row][place] for row in rows] for place, name in enumerate(first.columns)}
    name = re.sub(r"\.\w+(\.gz)?$", "", path.name) if path.is_file() else path.resolve().name
    dataset = Dataset(
        name, _renamed(concatenate(sets), options.node_names), [], _ids(columns, rows), rows, columns,
        [places[row] for row in rows], options=options, no_labels=first.no_labels,
    )  # fmt: skip

    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    if labels_optional:
        present = tuple(label for label in options.labels if label.casefold() in map(str.casefold, columns))
        dataset = replace(dataset, options=replace(options, labels=present))
    if len(rows) and (dataset.options.labels or not labels_optional):
        try:
            dataset = _with_tasks(dataset, first, None if labels_optional else faults)
        except DataError as error:
            if not labels_optional:
                raise DataError(f"{path}: {error}") from error
            notes.append(f"The labels of {path} go unused. {error}")
    for task in dataset.tasks if len(dataset) > 2 and not labels_optional else []:
        if lone := [name for name, size in task.counts().items() if size == 1]:
            notes.append(f"In {task.name!r}, {listing(map(repr, lone))} occurs only once. Is it a class, or a slip?")
    skipped = [(places[row], cause) for row, cause in sorted(faults.items())]
    causes = listing((f"{place} ({cause})" for place, cause in skipped), 10)
    if not len(dataset):
        raise DataError(f"{path} has no usable row: {causes}.")
    if skipped:
        notes.append(f"Skipped {len(skipped)} of {len(cells)} rows: {causes}.")
    for note in notes:
        log.warning(note)
    return replace(dataset, skipped=skipped, notes=notes)


def _with_tasks(dataset: Dataset, source: Records, faults: dict[int, str] | None) -> Dataset:
    """Add the tasks, and move the rows that have no class in any of them to `faults`, if given."""
    options = dataset.options
    names = label_columns(dataset.columns, source.reserved, options)
    if not names:
        if options.threshold or options.positive:
            raise DataError("--threshold and --positive need a column of labels. Name one with --label.")
        return dataset
    if not options.labels and len(set(source.columns) - set(source.reserved)) > 1:
        log.info(f"Labels come from the column {names[0]!r}.")
    made: list[tuple[Task, dict[int, str]]] = [make_task(name, dataset.columns, source, options) for name in names]
    dataset = replace(dataset, tasks=[task for task, _ in made], options=replace(options, labels=tuple(names)))
    if faults is None:
        return dataset
    usable = np.any([task.y >= 0 for task, _ in made], axis=0)
    for index in np.flatnonzero(~usable).tolist():
        faults[int(dataset.rows[index])] = made[0][1][index] if len(made) == 1 else "no label in any task"
    return dataset if usable.all() else dataset.take(np.flatnonzero(usable))


def _ids(columns: dict[str, list[str]], rows: np.ndarray) -> list[str]:
    """The file's own identifiers, or else row numbers from 1."""
    named = (cells for pattern in _ID_NAMES for name, cells in columns.items() if re.fullmatch(pattern, name, re.I))
    given = next((cells for cells in named if 2 * len(set(cells)) > len(cells)), [""] * len(rows))
    return [cell.strip() or str(row + 1) for cell, row in zip(given, rows, strict=True)]


def _renamed(graphs: GraphSet, names: dict[str, str]) -> GraphSet:
    if not names:
        return graphs
    return replace(graphs, node_labels=replace(graphs.node_labels, names={**graphs.node_labels.names, **names}))
