"""Why each graph got its class."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.errors import ConfigError
from gcbm_toolkit.explain.audit import Metrics, measure
from gcbm_toolkit.explain.rules import GlobalRule
from gcbm_toolkit.model.fitted import Model, TaskModel


def explain(
    model: Model,
    task: TaskModel,
    graphs: GraphSet,
    ids: list[str] | None = None,
    classes: np.ndarray | None = None,
    device: str = "auto",
) -> "Explanation":
    scorer, graphs = task.bottleneck, model.familiarity.adapt(graphs)
    return Explanation(
        model,
        task,
        graphs,
        ids or [str(number) for number in range(1, len(graphs) + 1)],
        np.full(len(graphs), -1) if classes is None else classes,
        scorer.predict(graphs, device),
        scorer.true_scores(graphs),
        device,
    )


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """For each graph, logits = bias + the sum over concepts of weight × score. Arrays are graphs by concepts."""

    model: Model
    task: TaskModel
    graphs: GraphSet
    ids: list[str]
    # Known classes, or -1.
    classes: np.ndarray
    scores: np.ndarray
    true_scores: np.ndarray
    device: str = "auto"

    def __len__(self) -> int:
        return len(self.graphs)

    @cached_property
    def logits(self) -> np.ndarray:
        return self.task.rule.logits(self.scores)

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.task.probabilities(self.scores)

    @cached_property
    def decisions(self) -> np.ndarray:
        return self.task.decide(self.scores)

    @property
    def predictions(self) -> list[str]:
        return [self.task.classes[index] for index in self.decisions]

    @property
    def contributions(self) -> np.ndarray:
        """Graphs by concepts by classes."""
        return self.scores[:, :, None] * self.task.rule.weights.T

    @cached_property
    def counts(self) -> np.ndarray:
        scorer = self.task.bottleneck
        return scorer.extraction.counts(self.graphs, scorer.concepts)

    @cached_property
    def coverage(self) -> np.ndarray:
        return self.model.familiarity.coverage(self.graphs)

    @cached_property
    def covered(self) -> sparse.csr_array:
        """Nodes by concepts: whether the node lies in a real occurrence."""
        scorer = self.task.bottleneck
        return scorer.extraction.covered(self.graphs, scorer.concepts)

    @cached_property
    def _located(self) -> sparse.csr_array | None:
        scorer = self.task.bottleneck
        return sparse.csr_array(scorer.located(self.graphs, self.device)) if scorer.locates else None

    def nodes(self, graph: int) -> dict[int, list[int]]:
        """By concept index, the nodes of one graph that its occurrences cover."""
        return self._nodes_in(self.covered, graph)

    def _nodes_in(self, matrix: sparse.csr_array, graph: int) -> dict[int, list[int]]:
        part = matrix[self.graphs.offsets[graph] : self.graphs.offsets[graph + 1]].tocsc()
        nodes, starts = part.indices.tolist(), part.indptr.tolist()
        return {index: nodes[starts[index] : starts[index + 1]] for index in np.flatnonzero(np.diff(starts)).tolist()}

    @cached_property
    def towards(self) -> np.ndarray:
        """The class that each graph's margins point to: the positive one or, of more than two, the predicted."""
        return np.full(len(self), self.task.positive) if len(self.task.classes) == 2 else self.decisions

    @cached_property
    def margins(self) -> np.ndarray:
        """Each concept's contribution to the `towards` class's logit, less its mean one to the others'."""
        weights, n_classes = self.task.rule.weights, len(self.task.classes)
        return self.scores * ((weights - weights.mean(axis=0)) * n_classes / (n_classes - 1))[self.towards]

    @cached_property
    def node_scores(self) -> list[np.ndarray]:
        """Per graph and node: each concept's margin, shared equally among the nodes that it covers."""
        covered, owners = self.covered.tocoo(), self.graphs.graph_of_node
        cells = owners[covered.row].astype(np.int64) * self.scores.shape[1] + covered.col
        shares = self.margins.ravel()[cells] / np.bincount(cells)[cells]
        return np.split(np.bincount(covered.row, shares, minlength=len(owners)), self.graphs.offsets[1:-1])

    def key_subgraphs(self, top: int = 2) -> list[np.ndarray]:
        """The paper's explanation: per graph, a mask of the nodes in the `top` concepts by information gain."""
        gains = np.array([concept.gain for concept in self.task.bottleneck.concepts])
        chosen = np.argsort(-gains, kind="stable")[:top]
        return np.split(self.covered[:, chosen].sum(axis=1) > 0, self.graphs.offsets[1:-1])

    def what_if(self, scores: dict[str, Any]) -> "Explanation":
        """The same graphs with some concepts' scores replaced, each by a number or by one number per graph."""
        changed = self.scores.copy()
        for concept_id, values in scores.items():
            if np.shape(values) not in ((), (len(self),)):
                raise ConfigError(f"The scores for {concept_id} must be one number, or {len(self)}.")
            changed[:, self.task.concept_index(concept_id)] = values
        return replace(self, scores=changed)

    def audit(self, rows: np.ndarray | None = None) -> Metrics:
        """The metrics on some graphs; those of classification use only the ones with a known class."""
        rows = np.arange(len(self)) if rows is None else rows
        known = rows[self.classes[rows] >= 0]
        accuracy = measure(self.task, self.scores[known], None, self.classes[known])
        faithfulness = measure(self.task, self.scores[rows], self.true_scores[rows], None)
        return {name: faithfulness[name] if value is None else value for name, value in accuracy.items()}

    def to_json(self, key_concepts: int = 2) -> dict[str, Any]:
        task, ids = self.task, self.task.concept_ids
        key_subgraphs = self.key_subgraphs(key_concepts)

        def by_class(values: np.ndarray) -> dict[str, float]:
            return dict(zip(task.classes, values.tolist(), strict=True))

        def graph_json(graph: int) -> dict[str, Any]:
            scores, nodes = self.scores[graph], self.nodes(graph)
            shown = np.flatnonzero(task.rule.active & ((scores != 0) | (self.counts[graph] > 0))).tolist()
            concepts = {
                ids[index]: {
                    "score": float(scores[index]),
                    "true_score": float(self.true_scores[graph, index]),
                    "count": int(self.counts[graph, index]),
                    "nodes": nodes.get(index, []),
                }
                for index in shown
            }
            if self._located is not None:
                anchors = self._nodes_in(self._located, graph)
                for index in shown:
                    concepts[ids[index]]["predicted_anchors"] = anchors.get(index, [])
            return {
                "id": self.ids[graph],
                "prediction": task.classes[self.decisions[graph]],
                "probabilities": by_class(self.probabilities[graph]),
                "coverage": float(self.coverage[graph]),
                "logits": by_class(self.logits[graph]),
                "bias": by_class(task.rule.bias),
                "contributions": {ids[i]: by_class(scores[i] * task.rule.weights[:, i]) for i in shown if scores[i]},
                "concepts": concepts,
                "node_scores": self.node_scores[graph].tolist(),
                "key_subgraph": np.flatnonzero(key_subgraphs[graph]).tolist(),
            }

        return {"concepts": GlobalRule(task).to_json(), "graphs": [graph_json(graph) for graph in range(len(self))]}

    def to_frame(self) -> Any:
        """One row per graph and contributing concept, strongest first."""
        import pandas as pd

        graphs, indices = np.nonzero(self.margins)
        order = np.lexsort((-np.abs(self.margins[graphs, indices]), graphs))
        graphs, indices, task = graphs[order], indices[order], self.task
        return pd.DataFrame(
            {
                "graph": np.array(self.ids)[graphs],
                "prediction": np.array(self.predictions)[graphs],
                "concept": np.array(task.concept_ids)[indices],
                "description": np.array([concept.description for concept in task.bottleneck.concepts])[indices],
                "score": self.scores[graphs, indices],
                "true_score": self.true_scores[graphs, indices],
                "count": self.counts[graphs, indices],
                "towards": np.array(task.classes)[self.towards[graphs]],
                "margin": self.margins[graphs, indices],
            }
        )

    def text(self, most_graphs: int = 5, most_concepts: int = 5) -> str:
        task, lines = self.task, []
        for graph in range(min(len(self), most_graphs)):
            decision, margins = self.decisions[graph], self.margins[graph]
            lines.append(
                f"{self.ids[graph]}: {task.classes[decision]} (p = {self.probabilities[graph, decision]:.2f}). "
                f"Strongest contributions towards {task.classes[self.towards[graph]]!r}:"
            )
            lines += [
                f"  {margins[index]:+7.2f}  {task.concept_ids[index]:5} found {self.counts[graph, index]}×  "
                + task.bottleneck.concepts[index].description
                for index in np.argsort(-np.abs(margins), kind="stable")[:most_concepts]
                if margins[index]
            ] or ["  none: the bias decides"]
        if len(self) > most_graphs:
            lines.append(f"… and {len(self) - most_graphs} more graphs.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        strongest = self.to_frame().groupby("graph", sort=False).head(5)
        return str(strongest.to_html(index=False, max_rows=50, float_format="{:.3f}".format))
