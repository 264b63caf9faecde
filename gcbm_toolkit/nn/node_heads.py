"""The network that finds concepts node by node."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gcbm_toolkit.core.config import Config
from gcbm_toolkit.nn.backbone import RowNorm
from gcbm_toolkit.nn.batch import Batch
from gcbm_toolkit.nn.inputs import NodeInputs
from gcbm_toolkit.nn.network import Examples, Network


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
        loss = torch.stack(terms).sum(0, keepdim=True) / batch.size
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
