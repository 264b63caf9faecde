"""Refit a rule without some of its concepts."""

import numpy as np
from scipy.optimize import minimize

from gcbm_toolkit.core.arrays import softmax
from gcbm_toolkit.core.calibration import deal, log_losses
from gcbm_toolkit.model.rule import Rule

_STRENGTHS = (0.001, 0.01, 0.1, 1.0, 10.0)


def refit_without(
    rule: Rule, banned: np.ndarray, scores: np.ndarray, classes: np.ndarray, weights: np.ndarray, seed: int
) -> Rule:
    """The penalty pulls towards the old weights and not towards zero, so a few graphs can't undo the training.

    Concepts without weight, those banned earlier among them, stay so.
    """
    free = rule.active & ~banned
    kept = Rule(rule.weights * free, rule.bias)
    spread = np.maximum(scores[:, free].std(axis=0), 1e-9)
    design = np.column_stack([(scores[:, free] - scores[:, free].mean(axis=0)) / spread, np.ones(len(scores))])
    offsets, truth = kept.logits(scores), np.eye(len(rule.bias))[classes]
    penalised = np.append(np.ones(free.sum()), 1e-4)[:, None]

    def correction(rows: np.ndarray, strength: float) -> np.ndarray:
        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            change = flat.reshape(design.shape[1], -1)
            chances = softmax(offsets[rows] + design[rows] @ change)
            pull = change * penalised / strength
            value = weights[rows] @ log_losses(chances, classes[rows]) + (pull * change).sum() / 2
            return value, (design[rows].T @ ((chances - truth[rows]) * weights[rows, None]) + pull).ravel()

        start = np.zeros(design.shape[1] * len(rule.bias))
        return minimize(loss, start, jac=True, method="L-BFGS-B").x.reshape(design.shape[1], -1)

    def held_out_loss(strength: float) -> float:
        return sum(
            weights[held]
            @ log_losses(softmax(offsets[held] + design[held] @ correction(~held, strength)), classes[held])
            for held in (deal(classes, 3, seed) == part for part in range(3))
        )

    change = correction(np.ones(len(scores), dtype=bool), min(_STRENGTHS, key=held_out_loss))
    steps = np.zeros_like(rule.weights)
    steps[:, free] = np.where(spread > 1e-8, change[:-1].T / spread, 0)
    return Rule(kept.weights + steps, rule.bias + change[-1] - steps @ scores.mean(axis=0))
