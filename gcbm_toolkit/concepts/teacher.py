"""A ridge regression on every candidate concept at once: accurate, unreadable, and a teacher for the rule."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gcbm_toolkit.core.arrays import softmax
from gcbm_toolkit.core.calibration import fit_temperature, has_rare_class

# Penalties to try, as multiples of a graph's mean squared distance from the average graph.
PENALTIES = np.logspace(-2, 1.5, 8)
_STEPS = 60


class Lesson(NamedTuple):
    """The teacher's logits for the graphs it was fitted on, and its probabilities when each was held out."""

    logits: np.ndarray
    held_out: np.ndarray


def teach(features: sparse.csc_array, classes: np.ndarray, part_of: np.ndarray) -> Lesson:
    """The mean of two fits: one on the scores as they are, and one in which rare concepts weigh more."""
    spread = np.sqrt(np.maximum(features.power(2).mean(axis=0) - features.mean(axis=0) ** 2, 0))
    evened = features.copy()
    evened.data *= np.repeat((spread + 0.02) ** -0.7, np.diff(features.indptr))
    # Least squares would spend the fit on a rare class's few large families, and ignore the rest of it.
    weights = 1 / np.bincount(classes)[classes] if has_rare_class(classes) else np.ones(len(classes))
    lessons = [_lesson(each, classes, weights / weights.mean(), part_of) for each in (features, evened)]
    return Lesson(*np.mean(lessons, axis=0))


def _lesson(features: sparse.csc_array, classes: np.ndarray, weights: np.ndarray, part_of: np.ndarray) -> Lesson:
    """Fit, with the penalty and the scale of the logits chosen by cross-validation over `part_of`."""
    n, n_classes = len(classes), classes.max() + 1
    targets = np.eye(n_classes)[classes]
    # The last class's fit is one minus the others', so it needs no solving.
    masks = np.column_stack([part_of != part for part in np.unique(part_of)] + [np.ones(n, dtype=bool)])
    mean = features.mean(axis=0)
    spread = max(float(np.square(features.data, dtype=np.float64).sum() / n - mean @ mean), 1e-6)
    fits = ridge_paths(
        features,
        np.tile(targets[:, :-1], masks.shape[1]),
        (masks * weights[:, None]).repeat(n_classes - 1, axis=1),
        # Uneven weights add variance, and so call for more penalty.
        PENALTIES * spread * np.square(weights).mean(),
    )
    fits = fits.reshape(len(PENALTIES), n, masks.shape[1], n_classes - 1)
    fits = np.concatenate([fits, 1 - fits.sum(axis=-1, keepdims=True)], axis=-1)
    held_out = fits[:, np.arange(n), masks.argmin(axis=1)]
    best = (np.square(held_out - targets).sum(axis=2) @ weights).argmin()
    scale, shift = fit_temperature(held_out[best], classes)
    return Lesson(scale * fits[best, :, -1] + shift, softmax(scale * held_out[best] + shift))


def ridge_paths(
    features: sparse.csr_array, targets: np.ndarray, row_weights: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """Predictions by penalty, graph and problem. Problem `j` fits `targets[:, j]` under `row_weights[:, j]`.

    One Lanczos run on the Gram matrix serves every penalty, and all problems share each pass over the
    features. scikit-learn would need a dense Gram matrix or a separate solve for each.
    """
    weights = row_weights.T.astype(np.float64)
    roots, sizes = np.sqrt(weights), weights.sum(axis=1, keepdims=True)

    def means(rows: np.ndarray) -> np.ndarray:
        return (rows * weights).sum(axis=1, keepdims=True) / sizes

    steps = min(_STEPS, len(targets))
    basis = np.zeros((len(weights), steps, len(targets)))
    images = np.zeros_like(basis)
    start = vector = (targets.T - means(targets.T)) * roots
    floor = 1e-9
    for step in range(steps):
        length = np.linalg.norm(vector, axis=1, keepdims=True)
        basis[:, step] = np.where(length > floor, vector / np.maximum(length, 1e-30), 0)
        image = (features @ (features.T @ np.ascontiguousarray((basis[:, step] * roots).T, dtype=features.dtype))).T
        images[:, step] = image - means(image)
        vector = images[:, step] * roots
        # What is left below single precision is noise: the problem is solved exactly.
        floor = 1e-5 * np.linalg.norm(vector, axis=1, keepdims=True) + 1e-12
        for _ in range(2):
            known = basis[:, : step + 1]
            vector = vector - ((known @ vector[:, :, None]).transpose(0, 2, 1) @ known)[:, 0]
    projected, right = (basis * roots[:, None]) @ images.transpose(0, 2, 1), basis @ start[:, :, None]
    fits = [
        np.linalg.solve(projected + penalty * np.eye(steps), right).transpose(0, 2, 1) @ images for penalty in penalties
    ]
    return (np.stack(fits)[:, :, 0] + means(targets.T)).transpose(0, 2, 1)
