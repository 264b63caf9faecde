"""Turn scores into honest probabilities."""

import numpy as np

from gcbm_toolkit.core.arrays import softmax


def fit_temperature(scores: np.ndarray, classes: np.ndarray) -> tuple[float, np.ndarray]:
    """The scale and the shift per class for which softmax(scale * scores + shift) fits best (Platt 1999)."""
    from scipy.optimize import minimize

    n, n_classes = scores.shape
    spread = max(float((scores - scores.mean(axis=1, keepdims=True)).std()), 1e-9)
    # Platt's smoothing keeps the scale finite on data that the scores separate.
    doubt = 1 / (np.bincount(classes, minlength=n_classes)[classes, None] + 2)
    targets = np.where(np.eye(n_classes, dtype=bool)[classes], 1 - doubt, doubt / (n_classes - 1))
    unit = scores / spread

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = softmax(parameters[0] * unit + parameters[1:])
        errors = (probabilities - targets) / n
        value = -(targets * np.log(probabilities + 1e-300)).sum() / n
        return value, np.concatenate([[(errors * unit).sum()], errors.sum(axis=0)])

    # A scale of zero or less would erase or reverse the ranking.
    bounds = [(0.02, None)] + [(None, None)] * n_classes
    best = minimize(loss, np.eye(n_classes + 1)[0], jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(best[0] / spread), best[1:]


def log_losses(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(probabilities[np.arange(len(classes)), classes], 1e-12))


def has_rare_class(classes: np.ndarray) -> bool:
    """Whether a class has under 30% of an even share (15% of the graphs, with two classes) and can be made up for.

    With under a hundred graphs in that class, giving them more weight adds more noise than it removes bias.
    """
    sizes = np.unique(classes, return_counts=True)[1]
    return bool(100 <= sizes.min() < 0.3 * sizes.mean())


def deal(classes: np.ndarray, parts: int, seed: int) -> np.ndarray:
    """A part for each graph, stratified. Unlike scikit-learn's splitters it accepts classes of any size."""
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    part_of = np.empty(len(classes), dtype=np.int64)
    part_of[shuffled[np.argsort(classes[shuffled], kind="stable")]] = np.arange(len(classes)) % parts
    return part_of
