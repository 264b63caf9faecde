"""Named starting points for a config. Standard library only, so that listing them is instant."""

from typing import Any

DEFAULT_PRESET = "gcbm-e"
# The settings that have a flag, and a parameter of the estimators, of their own.
MAIN_SETTINGS = (
    "preset",
    "backbone",
    "extractors",
    "selector",
    "embedder",
    "height",
    "concepts",
    "max_concepts",
    "epochs",
    "patience",
    "seed",
)

_RICH_CONCEPTS: dict[str, Any] = {
    "extractors": ["wl-subtree", "motif"],
    "selector": "residual",
    "embedder": "count",
    "concepts": 0,
    "max_concepts": 256,
    "thresholds": True,
    "epochs": 100,
    "patience": 0,
    "train": {
        "scheme": "independent",
        "supervision": "node",
        "batch_size": 64,
        "min_batches": 3,
        "schedule": "one-cycle",
    },
    "options": {
        "wl-subtree": {
            "min_height": 0,
            "edge_labels": True,
            "skeleton_height": 1,
            "labellings": ["label", "coarse", "degree", "any"],
        }
    },
}
_ALL_SUBTREES: dict[str, Any] = {"options": {"wl-subtree": {"min_height": 0}}}

PRESETS: dict[str, dict[str, Any]] = {
    "gcbm-e": {},
    "gcbm": {"embedder": "onehot"},
    "faithful": _RICH_CONCEPTS,
    "rule": {**_RICH_CONCEPTS, "backbone": "exact"},
    "gnn": {"model": "gnn"},
    "wl-svm": {"model": "wl-svm", **_ALL_SUBTREES},
    "forest": {"model": "forest", **_ALL_SUBTREES},
}
