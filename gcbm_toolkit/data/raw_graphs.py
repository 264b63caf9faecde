"""Graphs with arbitrary node and edge attributes, from any library or file, to a `GraphSet`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcbm_toolkit.core.arrays import offsets_of
from gcbm_toolkit.core.dataset import ReadOptions
from gcbm_toolkit.core.graphs import GraphSet, Labels
from gcbm_toolkit.core.limits import GRAPH_NODES
from gcbm_toolkit.data.cells import plain_label
from gcbm_toolkit.errors import DataError, listing, unknown

UNUSED_ATTRIBUTES = "Continuous node attributes go unused. --bin-attributes WIDTH turns them into labels."
_NODE_NAMES = ("label", "labels", "node_label", "node_labels", "element", "atom", "symbol", "type", "x", "feat", "attr")
_EDGE_NAMES = (
    "label",
    "labels",
    "edge_label",
    "edge_labels",
    "type",
    "bond",
    "bond_type",
    "order",
    "edge_attr",
    "feat",
)


@dataclass
class RawGraph:
    """Attributes by name, each with one value per node or edge, and None where it is missing."""

    size: int
    edges: np.ndarray
    node_data: dict[str, list]
    edge_data: dict[str, list]

    @classmethod
    def of(cls, nodes: list[tuple[Any, dict]], edges: list[tuple[Any, Any, dict]]) -> "RawGraph":
        """From (id, attributes) pairs and (id, id, attributes) triples."""
        place = {node: index for index, (node, _) in enumerate(nodes)}
        if len(place) < len(nodes):
            raise DataError("two nodes have the same id")
        if strangers := [end for edge in edges for end in edge[:2] if end not in place]:
            raise DataError(f"an edge names the node {strangers[0]!r}, which is not listed")
        pairs = np.array([(place[first], place[second]) for first, second, _ in edges], dtype=np.int64)
        return cls(len(nodes), pairs.reshape(-1, 2), _by_name([n[-1] for n in nodes]), _by_name([e[-1] for e in edges]))


def _by_name(records: list[dict]) -> dict[str, list]:
    folded = [{str(name).strip().casefold(): value for name, value in record.items()} for record in records]
    return {name: [record.get(name) for record in folded] for name in {name: 0 for r in folded for name in r}}


def assemble(raws: Sequence[RawGraph | str], options: ReadOptions) -> tuple[GraphSet, dict[int, str], list[str]]:
    """The usable graphs, by index why each other one isn't (a string is such a cause), and notes."""
    faults = {index: raw for index, raw in enumerate(raws) if isinstance(raw, str)}
    whole = {index: raw for index, raw in enumerate(raws) if isinstance(raw, RawGraph)}
    present = list({name: 0 for raw in whole.values() for name in raw.node_data})
    continuous = [name for name in present if any(_is_continuous(r.node_data.get(name, [])) for r in whole.values())]
    node_name = next((name for name in _NODE_NAMES if name in present and name not in continuous), None)
    if options.node_label:
        node_name = options.node_label.casefold()
        if node_name not in present:
            raise DataError(unknown("node attribute", options.node_label, present))
    notes = []
    if options.bin_attributes and not continuous:
        raise DataError("--bin-attributes was given, but the nodes have no continuous attribute.")
    if continuous and not options.bin_attributes:
        notes.append(UNUSED_ATTRIBUTES)
    if not node_name and (others := [name for name in present if name not in continuous]):
        notes.append(f"Nodes are labelled by degree. To use one of {listing(others)}, pass --node-label NAME.")
    needed = ([node_name] if node_name else []) + (sorted(continuous) if options.bin_attributes else [])
    for index, raw in whole.items():
        GRAPH_NODES.check(raw.size, f"Graph {index + 1}")
        if not raw.size:
            faults[index] = "no nodes"
        elif lacking := [name for name in needed if any(value is None for value in raw.node_data.get(name, [None]))]:
            faults[index] = f"a node has no {lacking[0]!r}"
    good = [raw for index, raw in whole.items() if index not in faults]

    labels = [_label(value) for raw in good for value in raw.node_data[node_name]] if node_name else None
    if options.bin_attributes and good:
        columns = [[value for raw in good for value in raw.node_data[name]] for name in sorted(continuous)]
        bins = binned(np.column_stack(columns), options.bin_attributes).tolist()
        labels = ["|".join(row if labels is None else [labels[node], *row]) for node, row in enumerate(bins)]
    sizes = [raw.size for raw in good]
    arcs = np.concatenate(
        [np.empty((0, 2), int), *(r.edges + at for r, at in zip(good, offsets_of(sizes), strict=False))]
    )
    if loops := int((arcs[:, 0] == arcs[:, 1]).sum()):
        notes.append(f"Dropped {loops} self-loops.")
    node_labels = None if labels is None else Labels.of(labels)
    return GraphSet.from_edges(sizes, arcs[:, 0], arcs[:, 1], node_labels, _edge_labels(good)), faults, notes


def _edge_labels(raws: list[RawGraph]) -> Labels | None:
    for name in _EDGE_NAMES:
        values = [value for raw in raws for value in raw.edge_data.get(name, [None] * len(raw.edges))]
        # Bond orders such as 1.5 are labels all the same; distances are not.
        if any(value is not None for value in values) and not _is_continuous(values, step=0.5):
            return Labels.of(["" if value is None else _label(value) for value in values])
    return None


def _is_continuous(values: list, step: float = 1.0) -> bool:
    numbers = (n for value in values for n in (value if isinstance(value, list | tuple | np.ndarray) else [value]))
    return any(isinstance(number, float | np.floating) and number % step != 0 for number in numbers)


def _label(value: Any) -> str:
    """A one-hot row is its index; any other row is its numbers."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple):
        return plain_label(value)
    if len(value) > 1 and value.count(1) == 1 and value.count(0) == len(value) - 1:
        return str(value.index(1))
    return "|".join(map(plain_label, value))


def binned(attributes: np.ndarray, widths: tuple[float, ...]) -> np.ndarray:
    """Name each value by its bin. Fixed widths need no fitting, so they leak nothing and suit new graphs."""
    if len(widths) not in (1, attributes.shape[1]) or min(widths) <= 0:
        raise DataError(
            f"--bin-attributes takes one positive width, or one for each of {attributes.shape[1]} attributes."
        )
    if not np.isfinite(attributes).all():
        raise DataError("A node attribute is not a finite number, so it can't be binned.")
    # Rounding first keeps 0.3 out of the bin below it when the width is 0.1.
    lows = np.floor(np.round(attributes / np.array(widths), 9)) * np.array(widths)
    return np.char.mod("%.10g..", lows + 0.0)
