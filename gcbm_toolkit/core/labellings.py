"""Several views of a graph's nodes, from fine to coarse, so that a concept can be general."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from gcbm_toolkit.core.atoms import Atom
from gcbm_toolkit.core.graphs import GraphSet, Labels

Labelling = Literal["label", "coarse", "degree", "any"]
LABELLINGS: tuple[Labelling, ...] = ("label", "coarse", "degree", "any")

_OCTAVES = np.array([0, *(2**power for power in range(31))])
_HALF_OCTAVES = np.unique([0, *(round(2 ** (power / 2)) for power in range(61))])


def labelled(graphs: GraphSet, labelling: Labelling) -> Labels | None:
    """The nodes' labels under a view, or None where it would repeat `label`.

    For molecules each value is the inside of a SMARTS bracket.
    """
    if labelling == "any":
        return Labels(np.zeros(graphs.n_nodes, dtype=np.int32), ("*",))
    if graphs.kind == "molecule":
        if labelling == "label":
            return _retyped(graphs.node_labels, lambda atom: (atom.query, atom.name))
        if labelling == "coarse":
            return _retyped(graphs.node_labels, lambda atom: (atom.element_query, atom.element_name))
        return _skeleton(graphs)
    if labelling == "label":
        labels = graphs.node_labels
        return replace(labels, names={v: f"deg{v}" for v in labels.values}) if graphs.kind == "unlabelled" else labels
    if labelling == "degree":
        return _binned(graphs.degrees, _HALF_OCTAVES)
    return _binned(graphs.degrees, _OCTAVES) if graphs.kind == "unlabelled" else None


def _retyped(atoms: Labels, retype: Callable[[Atom], tuple[str, str]]) -> Labels:
    types = [retype(Atom.parse(label)) for label in atoms.values]
    merged = Labels.of([query for query, _ in types])
    return Labels(merged.codes[atoms.codes], merged.values, dict(types))


def _skeleton(graphs: GraphSet) -> Labels:
    in_ring = np.array([Atom.parse(label).in_ring for label in graphs.node_labels.values], dtype=np.int32)
    codes = 2 * graphs.degrees.astype(np.int32) + in_ring[graphs.node_labels.codes]
    degrees = range(graphs.degrees.max(initial=0) + 1)
    return Labels(codes, tuple(f"D{degree};{ring}" for degree in degrees for ring in ("!R", "R")))


def _binned(degrees: np.ndarray, edges: np.ndarray) -> Labels:
    bins = Labels.of(np.searchsorted(edges, degrees, side="right") - 1)
    spans = [(edges[int(value)], edges[int(value) + 1] - 1) for value in bins.values]
    return replace(bins, values=tuple(f"deg{low}" if low == high else f"deg{low}-{high}" for low, high in spans))
