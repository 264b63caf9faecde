"""The heads that sit on an encoder, each with its loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.nn.backbone import Encoder, RowNorm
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

    @abstractmethod
    def targets(self, examples: Examples, batch: Batch) -> Any:
        """What `loss` needs about one batch, on its device."""

    @abstractmethod
    def loss(self, batch: Batch, targets: Any) -> tuple[Tensor, Tensor]:
        """The training loss, and the part of it that decides when to stop."""

    @abstractmethod
    def outputs(self, batch: Batch) -> Tensor:
        """Graphs by outputs."""


class Readout(nn.Module):
    """Sum each layer over a graph's nodes, normalise, drop out."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.norm = RowNorm(config.height * config.network.width)
        # Dropping pooled features and not node states is GIN's way, and is the same folded or not.
        self.dropout = config.network.dropout

    def forward(self, batch: Batch, states: list[Tensor]) -> Tensor:
        pooled = self.norm(batch, batch.pool_layers(states))
        if not self.training or not self.dropout:
            return pooled
        # Several times faster on a CPU than the Bernoulli draws of nn.Dropout.
        return pooled * torch.rand_like(pooled).ge_(self.dropout).div_(1 - self.dropout)


def _class_loss(logits: Tensor, classes: Tensor, weights: Tensor) -> Tensor:
    return (functional.cross_entropy(logits, classes, reduction="none") * weights).mean()


class PlainNetwork(Network):
    """The black-box baseline: pooled states straight to class logits."""

    def __init__(self, config: Config, inputs: NodeInputs, levels: list[int], n_classes: int) -> None:
        super().__init__(config, inputs, levels, n_classes)
        self.readout = Readout(config)
        self.classifier = nn.Linear(config.height * config.network.width, n_classes)

    def outputs(self, batch: Batch) -> Tensor:
        return self.classifier(self.readout(batch, self.encoder(batch)))

    logits = outputs

    def targets(self, examples: Examples, batch: Batch) -> Any:
        return batch.placement.integers(examples.classes), batch.placement.floats(examples.weights)

    def loss(self, batch: Batch, targets: Any) -> tuple[Tensor, Tensor]:
        loss = _class_loss(self.outputs(batch), *targets)
        return loss, loss


class BottleneckNetwork(Network):
    """The paper's network: layer k predicts the scores of level k, and one linear layer reads only those.

    Scores are standardised inside, so that λc means the same for every embedder.
    """

    mask: Tensor
    concept_layers: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(self, config: Config, inputs: NodeInputs, levels: list[int], n_classes: int) -> None:
        super().__init__(config, inputs, levels, n_classes)
        width, n_concepts = config.network.width, len(levels)
        self.readout = Readout(config)
        self.concepts = nn.Linear(config.height * width, n_concepts)
        self.level_weights = nn.Parameter(torch.ones(config.height))
        self.classifier = nn.Linear(n_concepts, n_classes)
        nn.init.zeros_(self.classifier.weight)
        own_layer = self.layer_of[:, None] == np.arange(config.height * width) // width
        self.register_buffer("mask", torch.tensor(own_layer, dtype=torch.float32), persistent=False)
        self.register_buffer("concept_layers", torch.tensor(self.layer_of), persistent=False)
        self.register_buffer("centre", torch.zeros(n_concepts))
        self.register_buffer("spread", torch.ones(n_concepts))

    def prepare(self, examples: Examples) -> None:
        spread = examples.scores.std(axis=0)
        self.centre.copy_(torch.tensor(examples.scores.mean(axis=0)))
        self.spread.copy_(torch.tensor(np.where(spread > 1e-6, spread, 1.0)))

    def _standard_scores(self, batch: Batch) -> Tensor:
        pooled = self.readout(batch, self.encoder(batch))
        return functional.linear(pooled, self.concepts.weight * self.mask, self.concepts.bias)

    def _weights(self) -> Tensor:
        return self.classifier.weight * self.level_weights[self.concept_layers]

    def outputs(self, batch: Batch) -> Tensor:
        return self._standard_scores(batch) * self.spread + self.centre

    def logits(self, batch: Batch) -> Tensor:
        return functional.linear(self._standard_scores(batch), self._weights(), self.classifier.bias)

    def targets(self, examples: Examples, batch: Batch) -> Any:
        place = batch.placement
        scores = (place.floats(examples.scores) - self.centre) / self.spread
        return place.integers(examples.classes), place.floats(examples.weights), scores

    def loss(self, batch: Batch, targets: Any) -> tuple[Tensor, Tensor]:
        classes, weights, true_scores = targets
        scores = self._standard_scores(batch)
        concept_loss = functional.mse_loss(scores, true_scores, reduction="sum") / batch.size
        if self.config.train.scheme != "joint":
            return concept_loss, concept_loss
        logits = functional.linear(scores, self._weights(), self.classifier.bias)
        fit = self.config.train.lambda_c * concept_loss + _class_loss(logits, classes, weights)
        return fit + self.config.train.lambda_r * self.classifier.weight.abs().sum(), fit

    def rule(self, zero_below: float) -> tuple[np.ndarray, np.ndarray]:
        """Weights and bias on the scores' own scale, with the level weights folded in.

        Adam leaves a weight that L1 holds at zero jittering around it, so those within `zero_below` become zero.
        """
        with torch.no_grad():
            weights = (self._weights() * (self.classifier.weight.abs() > zero_below)).double() / self.spread
            return weights.cpu().numpy(), (self.classifier.bias - weights @ self.centre.double()).cpu().numpy()


