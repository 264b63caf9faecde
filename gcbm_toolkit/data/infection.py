"""The GCSE paper's synthetic data: who is infected after one more step?"""

from typing import NamedTuple

import numpy as np

from gcbm_toolkit.core.arrays import offsets_of
from gcbm_toolkit.core.graphs import GraphSet, Labels

_MEAN_DEGREE = 3


class Infection(NamedTuple):
    graphs: GraphSet
    infected_next: np.ndarray
    true_concepts: dict[str, np.ndarray]
    noise: np.ndarray


def infection_data(n_graphs: int = 1000, seed: int = 0) -> Infection:
    """Random graphs of 10 to 30 nodes, of which up to half are infected and up to half immune."""
    random = np.random.default_rng(seed)
    sizes = random.integers(10, 31, n_graphs)
    states, edges = [], []
    for size, start in zip(sizes, offsets_of(sizes), strict=False):
        infected, immune = random.integers(0, size // 2 + 1, 2)
        states.append(
            random.permutation(
                np.repeat(["infected", "immune", "at risk"], [infected, immune, size - infected - immune])
            )
        )
        pairs = np.stack(np.triu_indices(size, 1))
        edges.append(start + pairs[:, random.random(pairs.shape[1]) < _MEAN_DEGREE / (size - 1)])
    state, noise = np.concatenate(states), random.random(sizes.sum()) < 0.5
    sources, targets = np.hstack(edges)
    graphs = GraphSet.from_edges(sizes, sources, targets, Labels.of(np.char.add(state, np.where(noise, "|1", "|0"))))
    exposed = graphs.adjacency() @ (state == "infected") > 0
    concepts = {
        "Immune": state == "immune",
        "Infected": state == "infected",
        "Not immune, no infected contact": (state == "at risk") & ~exposed,
        "Not immune, infected contact": (state == "at risk") & exposed,
    }
    return Infection(graphs, concepts["Infected"] | concepts["Not immune, infected contact"], concepts, noise)
