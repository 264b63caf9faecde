"""The peers of speed.py: ten folds of a GIN concept bottleneck, written as each library's tutorials would.

Usage: peer_training.py dgl|pyg DATASET EPOCHS. Width, depth, batch size and data are those of `gcbm`. The concept
labels are random, since what they hold costs no time, so the peers are spared extraction and selection.
"""

import sys
from typing import Any

import numpy as np
import torch
from sklearn.model_selection import StratifiedKFold, train_test_split
from torch import nn

from gcbm_toolkit import import_dgl, load_dataset
from gcbm_toolkit.core.config import Config

CONFIG = Config()
WIDTH, LAYERS, CONCEPTS = CONFIG.network.width, CONFIG.height, CONFIG.concepts


class Stock(nn.Module):
    def __init__(self, convolution: Any, n_labels: int, n_classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(n_labels, WIDTH)
        self.convolutions = nn.ModuleList(
            convolution(
                nn.Sequential(
                    nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
                )
            )
            for _ in range(LAYERS)
        )
        self.heads = nn.ModuleList(nn.Linear(WIDTH, CONCEPTS) for _ in range(LAYERS))
        self.residuals = nn.Parameter(torch.full((LAYERS,), 0.5))
        self.dropout = nn.Dropout(CONFIG.network.dropout)
        self.classifier = nn.Linear(LAYERS * CONCEPTS, n_classes)

    def forward(self, labels: torch.Tensor, convolve: Any, pool: Any) -> tuple[torch.Tensor, torch.Tensor]:
        states, scores = self.embedding(labels), []
        for convolution, head, residual in zip(self.convolutions, self.heads, self.residuals, strict=True):
            states = convolve(convolution, states) + residual * states
            scores.append(head(self.dropout(pool(states))))
        concepts = torch.cat(scores, dim=1)
        return concepts, self.classifier(concepts)


def with_dgl() -> tuple[Any, ...]:
    dgl = import_dgl()
    pool = dgl.nn.SumPooling()

    def graph_of(arcs: torch.Tensor, labels: torch.Tensor) -> Any:
        graph = dgl.graph((arcs[0], arcs[1]), num_nodes=len(labels))
        graph.ndata["label"] = labels
        return graph

    def apply(model: Stock, graph: Any) -> Any:
        return model(graph.ndata["label"], lambda layer, h: layer(graph, h), lambda h: pool(graph, h))

    return graph_of, apply, dgl.dataloading.GraphDataLoader, lambda mlp: dgl.nn.GINConv(mlp, learn_eps=True)


def with_pyg() -> tuple[Any, ...]:
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader
    from torch_geometric.nn import GINConv, global_add_pool

    def apply(model: Stock, graph: Any) -> Any:
        return model(graph.x, lambda layer, h: layer(h, graph.edge_index), lambda h: global_add_pool(h, graph.batch))

    return (
        lambda arcs, labels: Data(x=labels, edge_index=arcs),
        apply,
        DataLoader,
        lambda mlp: GINConv(mlp, train_eps=True),
    )


def main(library: str, name: str, epochs: int) -> None:
    graph_of, apply, loader, convolution = {"dgl": with_dgl, "pyg": with_pyg}[library]()
    data = load_dataset(name)
    classes, items = data.tasks[0].y, []
    for graph, label in zip(data.graphs, classes.tolist(), strict=True):
        arcs = torch.tensor(np.stack([graph.arc_sources(), graph.indices])).long()
        items.append(
            (graph_of(arcs, torch.tensor(graph.node_labels.codes).long()), label, torch.rand(LAYERS * CONCEPTS))
        )

    def batches(rows: np.ndarray, shuffle: bool = False) -> Any:
        return loader([items[row] for row in rows], batch_size=CONFIG.train.batch_size, shuffle=shuffle)

    def loss_of(model: Stock, graph: Any, label: torch.Tensor, concepts: torch.Tensor) -> torch.Tensor:
        predicted, logits = apply(model, graph)
        return nn.functional.cross_entropy(logits, label) + 1e-4 * (predicted - concepts).square().sum(dim=1).mean()

    for rest, test in StratifiedKFold(10, shuffle=True, random_state=0).split(classes, classes):
        train, validation = train_test_split(rest, test_size=CONFIG.train.validation, random_state=0)
        model = Stock(convolution, len(data.graphs.node_labels.values), classes.max() + 1)
        optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)
        training, checking = batches(train, shuffle=True), batches(validation)
        for _ in range(epochs):
            model.train()
            for batch in training:
                optimiser.zero_grad()
                (loss_of(model, *batch) + CONFIG.train.lambda_r * model.classifier.weight.abs().sum()).backward()
                nn.utils.clip_grad_norm_(model.parameters(), CONFIG.train.clip)
                optimiser.step()
            model.eval()
            with torch.no_grad():
                sum(loss_of(model, *batch).item() for batch in checking)
        with torch.no_grad():
            print(sum(loss_of(model, *batch).item() for batch in batches(test)))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
