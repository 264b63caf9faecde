"""Whole-array enumeration of paths, chordless rings and cliques. Each is a row of node numbers."""

from collections.abc import Iterator

import numpy as np

from gcbm_toolkit.core.arrays import offsets_of, ranges
from gcbm_toolkit.core.graphs import GraphSet

# Ring search starts from this many arcs at a time, which bounds its memory.
_RING_SEEDS = 20_000


class Skeleton:
    """Some of a `GraphSet`'s arcs, in the same order. `arcs` holds their numbers there."""

    def __init__(self, graphs: GraphSet, arcs: np.ndarray, sources: np.ndarray) -> None:
        self.graphs, self.arcs, self.sources = graphs, arcs, sources
        self.targets = graphs.indices[arcs]
        self.degrees = np.bincount(sources, minlength=graphs.n_nodes)
        self.indptr = offsets_of(self.degrees)
        # A padded table of neighbours makes the test for an edge a few comparisons.
        self._table = np.full((self.degrees.max(initial=0), graphs.n_nodes), -1, dtype=np.int32)
        self._table[np.arange(len(arcs)) - self.indptr[sources], sources] = self.targets

    @classmethod
    def without_hubs(cls, graphs: GraphSet, max_degree: int) -> "Skeleton":
        nodes = np.flatnonzero(graphs.degrees <= max_degree).astype(np.int32)
        arcs = ranges(graphs.indptr[nodes], graphs.degrees[nodes])
        keep = graphs.degrees[graphs.indices[arcs]] <= max_degree
        return cls(graphs, arcs[keep], np.repeat(nodes, graphs.degrees[nodes])[keep])

    def among(self, nodes: np.ndarray) -> "Skeleton":
        """The arcs between the nodes of a mask."""
        keep = nodes[self.sources] & nodes[self.targets]
        return Skeleton(self.graphs, self.arcs[keep], self.sources[keep])

    def adjacent(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        found = np.zeros(len(first), dtype=bool)
        for neighbours in self._table:
            found |= neighbours[first] == second
        return found

    def arc_between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The `GraphSet`'s number for the arc between each pair of adjacent nodes."""
        slots = self.indptr[first]
        for neighbours in self._table:
            listed = neighbours[first]
            slots += (listed >= 0) & (listed < second)
        return self.arcs[slots]

    def steps(self, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every arc out of each end, as (index into `ends`, index into this skeleton's arcs)."""
        degrees = self.degrees[ends]
        return np.repeat(np.arange(len(ends)), degrees), ranges(self.indptr[ends], degrees)


def paths(skeleton: Skeleton, most_edges: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each length, every simple path once: its nodes and its arcs."""
    nodes = np.stack([skeleton.sources, skeleton.targets])
    arcs = skeleton.arcs[None]
    for length in range(1, most_edges + 1):
        if length > 1:
            parents, steps = skeleton.steps(nodes[-1])
            reached = skeleton.targets[steps]
            keep = reached > nodes[0][parents] if length == most_edges else np.ones(len(steps), dtype=bool)
            for earlier in nodes[:-1]:
                keep &= earlier[parents] != reached
            parents = parents[keep]
            nodes = np.vstack([nodes.take(parents, axis=1), reached[keep]])
            arcs = np.vstack([arcs.take(parents, axis=1), skeleton.arcs[steps[keep]]])
        forward = np.flatnonzero(nodes[0] < nodes[-1])
        yield nodes.take(forward, axis=1).T, arcs.take(forward, axis=1).T


def rings(skeleton: Skeleton, most_nodes: int) -> dict[int, np.ndarray]:
    """By size, every chordless cycle once, in order round the ring."""
    found: dict[int, list[np.ndarray]] = {
        size: [np.empty((size, 0), dtype=np.int32)] for size in range(3, most_nodes + 1)
    }
    # A ring is walked from its lowest node, which has two higher neighbours.
    upward = skeleton.sources < skeleton.targets
    forks = np.bincount(skeleton.sources[upward], minlength=len(skeleton.degrees)) > 1
    seeds = np.stack([skeleton.sources, skeleton.targets])[:, upward & forks[skeleton.sources]]
    for start in range(0, seeds.shape[1], _RING_SEEDS):
        nodes = seeds[:, start : start + _RING_SEEDS]
        for size in found:
            parents, steps = skeleton.steps(nodes[-1])
            reached = skeleton.targets[steps]
            keep = (reached > nodes[0][parents]) & (reached != nodes[-2][parents])
            nodes = np.vstack([nodes.take(parents[keep], axis=1), reached[keep]])
            chordless = np.ones(nodes.shape[1], dtype=bool)
            for earlier in nodes[1:-2]:
                chordless &= ~skeleton.adjacent(earlier, nodes[-1])
            closed = skeleton.adjacent(nodes[0], nodes[-1])
            found[size].append(nodes[:, chordless & closed & (nodes[1] < nodes[-1])])
            nodes = nodes[:, chordless & ~closed]
    return {size: np.hstack(parts).T for size, parts in found.items()}


def larger_cliques(skeleton: Skeleton, cliques: np.ndarray) -> np.ndarray:
    """The cliques with one more node than the given ones, whose rows ascend."""
    parents, steps = skeleton.steps(cliques[:, -1])
    grown = np.column_stack([cliques[parents], skeleton.targets[steps]])
    keep = grown[:, -1] > grown[:, -2]
    for earlier in grown.T[:-2]:
        keep &= skeleton.adjacent(earlier, grown[:, -1])
    return grown[keep]
