"""The linear rule from concept scores to class logits, and how it is fitted."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcbm_toolkit.core.calibration import deal, has_rare_class, log_losses

_STRENGTHS = (0.01, 0.05, 0.3, 2.0, 10.0, 100.0)
# Soft classes come from a teacher that is regularised already.
_SOFT_STRENGTH = 2.0
# With a rare class the teacher blurs the surest cases, so half of each target is the true class, and noisy again.
_HALF_SOFT_STRENGTH = 0.05
# The logit of a class that training never saw.
_NEVER = -30.0


@dataclass(frozen=True, eq=False)
class Rule:
    """logits = scores @ weights.T + bias"""

    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def identity(cls, n_classes: int) -> "Rule":
        return cls(np.eye(n_classes), np.zeros(n_classes))

    def logits(self, scores: np.ndarray) -> np.ndarray:
        # Not a matrix product, whose rounding would depend on the number of rows.
        return np.einsum("gm,cm->gc", np.ascontiguousarray(scores, dtype=np.float64), self.weights) + self.bias

    def rescaled(self, scale: float, shift: np.ndarray) -> "Rule":
        return Rule(self.weights * scale, self.bias * scale + shift)

    @property
    def active(self) -> np.ndarray:
        return (self.weights != 0).any(axis=0)


def class_weights(classes: np.ndarray, n_classes: int, mode: str) -> np.ndarray:
    """One weight per class, with a mean of 1 over the graphs."""
    sizes = np.bincount(classes, minlength=n_classes)
    return len(classes) / (np.count_nonzero(sizes) * np.maximum(sizes, 1)) if mode == "balanced" else np.ones(n_classes)


def fit_rule(
    scores: np.ndarray,
    classes: np.ndarray,
    weight_of_class: np.ndarray,
    strength: float = 0.0,
    soft_classes: np.ndarray | None = None,
    standardise: bool = False,
    seed: int = 0,
) -> Rule:
    """A penalised logistic regression. A `strength` (scikit-learn's C) of 0 is chosen by cross-validation."""
    n_classes = len(weight_of_class)
    spread = np.where(scores.std(axis=0) > 1e-9, scores.std(axis=0), 1.0) if standardise else np.ones(scores.shape[1])
    values = scores.astype(np.float64) / spread
    if soft_classes is None:
        strength = strength or _best_strength(values, classes, weight_of_class, seed)
        fitted = _logistic(values, classes, weight_of_class[classes], strength)
    else:
        if has_rare_class(classes):
            soft_classes = (soft_classes + np.eye(soft_classes.shape[1])[classes]) / 2
            strength = strength or _HALF_SOFT_STRENGTH
        # Each graph appears once per class, weighted by that class's probability.
        rows, labels = np.nonzero(soft_classes)
        weights = soft_classes[rows, labels] * weight_of_class[labels]
        fitted = _logistic(values[rows], labels, weights, strength or _SOFT_STRENGTH)
    weights, bias = np.zeros((n_classes, scores.shape[1])), np.full(n_classes, _NEVER)
    halves = np.array([[-0.5], [0.5]]) if len(fitted.classes_) == 2 else np.ones((len(fitted.classes_), 1))
    weights[fitted.classes_], bias[fitted.classes_] = (halves * fitted.coef_ / spread, halves[:, 0] * fitted.intercept_)
    return Rule(weights, bias)


def _logistic(values: np.ndarray, classes: np.ndarray, weights: np.ndarray, strength: float) -> Any:
    from sklearn.linear_model import LogisticRegression

    # Newton's method needs a Hessian of (classes x concepts) squared.
    solver = "newton-cholesky" if values.shape[1] * len(np.unique(classes)) <= 2000 else "lbfgs"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # On a singular Hessian it warns, and goes on with L-BFGS.
        return LogisticRegression(C=strength, solver=solver, max_iter=300).fit(values, classes, sample_weight=weights)


def _best_strength(values: np.ndarray, classes: np.ndarray, weight_of_class: np.ndarray, seed: int) -> float:
    present, dense = np.unique(classes, return_inverse=True)
    if np.bincount(dense).min() < 3:
        return 1.0
    weights, part_of = weight_of_class[present][dense], deal(dense, 3, seed)
    best, least = _STRENGTHS[0], np.inf
    for strength in _STRENGTHS:
        loss = 0.0
        for held in (part_of == part for part in range(3)):
            fitted = _logistic(values[~held], dense[~held], weights[~held], strength)
            loss += weights[held] @ log_losses(fitted.predict_proba(values[held]), dense[held])
        if loss > least:
            break
        best, least = strength, loss
    return best
