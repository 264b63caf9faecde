"""What stands before the rule: something that gives each graph a row of scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gcbm_toolkit.concepts.extraction import Extraction
from gcbm_toolkit.core.bundle import Bundle, prefixed, under
from gcbm_toolkit.core.concepts import Concept, count_scores, keys_of
from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.contracts import Embedder
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.core.sentences import Corpus


def extraction_for(config: Config) -> Extraction:
    return Extraction([config.build("extractor", name) for name in config.extractors], config.height)


def substructures(concepts: list[Concept]) -> tuple[list[Concept], np.ndarray]:
    """The concepts without their thresholds, each once, and where each concept is among those."""
    _, first, place = np.unique(keys_of(concepts), return_index=True, return_inverse=True)
    return [replace(concepts[index], at_least=0) for index in first], place


class Scorer(ABC):
    @abstractmethod
    def predict(self, graphs: GraphSet, device: str = "auto") -> np.ndarray:
        """Graphs by scores."""

    @abstractmethod
    def to_bundle(self) -> Bundle: ...

    @classmethod
    @abstractmethod
    def from_bundle(cls, config: Config, n_classes: int, bundle: Bundle) -> "Scorer": ...


@dataclass(frozen=True, eq=False)
class ConceptScorer(Scorer):
    """The bottleneck: concept scores, predicted by a network or, with none, computed."""

    config: Config
    concepts: list[Concept]
    embedder: Embedder
    network: Any = None
    # Interventions: by concept index, a fixed score, or None for the true one.
    overrides: dict[int, float | None] = field(default_factory=dict)

    @property
    def extraction(self) -> Extraction:
        return extraction_for(self.config)

    @property
    def locates(self) -> bool:
        return self.network is not None and self.config.train.supervision == "node"

    def true_scores(self, graphs: GraphSet) -> np.ndarray:
        if self.embedder.counts_only:
            return count_scores(self.extraction.counts(graphs, self.concepts), self.concepts)
        return self.embedder.scores(Corpus(self.extraction.table(graphs), self.concepts))

    def predict(self, graphs: GraphSet, device: str = "auto") -> np.ndarray:
        scores = self._unedited_scores(graphs, device)
        truth = self.true_scores(graphs) if None in self.overrides.values() else scores
        for index, value in self.overrides.items():
            scores[:, index] = truth[:, index] if value is None else value
        return scores

    def _unedited_scores(self, graphs: GraphSet, device: str) -> np.ndarray:
        if self.network is None:
            return self.true_scores(graphs)
        from gcbm_toolkit.nn import inference

        outputs = inference.apply(self.network, graphs, device)
        return count_scores(outputs[:, substructures(self.concepts)[1]], self.concepts) if self.locates else outputs

    def located(self, graphs: GraphSet, device: str = "auto") -> np.ndarray:
        """Nodes by concepts: where a network supervised per node says that each is anchored."""
        from gcbm_toolkit.nn import inference

        return inference.locate(self.network, graphs, device)[:, substructures(self.concepts)[1]]

    def to_bundle(self) -> Bundle:
        arrays = prefixed("embedder", self.embedder.state)
        if self.network is not None:
            from gcbm_toolkit.nn import inference

            arrays.update(prefixed("network", inference.to_arrays(self.network)))
        concepts = [concept.to_json() for concept in self.concepts]
        return Bundle({"concepts": concepts, "overrides": list(self.overrides.items())}, arrays)

    @classmethod
    def from_bundle(cls, config: Config, n_classes: int, bundle: Bundle) -> "ConceptScorer":
        concepts = [Concept.from_json(saved) for saved in bundle.values["concepts"]]
        embedder = config.build("embedder", config.embedder)
        embedder.state = under("embedder", bundle.arrays)
        network = None
        if config.has_network:
            from gcbm_toolkit.nn import inference

            outputs = substructures(concepts)[0] if config.train.supervision == "node" else concepts
            levels = [concept.level for concept in outputs]
            network = inference.from_arrays(config, levels, n_classes, under("network", bundle.arrays))
        return cls(config, concepts, embedder, network, dict(bundle.values["overrides"]))


@dataclass(frozen=True, eq=False)
class NetworkScorer(Scorer):
    """The plain GNN, whose scores are the logits."""

    network: Any

    def predict(self, graphs: GraphSet, device: str = "auto") -> np.ndarray:
        from gcbm_toolkit.nn import inference

        return inference.apply(self.network, graphs, device)

    def to_bundle(self) -> Bundle:
        from gcbm_toolkit.nn import inference

        return Bundle({}, inference.to_arrays(self.network))

    @classmethod
    def from_bundle(cls, config: Config, n_classes: int, bundle: Bundle) -> "NetworkScorer":
        from gcbm_toolkit.nn import inference

        return cls(inference.from_arrays(config, [], n_classes, bundle.arrays))
