"""scikit-learn fronts over the same fit that the command line uses."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gcbm_toolkit.core.config import Config, resolve
from gcbm_toolkit.core.dataset import Dataset, ReadOptions, Task
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.core.isolation import isolated
from gcbm_toolkit.core.presets import MAIN_SETTINGS
from gcbm_toolkit.data.cells import plain_label
from gcbm_toolkit.data.convert import as_graphs
from gcbm_toolkit.data.labels import class_order, positive_class
from gcbm_toolkit.errors import ConfigError, DataError, unknown
from gcbm_toolkit.experiments.jobs import Runner
from gcbm_toolkit.experiments.training import train_model
from gcbm_toolkit.explain.intervene import Edit, intervene
from gcbm_toolkit.explain.reasons import Explanation, explain
from gcbm_toolkit.explain.rules import GlobalRule
from gcbm_toolkit.model.familiarity import Familiarity
from gcbm_toolkit.model.fit import check_fit
from gcbm_toolkit.model.fitted import Model, TaskModel
from gcbm_toolkit.model.labelling import label_concepts
from gcbm_toolkit.model.scorers import ConceptScorer, extraction_for
from gcbm_toolkit.model.storage import read_model, write_model

_PARAMETERS = {"extractor" if name == "extractors" else name: name for name in MAIN_SETTINGS}


class _GraphEstimator(BaseEstimator):
    settings: dict[str, Any] | None
    read_options: dict[str, Any] | None

    def _config(self) -> Config:
        given = {name: value for name in _PARAMETERS if (value := getattr(self, name, None)) is not None}
        return resolve(given, self.settings or {})

    def _dataset(self, graphs: Any, y: Any, positive: Any = None) -> tuple[Dataset, list[list]]:
        """The data set, and for each task the user's own value of each class."""
        if isinstance(graphs, Dataset) and y is None:
            return graphs, [list(task.classes) for task in graphs.tasks]
        options = ReadOptions(**self.read_options or {})
        converted = as_graphs(graphs, options)
        made = [_task(name, column, positive) for name, column in _label_frame(y, len(converted)).items()]
        tasks, rows = [task for task, _ in made], np.arange(len(converted))
        options = replace(options, labels=tuple(task.name for task in tasks))
        dataset = Dataset("the data", converted, tasks, [str(row + 1) for row in rows], rows, options=options)
        return dataset, [values for _, values in made]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array, tags.input_tags.two_d_array, tags.input_tags.string = True, False, True
        tags.target_tags.required = True
        return tags


def _label_frame(y: Any, n_graphs: int) -> pd.DataFrame:
    if y is None or len(y) != n_graphs:
        raise DataError(f"Expected a class for each of {n_graphs} graphs, but got {0 if y is None else len(y)}.")
    if isinstance(y, pd.DataFrame | pd.Series):
        return y.to_frame(y.name or "label") if isinstance(y, pd.Series) else y
    frame = pd.DataFrame([value.tolist() if hasattr(value, "tolist") else value for value in y])
    names = ["label"] if frame.shape[1] == 1 else [f"label_{n + 1}" for n in range(frame.shape[1])]
    return frame.set_axis(names, axis=1)


def _task(name: Any, column: pd.Series, positive: Any) -> tuple[Task, list]:
    codes, distinct = pd.factorize(column)
    values = [value.item() if isinstance(value, np.generic) else value for value in distinct.tolist()]
    if len(values) > 2 and any(isinstance(value, float) and not value.is_integer() for value in values):
        raise DataError(f"{name!r} holds measured values, not classes. Apply a threshold first.")
    order = sorted(range(len(values)), key=lambda index: class_order(plain_label(values[index])))
    classes = [plain_label(values[index]) for index in order]
    if len(set(classes)) < len(classes):
        raise DataError(f"{name!r} spells a class in several ways: {values}.")
    if positive is not None and plain_label(positive) not in classes:
        raise DataError(unknown("class", str(positive), classes))
    chosen = positive_class(classes) if positive is None else classes.index(plain_label(positive))
    return Task(str(name), classes, np.append(np.argsort(order), -1)[codes], chosen), [values[index] for index in order]


