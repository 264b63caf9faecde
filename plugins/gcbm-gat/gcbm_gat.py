"""Graph attention (Veličković et al. 2018), from `dgl.nn`."""

from pydantic import Field
from torch import Tensor, nn

import gcbm_toolkit as gcbm


class GAT(gcbm.Backbone):
    class Options(gcbm.Options):
        heads: int = Field(4, ge=1)

    def layer(self, width: int) -> nn.Module:
        if width % self.options.heads:
            raise gcbm.GCBMError(f"gat.heads must divide network.width, which is {width}.")
        return _Layer(width, self.options.heads)


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        # A node with no neighbour gets no message, and keeps its state through the residual.
        self.attention = gcbm.import_dgl().nn.GATConv(
            width, width // heads, heads, residual=True, allow_zero_in_degree=True
        )
        self.norm = gcbm.RowNorm(width)

    def forward(self, hop: gcbm.Hop, states: Tensor) -> Tensor:
        return self.norm(hop, self.attention(hop.graph, states).flatten(1)).relu()
