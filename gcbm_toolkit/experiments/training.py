"""Fit a model on all the data, to keep."""

import logging
from dataclasses import replace

import numpy as np

from gcbm_toolkit.core.bundle import Bundle
from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.dataset import Dataset
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.data.splits import Fold
from gcbm_toolkit.experiments.crossval import cross_validate
from gcbm_toolkit.experiments.fits import Request, Tables, run_fits
from gcbm_toolkit.experiments.jobs import Runner
from gcbm_toolkit.explain.audit import low_agreement_warning, measure
from gcbm_toolkit.model.familiarity import Familiarity
from gcbm_toolkit.model.fit import check_fit, make_plan
from gcbm_toolkit.model.fitted import Model, TaskModel
from gcbm_toolkit.model.labelling import ConceptLabels
from gcbm_toolkit.model.storage import task_from_bundle, task_to_bundle

log = logging.getLogger(__name__)


def train_model(dataset: Dataset, config: Config, runner: Runner, folds: list[Fold] | None = None) -> Model:
    """With `folds`, also cross-validate and keep the figures among each task's facts."""
    dataset.require_classes()
    graphs = dataset.graphs
    check_fit(config, graphs, dataset.tasks)
    plans = [make_plan(config, graphs, task, np.arange(len(graphs))) for task in dataset.tasks]
    requests = [Request(config, task, plan, plan.stop) for task, plan in zip(dataset.tasks, plans, strict=True)]
    tables = Tables(graphs)
    tasks = [task_from_bundle(config, load()) for load in run_fits(tables, requests, _keep, runner)]
    if folds:
        measured = cross_validate(dataset, config, folds, runner, tables=tables).document({}, 0)["tasks"]
        for task in tasks:
            means = {name: both["mean"] for name, both in measured[task.name]["metrics"].items()}
            task.facts["cross_validation"] = {"folds": len(folds), "metrics": means}
    if config.model == "bottleneck":
        tasks = _described(tasks, graphs, tables, config)
        worst = min(tasks, key=lambda task: task.facts["agreement"])
        if warning := low_agreement_warning(worst.facts["agreement"], config, worst.facts["audited_on"]):
            log.warning(warning)
    return Model(config, tasks, Familiarity.of(graphs), dataset.options, dataset.name)


def _keep(model: TaskModel, request: Request, graphs: GraphSet, labels: ConceptLabels | None, device: str) -> Bundle:
    if labels:
        rows = request.test if len(request.test) else request.plan.fit
        scores = model.scorer.predict(graphs[rows], device) if request.config.has_network else labels.scores[rows]
        audit = measure(model, scores, labels.scores[rows], None)
        model.facts.update({name: audit[name] for name in ("agreement", "concept_r2")})
        model.facts["audited_on"] = "validation" if len(request.test) else "training"
    return task_to_bundle(model)


def _described(tasks: list[TaskModel], graphs: GraphSet, tables: Tables, config: Config) -> list[TaskModel]:
    """Add what lets a model explain itself without its training data."""
    extraction = tasks[0].bottleneck.extraction
    concepts = extraction.described(graphs, tables[config], [c for task in tasks for c in task.bottleneck.concepts])
    if graphs.kind == "molecule":
        concepts = extraction.with_smarts(graphs, tables[config], concepts)
    remaining = iter(concepts)
    return [
        replace(task, scorer=replace(task.bottleneck, concepts=[next(remaining) for _ in task.bottleneck.concepts]))
        for task in tasks
    ]
