"""What every network is: an encoder, and a head with its loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor, nn

from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.nn.backbone import Encoder
from gcbm_toolkit.nn.batch import Batch, Placement
from gcbm_toolkit.nn.inputs import NodeInputs


@dataclass(frozen=True, eq=False)
class Examples:
    """Graphs with what a network should say about them."""

    graphs: GraphSet
    classes: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    # For per-node supervision: graphs to a sparse array of nodes by concepts.
    anchored: Callable[[GraphSet], sparse.csr_array] | None = None

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(self.graphs[rows], self.classes[rows], self.weights[rows], self.scores[rows], self.anchored)


class Network(nn.Module, ABC):
    """An encoder and a head. `levels` holds each output's level; level k is read from layer k."""

    def __init__(self, config: Config, inputs: NodeInputs, levels: list[int], n_classes: int) -> None:
        super().__init__()
        self.config, self.inputs, self.levels, self.n_classes = config, inputs, levels, n_classes
        self.backbone = config.build("backbone", config.backbone)
        self.layer_of = np.clip(levels, 1, config.height).astype(np.int64) - 1
        self.encoder = Encoder(self.backbone, len(inputs.vocabulary), config.network.width, config.height)

    def batch(self, graphs: GraphSet, placement: Placement) -> Batch:
        fold = self.config.network.fold if self.backbone.foldable else "never"
        return Batch(graphs, self.inputs, self.config.height, placement, fold, self.backbone.reads_degrees)

    def prepare(self, examples: Examples) -> None:
        """Fit whatever scaling the head needs, before training."""

    def saved_state(self) -> dict[str, Tensor]:
        """The weights as a model file holds them."""
        return self.state_dict()

    def load_saved_state(self, state: dict[str, Tensor]) -> None:
        self.load_state_dict(state)

    @abstractmethod
    def targets(self, examples: Examples, batch: Batch) -> Any:
        """What `loss` needs about one batch, on its device."""

    @abstractmethod
    def loss(self, batch: Batch, targets: Any) -> tuple[Tensor, Tensor]:
        """The training loss, and the part of it that decides when to stop. Each has an entry per stacked fold."""

    @abstractmethod
    def outputs(self, batch: Batch) -> Tensor:
        """Graphs by outputs."""