class NodeNetwork(Network):
    """Says at each node whether each concept is anchored there, and how often. Counts are sums of that."""

    anchors_per_occurrence: Tensor
    most_per_node: Tensor

    def __init__(self, config: Config, inputs: NodeInputs, levels: list[int], n_classes: int) -> None:
        super().__init__(config, inputs, levels, n_classes)
        width = config.network.width
        self.columns = {int(layer): np.flatnonzero(self.layer_of == layer) for layer in np.unique(self.layer_of)}
        self.heads: Any = nn.ModuleList(_NodeHead(width, len(columns)) for columns in self.columns.values())
        self.register_buffer("anchors_per_occurrence", torch.ones(len(levels)))
        self.register_buffer("most_per_node", torch.ones(len(levels)))

    def prepare(self, examples: Examples) -> None:
        assert examples.anchored is not None
        anchored = examples.anchored(examples.graphs)
        ratio = anchored.sum(axis=0) / np.maximum(examples.scores.sum(axis=0), 1)
        self.anchors_per_occurrence.copy_(torch.tensor(np.maximum(ratio, 1)))
        self.most_per_node.copy_(torch.tensor(anchored.max(axis=0).toarray().ravel().clip(min=1)))

    def targets(self, examples: Examples, batch: Batch) -> Any:
        assert examples.anchored is not None
        anchored, place = examples.anchored(examples.graphs), batch.placement
        targets = []
        for layer, columns in self.columns.items():
            hop, counts = batch.hops[layer], anchored[:, columns]
            present = hop.mean_over_nodes((counts > 0).astype(np.float32))
            rows, concepts = np.nonzero(present)
            amounts = hop.mean_over_nodes(counts)[rows, concepts] / present[rows, concepts]
            cells = place.integers(rows * len(columns) + concepts)
            targets.append((cells, place.floats(present[rows, concepts]), place.floats(amounts)))
        return targets

    def loss(self, batch: Batch, targets: Any) -> tuple[Tensor, Tensor]:
        states, terms = self.encoder(batch), []
        for layer, head, (cells, present, amounts) in zip(self.columns, self.heads, targets, strict=True):
            logits, hidden = head(batch.hops[layer], states[layer])
            # Binary cross-entropy, summed as if all were absent and then corrected at the few that are not.
            found = logits.flatten()[cells]
            correction = present * (_FOUND_WEIGHT * functional.softplus(-found) - functional.softplus(found))
            guessed = head.amounts_at(hidden, cells)
            miscount = functional.smooth_l1_loss(guessed, amounts.sqrt(), reduction="none", beta=0.1)
            terms.append(functional.softplus(logits).sum() + (correction + _FOUND_WEIGHT * present * miscount).sum())
        loss = torch.stack(terms).sum() / batch.size
        return loss, loss

    def _row_counts(self, batch: Batch) -> list[Tensor]:
        states, counts = self.encoder(batch), []
        for (layer, columns), head in zip(self.columns.items(), self.heads, strict=True):
            logits, hidden = head(batch.hops[layer], states[layer])
            amounts = (head.amounts(hidden) + 1).square().round().clamp(min=1)
            # Where no training node had two occurrences, as with subtrees, none can have.
            amounts = torch.where(self.most_per_node[columns] > 1, amounts, 1.0)
            counts.append((logits > 0) * amounts)
        return counts

    def located(self, batch: Batch) -> np.ndarray:
        """Nodes by concepts: whether the network anchors an occurrence there."""
        found = np.zeros((len(batch.hops[0].row_of_node), len(self.levels)), dtype=bool)
        for (layer, columns), rows in zip(self.columns.items(), self._row_counts(batch), strict=True):
            found[:, columns] = (rows > 0).cpu().numpy()[batch.hops[layer].row_of_node]
        return found

    def outputs(self, batch: Batch) -> Tensor:
        pooled = [
            batch.hops[layer].pool(rows) for layer, rows in zip(self.columns, self._row_counts(batch), strict=True)
        ]
        in_order = np.argsort(np.concatenate(list(self.columns.values())))
        return (torch.cat(pooled, dim=1)[:, in_order] / self.anchors_per_occurrence).round()


_FOUND_WEIGHT = 3.0


class _NodeHead(nn.Module):
    def __init__(self, width: int, n_concepts: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, 2 * width, bias=False)
        self.norm = RowNorm(2 * width)
        self.presence = nn.Linear(2 * width, n_concepts)
        # The square root of the count, less one.
        self.amounts = nn.Linear(2 * width, n_concepts)
        nn.init.constant_(self.presence.bias, -4.0)
        nn.init.zeros_(self.amounts.weight)

    def forward(self, hop: Any, states: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.norm(hop, self.hidden(states)).relu_()
        return self.presence(hidden), hidden

    def amounts_at(self, hidden: Tensor, cells: Tensor) -> Tensor:
        return self.amounts(hidden).flatten()[cells] + 1


def network_class(config: Config) -> type[Network]:
    if config.model == "gnn":
        return PlainNetwork
    return NodeNetwork if config.train.supervision == "node" else BottleneckNetwork
