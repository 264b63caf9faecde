"""The first half of a fit: choose the concepts and label every graph with their true scores."""

from dataclasses import dataclass

import numpy as np

from gcbm_toolkit.concepts.choice import choose_concepts
from gcbm_toolkit.core.arrays import positions
from gcbm_toolkit.core.bundle import Bundle, prefixed, under
from gcbm_toolkit.core.concepts import Concept, ConceptTable
from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.contracts import Embedder
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.core.sentences import Corpus
from gcbm_toolkit.errors import PluginError
from gcbm_toolkit.model.scorers import extraction_for


@dataclass(frozen=True, eq=False)
class ConceptLabels:
    concepts: list[Concept]
    embedder_state: dict[str, np.ndarray]
    # For every graph of the set; `soft_classes` only for those that the concepts were chosen on.
    scores: np.ndarray
    soft_classes: np.ndarray | None = None

    def embedder(self, config: Config) -> Embedder:
        embedder = config.build("embedder", config.embedder)
        embedder.state = self.embedder_state
        return embedder

    def to_bundle(self) -> Bundle:
        arrays = {"scores": self.scores, **prefixed("embedder", self.embedder_state)}
        if self.soft_classes is not None:
            arrays["soft_classes"] = self.soft_classes
        return Bundle({"concepts": [concept.to_json() for concept in self.concepts]}, arrays)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "ConceptLabels":
        concepts, arrays = [Concept.from_json(saved) for saved in bundle.values["concepts"]], bundle.arrays
        return cls(concepts, under("embedder", arrays), arrays["scores"], arrays.get("soft_classes"))


def extraction_settings(config: Config) -> tuple:
    """All of a config that the table of counts depends on."""
    return config.height, [(name, config.options.get(name)) for name in config.extractors]


def labelling_settings(config: Config) -> tuple:
    """All of a config that `label_concepts` depends on. Fits that share it, and their rows, share their labels."""
    chosen = [(name, config.options.get(name)) for name in (config.selector, config.embedder)]
    return (extraction_settings(config), chosen, config.concepts, config.max_concepts, config.thresholds, config.seed)


def label_concepts(
    config: Config, graphs: GraphSet, table: ConceptTable, rows: np.ndarray, classes: np.ndarray
) -> ConceptLabels:
    """Fit the selector and the embedder on `rows`, whose classes are given, and on nothing else."""
    training = table.rows(rows)
    embedder = config.build("embedder", config.embedder)
    concepts, soft_classes = choose_concepts(
        training,
        classes,
        config.build("selector", config.selector),
        config.concepts,
        config.max_concepts,
        config.thresholds and embedder.counts_only,
        config.seed,
    )

    def describe(keys: np.ndarray) -> list[str]:
        codes = training.family_codes[positions(training.keys, keys)]
        words = [Concept(int(key), training.families[code], 0) for key, code in zip(keys, codes, strict=True)]
        return [word.description for word in extraction_for(config).described(graphs[rows], training, words)]

    embedder.fit(Corpus(training, concepts, describe), config.seed)
    scores = np.asarray(embedder.scores(Corpus(table, concepts)), dtype=np.float32)
    if scores.shape != (len(graphs), len(concepts)) or not np.isfinite(scores).all():
        raise PluginError(f"The embedder {config.embedder!r} must give a finite score for every graph and concept.")
    return ConceptLabels(concepts, embedder.state, scores, soft_classes)
