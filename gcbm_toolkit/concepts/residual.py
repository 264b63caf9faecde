"""A selector that knows what the chosen concepts already explain."""

import warnings
from typing import Any

import numpy as np
from pydantic import Field
from scipy import sparse

from gcbm_toolkit.concepts.teacher import teach
from gcbm_toolkit.core import contracts
from gcbm_toolkit.core.arrays import softmax
from gcbm_toolkit.core.calibration import deal, has_rare_class, log_losses
from gcbm_toolkit.core.contracts import Selection

_INNER_FOLDS = 5


class Residual(contracts.Selector):
    """Forward selection: each next concept is the one that best explains what is still unexplained.

    Chasing the classes themselves fits their noise, so the concepts chase a dense, cross-validated teacher
    instead. But where a short rule on the classes clearly beats that teacher on held-out graphs, the
    classes follow a simple law, and the short rule is the truer explanation.
    """

    wants_distinct = True

    class Options(contracts.Options):
        short_rule: int = Field(10, ge=0)
        penalty: float = Field(1.0, gt=0)

    def select(self, counts: sparse.csc_array, classes: np.ndarray, budget: int, seed: int) -> Selection:
        features = sparse.csc_array(
            (np.log2(1 + counts.data.astype(np.float32)), counts.indices, counts.indptr), counts.shape
        )
        present, dense_classes = np.unique(classes, return_inverse=True)
        part_of = deal(dense_classes, _INNER_FOLDS, seed)
        lesson = teach(features, dense_classes, part_of)

        held = part_of == 0
        most = min(self.options.short_rule, budget)
        if most and np.bincount(dense_classes).min() >= _INNER_FOLDS:
            columns, losses = _short_rule(features, dense_classes, held, most)
            saved = log_losses(lesson.held_out[held], dense_classes[held]) - losses
            if saved.mean() > max(2 * saved.std() / np.sqrt(len(saved)), losses.mean()):
                return Selection(columns)

        soft = np.zeros((len(classes), classes.max() + 1))
        soft[:, present] = probabilities = softmax(lesson.logits)
        # Errors in a logit matter most where the class is in doubt.
        doubt = 1 - np.square(probabilities).sum(axis=1)
        weights = doubt + doubt.mean() + 1e-12
        contrasts = lesson.logits - lesson.logits.mean(axis=1, keepdims=True)
        targets = contrasts[:, :1] if len(present) == 2 else contrasts
        # A few graphs of a rare class can make any scarce concept look strong.
        penalty = self.options.penalty * (max(1, 0.003 * len(classes)) if has_rare_class(classes) else 1)
        return Selection(forward_selection(features, targets, weights / weights.mean(), budget, penalty), soft)


def forward_selection(
    features: sparse.csc_array, targets: np.ndarray, weights: np.ndarray, budget: int, penalty: float
) -> np.ndarray:
    """Greedily add the column that most lowers a weighted ridge loss, by a partial Cholesky factorisation."""
    weights = weights.astype(np.float32)
    means = features.T @ weights / weights.sum()
    # For each column, given those chosen: its penalised square norm, and its product with the residual.
    norms = features.power(2).T @ weights.astype(np.float64) - weights.sum() * means.astype(np.float64) ** 2 + penalty
    products = features.T @ (weights[:, None] * (targets - np.average(targets, axis=0, weights=weights)))
    # NumPy sums a few long rows several times faster than many short ones.
    products = np.ascontiguousarray(products.T)
    budget = min(budget, features.shape[1])
    factor = np.zeros((budget, features.shape[1]), dtype=np.float32)
    chosen: list[int] = []
    explained = 0.0
    for step in range(budget):
        gains = np.square(products).sum(axis=0) / np.maximum(norms, penalty)
        gains[chosen] = -1
        best = int(gains.argmax())
        if gains[best] < 1e-6 * explained:
            break
        explained += gains[best]
        chosen.append(best)
        column = np.full(len(weights), -means[best], dtype=np.float32)
        entries = slice(*features.indptr[best : best + 2])
        column[features.indices[entries]] += features.data[entries]
        pivot = np.sqrt(max(norms[best], penalty))
        factor[step] = (features.T @ (weights * column) - factor[:step, best] @ factor[:step]) / pivot
        products -= np.outer(products[:, best] / pivot, factor[step])
        norms -= np.square(factor[step])
    return np.array(chosen)


def _short_rule(
    features: sparse.csc_array, classes: np.ndarray, held: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Grow a logistic rule on the other graphs and prune it. Returns it with the held graphs' losses."""
    squares, truth = features.power(2), np.eye(classes.max() + 1)[classes]

    def fitted(columns: list[int]) -> np.ndarray:
        values = features[:, columns].toarray().astype(np.float64)
        return _logistic(values[~held], classes[~held]).predict_proba(values)

    def held_loss(probabilities: np.ndarray) -> float:
        return float(log_losses(probabilities[held], classes[held]).mean())

    chosen: list[int] = []
    probabilities = np.tile(truth[~held].mean(axis=0), (len(classes), 1))
    best_loss, best_size = np.inf, 0
    # A concept earns its place by saving one nat over all the held graphs, as in Akaike's criterion.
    worthwhile = max(1 / held.sum(), 5e-4)
    while len(chosen) < min(most, features.shape[1], best_size + 3):
        # Rao's score test for each column, given the chosen ones.
        weights = (1 - np.square(probabilities).sum(axis=1)) * ~held + 1e-12
        design = np.column_stack([np.ones(len(classes)), features[:, chosen].toarray()])
        known = np.linalg.qr(design * np.sqrt(weights)[:, None])[0] * np.sqrt(weights)[:, None]
        products = features.T @ np.column_stack([known, (truth - probabilities) * ~held[:, None]]).astype(np.float32)
        norms = squares.T @ weights.astype(np.float32) - np.square(products[:, : known.shape[1]]).sum(axis=1)
        gains = np.square(products[:, known.shape[1] :]).sum(axis=1) / (np.maximum(norms, 0) + 1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        probabilities = fitted(chosen)
        if held_loss(probabilities) < best_loss - worthwhile:
            best_loss, best_size = held_loss(probabilities), len(chosen)
    chosen = chosen[:best_size]
    # An early choice is often a stand-in that later ones make redundant.
    for column in chosen[::-1]:
        others = [other for other in chosen if other != column]
        if others and held_loss(fitted(others)) < best_loss + worthwhile:
            chosen = others
    return np.array(chosen), log_losses(fitted(chosen)[held], classes[held])


def _logistic(values: np.ndarray, classes: np.ndarray) -> Any:
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Separable classes are the very case sought here.
        return LogisticRegression(C=100, solver="newton-cholesky", tol=1e-5).fit(values, classes)
