"""Do explanations find the true atoms? Beside DGL's GNNExplainer and chance, with the paper's Tables 3 and 8."""

from functools import partial
from typing import Any

import numpy as np
import torch
from common import dataset, fraction, remembered, show
from sklearn.metrics import roc_auc_score
from torch import nn

from gcbm_toolkit import GCBMClassifier, GraphSet, import_dgl
from gcbm_toolkit.core.dataset import Dataset

SETS = ["Benzene", "Fluoride and carbonyl", "Alkane and carbonyl", "Amine, ether and phenyl"]
PUBLISHED = {2: 0.836, 5: 0.859, 10: 0.861, 15: 0.840}
# GNNExplainer optimises a mask for each molecule, so it gets only the first so many.
EXPLAINED = 50
dgl = import_dgl()


class StockGIN(nn.Module):
    """A plain DGL model with the signature that GNNExplainer needs."""

    def __init__(self, features: int, width: int = 32) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            dgl.nn.GINConv(
                nn.Sequential(
                    nn.Linear(size, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
                )
            )
            for size in (features, width, width)
        )
        self.head = nn.Linear(width, 2)

    def forward(self, graph: Any, feat: torch.Tensor, eweight: torch.Tensor | None = None) -> torch.Tensor:
        for layer in self.layers:
            feat = layer(graph, feat, edge_weight=eweight)
        return self.head(dgl.ops.segment_reduce(graph.batch_num_nodes(), feat, "sum"))


def as_dgl(graphs: GraphSet) -> tuple[Any, torch.Tensor]:
    graph = dgl.graph(
        (torch.tensor(graphs.indices), torch.tensor(graphs.arc_sources())), num_nodes=graphs.n_nodes
    ).long()
    graph.set_batch_num_nodes(torch.tensor(graphs.sizes))
    graph.set_batch_num_edges(torch.tensor(np.diff(graphs.indptr[graphs.offsets])))
    return graph, torch.eye(len(graphs.node_labels.values))[graphs.node_labels.codes]


def gnn_explainer(train: Dataset, graphs: GraphSet) -> list[np.ndarray]:
    """An atom's score is the mean mask of its bonds."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    parts = np.array_split(np.random.default_rng(0).permutation(len(train)), len(train) // 128)
    batches = [(*as_dgl(train.graphs[rows]), torch.tensor(train.tasks[0].y[rows])) for rows in parts]
    model = StockGIN(batches[0][1].shape[1])
    optimiser = torch.optim.Adam(model.parameters(), lr=0.003)
    for graph, features, classes in batches * 15:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(graph, features), classes).backward()
        optimiser.step()
    model.eval()
    explainer, scores = dgl.nn.GNNExplainer(model.requires_grad_(False), 3, log=False), []
    for graph in graphs:
        mask = explainer.explain_graph(*as_dgl(graph))[1].detach().numpy()
        sums = np.bincount(graph.indices, mask, graph.n_nodes) + np.bincount(graph.arc_sources(), mask, graph.n_nodes)
        scores.append(sums / np.maximum(2 * graph.degrees, 1))
    return scores


def areas(truths: list[np.ndarray], scores: list[np.ndarray]) -> list[float]:
    """Pooled over all atoms, and the mean over the molecules that have atoms of both kinds."""
    each = [roc_auc_score(truth, score) for truth, score in zip(truths, scores, strict=True) if not truth.all()]
    return [float(roc_auc_score(np.concatenate(truths), np.concatenate(scores))), float(np.mean(each))]


def measure(name: str) -> dict[str, list[float]]:
    data = dataset(name)
    training = np.array(data.column("split")) == "train"
    train, test = data.take(np.flatnonzero(training)), data.take(np.flatnonzero(~training & (data.labels == "1")))
    truths = [
        np.isin(np.arange(n), list(map(int, atoms.split())))
        for n, atoms in zip(test.graphs.sizes, test.column("truth_atoms"), strict=True)
    ]
    # The paper's key subgraphs depend on the chosen concepts alone, so no network is trained for them.
    paper = GCBMClassifier("gcbm", backbone="exact", settings={"rule.c": 1}).fit(train).explain(test)
    random = np.random.default_rng(0)
    methods = {
        "rule, node_scores": GCBMClassifier("rule").fit(train).explain(test).node_scores,
        **{f"key subgraphs, M_I = {top}": paper.key_subgraphs(top) for top in PUBLISHED},
        "GNNExplainer": gnn_explainer(train, test.graphs[:EXPLAINED]),
        "random": [random.random(len(truth)) for truth in truths],
    }
    return {method: areas(truths[: len(scores)], scores) for method, scores in methods.items()}


def main() -> None:
    results = [remembered(["explanations", name], partial(measure, name)) for name in SETS]
    published = {f"key subgraphs, M_I = {top}": f"{value:.3f}" for top, value in PUBLISHED.items()} | {
        "GNNExplainer": "0.547"
    }
    rows = [
        [method, *(" / ".join(map(fraction, result[method])) for result in results), published.get(method, "")]
        for method in results[0]
    ]
    show("Atom AUC: pooled / per molecule", ["", *SETS, "Benzene, published"], rows)
    print("Solubility has no published true atoms. The concepts found:")
    print(GCBMClassifier("rule", max_concepts=8).fit(dataset("Solubility")).rule().text())


if __name__ == "__main__":
    main()
