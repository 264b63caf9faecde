"""A fitted model."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gcbm_toolkit.core.arrays import softmax
from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.dataset import Dataset, ReadOptions
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.errors import ConfigError, DataError, listing, unknown
from gcbm_toolkit.model.familiarity import Familiarity
from gcbm_toolkit.model.rule import Rule
from gcbm_toolkit.model.scorers import ConceptScorer, Scorer


@dataclass(frozen=True, eq=False)
class TaskModel:
    """Scores, a rule over them and a decision, for one task."""

    name: str
    classes: list[str]
    positive: int
    scorer: Scorer
    rule: Rule
    # With two classes, the positive one is predicted from this probability up.
    threshold: float = 0.5
    # Facts about the fit: epochs, agreement, the spread of each score and so on.
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def bottleneck(self) -> ConceptScorer:
        if not isinstance(self.scorer, ConceptScorer):
            raise ConfigError(
                "This model is a black-box baseline: it has no concepts to explain or edit. "
                "Train with --preset rule, faithful, gcbm or gcbm-e."
            )
        return self.scorer

    @property
    def concept_ids(self) -> list[str]:
        return [f"c{number}" for number in range(1, len(self.bottleneck.concepts) + 1)]

    def concept_index(self, concept_id: str) -> int:
        ids = self.concept_ids
        name = f"c{concept_id}" if str(concept_id).isdigit() else concept_id
        if name not in ids:
            raise ConfigError(
                f"There is no concept {concept_id!r}. This model has c1 to c{len(ids)}; `explain` lists them."
            )
        return ids.index(name)

    def class_index(self, name: str) -> int:
        if str(name) not in self.classes:
            raise ConfigError(unknown("class", str(name), self.classes))
        return self.classes.index(str(name))

    def classes_in(self, dataset: Dataset) -> np.ndarray | None:
        """A data set's labels for this task as indices into `classes` (-1: untested), or None if it has none."""
        named = [task for task in dataset.tasks if task.name.casefold() == self.name.casefold()]
        if not named and len(dataset.tasks) != 1:
            return None
        task = (named or dataset.tasks)[0]
        index_of = {name.casefold(): index for index, name in enumerate(self.classes)}
        # A model of one class against the rest calls the rest "not CLASS".
        rest = index_of.get(f"not {self.classes[self.positive]}".casefold())
        index_of.update({name: index for index, name in enumerate(self.classes)})
        indices = [index_of.get(name, index_of.get(name.casefold(), rest)) for name in task.classes]
        if None in indices:
            raise DataError(
                f"{dataset.name} has the class {task.classes[indices.index(None)]!r}, "
                f"but the model's classes are {listing(self.classes)}."
            )
        return np.array([*indices, -1])[task.y]

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return softmax(self.rule.logits(scores))

    def decide(self, scores: np.ndarray) -> np.ndarray:
        probabilities = self.probabilities(scores)
        if len(self.classes) != 2:
            return probabilities.argmax(axis=1)
        return np.where(probabilities[:, self.positive] >= self.threshold, self.positive, 1 - self.positive)


@dataclass(frozen=True, eq=False)
class Model:
    config: Config
    tasks: list[TaskModel]
    familiarity: Familiarity
    # How the training file was read, so that later files are read alike.
    reading: ReadOptions = field(default_factory=ReadOptions)
    dataset_name: str = ""
    edits: list[dict[str, Any]] = field(default_factory=list)

    def task(self, name: str | None = None) -> TaskModel:
        names = [task.name for task in self.tasks]
        if name is None and len(names) > 1:
            raise ConfigError(f"The model has several tasks: {listing(names, 20)}. Choose one with --task.")
        if name is not None and name not in names:
            raise ConfigError(unknown("task", name, names))
        return self.tasks[names.index(name) if name else 0]

    def scores(self, graphs: GraphSet, device: str = "auto") -> list[np.ndarray]:
        """Each task's scores. Rules over counted concepts share one extraction."""
        scorers = [task.scorer for task in self.tasks]
        plain = [s for s in scorers if isinstance(s, ConceptScorer) and s.network is None and not s.overrides]
        if len(plain) < len(scorers) or not plain[0].embedder.counts_only:
            return [scorer.predict(graphs, device) for scorer in scorers]
        joined = replace(plain[0], concepts=[concept for scorer in plain for concept in scorer.concepts])
        return np.split(joined.true_scores(graphs), np.cumsum([len(scorer.concepts) for scorer in plain])[:-1], axis=1)

    def with_task(self, task: TaskModel) -> "Model":
        return replace(self, tasks=[task if other.name == task.name else other for other in self.tasks])
