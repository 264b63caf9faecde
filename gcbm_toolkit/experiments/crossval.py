"""Cross-validation."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_toolkit.core.bundle import Bundle
from gcbm_toolkit.core.concepts import Concept
from gcbm_toolkit.core.config import Config, to_toml
from gcbm_toolkit.core.dataset import Dataset, Task
from gcbm_toolkit.core.files import csv_text, write_text
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.data.splits import Fold
from gcbm_toolkit.experiments.fits import Request, Tables, run_fits
from gcbm_toolkit.experiments.jobs import Runner
from gcbm_toolkit.explain.audit import METRICS, Metrics, classification, measure
from gcbm_toolkit.model.fit import check_fit, make_plan
from gcbm_toolkit.model.fitted import TaskModel
from gcbm_toolkit.model.labelling import ConceptLabels
from gcbm_toolkit.model.scorers import extraction_for

OPTIMISTIC_NOTE = (
    "Optimistic protocol: the concepts were chosen on all graphs and each epoch on its test fold. "
    "These figures compare with published tables and overstate the accuracy on new graphs."
)


def fold_requests(dataset: Dataset, configs: list[Config], folds: list[Fold], protocol: str) -> list[Request]:
    """One request per task and fold, in that order. `configs` has one entry per fold."""
    dataset.require_classes()
    check_fit(configs[0], dataset.graphs, dataset.tasks)
    requests = []
    for task in dataset.tasks:
        for config, fold in zip(configs, folds, strict=True):
            peek_at = fold.test if protocol == "optimistic" else None
            plan = make_plan(config, dataset.graphs, task, fold.train, fold.validation, peek_at)
            requests.append(Request(config, task, plan, fold.test[task.y[fold.test] >= 0]))
    return requests


def evaluate(model: TaskModel, request: Request, graphs: GraphSet, labels: ConceptLabels | None, device: str) -> Bundle:
    rows = request.test
    true_scores = labels.scores[rows] if labels else None
    if not len(rows):
        scores = np.empty((0, model.rule.weights.shape[1]))
    elif true_scores is not None and not request.config.has_network:
        scores = true_scores
    else:
        scores = model.scorer.predict(graphs[rows], device)
    values = {
        # The classes are judged later, which spares each worker the import of scikit-learn.
        "audit": measure(model, scores, true_scores, None),
        "threshold": model.threshold,
        "concepts": [concept.to_json() for concept in labels.concepts] if labels else [],
        **model.facts,
    }
    arrays = {
        "probabilities": model.probabilities(scores),
        "decisions": model.decide(scores),
        "weights": model.rule.weights,
    }
    return Bundle(values, arrays)


def cross_validate(
    dataset: Dataset,
    config: Config,
    folds: list[Fold],
    runner: Runner,
    protocol: str = "leak-free",
    per_fold: list[Config] | None = None,
    tables: Tables | None = None,
) -> "CrossValidation":
    """`per_fold` gives each fold a config of its own, as tuning inside the folds does."""
    tables = tables or Tables(dataset.graphs)
    requests = fold_requests(dataset, per_fold or [config] * len(folds), folds, protocol)
    results = [load() for load in run_fits(tables, requests, evaluate, runner)]
    return CrossValidation(dataset, tables, config, protocol, requests, results)


def summarise_metrics(folds: list[Metrics]) -> dict[str, dict[str, float | None]]:
    """The mean and standard deviation over the folds that define each metric."""
    summary: dict[str, dict[str, float | None]] = {}
    for name in METRICS:
        values = [value for fold in folds if (value := fold[name]) is not None]
        summary[name] = (
            {"mean": float(np.mean(values)), "std": float(np.std(values))} if values else {"mean": None, "std": None}
        )
    return summary


@dataclass(frozen=True, eq=False)
class CrossValidation:
    dataset: Dataset
    tables: Tables
    config: Config
    protocol: str
    requests: list[Request]
    results: list[Bundle]

    def _of(self, task: Task) -> list[tuple[Request, Bundle]]:
        return [pair for pair in zip(self.requests, self.results, strict=True) if pair[0].task is task]

    @cached_property
    def _metrics(self) -> dict[Request, Metrics]:
        return {
            request: result.values["audit"]
            | classification(
                result.arrays["probabilities"],
                result.arrays["decisions"],
                request.task.y[request.test],
                request.task.positive,
            )
            for request, result in zip(self.requests, self.results, strict=True)
        }

    def fold_metrics(self) -> list[Metrics]:
        """Per fold, averaged over the tasks."""
        by_fold = zip(
            *([self._metrics[request] for request, _ in self._of(task)] for task in self.dataset.tasks), strict=True
        )
        return [{name: both["mean"] for name, both in summarise_metrics(list(tasks)).items()} for tasks in by_fold]

    def document(self, summary: dict[str, Any], seconds: float, most_concepts: int | None = 0) -> dict[str, Any]:
        """The JSON of `run`. `summary` is what `inspect` says about the data."""
        tasks = {
            task.name: {
                "metrics": summarise_metrics([self._metrics[request] for request, _ in self._of(task)]),
                "folds": [
                    {
                        "test_graphs": len(request.test),
                        **self._metrics[request],
                        **{
                            k: result.values[k] for k in ("threshold", "epochs_run", "best_epoch") if k in result.values
                        },
                    }
                    for request, result in self._of(task)
                ],
                "concepts": self.concepts(task, most_concepts),
            }
            for task in self.dataset.tasks
        }
        folds = self.fold_metrics()
        return {
            "dataset": summary,
            "config": self.config.model_dump(mode="json"),
            "protocol": self.protocol,
            **({"caution": OPTIMISTIC_NOTE} if self.protocol == "optimistic" else {}),
            "folds": len(folds),
            "seconds": round(seconds, 2),
            "metrics": summarise_metrics(folds),
            "per_fold": folds,
            "tasks": tasks,
        }

    def concepts(self, task: Task, most: int | None) -> list[dict[str, Any]]:
        """The strongest concepts over all folds, with the share of folds whose rule uses each.

        `effects` is the mean change in a class's logit, against the other classes', per standard deviation.
        """
        if most == 0 or self.config.model != "bottleneck":
            return []
        found: dict[str, Concept] = {}
        uses = defaultdict(list)
        folds = self._of(task)
        for _, result in folds:
            weights = result.arrays["weights"]
            for saved, column, spread in zip(
                result.values["concepts"], weights.T, result.values["spreads"], strict=True
            ):
                if column.any():
                    concept = Concept.from_json(saved)
                    found[concept.signature] = concept
                    uses[concept.signature].append((column, (column - column.mean()) * spread))
        means = {signature: np.sum(pairs, axis=0) / len(folds) for signature, pairs in uses.items()}
        strongest = sorted(means, key=lambda signature: -np.abs(means[signature][1]).max())[:most]
        if not strongest:
            return []
        bare = [found[signature] for signature in strongest]
        described = extraction_for(self.config).described(self.dataset.graphs, self.tables[self.config], bare)
        return [
            {
                "key": concept.signature,
                "description": concept.description,
                "stability": len(uses[concept.signature]) / len(folds),
                "weights": dict(zip(task.classes, means[concept.signature][0].tolist(), strict=True)),
                "effects": dict(zip(task.classes, means[concept.signature][1].tolist(), strict=True)),
            }
            for concept in described
        ]

    def save(self, folder: Path, document: dict[str, Any]) -> None:
        """result.json comes last: where it is, the rest is whole."""
        write_text(folder / "config.toml", to_toml(self.config))
        names = list(dict.fromkeys(name for task in self.dataset.tasks for name in task.classes))
        predictions: list[list] = []
        for task in self.dataset.tasks:
            for number, (request, result) in enumerate(self._of(task), 1):
                for row, chances, decision in zip(
                    request.test, result.arrays["probabilities"], result.arrays["decisions"], strict=True
                ):
                    chance_of = dict(zip(task.classes, chances.tolist(), strict=True))
                    verdicts = [task.classes[task.y[row]], task.classes[decision]]
                    place = [int(self.dataset.rows[row]), self.dataset.ids[row], task.name, number]
                    predictions.append([*place, *verdicts, *(chance_of.get(name, "") for name in names)])
        header = ["row", "id", "task", "fold", "label", "prediction", *(f"p_{name}" for name in names)]
        write_text(folder / "predictions.csv", csv_text([header, *sorted(predictions, key=lambda row: row[0])]))
        folds = [
            [name, number, self.protocol, *(fold[metric] for metric in METRICS)]
            for name, task in document["tasks"].items()
            for number, fold in enumerate(task["folds"], 1)
        ]
        write_text(folder / "folds.csv", csv_text([["task", "fold", "protocol", *METRICS], *folds]))
        write_text(folder / "result.json", json.dumps(document, indent=1))
