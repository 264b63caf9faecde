"""Correct a model: replace concept scores, or edit the rule."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.data.splits import hold_out
from gcbm_toolkit.errors import ConfigError, DataError
from gcbm_toolkit.model.fitted import Model, TaskModel
from gcbm_toolkit.model.refit import refit_without
from gcbm_toolkit.model.rule import class_weights

# With fewer new graphs than this, a report on them alone would say nothing.
_ENOUGH_NEW = 10


@dataclass(frozen=True)
class Edit:
    """What to change; the fields apply in this order. Concepts go by id, such as "c12"."""

    # Concepts whose true score replaces the predicted one; "all" names every concept.
    true_scores: tuple[str, ...] = ()
    scores: dict[str, float] = field(default_factory=dict)
    ban: tuple[str, ...] = ()
    # Eq. 44-47, on the graphs of the class `towards` that were taken for `away_from` (default: the commonest error).
    adjust: tuple[str, ...] = ()
    towards: str | None = None
    away_from: str | None = None
    similarity: float = 0.6
    margin: float = 0.2
    # By "c12:CLASS". With two classes, "c12" gives the positive class the value and the other its negative.
    weights: dict[str, float] = field(default_factory=dict)


def weight_change(mean_gap: float, mean_score: float, margin: float = 0.2) -> float:
    """Eq. 47."""
    return (mean_gap + margin) / (2 * mean_score)


def intervene(
    model: Model,
    task: TaskModel,
    edit: Edit,
    graphs: GraphSet | None = None,
    classes: np.ndarray | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Model:
    """A new model, whose last entry in `edits` says what changed and what that did on graphs it wasn't fitted on."""
    if not (edit.true_scores or edit.scores or edit.ban or edit.adjust or edit.weights):
        raise ConfigError("Nothing to change. Give --true-scores, --score, --ban, --adjust or --weight.")
    if not np.isfinite([*edit.scores.values(), *edit.weights.values(), edit.margin]).all():
        raise ConfigError("Scores and weights must be finite numbers.")
    record: dict[str, Any] = {"task": task.name, "changes": []}
    edited = _with_scores(task, edit, record["changes"])
    labelled = graphs is not None and classes is not None and (classes >= 0).any()
    if not labelled and (edit.ban or edit.adjust):
        raise DataError("Banning and adjusting are fitted on graphs with known classes. Pass them with --dataset.")
    if graphs is None or classes is None or not labelled:
        edited = _with_weights(edited, edit, record["changes"])
        return replace(model.with_task(edited), edits=[*model.edits, record])

    graphs, classes = model.familiarity.adapt(graphs[classes >= 0]), classes[classes >= 0]
    seen = model.familiarity.trained_on(graphs)
    reported = ~seen if (~seen).sum() >= _ENOUGH_NEW else np.ones(len(graphs), dtype=bool)
    # A ban can be refitted on the training graphs; an adjustment needs the errors that only new ones show.
    fitting = reported.copy() if edit.adjust or (edit.ban and reported.all()) else np.zeros(len(graphs), dtype=bool)
    if fitting.any():
        reported[fitting] = hold_out(graphs, classes, 0.5, seed, fitting)
        fitting &= ~reported
    if not reported.any():
        raise DataError("There are too few graphs to fit an edit on some and to check it on others.")
    if edit.ban:
        edited = _banned(model, edited, edit, graphs[~reported], classes[~reported], device, record["changes"])
    if edit.adjust:
        edited = _adjusted(edited, edit, graphs[fitting], classes[fitting], device, record["changes"])
    edited = _with_weights(edited, edit, record["changes"])

    checked, truth = graphs[reported], classes[reported]
    before, after = (each.decide(each.scorer.predict(checked, device)) == truth for each in (task, edited))
    record["report"] = {
        "graphs": len(truth),
        "seen_in_training": int(seen[reported].sum()),
        "corrections": int((after & ~before).sum()),
        "new_errors": int((before & ~after).sum()),
        "accuracy_before": float(before.mean()),
        "accuracy_after": float(after.mean()),
    }
    return replace(model.with_task(edited), edits=[*model.edits, record])


