"""How well a model does, and whether its bottleneck is real."""

import warnings

import numpy as np

from gcbm_toolkit.core.config import Config
from gcbm_toolkit.model.fitted import TaskModel

Metrics = dict[str, float | None]
METRICS = ("accuracy", "balanced_accuracy", "roc_auc", "pr_auc", "mcc", "agreement", "concept_r2", "active_concepts")
LOW_AGREEMENT = 0.95


def measure(
    model: TaskModel, scores: np.ndarray, true_scores: np.ndarray | None, classes: np.ndarray | None
) -> Metrics:
    """Every metric of METRICS; None where the data or the model doesn't define it."""
    metrics: Metrics = dict.fromkeys(METRICS)
    decisions = model.decide(scores)
    if classes is not None:
        metrics.update(classification(model.probabilities(scores), decisions, classes, model.positive))
    if true_scores is not None and len(scores):
        metrics["agreement"] = float((decisions == model.decide(true_scores)).mean())
        metrics["concept_r2"] = concept_r2(scores, true_scores)
        metrics["active_concepts"] = int(model.rule.active.sum())
    return metrics


def concept_r2(scores: np.ndarray, true_scores: np.ndarray) -> float | None:
    """R² pooled over the concepts, so that one that is constant on a small fold does no harm."""
    error = np.square(scores - true_scores).sum()
    spread = np.square(true_scores - true_scores.mean(axis=0)).sum()
    return float(1 - error / spread) if spread > 1e-12 else 1.0 if error < 1e-9 else None


def classification(probabilities: np.ndarray, decisions: np.ndarray, classes: np.ndarray, positive: int) -> Metrics:
    from sklearn import metrics

    if not len(present := np.unique(classes)):
        return {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A fold may lack a class; the splitter has said so.
        found: Metrics = {
            "accuracy": float((decisions == classes).mean()),
            "balanced_accuracy": float(metrics.balanced_accuracy_score(classes, decisions)),
        }
    if len(present) > 1:
        ranked = [positive] if probabilities.shape[1] == 2 else present
        for name, metric in (("roc_auc", metrics.roc_auc_score), ("pr_auc", metrics.average_precision_score)):
            found[name] = float(np.mean([metric(classes == index, probabilities[:, index]) for index in ranked]))
        found["mcc"] = float(metrics.matthews_corrcoef(classes, decisions))
    return found


def low_agreement_warning(agreement: float | None, config: Config, which: str = "held-out") -> str | None:
    if agreement is None or agreement >= LOW_AGREEMENT:
        return None
    return (
        f"Agreement is low: on {1 - agreement:.0%} of the {which} graphs the class changes when the true concept "
        "scores replace the predicted ones, so the rule is not fully why this network decides. "
    ) + (
        "More --epochs may help, and --preset rule cures it."
        if config.train.supervision == "node"
        else "--preset faithful and --preset rule are built to cure that."
    )
