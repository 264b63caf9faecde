"""The backbone contract, and the encoder that does the chores around a backbone's layers."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gcbm_toolkit.core.contracts import Component
from gcbm_toolkit.nn.batch import Batch, Hop

_EPSILON = 1e-5


class Backbone(Component, ABC):
    """A kind of message-passing layer."""

    # True if layers treat the batch only through `Hop`'s aggregate, own and degrees, normalise only per row
    # or with `RowNorm`, and draw no noise per node. Nodes with equal subtrees then share one row.
    foldable: ClassVar[bool] = False
    reads_degrees: ClassVar[bool] = False
    # True if, besides, layers hold their weights in `Dense`, `RowNorm` or parameters that broadcast, and count
    # axes from the end. States and weights may then have a first axis with one entry for each of several folds.
    stackable: ClassVar[bool] = False

    @abstractmethod
    def layer(self, width: int) -> nn.Module:
        """A new module whose `forward(hop, states)` maps `width` numbers per row to as many."""


def affine(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight.dim() == 2:
        return nn.functional.linear(states, weight, bias)
    return states @ weight.mT if bias is None else torch.baddbmm(bias, states, weight.mT)


class Dense(nn.Linear):
    """`nn.Linear` that also works when folds are stacked."""

    def forward(self, states: Tensor) -> Tensor:
        return affine(states, self.weight, self.bias)


class RowNorm(nn.Module):
    """Batch normalisation over nodes: a folded row counts as often as the nodes that it stands for."""

    mean: Tensor
    variance: Tensor
    momentum = 0.2

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, hop: Hop | Batch, states: Tensor) -> Tensor:
        if self.training:
            return _WeightedNorm.apply(states, self, hop.shares, self.weight, self.bias)
        # A feature that never varied is left unscaled: dividing by ε would blow up the least drift of its mean.
        scale = self.weight * (self.variance + _EPSILON).rsqrt().masked_fill(self.variance < _EPSILON**2, 1)
        return torch.addcmul(self.bias - self.mean * scale, states, scale)

    def training_pass(self, states: Tensor, shares: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Outside autograd: the output, and what `norm_gradients` needs."""
        mean = shares @ states
        centred = states - mean
        squares = centred.square()
        variance = shares @ squares
        self.mean.lerp_(mean, self.momentum)
        self.variance.lerp_(variance, self.momentum)
        inverse = variance.add_(_EPSILON).rsqrt_()
        scale = self.weight * inverse
        return torch.addcmul(self.bias, centred, scale, out=squares), (centred, shares, scale, inverse)


def norm_gradients(
    gradient: Tensor, centred: Tensor, shares: Tensor, scale: Tensor, inverse: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For the states, weight and bias of a `RowNorm`. Autograd would make twice as many passes over the rows."""
    products = gradient * centred
    for_bias, for_weight = gradient.sum_to_size(scale.shape), products.sum_to_size(scale.shape).mul_(inverse)
    through_statistics = torch.addcmul(for_bias, centred, for_weight * inverse, out=products)
    column = shares.view(*centred.shape[:-1], 1)
    for_states = torch.addcmul(gradient, through_statistics, column, value=-1, out=products).mul_(scale)
    return for_states, for_weight, for_bias


class _WeightedNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, norm: RowNorm, shares: Tensor, *_: Tensor) -> Tensor:
        output, kept = norm.training_pass(states, shares)
        context.save_for_backward(*kept)
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        for_states, for_weight, for_bias = norm_gradients(gradient, *context.saved_tensors)
        return for_states, None, None, for_weight, for_bias


class Encoder(nn.Module):
    """Token embeddings, then a backbone's layers, each with a learnable residual weight."""

    def __init__(self, backbone: Backbone, tokens: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(tokens, width) * 0.5)
        self.layers = nn.ModuleList(backbone.layer(width) for _ in range(layers))
        self.residual_weights = nn.Parameter(torch.full((layers,), 0.5))

    def forward(self, batch: Batch) -> list[Tensor]:
        """The states after each layer, on that layer's rows."""
        states = [batch.embed(self.embedding)]
        for layer, hop, weight in zip(self.layers, batch.hops, self.residual_weights.split(1, -1), strict=True):
            if self.training and (fused := getattr(layer, "fused_with_residual", None)):
                states.append(fused(hop, states[-1], weight))
                continue
            own = hop.own(states[-1])
            states.append(torch.addcmul(layer(hop, states[-1]), own, weight))
        return states[1:]
