"""The networks that read pooled states: the plain classifier and the paper's bottleneck."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gcbm_toolkit.core.config import Config
from gcbm_toolkit.nn.backbone import Dense, RowNorm, affine
from gcbm_toolkit.nn.batch import Batch, Placement
from gcbm_toolkit.nn.inputs import NodeInputs
from gcbm_toolkit.nn.network import Examples, Network


class Readout(nn.Module):
    """Sum each layer over a graph's nodes, normalise, drop out."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.norm = RowNorm(config.height * config.network.width)
        # Dropping pooled features and not node states is GIN's way, and is the same folded or not.
        self.dropout, self.seed = config.network.dropout, config.seed

    def forward(self, batch: Batch, states: list[Tensor]) -> Tensor:
        pooled = self.norm(batch, batch.pool_layers(states))
        if not self.training or not self.dropout:
            return pooled
        # Drawing a mask would take a tenth of a step on a CPU, so each is a random stretch of one long draw.
        size, start = pooled.shape[-2:].numel(), int(torch.randint(_MASKS, ()))
        draws = _dropout_draws((size // _MASKS + 2) * _MASKS, self.dropout, self.seed, batch.placement)
        return pooled * draws[start : start + size].view(pooled.shape[-2:])


_MASKS = 1 << 16


@lru_cache(maxsize=2)
def _dropout_draws(length: int, dropout: float, seed: int, placement: Placement) -> Tensor:
    return placement.floats((np.random.default_rng(seed).random(length) >= dropout) / (1 - dropout))


def mean_over_graphs(batch: Batch, column: Tensor) -> Tensor:
    """One number for each stacked fold. The graphs that pad a fold have no share."""
    return (batch.shares @ column).view(-1)


def _class_targets(examples: Examples, batch: Batch) -> tuple[Tensor, Tensor]:
    return batch.placement.integers(examples.classes[:, None]), batch.placement.floats(examples.weights[:, None])


def _class_loss(batch: Batch, logits: Tensor, classes: Tensor, weights: Tensor) -> Tensor:
    return -mean_over_graphs(batch, logits.log_softmax(-1).gather(-1, classes) * weights)


class PlainNetwork(Network):
    """The black-box baseline: pooled states straight to class logits."""

    def __init__(self, config: Config, inputs: NodeInputs, levels: list[int], n_classes: int) -> None:
        super().__init__(config, inputs, levels, n_classes)
        self.readout = Readout(config)
        self.classifier = Dense(config.height * config.network.width, n_classes)

    def outputs(self, batch: Batch) -> Tensor:
        return self.classifier(self.readout(batch, self.encoder(batch)))

    logits = outputs

    def targets(self, examples: Examples, batch: Batch) -> Any:
        return _class_targets(examples, batch)

    def loss(self, batch: Batch, targets: Any) -> tuple[Tensor, Tensor]:
        loss = _class_loss(batch, self.outputs(batch), *targets)
        return loss, loss


class BottleneckNetwork(Network):
    """The paper's network: layer k predicts the scores of level k, and one linear layer reads only those.

    Scores are standardised inside, so that λc means the same for every embedder. Each layer has equally many
    slots for concepts, which makes the head one batched product. A spare slot's weights are zero, and get no gradient.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, config: Config, inputs: NodeInputs, levels: list[int], n_classes: int) -> None:
        super().__init__(config, inputs, levels, n_classes)
        layers, width, n_concepts = config.height, config.network.width, len(levels)
        self.slot_of = np.zeros(n_concepts, dtype=np.int64)
        for layer, size in enumerate(np.bincount(self.layer_of)):
            self.slot_of[self.layer_of == layer] = np.arange(size)
        slots = self.slot_of.max() + 1
        self.readout = Readout(config)
        self.concept_weights = nn.Parameter(torch.zeros(layers, slots, width))
        self.concept_biases = nn.Parameter(torch.zeros(layers, 1, slots))
        self.level_weights = nn.Parameter(torch.ones(layers))
        self.class_weights = nn.Parameter(torch.zeros(n_classes, layers, slots))
        self.class_biases = nn.Parameter(torch.zeros(n_classes))
        self.register_buffer("centre", torch.zeros(n_concepts))
        self.register_buffer("spread", torch.ones(n_concepts))
        bound = (layers * width) ** -0.5
        self.concept_weights.data[self.layer_of, self.slot_of] = torch.empty(n_concepts, width).uniform_(-bound, bound)

    def prepare(self, examples: Examples) -> None:
        spread = examples.scores.std(axis=0)
        self.centre.copy_(torch.tensor(examples.scores.mean(axis=0)))
        self.spread.copy_(torch.tensor(np.where(spread > 1e-6, spread, 1.0)))

    def _standard_scores(self, batch: Batch) -> Tensor:
        """Layers by graphs by slots."""
        pooled = self.readout(batch, self.encoder(batch)).unflatten(-1, (self.config.height, -1))
        return (pooled.transpose(-2, -3) @ self.concept_weights.mT).add_(self.concept_biases)

    def _weights(self) -> Tensor:
        return self.class_weights * self.level_weights.unsqueeze(-1)

    def _logits(self, scores: Tensor) -> Tensor:
        return affine(scores.transpose(-2, -3).flatten(-2), self._weights().flatten(-2), self.class_biases)

    def outputs(self, batch: Batch) -> Tensor:
        return self._standard_scores(batch).transpose(0, 1)[:, self.layer_of, self.slot_of] * self.spread + self.centre

    def logits(self, batch: Batch) -> Tensor:
        return self._logits(self._standard_scores(batch))

    def targets(self, examples: Examples, batch: Batch) -> Any:
        scores = self.centre.new_zeros((self.config.height, batch.size, self.class_weights.shape[-1]))
        scores[self.layer_of, :, self.slot_of] = (
            (batch.placement.floats(examples.scores) - self.centre) / self.spread
        ).T
        return *_class_targets(examples, batch), scores

    def loss(self, batch: Batch, targets: Any) -> tuple[Tensor, Tensor]:
        classes, weights, true_scores = targets
        scores, settings = self._standard_scores(batch), self.config.train
        errors = functional.mse_loss(scores, true_scores, reduction="none").sum(-1, keepdim=True).sum(-3)
        concept_loss = mean_over_graphs(batch, errors)
        if settings.scheme != "joint":
            return concept_loss, concept_loss
        fit = _class_loss(batch, self._logits(scores), classes, weights).add(concept_loss, alpha=settings.lambda_c)
        return fit.add(self.class_weights.abs().sum((-3, -2, -1)), alpha=settings.lambda_r), fit

    def rule(self, zero_below: float) -> tuple[np.ndarray, np.ndarray]:
        """Weights and bias on the scores' own scale, with the level weights folded in.

        Adam leaves a weight that L1 holds at zero jittering around it, so those within `zero_below` become zero.
        """
        with torch.no_grad():
            slots = self._weights() * (self.class_weights.abs() > zero_below)
            weights = slots[:, self.layer_of, self.slot_of].double() / self.spread
            return weights.cpu().numpy(), (self.class_biases - weights @ self.centre.double()).cpu().numpy()

    def saved_state(self) -> dict[str, Tensor]:
        """A file has no slots, but a row of weights over all layers' features for each concept."""
        state, layers, slots = self.state_dict(), self.layer_of, self.slot_of
        rows = torch.zeros(len(layers), self.config.height, self.config.network.width)
        rows[np.arange(len(layers)), layers] = state.pop("concept_weights")[layers, slots]
        state["concepts.weight"] = rows.flatten(1)
        state["concepts.bias"] = state.pop("concept_biases")[layers, 0, slots]
        state["classifier.weight"] = state.pop("class_weights")[:, layers, slots]
        state["classifier.bias"] = state.pop("class_biases")
        return state

    def load_saved_state(self, state: dict[str, Tensor]) -> None:
        state, own, layers, slots = dict(state), self.state_dict(), self.layer_of, self.slot_of
        rows = state.pop("concepts.weight").view(len(layers), self.config.height, -1)
        own["concept_weights"][layers, slots] = rows[np.arange(len(layers)), layers]
        own["concept_biases"][layers, 0, slots] = state.pop("concepts.bias")
        own["class_weights"][:, layers, slots] = state.pop("classifier.weight")
        state["class_biases"] = state.pop("classifier.bias")
        self.load_state_dict(
            state | {name: own[name] for name in ("concept_weights", "concept_biases", "class_weights")}
        )
