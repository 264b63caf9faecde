"""The backbone contract, and the encoder that does the chores around a backbone's layers."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gcbm_toolkit.core.contracts import Component
from gcbm_toolkit.nn.batch import Batch, Hop


class Backbone(Component, ABC):
    """A kind of message-passing layer."""

    # True if layers treat the batch only through `Hop`'s aggregate, own and degrees, normalise only per row
    # or with `RowNorm`, and draw no noise per node. Nodes with equal subtrees then share one row.
    foldable: ClassVar[bool] = False
    reads_degrees: ClassVar[bool] = False

    @abstractmethod
    def layer(self, width: int) -> nn.Module:
        """A new module whose `forward(hop, states)` maps `width` numbers per row to as many."""


class RowNorm(nn.Module):
    """Batch normalisation over nodes: a folded row counts as often as the nodes that it stands for."""

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, hop: Hop | Batch, states: Tensor) -> Tensor:
        if not self.training:
            return nn.functional.batch_norm(states, self.mean, self.variance, self.weight, self.bias)
        output, mean, variance = _WeightedNorm.apply(states, hop.shares, self.weight, self.bias)
        self.mean.lerp_(mean, 0.2)
        self.variance.lerp_(variance, 0.2)
        return output


class _WeightedNorm(torch.autograd.Function):
    """Written by hand because autograd's version makes twice as many passes over the rows."""

    @staticmethod
    def forward(context: Any, states: Tensor, shares: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        mean = shares @ states
        centred = states - mean
        variance = shares @ centred.square()
        inverse = (variance + 1e-5).rsqrt()
        context.save_for_backward(centred, shares, weight * inverse, inverse)
        context.mark_non_differentiable(mean, variance)
        context.set_materialize_grads(False)
        return torch.addcmul(bias, centred, weight * inverse), mean, variance

    @staticmethod
    def backward(context: Any, gradient: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        centred, shares, scale, inverse = context.saved_tensors
        for_bias = gradient.sum(0)
        for_weight = (gradient * centred).sum(0) * inverse
        through_statistics = torch.addcmul(-scale * for_bias, centred, -scale * for_weight * inverse)
        return through_statistics.mul_(shares[:, None]).addcmul_(gradient, scale), None, for_weight, for_bias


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
        for layer, hop, weight in zip(self.layers, batch.hops, self.residual_weights.unbind(), strict=True):
            own = hop.own(states[-1])
            states.append(torch.addcmul(layer(hop, states[-1]), own, weight))
        return states[1:]
