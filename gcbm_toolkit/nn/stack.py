"""Several folds as one batched model: weights, states and targets get a first axis, and are padded with zeros."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gcbm_toolkit.nn.batch import Batch, Hop, Placement, side_by_side
from gcbm_toolkit.nn.network import Network


def stacked(tensors: Sequence[Tensor]) -> Tensor:
    """Scalars and vectors become matrices first, so that they broadcast over a fold's rows as they did alone."""
    parts = [torch.atleast_2d(tensor.detach()) for tensor in tensors]
    whole = parts[0].new_zeros((len(parts), *np.max([part.shape for part in parts], axis=0)))
    for place, part in zip(whole, parts, strict=True):
        place[tuple(map(slice, part.shape))] = part
    return whole


def stacked_network(networks: list[Network]) -> Network:
    stack = copy.deepcopy(networks[0])
    states = [network.state_dict() for network in networks]
    for name, tensor in stack.state_dict(keep_vars=True).items():
        tensor.data = stacked([state[name] for state in states])
    return stack


def unstacked_state(stack: Network, fold: int, alone: Network) -> dict[str, Tensor]:
    """A copy of one fold's weights, in the shapes that they have in `alone`."""
    state = stack.state_dict()
    return {
        name: state[name][fold][tuple(map(slice, torch.atleast_2d(own).shape))].reshape(own.shape).clone()
        for name, own in alone.state_dict().items()
    }


class _StackedOperator:
    """Each fold's matrix on a diagonal."""

    def __init__(self, matrices: list[sparse.csr_array], placement: Placement) -> None:
        shape = np.max([matrix.shape for matrix in matrices], axis=0)
        self.operator = placement.operator(sparse.block_diag([_padded(each, *shape) for each in matrices], "csr"))

    def __call__(self, states: Tensor) -> Tensor:
        return self.operator(states.flatten(0, 1)).unflatten(0, (len(states), -1))


def _padded(matrix: sparse.csr_array, rows: int, columns: int) -> sparse.csr_array:
    indptr = np.pad(matrix.indptr, (0, rows - matrix.shape[0]), mode="edge")
    return sparse.csr_array((matrix.data, matrix.indices, indptr), (rows, columns))


class StackedHop:
    """What a stackable layer may ask of a `Hop`. No real row reads a padding row, and those have no share."""

    def __init__(self, hops: Sequence[Hop], placement: Placement) -> None:
        counts = [hop.neighbour_counts() for hop in hops]
        self.n_rows, incoming = np.max([matrix.shape for matrix in counts], axis=0)
        self.aggregate = _StackedOperator(counts, placement)
        parents = stacked([placement.integers(hop.parent_rows() + fold * incoming) for fold, hop in enumerate(hops)])
        self._parents = parents.flatten()
        self.shares = stacked([hop.shares for hop in hops])
        self.degrees = stacked([hop.degrees for hop in hops])
        self.incoming_degrees = stacked([hop.incoming_degrees for hop in hops])

    def own(self, states: Tensor) -> Tensor:
        return states.flatten(0, 1).index_select(0, self._parents).unflatten(0, (len(states), -1))

    def send_back(self, for_aggregate: Tensor, for_own: Tensor) -> Tensor:
        gradient = self.aggregate.operator.transposed(for_aggregate.flatten(0, 1))
        return gradient.index_add_(0, self._parents, for_own.flatten(0, 1)).unflatten(0, (len(for_own), -1))


class StackedBatch:
    """One `Batch` from each fold."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self.placement, self.size = batches[0].placement, max(batch.size for batch in batches)
        self.hops = [StackedHop(hops, self.placement) for hops in zip(*(batch.hops for batch in batches), strict=True)]
        self.shares = stacked([batch.shares for batch in batches])
        self.embed = _StackedOperator([batch.bags for batch in batches], self.placement)
        readouts = [
            side_by_side(
                [
                    _padded(own.row_counts(), self.size, hop.n_rows)
                    for own, hop in zip(batch.hops, self.hops, strict=True)
                ]
            )
            for batch in batches
        ]
        self._readout = _StackedOperator(readouts, self.placement)

    def pool_layers(self, states: list[Tensor]) -> Tensor:
        return self._readout(torch.cat(states, dim=1)).view(len(self.shares), self.size, -1)


def stacked_step(steps: Sequence[tuple[Batch, Any]]) -> tuple[StackedBatch, tuple[Tensor, ...]]:
    """Each fold's batch and targets, as one batch and its targets."""
    batches, targets = zip(*steps, strict=True)
    return StackedBatch(batches), tuple(map(stacked, zip(*targets, strict=True)))
