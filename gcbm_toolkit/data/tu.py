"""The TUDataset text format (Morris et al. 2020)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gcbm_toolkit.core.contracts import Reader
from gcbm_toolkit.core.dataset import ReadOptions, Records, already_parsed
from gcbm_toolkit.core.graphs import GraphSet, Labels
from gcbm_toolkit.core.limits import GRAPH_NODES
from gcbm_toolkit.data.cells import plain_label
from gcbm_toolkit.data.raw_graphs import UNUSED_ATTRIBUTES, binned
from gcbm_toolkit.data.tu_files import TUFiles
from gcbm_toolkit.errors import DataError


class TUReader(Reader):
    """A folder or zip of NAME_A.txt, NAME_graph_indicator.txt and the optional label files."""

    suffixes = (".zip",)

    def read(self, path: Path, options: ReadOptions) -> Iterator[Records]:
        files, notes = TUFiles(path), []
        owners = _ids(files, "graph_indicator", 1)[:, 0]
        if not len(owners):
            raise DataError(f"{files.name('graph_indicator')} is empty.")
        columns, cells = _graph_columns(files, owners)
        sizes = np.bincount(owners, minlength=len(cells))
        GRAPH_NODES.check(sizes.max(), f"Graph {sizes.argmax() + 1} of {path}")
        sources, targets = _arcs(files, owners)
        if loops := int((sources == targets).sum()):
            notes.append(f"Dropped {loops} self-loops in {files.name('A')}.")

        names = files.label_names()
        nodes = _rows_for(files, "node_labels", len(owners), "nodes") if files.has("node_labels") else None
        if options.bin_attributes:
            bins = binned(_rows_for(files, "node_attributes", len(owners), "nodes", float), options.bin_attributes)
            nodes = bins if nodes is None else np.hstack([nodes, bins])
        elif files.has("node_attributes"):
            notes.append(UNUSED_ATTRIBUTES)
        node_labels = None if nodes is None else _labels(nodes, names["node"])
        edge_labels = None
        if files.has("edge_labels"):
            edge_labels = _labels(_rows_for(files, "edge_labels", len(sources), "edge lines"), names["edge"])

        if (np.diff(owners) < 0).any():
            order = np.argsort(owners, kind="stable")
            renumbered = np.argsort(order)
            sources, targets = renumbered[sources], renumbered[targets]
            node_labels = node_labels and node_labels.take(order)
        graphs = GraphSet.from_edges(sizes[sizes > 0], sources, targets, node_labels, edge_labels)
        faults = dict.fromkeys(np.flatnonzero(sizes == 0).tolist(), "no nodes")
        no_labels = f"it has no {files.name('graph_labels')}"
        if files.has("graph_attributes"):
            no_labels += "; its graph attributes can be made classes with --label attribute --threshold '>VALUE'"
        yield Records(
            columns,
            cells,
            list(range(1, len(cells) + 1)),
            partial(already_parsed, graphs, faults),
            unit="graph",
            reserved=tuple(column for column in columns if not column.startswith("label")),
            notes=notes,
            no_labels=no_labels,
            benchmark=True,
        )


def _ids(files: TUFiles, part: str, columns: int) -> np.ndarray:
    """A file of ids, counted from 0."""
    ids = files.table(part, np.int32, columns)
    if ids.min(initial=1) < 1:
        row = np.flatnonzero((ids < 1).any(axis=1))[0]
        raise DataError(f"{files.line_of(part, row)}: found the id {ids[row].min()}, but TU ids start at 1.")
    ids -= 1
    return ids


def _arcs(files: TUFiles, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    arcs = _ids(files, "A", 2)
    if arcs.max(initial=0) >= len(owners):
        row = np.flatnonzero((arcs >= len(owners)).any(axis=1))[0]
        raise DataError(
            f"{files.line_of('A', row)}: there is no node {arcs[row].max() + 1}; "
            f"{files.name('graph_indicator')} lists {len(owners)}."
        )
    sources, targets = np.ascontiguousarray(arcs[:, 0]), np.ascontiguousarray(arcs[:, 1])
    if len(crossing := np.flatnonzero(owners[sources] != owners[targets])):
        first, second = owners[arcs[crossing[0]]] + 1
        raise DataError(
            f"{files.line_of('A', crossing[0])}: this edge joins graphs {first} and {second}. "
            "Node ids must run through the whole set, not restart in each graph."
        )
    return sources, targets


def _graph_columns(files: TUFiles, owners: np.ndarray) -> tuple[list[str], list[list[str]]]:
    """One row for each graph id: the id, its labels and its attributes."""
    highest = int(owners.max()) + 1
    tables = {
        stem: (part, files.table(part, str))
        for stem, part in (("label", "graph_labels"), ("attribute", "graph_attributes"))
        if files.has(part)
    }
    count = max((len(table) for _, table in tables.values()), default=highest)
    if not tables and highest > 2 * len(owners):
        raise DataError(f"{files.name('graph_indicator')} names graph {highest}. Graph ids must count up from 1.")
    columns, blocks = ["graph"], [np.arange(1, count + 1).astype(str)[:, None]]
    for stem, (part, table) in tables.items():
        # Extra lines could be graphs without nodes, or a header that shifts every label.
        if len(table) != highest and (len(table) < count or count < highest or not _numeric(table[0, 0])):
            raise DataError(f"{files.name(part)} has {len(table)} lines for {highest} graphs.")
        columns += [stem] if table.shape[1] == 1 else [f"{stem}_{n + 1}" for n in range(table.shape[1])]
        blocks.append(table)
    return columns, np.hstack(blocks).tolist()


def _numeric(text: str) -> bool:
    return text.lstrip("+-").replace(".", "", 1).isdigit()


def _rows_for(files: TUFiles, part: str, expected: int, what: str, dtype: type = str) -> np.ndarray:
    table = files.table(part, dtype)
    if len(table) != expected:
        raise DataError(f"{files.name(part)} has {len(table)} lines for {expected} {what}.")
    return table


def _labels(table: np.ndarray, names: dict[str, str]) -> Labels:
    """Several columns make one label."""
    raw = Labels.of(table[:, 0] if table.shape[1] == 1 else ["|".join(row) for row in table.tolist()])
    plain = Labels.of(["|".join(map(plain_label, value.split("|"))) for value in raw.values])
    split = {value: value.partition("|") for value in plain.values}
    shown = {value: names[first] + bar + rest for value, (first, bar, rest) in split.items() if first in names}
    return replace(plain, codes=plain.codes[raw.codes], names=shown)
