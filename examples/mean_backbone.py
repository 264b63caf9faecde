"""A backbone in one file. Try: gcbm-toolkit run --plugin examples/mean_backbone.py --backbone mean"""

from torch import Tensor, nn

import gcbm_toolkit as gcbm


class MeanLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.own, self.around = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, hop: gcbm.Hop, states: Tensor) -> Tensor:
        mean = hop.aggregate(states) / hop.degrees.clamp(min=1)
        return (self.own(hop.own(states)) + self.around(mean)).relu()


@gcbm.register("backbone", "mean")
class Mean(gcbm.Backbone):
    foldable = True

    def layer(self, width: int) -> nn.Module:
        return MeanLayer(width)
