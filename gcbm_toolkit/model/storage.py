"""The model file: a zip of model.json and arrays.safetensors. docs/models.md describes the format."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_toolkit import __version__, registry
from gcbm_toolkit.core.bundle import Bundle, prefixed, under
from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.dataset import ReadOptions
from gcbm_toolkit.core.hashing import KEY_VERSION
from gcbm_toolkit.errors import ModelFileError, PluginError
from gcbm_toolkit.model.baselines import Forest, KernelSVM
from gcbm_toolkit.model.familiarity import Familiarity
from gcbm_toolkit.model.fitted import Model, TaskModel
from gcbm_toolkit.model.rule import Rule
from gcbm_toolkit.model.scorers import ConceptScorer, NetworkScorer, Scorer

FORMAT = 1
_SCORERS: dict[str, type[Scorer]] = {
    "bottleneck": ConceptScorer,
    "gnn": NetworkScorer,
    "wl-svm": KernelSVM,
    "forest": Forest,
}


def task_to_bundle(task: TaskModel) -> Bundle:
    scorer = task.scorer.to_bundle()
    values = {name: getattr(task, name) for name in ("name", "classes", "positive", "threshold", "facts")}
    arrays = {"weights": task.rule.weights, "bias": task.rule.bias, **prefixed("scorer", scorer.arrays)}
    return Bundle({**values, "scorer": scorer.values}, arrays)


def task_from_bundle(config: Config, bundle: Bundle) -> TaskModel:
    values, n_classes = dict(bundle.values), len(bundle.values["classes"])
    saved = Bundle(values.pop("scorer"), under("scorer", bundle.arrays))
    scorer = _SCORERS[config.model].from_bundle(config, n_classes, saved)
    rule = Rule(bundle.arrays["weights"], bundle.arrays["bias"])
    n_scores = len(scorer.concepts) if isinstance(scorer, ConceptScorer) else n_classes
    if (rule.weights.shape, rule.bias.shape) != ((n_classes, n_scores), (n_classes,)):
        raise ValueError("its rule doesn't fit its classes and concepts")
    if not (np.isfinite(rule.weights).all() and np.isfinite(rule.bias).all()):
        raise ValueError("its rule is not finite")
    return TaskModel(scorer=scorer, rule=rule, **values)


def model_to_bundle(model: Model) -> Bundle:
    familiarity, tasks = model.familiarity.to_bundle(), [task_to_bundle(task) for task in model.tasks]
    arrays = prefixed("familiarity", familiarity.arrays)
    for index, task in enumerate(tasks):
        arrays.update(prefixed(f"task{index}", task.arrays))
    values = {
        "format": FORMAT,
        "key_version": KEY_VERSION,
        "written_by": __version__,
        "dataset": model.dataset_name,
        "config": model.config.model_dump(mode="json"),
        "reading": asdict(model.reading),
        "edits": model.edits,
        "familiarity": familiarity.values,
        "tasks": [task.values for task in tasks],
    }
    return Bundle(values, arrays)


def model_from_bundle(bundle: Bundle) -> Model:
    values, arrays = bundle.values, bundle.arrays
    config = Config.model_validate(values["config"])
    for kind, name in config.components():
        if name not in registry.REGISTRIES[kind].names():
            raise PluginError(
                f"The model needs the {kind} {name!r}, which is not installed. "
                "Install its plugin, or pass --plugin FILE.py."
            )
    tasks = [
        task_from_bundle(config, Bundle(task, under(f"task{i}", arrays))) for i, task in enumerate(values["tasks"])
    ]
    reading: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in values["reading"].items()
    }
    familiarity = Familiarity.from_bundle(Bundle(values["familiarity"], under("familiarity", arrays)))
    return Model(config, tasks, familiarity, ReadOptions(**reading), values["dataset"], values["edits"])


def write_model(model: Model, path: str | Path) -> None:
    model_to_bundle(model).save(path, compress=True)


def read_model(path: str | Path) -> Model:
    if not Path(path).is_file():
        raise ModelFileError(f"There is no model file {path}. `gcbm-toolkit train --out {path}` makes one.")
    try:
        bundle = Bundle.load(path)
        if bundle.values["format"] > FORMAT or bundle.values["key_version"] > KEY_VERSION:
            raise ModelFileError(
                f"{path} has format {bundle.values['format']}, from a newer gcbm-toolkit; "
                f"this one reads up to format {FORMAT}. Upgrade it."
            )
        return model_from_bundle(bundle)
    except (ModelFileError, PluginError):
        raise
    except Exception as error:  # Damage can surface in the zip, the JSON, the arrays or their use.
        cause = f"{type(error).__name__}: {str(error).splitlines()[0] if str(error) else ''}"
        raise ModelFileError(
            f"{path} is damaged or is no gcbm-toolkit model ({cause}). Restore it or train again."
        ) from error
