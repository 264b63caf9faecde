"""The GIN layer, and the same with its residual as one step of autograd."""

from typing import Any

import torch
from torch import Tensor, nn

from gcbm_toolkit.nn.backbone import Dense, RowNorm, affine, norm_gradients
from gcbm_toolkit.nn.batch import Hop


class GINLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # With ε at 0, a node and its neighbour would be interchangeable.
        self.own_weight = nn.Parameter(torch.tensor(1.5))
        self.first = Dense(width, width, bias=False)
        self.norm = RowNorm(width)
        self.second = Dense(width, width)

    def forward(self, hop: Hop, states: Tensor) -> Tensor:
        summed = torch.addcmul(hop.aggregate(states), hop.own(states), self.own_weight)
        return self.second(self.norm(hop, self.first(summed)).relu_()).relu_()

    def fused_with_residual(self, hop: Hop, states: Tensor, residual: Tensor) -> Tensor:
        """In training, `forward` plus `residual` times the own state, with far fewer calls and passes over the rows."""
        norm, second = self.norm, self.second
        weights = (residual, self.own_weight, self.first.weight, second.weight, second.bias, norm.weight, norm.bias)
        return _FusedLayer.apply(hop, norm, states, *weights)


class _FusedLayer(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hop: Hop, norm: RowNorm, states: Tensor, *weights: Tensor) -> Tensor:
        residual, own_weight, first, second, bias = weights[:5]
        own = hop.own(states)
        summed = hop.aggregate(states).addcmul_(own, own_weight)
        hidden, for_norm = norm.training_pass(summed @ first.mT, hop.shares)
        update = affine(hidden.relu_(), second, bias).relu_()
        context.hop = hop
        context.save_for_backward(own, summed, hidden, update, *weights[:5], *for_norm)
        return torch.addcmul(update, own, residual)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        own, summed, hidden, update, residual, own_weight, first, second, bias, *for_norm = context.saved_tensors
        for_update = _through_relu(gradient, update, 0)
        for_second, for_bias = for_update.mT @ hidden, for_update.sum_to_size(bias.shape)
        for_hidden = for_update @ second
        _through_relu_into(for_hidden, hidden, 0, grad_input=for_hidden)
        for_product, *for_norm_weights = norm_gradients(for_hidden, *for_norm)
        for_first = for_product.mT @ summed
        # Buffers that are done with get reused: they are still in the cache.
        for_summed = torch.matmul(for_product, first, out=for_hidden)
        for_own = torch.mul(for_summed, own_weight, out=for_product).addcmul_(gradient, residual)
        for_scalars = _inner(gradient, own).view_as(residual), _inner(for_summed, own).view_as(own_weight)
        for_states = context.hop.send_back(for_summed, for_own)
        return None, None, for_states, *for_scalars, for_first, for_second, for_bias, *for_norm_weights


_through_relu = torch.ops.aten.threshold_backward.default
_through_relu_into = torch.ops.aten.threshold_backward.grad_input


def _inner(left: Tensor, right: Tensor) -> Tensor:
    """The sum of the products of two matrices' entries, for each fold of a stack."""
    if left.dim() == 2:
        return left.flatten().dot(right.flatten())
    return (left * right).sum((1, 2))
