"""The built-in backbones."""

import torch
from torch import Tensor, nn

from gcbm_toolkit.nn.backbone import Backbone, Dense, RowNorm
from gcbm_toolkit.nn.batch import Hop
from gcbm_toolkit.nn.gin import GINLayer


class GIN(Backbone):
    """Xu et al. 2019: an MLP over (1 + ε) times a node's state plus the sum of its neighbours'."""

    foldable = True
    stackable = True

    def layer(self, width: int) -> nn.Module:
        return GINLayer(width)


class GCN(Backbone):
    """Kipf and Welling 2017: symmetric normalisation, with the self-loop added here and not in the data."""

    foldable = True
    stackable = True
    reads_degrees = True

    def layer(self, width: int) -> nn.Module:
        return _GCNLayer(width)


class _GCNLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = Dense(width, width, bias=False)
        self.norm = RowNorm(width)

    def forward(self, hop: Hop, states: Tensor) -> Tensor:
        messages = states * (hop.incoming_degrees + 1).rsqrt()
        mixed = (hop.aggregate(messages) + hop.own(messages)) * (hop.degrees + 1).rsqrt()
        return self.norm(hop, self.linear(mixed)).relu_()


class SAGE(Backbone):
    """Hamilton et al. 2017: a node's state beside the mean of its neighbours' after a dense layer."""

    foldable = True
    stackable = True

    def layer(self, width: int) -> nn.Module:
        return _SAGELayer(width)


class _SAGELayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.message = Dense(width, width)
        self.linear = Dense(2 * width, width, bias=False)
        self.norm = RowNorm(width)

    def forward(self, hop: Hop, states: Tensor) -> Tensor:
        around = hop.aggregate(self.message(states).relu_()) / hop.degrees.clamp(min=1)
        return self.norm(hop, self.linear(torch.cat([hop.own(states), around], dim=-1))).relu_()