def _with_scores(task: TaskModel, edit: Edit, changes: list[str]) -> TaskModel:
    overrides = dict(task.bottleneck.overrides)
    if edit.true_scores:
        named = task.concept_ids if "all" in edit.true_scores else edit.true_scores
        overrides.update({task.concept_index(concept_id): None for concept_id in named})
        changes.append(f"True scores replace the predicted ones for {', '.join(edit.true_scores)}.")
    for concept_id, value in edit.scores.items():
        overrides[task.concept_index(concept_id)] = float(value)
        changes.append(f"The score of {concept_id} is fixed at {value:g}.")
    return replace(task, scorer=replace(task.bottleneck, overrides=overrides))


def _banned(
    model: Model, task: TaskModel, edit: Edit, graphs: GraphSet, classes: np.ndarray, device: str, changes: list[str]
) -> TaskModel:
    scorer = task.bottleneck
    keys = {scorer.concepts[task.concept_index(concept_id)].key for concept_id in edit.ban}
    # The same substructure under another threshold would simply take over.
    banned = np.array([concept.key in keys for concept in scorer.concepts])
    on_truth = model.config.train.scheme == "independent"
    scores = scorer.true_scores(graphs) if on_truth else scorer.predict(graphs, device)
    weights = class_weights(classes, len(task.classes), model.config.decision.class_weight)[classes]
    rule = refit_without(task.rule, banned, scores, classes, weights, model.config.seed)
    names = ", ".join(np.array(task.concept_ids)[banned])
    changes.append(f"Banned {names} and refitted the rule on {len(graphs)} graphs.")
    return replace(task, rule=rule)


def _adjusted(
    task: TaskModel, edit: Edit, graphs: GraphSet, classes: np.ndarray, device: str, changes: list[str]
) -> TaskModel:
    scores, truth = task.scorer.predict(graphs, device), task.bottleneck.true_scores(graphs)
    decisions, n_classes = task.decide(scores), len(task.classes)
    norms = np.linalg.norm(scores, axis=1) * np.linalg.norm(truth, axis=1)
    wrong = (decisions != classes) & ((scores * truth).sum(axis=1) / np.maximum(norms, 1e-12) >= edit.similarity)
    if edit.towards is not None:
        wrong &= classes == task.class_index(edit.towards)
    if edit.away_from is not None:
        wrong &= decisions == task.class_index(edit.away_from)
    if not wrong.any():
        raise DataError(
            f"None of the {len(graphs)} fitting graphs is misclassified in that way with a concept similarity of "
            f"{edit.similarity} or more, so there is nothing to adjust. Pass graphs that the model gets wrong."
        )
    right, taken = divmod(int(np.bincount(classes[wrong] * n_classes + decisions[wrong]).argmax()), n_classes)
    chosen = scores[wrong & (classes == right) & (decisions == taken)]
    logits, weights = task.rule.logits(chosen), task.rule.weights.copy()
    gap = float((logits[:, taken] - logits[:, right]).mean())
    if n_classes == 2:
        # Eq. 44 assumes a threshold of one half; any other moves the gap to be closed.
        gap += float(np.log(task.threshold / (1 - task.threshold))) * (1 if right == task.positive else -1)
    for concept_id in edit.adjust:
        index = task.concept_index(concept_id)
        if abs(mean_score := float(chosen[:, index].mean())) < 1e-6:
            raise DataError(
                f"{concept_id} is absent from the {len(chosen)} misclassified graphs, so it can't correct them."
            )
        change = weight_change(gap, mean_score, edit.margin)
        weights[[right, taken], index] += [change, -change]
        changes.append(
            f"Moved the weight of {concept_id} by {change:.4f} from {task.classes[taken]!r} to "
            f"{task.classes[right]!r}, fitted on {len(chosen)} misclassified graphs."
        )
    return replace(task, rule=replace(task.rule, weights=weights))


def _with_weights(task: TaskModel, edit: Edit, changes: list[str]) -> TaskModel:
    weights = task.rule.weights.copy()
    for target, value in edit.weights.items():
        concept_id, colon, name = target.partition(":")
        index = task.concept_index(concept_id)
        if colon:
            weights[task.class_index(name), index] = value
        elif len(task.classes) == 2 or value == 0:
            weights[:, index] = np.where(np.arange(len(task.classes)) == task.positive, value, -value)
        else:
            raise ConfigError(f"Say which class the weight is for, as in {concept_id}:{task.classes[0]}={value:g}.")
        changes.append(f"Set the weight of {target} to {value:g}.")
    return replace(task, rule=replace(task.rule, weights=weights))
