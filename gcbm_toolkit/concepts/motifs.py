"""Paths, rings, ring systems, stars, cliques and functional groups as concepts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, permutations
from typing import Literal

import numpy as np
from pydantic import Field
from scipy import sparse

from gcbm_toolkit.concepts import walks
from gcbm_toolkit.concepts.groups import FAMILY as GROUP_FAMILY
from gcbm_toolkit.concepts.groups import functional_groups
from gcbm_toolkit.concepts.smarts import pattern_text
from gcbm_toolkit.core import contracts, hashing
from gcbm_toolkit.core.arrays import offsets_of
from gcbm_toolkit.core.atoms import Atom
from gcbm_toolkit.core.graphs import GraphSet, Labels
from gcbm_toolkit.core.labellings import LABELLINGS, Labelling, labelled
from gcbm_toolkit.core.occurrences import Occurrences, Pattern, Wanted, induced_pattern

Shape = Literal["path", "ring", "ring-system", "star", "clique", "group"]
STAR_SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)


class Motif(contracts.Extractor):
    """Small labelled subgraphs. docs/concepts.md gives their levels and the bounds on work."""

    class Options(contracts.Options):
        shapes: list[Shape] = Field(["path", "ring", "ring-system", "star", "clique", "group"], min_length=1)
        labellings: list[Labelling] = Field(["label", "coarse"], min_length=1)
        edge_labels: bool = True
        path_edges: int = Field(4, ge=1, le=6)
        ring_nodes: int = Field(7, ge=3, le=10)
        clique_nodes: int = Field(4, ge=3, le=5)
        max_degree: int = Field(6, ge=2, le=32)

    def extract(self, graphs: GraphSet, height: int, wanted: Wanted | None = None) -> Iterator[Occurrences]:
        options = self.options
        skeleton = walks.Skeleton.without_hubs(graphs, options.max_degree)
        views = [
            _View(graphs, name, labels, options.edge_labels and name in ("label", "coarse"))
            for name in dict.fromkeys(options.labellings)
            if (labels := labelled(graphs, name))
        ]

        def views_of(shape: str, size: int) -> list[_View]:
            chosen = views if shape in options.shapes else []
            return [view for view in chosen if wanted is None or view.family(shape, size) in wanted.families]

        @cache
        def rings() -> dict[int, np.ndarray]:
            return walks.rings(_ring_candidates(skeleton), options.ring_nodes)

        longest = max((n for n in range(1, options.path_edges + 1) if views_of("path", n + 1)), default=0)
        for nodes, arcs in walks.paths(skeleton, longest):
            for view in views_of("path", nodes.shape[1]):
                yield view.paths(nodes, arcs, height)
        # Triangles are cliques.
        for size in range(4, options.ring_nodes + 1):
            for view in views_of("ring", size):
                yield view.rings(skeleton, rings()[size], height)
        for view in views_of("ring-system", 0):
            yield view.ring_systems(rings(), height)
        for size in range(3, options.clique_nodes + 1):
            for view in views_of("clique", size):
                cliques = rings()[3]
                for _ in range(size - 3):
                    cliques = walks.larger_cliques(skeleton, cliques)
                yield view.cliques(skeleton, cliques, height)
        for view in views_of("star", 0):
            yield view.stars()
        grouped = "group" in options.shapes and (wanted is None or GROUP_FAMILY in wanted.families)
        if grouped and graphs.kind == "molecule":
            yield functional_groups(graphs, min(3, height), wanted)


def _ring_candidates(skeleton: walks.Skeleton) -> walks.Skeleton:
    graphs = skeleton.graphs
    if graphs.kind != "molecule":
        return skeleton.among(skeleton.degrees > 1)
    in_ring = np.array([Atom.parse(label).in_ring for label in graphs.node_labels.values], dtype=bool)
    return skeleton.among(in_ring[graphs.node_labels.codes])


@dataclass(eq=False, kw_only=True)
class Motifs(Occurrences):
    """Occurrences of one shape under one view."""

    view: "_View"
    noun: str
    rows: np.ndarray | None = None

    def members(self, index: int) -> np.ndarray:
        return super().members(index) if self.rows is None else self.rows[index]

    def pattern(self, index: int) -> Pattern:
        pattern = induced_pattern(self.graphs, self.members(index), self.view.labels, self.view.use_edges)
        if self.noun == "path":
            return replace(pattern, edges=[edge for edge in pattern.edges if edge[1] == edge[0] + 1])
        return pattern

    def describe(self, index: int) -> str:
        pattern = self.pattern(index)
        if self.graphs.kind == "molecule":
            return f"{self.noun} {pattern_text(pattern)}"
        if self.noun not in ("path", "ring"):
            return f"{self.noun} of {' '.join(sorted(pattern.nodes))}"
        joints = {(first, second): f" -{name}- " if name else "-" for first, second, name in pattern.edges}
        text = "".join(joints.get((place - 1, place), "") + name for place, name in enumerate(pattern.nodes))
        return f"{self.noun} {text}"


@dataclass(eq=False, kw_only=True)
class Stars(Occurrences):
    """Nodes with at least `sizes[i]` neighbours whose label is `leaves[i]`."""

    labels: Labels
    leaves: np.ndarray
    sizes: np.ndarray

    def members(self, index: int) -> np.ndarray:
        around = self.graphs.neighbours(self.anchors[index])
        return np.concatenate(
            [self.anchors[index : index + 1], around[self.labels.codes[around] == self.leaves[index]]]
        )

    def pattern(self, index: int) -> Pattern:
        nodes = self.members(index)[: self.sizes[index] + 1]
        return induced_pattern(self.graphs, nodes, self.labels, use_edges=False, inner=1)

    def describe(self, index: int) -> str:
        centre, leaf = (self.labels.name(node) for node in self.members(index)[:2])
        return f"{centre} next to {self.sizes[index]} or more {leaf}"


class _View:
    """Keys for each shape under one labelling."""

    def __init__(self, graphs: GraphSet, name: Labelling, labels: Labels, use_edges: bool) -> None:
        self.graphs, self.name, self.labels, self.use_edges = graphs, name, labels, use_edges
        self.node_keys = labels.keys()
        self.arc_keys = graphs.edge_labels.keys() if use_edges and graphs.edge_labels else None

    def family(self, shape: str, size: int) -> str:
        return f"{shape}/{self.name}{'+edges' if self.use_edges else ''}/{size}"

    def _complexity(self, size: int) -> float:
        return size + LABELLINGS.index(self.name) / 10

    def _motifs(
        self, shape: str, noun: str, level: int, keys: np.ndarray, rows: np.ndarray, anchors: np.ndarray
    ) -> Motifs:
        size = rows.shape[1]
        family = self.family(shape, size)
        keys = hashing.combine(keys, hashing.text_key(family))
        offsets = np.arange(len(rows) + 1) * anchors.shape[1]
        return Motifs(
            self.graphs, family, level, keys, anchors.ravel(), offsets, self._complexity(size),
            view=self, noun=noun, rows=rows,
        )  # fmt: skip

    def _canonical(
        self,
        nodes: np.ndarray,
        pairs: list[tuple[int, int]],
        arc_of: Callable[[int, int], np.ndarray],
        symmetries: list[tuple[int, ...]],
    ) -> np.ndarray:
        """The least hash of the labels over all ways to lay the shape, whose edges are `pairs`, on itself."""
        node_keys = [self.node_keys[column] for column in nodes.T]
        arc_keys = {}
        if self.arc_keys is not None:
            arc_keys = {frozenset(pair): self.arc_keys[arc_of(*pair)] for pair in pairs}
        weights = hashing.mix(np.arange(len(node_keys) + len(pairs), dtype=np.uint64)) | np.uint64(1)
        least = np.full(len(nodes), np.iinfo(np.uint64).max, dtype=np.uint64)
        for order in symmetries:
            terms = [node_keys[place] for place in order]
            if arc_keys:
                terms += [arc_keys[frozenset((order[first], order[second]))] for first, second in pairs]
            np.minimum(least, sum(term * weight for term, weight in zip(terms, weights, strict=False)), out=least)
        return least

    def paths(self, nodes: np.ndarray, arcs: np.ndarray, height: int) -> Motifs:
        size = nodes.shape[1]
        pairs = [(place, place + 1) for place in range(size - 1)]
        both_ways = [tuple(range(size)), tuple(reversed(range(size)))]
        keys = self._canonical(nodes, pairs, lambda first, _: arcs[:, first], both_ways)
        middle = nodes[:, (size - 1) // 2 : size // 2 + 1]
        return self._motifs("path", "path", min(size - 1, height), keys, nodes, middle)

    def _closed(
        self, skeleton: walks.Skeleton, nodes: np.ndarray, pairs: list[tuple[int, int]], symmetries: list
    ) -> np.ndarray:
        return self._canonical(nodes, pairs, lambda a, b: skeleton.arc_between(nodes[:, a], nodes[:, b]), symmetries)

    def rings(self, skeleton: walks.Skeleton, nodes: np.ndarray, height: int) -> Motifs:
        size = nodes.shape[1]
        pairs = [(place, (place + 1) % size) for place in range(size)]
        turns = [
            tuple((start + way * place) % size for place in range(size)) for start in range(size) for way in (1, -1)
        ]
        return self._motifs("ring", "ring", height, self._closed(skeleton, nodes, pairs, turns), nodes, nodes)

    def cliques(self, skeleton: walks.Skeleton, nodes: np.ndarray, height: int) -> Motifs:
        places = range(nodes.shape[1])
        keys = self._closed(skeleton, nodes, list(combinations(places, 2)), list(permutations(places)))
        noun = "triangle" if len(places) == 3 else "clique"
        return self._motifs("clique", noun, height, keys, nodes, nodes)

    def ring_systems(self, rings: dict[int, np.ndarray], height: int) -> Motifs:
        """Two or more rings joined through shared nodes, keyed by WL colours that know the ring sizes."""
        from scipy.sparse.csgraph import connected_components

        n = self.graphs.n_nodes
        starts = np.concatenate([nodes.ravel() for nodes in rings.values()])
        ends = np.concatenate([np.roll(nodes, 1, axis=1).ravel() for nodes in rings.values()])
        joined = sparse.coo_array((np.ones(len(starts), dtype=bool), (starts, ends)), shape=(n, n))
        systems = connected_components(joined, directed=False)[1]
        ring_counts = np.bincount(np.concatenate([systems[nodes[:, 0]] for nodes in rings.values()]), minlength=n)
        members = np.flatnonzero(ring_counts[systems] > 1)
        members = members[np.argsort(systems[members], kind="stable")]
        offsets = offsets_of(np.unique(systems[members], return_counts=True)[1])

        colours = self.node_keys
        for nodes in rings.values():
            colours = hashing.combine(colours, np.bincount(nodes.ravel(), minlength=n))
        inside = self.graphs.adjacency(np.uint64)
        inside.data *= systems[self.graphs.arc_sources()] == systems[self.graphs.indices]
        if self.arc_keys is not None:
            inside.data *= self.arc_keys | np.uint64(1)
        for _ in range(6):
            colours = hashing.combine(colours, inside @ hashing.mix(colours))
        family = self.family("ring-system", 0)
        keys = hashing.combine(hashing.segment_sums(colours[members], offsets), hashing.text_key(family))
        return Motifs(
            self.graphs, family, height, keys, members, offsets, self._complexity(9), view=self, noun="ring system"
        )

    def stars(self) -> Stars:
        graphs, labels = self.graphs, self.labels
        shape = (graphs.n_nodes, len(labels.values))
        one_hot = sparse.csr_array(
            (np.ones(shape[0], dtype=np.int32), labels.codes, np.arange(shape[0] + 1, dtype=np.int32)), shape
        )
        tally = (graphs.adjacency(np.int32) @ one_hot).tocoo()
        reached = [np.flatnonzero(tally.data >= size) for size in STAR_SIZES]
        sizes = np.repeat(STAR_SIZES, [len(entries) for entries in reached])
        centres, leaves = tally.row[np.concatenate(reached)], tally.col[np.concatenate(reached)]
        family = self.family("star", 0)
        keys = hashing.combine(hashing.combine(self.node_keys[centres], labels.value_keys[leaves]), sizes)
        keys = hashing.combine(keys, hashing.text_key(family))
        return Stars(
            graphs, family, 1, keys, centres, np.arange(len(keys) + 1), self._complexity(3) + 0.5,
            labels=labels, leaves=leaves, sizes=sizes,
        )  # fmt: skip
