"""More graphs for a network that finds concepts: their true occurrences cost nothing."""

import numpy as np

from gcbm_toolkit.core.graphs import GraphSet

_MOST_DROPPED = 0.3


def thinned(graphs: GraphSet, random: np.random.Generator) -> GraphSet:
    """Copies of unlabelled graphs with some nodes removed, and so with new degrees as labels."""
    kept = random.random(graphs.n_nodes) > random.uniform(0, _MOST_DROPPED, len(graphs))[graphs.graph_of_node]
    kept[graphs.offsets[:-1]] |= np.bincount(graphs.graph_of_node, kept) == 0
    sources, number = graphs.arc_sources(), np.cumsum(kept) - 1
    arcs = np.flatnonzero(kept[sources] & kept[graphs.indices])
    edge_labels = graphs.edge_labels and graphs.edge_labels.take(arcs)
    sizes = np.bincount(graphs.graph_of_node[kept])
    return GraphSet.from_edges(sizes, number[sources[arcs]], number[graphs.indices[arcs]], None, edge_labels)
