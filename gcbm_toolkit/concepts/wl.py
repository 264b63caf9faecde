"""Weisfeiler-Lehman subtrees as concepts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np
from pydantic import Field
from scipy import sparse

from gcbm_toolkit.concepts.smarts import pattern_text
from gcbm_toolkit.core import contracts
from gcbm_toolkit.core.arrays import tally
from gcbm_toolkit.core.graphs import GraphSet, Labels
from gcbm_toolkit.core.hashing import combine, text_key
from gcbm_toolkit.core.labellings import LABELLINGS, Labelling, labelled
from gcbm_toolkit.core.occurrences import Occurrences, Pattern, Wanted, edge_name, induced_pattern

LONGEST_ENCODING = 120


class WLSubtree(contracts.Extractor):
    """The subtree of each height at each node (Shervashidze et al. 2011). Height k is level k."""

    class Options(contracts.Options):
        min_height: int = Field(1, ge=0)
        edge_labels: bool = False
        # The greatest height for views of a molecule that ignore its elements.
        skeleton_height: int = Field(12, ge=0)
        labellings: list[Labelling] = Field(["label"], min_length=1)

    def extract(self, graphs: GraphSet, height: int, wanted: Wanted | None = None) -> Iterator[Occurrences]:
        nodes = np.arange(graphs.n_nodes + 1)
        for labelling in dict.fromkeys(self.options.labellings):
            # The views of shape alone ignore the edges' labels as well as the nodes'.
            shape_only = labelling in ("degree", "any")
            use_edges = self.options.edge_labels and not shape_only
            top = min(height, self.options.skeleton_height) if shape_only and graphs.kind == "molecule" else height
            stem = f"wl/{labelling}{'+edges' if use_edges else ''}"
            heights = [
                k for k in range(self.options.min_height, top + 1) if wanted is None or f"{stem}/{k}" in wanted.families
            ]
            labels = labelled(graphs, labelling) if heights else None
            if labels is None:
                continue
            colours = graphs.refinements(labels.keys(), heights[-1], use_edges)
            for k in heights:
                family = f"{stem}/{k}"
                keys = combine(colours[k], text_key(family))
                complexity = 1 + 3 * k + LABELLINGS.index(labelling) / 10
                yield Subtrees(
                    graphs, family, k, keys, nodes[:-1], nodes, complexity, labels=labels, use_edges=use_edges
                )


@dataclass(eq=False, kw_only=True)
class Subtrees(Occurrences):
    labels: Labels
    use_edges: bool

    def _shells(self, root: int) -> list[list[int]]:
        """The nodes at each distance from the root, up to the height."""
        shells, seen = [[root]], {root}
        for _ in range(self.level):
            reached = {other for node in shells[-1] for other in self.graphs.neighbours(node).tolist()} - seen
            seen |= reached
            shells.append(sorted(reached))
        return shells

    def members(self, index: int) -> np.ndarray:
        return np.array([node for shell in self._shells(int(index)) for node in shell])

    def cover(self, indices: np.ndarray, columns: np.ndarray, n_columns: int) -> sparse.csr_array:
        reached, adjacency = (
            tally(indices, columns, (self.graphs.n_nodes, n_columns)) > 0,
            self.graphs.adjacency(bool),
        )
        for _ in range(self.level):
            reached = reached + adjacency @ reached
        return reached

    def pattern(self, index: int) -> Pattern:
        shells = self._shells(int(index))
        nodes = np.array([node for shell in shells for node in shell])
        inner = len(nodes) - len(shells[-1])
        pattern = induced_pattern(self.graphs, nodes, self.labels, self.use_edges, inner)
        # A subtree fixes all neighbours of its inner nodes, where a SMARTS would allow more.
        for place, query in enumerate(pattern.queries[:inner]):
            degree = f"D{self.graphs.degrees[nodes[place]]}"
            if degree not in query.split(";"):
                pattern.queries[place] = degree if query == "*" else f"{query};{degree}"
        return pattern

    def describe(self, index: int) -> str:
        name, molecule = self.labels.name(index), self.graphs.kind == "molecule"
        noun = "atom" if molecule else "node"
        if self.level == 0:
            return f"any {noun} (size)" if name == "*" else f"{noun} {name}"
        if name == "*" and self.level == 1:
            return f"{noun} of degree {self.graphs.degrees[index]}"
        if molecule:
            skeleton = "skeleton " if name == "*" or (name.endswith("R") and name.startswith("D")) else ""
            return f"{skeleton}{pattern_text(self.pattern(index))} (radius {self.level})"
        return encoding(self.graphs, self.labels, int(index), self.level, self.use_edges)


def encoding(graphs: GraphSet, labels: Labels, root: int, height: int, use_edges: bool = False) -> str:
    """The paper's notation, such as "1,(2,13)(3,123)". Long runs are counted and long texts cut."""

    @cache
    def encode(node: int, k: int) -> str:
        branches = []
        for arc, other in enumerate(graphs.neighbours(node).tolist(), graphs.indptr[node]):
            edge = edge_name(graphs, arc, use_edges)
            branch = (f"{edge}:" if edge else "") + (labels.name(other) if k == 1 else encode(other, k - 1))
            branches.append(branch if k == 1 else f"({branch})")
        parts: list[str] = []
        for branch, run in groupby(sorted(branches)):
            repeats = len(list(run))
            parts += [f"{branch}×{repeats}"] if repeats > 3 else [branch] * repeats
        gap = " " if k == 1 and any(len(part) > 1 for part in parts) else ""
        text = f"{labels.name(node)},{gap.join(parts)}"
        return text if len(text) <= LONGEST_ENCODING else text[:LONGEST_ENCODING] + "…"

    return encode(root, height)
