"""Batches cut from a `GraphSet`, with one row per node or, folded, one per distinct WL colour."""

import weakref
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from gcbm_toolkit.core import hashing
from gcbm_toolkit.core.arrays import tally
from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.errors import ConfigError
from gcbm_toolkit.nn.engine import Operator, choose_device, choose_engine, dgl_fault, import_dgl
from gcbm_toolkit.nn.inputs import NodeInputs

# Folding adds a gather to each layer, so it must save at least this share of the rows.
_LEAST_SAVING = 0.1


@dataclass(frozen=True)
class Placement:
    """Where and how a batch's tensors live."""

    engine: str
    device: torch.device
    dtype: torch.dtype = torch.float32

    def operator(self, matrix: sparse.csr_array) -> Operator:
        return Operator(matrix, self.engine, self.device, self.dtype)

    def floats(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, dtype=self.dtype, device=self.device)

    def integers(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int64, device=self.device)


def placement_for(config: Config, device: str, dtype: torch.dtype = torch.float32) -> Placement:
    chosen = choose_device(device)
    return Placement(choose_engine(config.network.engine, chosen), chosen, dtype)


@dataclass(frozen=True, eq=False)
class _Rows:
    """Which row holds each node's state, and one node that stands for each row."""

    of_node: np.ndarray
    nodes: np.ndarray


class Hop:
    """One layer's view of a batch. States come in on the previous layer's rows and leave on this one's."""

    def __init__(self, graphs: GraphSet, before: _Rows, after: _Rows, placement: Placement) -> None:
        self._graphs, self._before, self._after, self._placement = graphs, before, after, placement
        self.row_of_node = after.of_node
        self.n_rows = len(after.nodes)
        self._splits_rows = before is not after
        self.folded = self._splits_rows or self.n_rows < graphs.n_nodes
        self._last_own: tuple[weakref.ref, weakref.ref] | None = None

    def aggregate(self, states: torch.Tensor) -> torch.Tensor:
        """The sum of each row's neighbours."""
        return self._neighbours(states)

    def own(self, states: torch.Tensor) -> torch.Tensor:
        """Each row's own incoming state."""
        if not self._splits_rows:
            return states
        # A layer and its residual both ask, and the gather's backward pass is slow enough to share.
        if self._last_own is None or self._last_own[0]() is not states or (own := self._last_own[1]()) is None:
            own = states.index_select(0, self._parents)
            self._last_own = (weakref.ref(states), weakref.ref(own))
        return own

    def send_back(self, for_aggregate: torch.Tensor, for_own: torch.Tensor) -> torch.Tensor:
        """The gradient of the incoming states, from those of `aggregate` and `own`."""
        gradient = self._neighbours.transposed(for_aggregate)
        return gradient.index_add_(0, self._parents, for_own) if self._splits_rows else gradient.add_(for_own)

    def pool(self, states: torch.Tensor) -> torch.Tensor:
        """Sum outgoing states over the nodes of each graph."""
        return self._readout(states)

    @cached_property
    def degrees(self) -> torch.Tensor:
        """A column with the degree of each outgoing row."""
        return self._placement.floats(self._graphs.degrees[self._after.nodes, None])

    @cached_property
    def incoming_degrees(self) -> torch.Tensor:
        """The same for incoming rows. A foldable backbone that reads it must set `reads_degrees`."""
        return self._placement.floats(self._graphs.degrees[self._before.nodes, None])

    @cached_property
    def shares(self) -> torch.Tensor:
        """The share of the batch's nodes that each outgoing row stands for."""
        return self._placement.floats(np.bincount(self.row_of_node) / len(self.row_of_node))

    @cached_property
    def graph(self) -> Any:
        """The batch as a `DGLGraph` with both directions of each edge and no self-loops."""
        if self.folded:
            raise ConfigError("A backbone that uses `hop.graph` must not declare itself foldable.")
        device = self._placement.device
        if fault := dgl_fault(device):
            raise ConfigError(f"This backbone needs DGL, which can't run on {device}: {fault}")
        graphs = self._graphs
        arcs = (torch.tensor(graphs.indices).long(), torch.tensor(graphs.arc_sources()).long())
        graph = import_dgl().graph(arcs, num_nodes=graphs.n_nodes)
        graph.set_batch_num_nodes(torch.tensor(graphs.sizes))
        graph.set_batch_num_edges(torch.tensor(np.diff(graphs.indptr[graphs.offsets])))
        return graph.to(device)

    def parent_rows(self) -> np.ndarray:
        """The incoming row that each outgoing row continues."""
        return self._before.of_node[self._after.nodes]

    @cached_property
    def _parents(self) -> torch.Tensor:
        return self._placement.integers(self.parent_rows())

    def neighbour_counts(self) -> sparse.csr_array:
        """Outgoing by incoming rows, with an entry for each neighbour."""
        adjacency = self._graphs.adjacency(np.int32)
        if not self.folded:
            return adjacency
        kept = adjacency[self._after.nodes]
        arrays = (kept.data, self._before.of_node.take(kept.indices), kept.indptr)
        return sparse.csr_array(arrays, (self.n_rows, len(self._before.nodes)))

    @cached_property
    def _neighbours(self) -> Operator:
        return self._placement.operator(self.neighbour_counts())

    def row_counts(self) -> sparse.csr_array:
        """Graphs by outgoing rows: how many of a graph's nodes each row stands for."""
        return tally(self._graphs.graph_of_node, self.row_of_node, (len(self._graphs), self.n_rows))

    @cached_property
    def _readout(self) -> Operator:
        return self._placement.operator(self.row_counts())

    def mean_over_nodes(self, values: sparse.csr_array) -> np.ndarray:
        """Average per-node values over the nodes of each outgoing row."""
        sums = _membership(self.row_of_node, self.n_rows).T @ values
        return sums.toarray() / np.bincount(self.row_of_node)[:, None]


