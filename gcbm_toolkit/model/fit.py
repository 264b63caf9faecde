"""The one place that assembles a fit."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gcbm_toolkit import registry
from gcbm_toolkit.core.calibration import fit_temperature
from gcbm_toolkit.core.concepts import ConceptTable
from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.dataset import Task
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.data.splits import hold_out
from gcbm_toolkit.errors import ConfigError, DataError
from gcbm_toolkit.model.baselines import Forest, KernelSVM
from gcbm_toolkit.model.fitted import TaskModel
from gcbm_toolkit.model.labelling import ConceptLabels
from gcbm_toolkit.model.rule import Rule, class_weights, fit_rule
from gcbm_toolkit.model.scorers import ConceptScorer, NetworkScorer, Scorer, extraction_for, substructures

_NONE = np.empty(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Plan:
    """What each graph is used for. Rows outside all of these are never read."""

    # The concepts are chosen on `select`, and the weights are fitted on `fit`.
    select: np.ndarray
    fit: np.ndarray
    # A network trains on `fit` less `stop`, and keeps the epoch that is best on `stop`.
    stop: np.ndarray
    # Kept from everything else, for the calibration and the decision threshold.
    decide: np.ndarray
    optimistic: bool = False


def check_fit(config: Config, graphs: GraphSet, tasks: list[Task]) -> None:
    """Refuse beforehand what would fail midway."""
    for kind, name in config.components():
        if kind == "extractor" and registry.extractors.get(name).needs_molecules and graphs.kind != "molecule":
            raise ConfigError(f"The extractor {name!r} needs molecules, and these graphs are not.")
    if config.decision.threshold != 0.5 and any(len(task.classes) > 2 for task in tasks):
        raise ConfigError("A decision threshold needs two classes. Drop it, or single one out with --positive.")


def make_plan(
    config: Config,
    graphs: GraphSet,
    task: Task,
    train: np.ndarray,
    validation: np.ndarray | None = None,
    peek_at: np.ndarray | None = None,
) -> Plan:
    """Divide the training rows. `peek_at` names test rows for the optimistic protocol to misuse."""
    train = train[task.y[train] >= 0]
    given = _NONE if validation is None else validation[task.y[validation] >= 0]

    def held_out(rows: np.ndarray, share: float) -> np.ndarray:
        return rows[hold_out(graphs, task.y, share, config.seed, rows)]

    decide = _NONE
    if config.decision.needs_validation:
        decide, given = given if len(given) else held_out(train, config.decision.validation), _NONE
    fit = np.setdiff1d(train, decide)
    if len(present := np.unique(task.y[fit])) < 2:
        left = f"only the class {task.classes[present[0]]!r}" if len(present) else "no labelled graph"
        raise DataError(f"A training part of {task.name!r} holds {left}. It needs more graphs of the other classes.")
    if peek_at is not None:
        test = peek_at[task.y[peek_at] >= 0]
        return Plan(np.union1d(train, test), fit, test, decide, optimistic=True)
    # Finding concepts at nodes can't overfit the classes, so it needs no graphs held back unless asked to stop.
    stops = config.has_network and (config.model == "gnn" or config.train.supervision == "graph" or config.patience)
    stop = _NONE if not stops else given if len(given) else held_out(fit, config.train.validation)
    return Plan(fit, fit, stop, decide)


@dataclass(frozen=True, eq=False)
class Fit:
    """`concepts` are the labels for a bottleneck, the table for a baseline that reads it, and otherwise None."""

    task: Task
    plan: Plan
    concepts: ConceptLabels | ConceptTable | None

    def class_weights(self, config: Config) -> np.ndarray:
        return class_weights(self.task.y[self.plan.fit], len(self.task.classes), config.decision.class_weight)


def can_stack(config: Config) -> bool:
    if not config.has_network or (config.model == "bottleneck" and config.train.supervision == "node"):
        return False
    # The built-in backbones all can, and asking one would import torch.
    return config.backbone in registry.backbones.builtin or registry.backbones.get(config.backbone).stackable


def fit_tasks(config: Config, graphs: GraphSet, fits: list[Fit], device: str = "auto") -> list[TaskModel]:
    """The networks of several fits train as one batched model, for which `can_stack` must hold."""
    networks: list[Any] = [None] * len(fits)
    if config.has_network:
        from gcbm_toolkit.nn.training import train

        networks = train(config, [_problem(config, graphs, fit) for fit in fits], device)
    return [_model(config, graphs, fit, trained, device) for fit, trained in zip(fits, networks, strict=True)]


def _problem(config: Config, graphs: GraphSet, fit: Fit) -> Any:
    from gcbm_toolkit.nn.network import Examples
    from gcbm_toolkit.nn.training import Problem

    task, plan = fit.task, fit.plan
    outputs, targets, anchored = [], np.empty((len(graphs), 0)), None
    if isinstance(fit.concepts, ConceptLabels):
        outputs, targets = fit.concepts.concepts, fit.concepts.scores
        if config.train.supervision == "node":
            extraction, outputs = extraction_for(config), substructures(outputs)[0]
            anchored = partial(extraction.anchored, concepts=outputs)
            targets = np.zeros((len(graphs), len(outputs)), dtype=np.int32)
            targets[plan.fit] = extraction.counts(graphs[plan.fit], outputs)
    everything = Examples(graphs, task.y, fit.class_weights(config)[task.y], targets, anchored)
    examples = everything.take(np.setdiff1d(plan.fit, plan.stop))
    held_out = everything.take(plan.stop) if len(plan.stop) else None
    by_accuracy = plan.optimistic and (config.model == "gnn" or config.train.scheme == "joint")
    return Problem([concept.level for concept in outputs], len(task.classes), examples, held_out, by_accuracy)


def _model(config: Config, graphs: GraphSet, fit: Fit, trained: Any, device: str) -> TaskModel:
    task, plan, concepts, weights = fit.task, fit.plan, fit.concepts, fit.class_weights(config)
    scorer: Scorer
    facts: dict[str, Any] = {}
    rule = Rule.identity(len(task.classes))
    if isinstance(concepts, ConceptLabels):
        scorer = ConceptScorer(config, concepts.concepts, concepts.embedder(config), trained and trained.network)
        rule = _bottleneck_rule(scorer, graphs, fit, concepts, trained, device)
        facts = {"graphs": len(plan.select), "spreads": concepts.scores[plan.fit].std(axis=0).round(6).tolist()}
    elif config.model == "gnn":
        scorer = NetworkScorer(trained.network)
    elif config.model == "forest":
        scorer = Forest.fit(config, graphs[plan.fit], concepts and concepts.rows(plan.fit), task.y[plan.fit], weights)
    else:
        assert concepts is not None
        scorer = KernelSVM.fit(config, concepts.rows(plan.fit), task.y[plan.fit], weights)
    if trained:
        facts.update(epochs_run=trained.epochs_run, best_epoch=trained.best_epoch)
    threshold = config.decision.threshold
    model = TaskModel(
        task.name, task.classes, task.positive, scorer, rule, 0.5 if isinstance(threshold, str) else threshold, facts
    )
    return (
        _tune_decision(config, model, graphs[plan.decide], task.y[plan.decide], device) if len(plan.decide) else model
    )


def _bottleneck_rule(
    scorer: ConceptScorer, graphs: GraphSet, fit: Fit, labels: ConceptLabels, trained: Any, device: str
) -> Rule:
    config, rows = scorer.config, fit.plan.fit
    if trained and config.train.scheme == "joint":
        return Rule(*trained.network.rule(zero_below=trained.lr_at_best / 2))
    sequential = trained and config.train.scheme == "sequential"
    scores = scorer.predict(graphs[rows], device) if sequential else labels.scores[rows]
    # A teacher that has seen the test classes would leak far more than the published protocol does.
    soft_classes = None if fit.plan.optimistic else labels.soft_classes
    weights, standardise = fit.class_weights(config), not scorer.embedder.counts_only
    return fit_rule(scores, fit.task.y[rows], weights, config.rule.c, soft_classes, standardise, config.seed)


def _tune_decision(config: Config, model: TaskModel, graphs: GraphSet, classes: np.ndarray, device: str) -> TaskModel:
    scores = model.scorer.predict(graphs, device)
    if config.decision.calibrate:
        # Folded into the rule, so that its contributions still add up to the logits.
        model = replace(model, rule=model.rule.rescaled(*fit_temperature(model.rule.logits(scores), classes)))
    if isinstance(config.decision.threshold, str):
        chances = model.probabilities(scores)[:, model.positive]
        model = replace(model, threshold=best_threshold(chances, classes == model.positive, config.decision.threshold))
    return model


def best_threshold(chances: np.ndarray, truth: np.ndarray, metric: str) -> float:
    """The cut, midway between two neighbouring values, with the best MCC or balanced accuracy."""
    values, rank = np.unique(chances, return_inverse=True)
    positives, negatives = float(truth.sum()), float((~truth).sum())
    if len(values) < 2 or not positives or not negatives:
        return 0.5
    hits = positives - np.cumsum(np.bincount(rank, truth))[:-1]
    alarms = negatives - np.cumsum(np.bincount(rank, ~truth))[:-1]
    merit = hits / positives - alarms / negatives
    if metric == "mcc":
        merit /= np.sqrt((hits + alarms) * (len(truth) - hits - alarms))
    return float(values[merit.argmax() : merit.argmax() + 2].mean())
