"""GCSE on this toolkit's own models, and the paper's infection experiment."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.core.isolation import isolated
from gcbm_toolkit.data.convert import as_graphs
from gcbm_toolkit.data.infection import infection_data
from gcbm_toolkit.errors import ConfigError
from gcbm_toolkit.explain.gcse import ProbeResult, score_concepts
from gcbm_toolkit.explain.masks import extractor_masks
from gcbm_toolkit.model.fitted import Model, TaskModel


def probe_infection(seed: int = 0, device: str = "auto") -> tuple[ProbeResult, float]:
    """Table 1, with a one-layer GraphSAGE trained on 800 graphs and probed on 200. Also gives its accuracy there."""
    from gcbm_toolkit.nn.node_classifier import classify_nodes

    data = infection_data(seed=seed)
    config = Config(backbone="sage", height=1, epochs=300, seed=seed).changed({"train.lr": 0.01})
    cut, new = data.graphs.offsets[800], data.graphs[800:]
    with isolated(with_torch=True):
        states, decisions = classify_nodes(config, data.graphs[:800], data.infected_next[:cut].astype(int), new, device)
    concepts = {name: mask[cut:] for name, mask in {**data.true_concepts, "Noise feature": data.noise}.items()}
    truth = {name: name in data.true_concepts for name in concepts}
    result = score_concepts(
        concepts, embeddings=states, decisions=decisions, graph_ids=new.graph_of_node, ground_truth=truth, seed=seed
    )
    return result, float((decisions == data.infected_next[cut:]).mean())


def probe_model(
    model: Any,
    graphs: Any,
    concepts: Mapping[str, Any] | Iterable[str],
    task: str | None = None,
    seed: int = 0,
    device: str = "auto",
) -> ProbeResult:
    """Score concepts against the last layer of a fitted `GCBMClassifier`.

    A text is a SMARTS, a functional group, one of the model's concept ids, or "extractor:NAME".
    """
    from gcbm_toolkit.nn.inference import node_states

    fitted: Model = getattr(model, "model_", model)
    chosen, graphs = fitted.task(task), fitted.familiarity.adapt(as_graphs(graphs, fitted.reading))
    if not fitted.config.has_network:
        raise ConfigError("This model has no network to probe. `explain` shows what a rule relies on.")
    named = concepts if isinstance(concepts, Mapping) else {text: text for text in concepts}
    resolved: dict[str, Any] = {}
    for name, concept in named.items():
        resolved.update(_resolved(name, concept, chosen, graphs))
    return score_concepts(
        resolved,
        graphs=graphs,
        embeddings=node_states(chosen.scorer.network, graphs, device),  # type: ignore[attr-defined]
        decisions=chosen.decide(chosen.scorer.predict(graphs, device))[graphs.graph_of_node],
        graph_ids=graphs.graph_of_node,
        n_classes=len(chosen.classes),
        seed=seed,
    )


def _resolved(name: str, concept: Any, task: TaskModel, graphs: GraphSet) -> dict[str, Any]:
    if isinstance(concept, str) and concept.startswith("extractor:"):
        return extractor_masks(graphs, concept.removeprefix("extractor:"))
    if isinstance(concept, str) and re.fullmatch(r"c\d+", concept):
        own = task.bottleneck.concepts[task.concept_index(concept)]
        mask = np.ravel(task.bottleneck.extraction.anchored(graphs, [own]).toarray()) > 0
        return {f"{name}: {own.description}" if name == concept else name: mask}
    return {name: concept}