def _membership(row_of_node: np.ndarray, rows: int) -> sparse.csr_array:
    n = len(row_of_node)
    arrays = (np.ones(n, dtype=np.int32), row_of_node.astype(np.int32), np.arange(n + 1, dtype=np.int32))
    return sparse.csr_array(arrays, (n, rows))


class Batch:
    """Some graphs, ready for a backbone: `embed` gives the first states and `hops` the layers' views."""

    def __init__(
        self,
        graphs: GraphSet,
        inputs: NodeInputs,
        layers: int,
        placement: Placement,
        fold: str = "never",
        reads_degrees: bool = False,
    ) -> None:
        bags = inputs.bags(graphs)
        rows = _colour_rows(graphs, bags, layers, reads_degrees) if fold != "never" else []
        saving = 1 - sum(len(level.nodes) for level in rows[1:]) / (layers * graphs.n_nodes)
        if fold == "never" or (fold == "auto" and saving < _LEAST_SAVING):
            each_node = _Rows(np.arange(graphs.n_nodes), np.arange(graphs.n_nodes))
            rows = [each_node] * (layers + 1)
        distinct = {pair: Hop(graphs, *pair, placement) for pair in pairwise(rows)}
        self.hops = [distinct[pair] for pair in pairwise(rows)]
        self.bags = bags[rows[0].nodes]
        self.placement = placement
        self.size = len(graphs)
        # Lets `RowNorm` normalise over graphs as it does over a hop's rows.
        self.shares = placement.floats(np.full(self.size, 1 / self.size))

    @cached_property
    def embed(self) -> Operator:
        return self.placement.operator(self.bags)

    def pool_layers(self, states: list[torch.Tensor]) -> torch.Tensor:
        """Every hop's `pool` side by side, in one product, since each call to DGL has a fixed cost."""
        return self._readout(torch.cat(states)).view(self.size, -1)

    @cached_property
    def _readout(self) -> Operator:
        return self.placement.operator(side_by_side([hop.row_counts() for hop in self.hops]))


def side_by_side(row_counts: list[sparse.csr_array]) -> sparse.csr_array:
    """From all layers' rows, one layer after another, to each graph's layers in turn."""
    by_layer = sparse.block_diag(row_counts, format="csr")
    return by_layer[np.arange(by_layer.shape[0]).reshape(len(row_counts), -1).T.ravel()]


def _colour_rows(graphs: GraphSet, bags: sparse.csr_array, layers: int, reads_degrees: bool) -> list[_Rows]:
    """Nodes with one WL colour at height k have one state at layer k, so they can share a row."""
    colours = bags.astype(np.uint64) @ hashing.mix(np.arange(bags.shape[1], dtype=np.uint64))
    if reads_degrees:
        colours = hashing.combine(colours, graphs.degrees)
    levels: list[_Rows] = []
    for level in graphs.refinements(colours, layers):
        # Rows in the order of their first nodes keep a graph's states together in memory.
        of_node = pd.factorize(level)[0].astype(np.int32)
        nodes = np.flatnonzero(np.diff(np.maximum.accumulate(of_node), prepend=-1))
        if levels and len(nodes) == len(levels[-1].nodes):
            break  # No colour was split, so none ever will be.
        levels.append(_Rows(of_node, nodes))
    return levels + levels[-1:] * (layers + 1 - len(levels))