class GCBMClassifier(ClassifierMixin, _GraphEstimator):
    """A graph classifier whose decision is a sparse linear rule over named substructures (Niu et al. 2026).

    Graphs are SMILES, RDKit molecules, NetworkX, DGL or PyG graphs, or a `GraphSet`. A parameter left at None
    takes the preset's value. `settings` holds any other, as `--set` does: `{"train.lr": 0.01}`.
    `read_options` holds fields of `ReadOptions`. With several columns in `y`, each is a task.

    >>> model = GCBMClassifier(preset="rule").fit(["CCO", "CCCO", "OCCO", "CCN", "CCCN", "NCCN"], [0, 0, 0, 1, 1, 1])
    >>> model.predict(["CCCCN"]).tolist()
    [1]
    """

    def __init__(
        self,
        preset: str = "gcbm-e",
        *,
        backbone: str | None = None,
        extractor: str | list[str] | None = None,
        selector: str | None = None,
        embedder: str | None = None,
        height: int | None = None,
        concepts: int | None = None,
        max_concepts: int | None = None,
        epochs: int | None = None,
        patience: int | None = None,
        seed: int = 0,
        positive: Any = None,
        settings: dict[str, Any] | None = None,
        read_options: dict[str, Any] | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.preset = preset
        self.backbone = backbone
        self.extractor = extractor
        self.selector = selector
        self.embedder = embedder
        self.height = height
        self.concepts = concepts
        self.max_concepts = max_concepts
        self.epochs = epochs
        self.patience = patience
        self.seed = seed
        self.positive = positive
        self.settings = settings
        self.read_options = read_options
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        config = self._config()
        dataset, values = self._dataset(X, y, self.positive)
        with Runner(self.n_jobs or 1, self.device) as runner:
            self.model_: Model = train_model(dataset, config, runner)
        for task, own in zip(self.model_.tasks, values, strict=True):
            # So that predictions come back as the numbers or truth values that were given, also after loading.
            if all(isinstance(value, int | float) for value in own):
                task.facts["class_values"] = own
        return self

    def _graphs(self, X: Any) -> GraphSet:
        check_is_fitted(self, "model_")
        return self.model_.familiarity.adapt(as_graphs(X, self.model_.reading))

    def _task(self, name: str | None) -> TaskModel:
        check_is_fitted(self, "model_")
        return self.model_.task(name)

    @property
    def classes_(self) -> Any:
        return _one_or_all([np.sort(_class_values(task)) for task in self.model_.tasks])

    def predict_proba(self, X: Any) -> Any:
        """Graphs by `classes_`; with several tasks, a list of such arrays."""
        graphs = self._graphs(X)
        return _one_or_all(
            [
                task.probabilities(task.scorer.predict(graphs, self.device))[:, np.argsort(_class_values(task))]
                for task in self.model_.tasks
            ]
        )

    def predict(self, X: Any) -> np.ndarray:
        graphs = self._graphs(X)
        columns = [
            _class_values(task)[task.decide(task.scorer.predict(graphs, self.device))] for task in self.model_.tasks
        ]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def coverage(self, X: Any) -> np.ndarray:
        """The share of each graph's substructures that were seen in training."""
        graphs = self._graphs(X)
        return self.model_.familiarity.coverage(graphs)

    def rule(self, task: str | None = None) -> GlobalRule:
        return GlobalRule(self._task(task))

    def _known_classes(self, X: Any, y: Any, task: TaskModel) -> np.ndarray | None:
        if y is None and not isinstance(X, Dataset):
            return None
        return task.classes_in(self._dataset(X if y is None else self._graphs(X), y)[0])

    def explain(self, X: Any, y: Any = None, ids: list[str] | None = None, task: str | None = None) -> Explanation:
        chosen, graphs = self._task(task), self._graphs(X)
        ids = X.ids if ids is None and isinstance(X, Dataset) else ids
        if ids is not None and len(ids) != len(graphs):
            raise DataError(f"Expected {len(graphs)} ids, but got {len(ids)}.")
        names = None if ids is None else [str(name) for name in ids]
        return explain(self.model_, chosen, graphs, names, self._known_classes(X, y, chosen), self.device)

    def report(
        self, path: str | Path, X: Any = None, y: Any = None, ids: list[str] | None = None, task: str | None = None
    ) -> None:
        """Write the self-contained HTML report."""
        from gcbm_toolkit.report.page import write_report

        chosen = self._task(task)
        write_report(path, self.model_, chosen, None if X is None else self.explain(X, y, ids, task))

    def intervene(self, X: Any = None, y: Any = None, task: str | None = None, **edit: Any) -> Self:
        """A corrected copy; `edit` holds fields of `Edit`, such as `ban=["c3"]`. Its `edits_` reports the effect."""
        chosen, edited = self._task(task), copy.copy(self)
        lists = {name: (edit[name],) for name in ("true_scores", "ban", "adjust") if isinstance(edit.get(name), str)}
        graphs, classes = (None, None) if X is None else (self._graphs(X), self._known_classes(X, y, chosen))
        edited.model_ = intervene(
            self.model_, chosen, Edit(**{**edit, **lists}), graphs, classes, self.seed, self.device
        )
        return edited

    @property
    def edits_(self) -> list[dict[str, Any]]:
        return self.model_.edits

    def save(self, path: str | Path) -> None:
        check_is_fitted(self, "model_")
        write_model(self.model_, path)


def _class_values(task: TaskModel) -> np.ndarray:
    return np.array(task.facts.get("class_values", task.classes))


def _one_or_all(per_task: list) -> Any:
    return per_task[0] if len(per_task) == 1 else per_task


def load_model(path: str | Path, device: str = "auto") -> GCBMClassifier:
    """Open a saved model. Nothing in the file is run as code."""
    model = read_model(path)
    config = model.config
    settings = config.model_dump(mode="json", exclude=set(MAIN_SETTINGS))
    parameters = {name: getattr(config, setting) for name, setting in _PARAMETERS.items()}
    classifier = GCBMClassifier(**parameters, settings=settings, device=device)
    classifier.model_ = model
    return classifier


class ConceptTransformer(TransformerMixin, _GraphEstimator):
    """Graphs to the true scores of the concepts that a preset chooses, one named column each.

    The parameters are those of `GCBMClassifier`.
    """

    def __init__(
        self,
        preset: str = "rule",
        *,
        extractor: str | list[str] | None = None,
        selector: str | None = None,
        embedder: str | None = None,
        height: int | None = None,
        concepts: int | None = None,
        max_concepts: int | None = None,
        seed: int = 0,
        settings: dict[str, Any] | None = None,
        read_options: dict[str, Any] | None = None,
    ) -> None:
        self.preset = preset
        self.extractor = extractor
        self.selector = selector
        self.embedder = embedder
        self.height = height
        self.concepts = concepts
        self.max_concepts = max_concepts
        self.seed = seed
        self.settings = settings
        self.read_options = read_options

    def fit(self, X: Any, y: Any = None) -> Self:
        config, (dataset, _) = self._config(), self._dataset(X, y)
        dataset.require_classes()
        if config.model != "bottleneck" or len(dataset.tasks) > 1:
            raise ConfigError("ConceptTransformer needs one column of classes, and a preset that has concepts.")
        graphs, classes, extraction = dataset.graphs, dataset.tasks[0].y, extraction_for(config)
        check_fit(config, graphs, dataset.tasks)
        table, rows = extraction.table(graphs), np.flatnonzero(classes >= 0)
        with isolated(config.uses_torch_embedder):
            labels = label_concepts(config, graphs, table, rows, classes[rows])
        self.concepts_ = extraction.described(graphs, table, labels.concepts)
        self._scorer = ConceptScorer(config, self.concepts_, labels.embedder(config))
        self._familiarity, self._reading = Familiarity.of(graphs), dataset.options
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "concepts_")
        return self._scorer.true_scores(self._familiarity.adapt(as_graphs(X, self._reading)))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self, "concepts_")
        return np.array([f"c{n} {concept.description}" for n, concept in enumerate(self.concepts_, 1)], dtype=object)
