"""The Graph Concept Score Evaluator: which of a user's concepts has a trained GNN learnt and relied on?"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from gcbm_toolkit.core.calibration import deal
from gcbm_toolkit.errors import ConfigError, DataError
from gcbm_toolkit.explain.masks import as_mask
from gcbm_toolkit.explain.torch_models import read_layer

LEAST_NODES = 10
_MOST_FITTED = 20_000


@dataclass(frozen=True)
class ConceptScore:
    """`score` is the mean of `separability` (τ) and `purity` (δ); `baseline` is that of a shuffled concept."""

    name: str
    nodes: int
    ground_truth: bool | None = None
    separability: float | None = None
    purity: float | None = None
    score: float | None = None
    baseline: float | None = None
    # Why there is no score.
    message: str | None = None


@dataclass(frozen=True, repr=False)
class ProbeResult:
    concepts: list[ConceptScore]
    # Condition C1: the share of nodes that some concept covers, and the (graph, node) pairs that none does.
    covered: float
    uncovered: list[tuple[int, int]]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def to_frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(map(asdict, self.concepts)).set_index("name")

    def __repr__(self) -> str:
        width = max(len("concept"), *(len(concept.name) for concept in self.concepts))
        lines = [f"{'concept':{width}}  true    nodes       τ       δ   score  shuffled"]
        for concept in self.concepts:
            values = (concept.separability, concept.purity, concept.score, concept.baseline)
            truth = {None: "", True: "yes", False: "no"}[concept.ground_truth]
            figures = f"  {concept.message}" if concept.message else "".join(f"{value:8.4f}" for value in values)
            lines.append(f"{concept.name:{width}}  {truth:4}{concept.nodes:>9}{figures}")
        return "\n".join(
            [*lines, f"Some concept covers {self.covered:.1%} of the nodes; {len(self.uncovered)} are left."]
        )

    def _repr_html_(self) -> str:
        return str(self.to_frame().to_html(na_rep="", float_format="{:.4f}".format))


def score_concepts(
    concepts: Mapping[str, Any],
    *,
    model: Any = None,
    graphs: Any = None,
    layer: Any = None,
    forward: Callable[[Any, Any], Any] | None = None,
    embeddings: Any = None,
    decisions: Any = None,
    graph_ids: Any = None,
    molecules: Any = None,
    n_classes: int | None = None,
    ground_truth: Mapping[str, bool] | None = None,
    permutations: int = 5,
    seed: int = 0,
) -> ProbeResult:
    """Score concepts against a torch `model` on `graphs`, or against plain `embeddings` and `decisions`.

    Decisions are per node or per graph. docs/probing.md describes the forms that a concept can take.
    """
    if not concepts or permutations < 1:
        raise ConfigError("Give at least one concept, and at least one permutation.")
    if model is not None:
        graphs = list(graphs) if isinstance(graphs, list | tuple) or not hasattr(graphs, "num_nodes") else [graphs]
        embeddings, decisions, graph_ids, n_classes = read_layer(model, graphs, layer, forward)
    elif embeddings is None or decisions is None:
        raise ConfigError("Give either a model with graphs and a layer, or embeddings and decisions.")
    embeddings, decided, owners = _per_node(embeddings, decisions, graph_ids)
    n_classes = max(n_classes or 0, int(decided.max()) + 1, 2)
    # In one large graph, as is usual in node classification, nodes are held out and not graphs.
    groups = owners if owners.max() else np.arange(len(owners))
    sizes = np.bincount(owners)
    masks = {name: as_mask(name, concept, sizes, graphs, molecules) for name, concept in concepts.items()}

    scores = []
    for name, mask in masks.items():
        score = ConceptScore(
            name, int(mask.sum()), (ground_truth or {}).get(name), message=_why_unscorable(mask, groups)
        )
        if not score.message:
            tau, delta, baseline = _figures(mask, embeddings, decided, groups, n_classes, permutations, seed)
            score = replace(score, separability=tau, purity=delta, score=(tau + delta) / 2, baseline=baseline)
        scores.append(score)
    left = np.flatnonzero(~np.any(list(masks.values()), axis=0))
    within = np.empty(len(owners), dtype=np.int64)
    within[np.argsort(owners, kind="stable")] = np.arange(len(owners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ProbeResult(
        scores, 1 - len(left) / len(owners), list(zip(owners[left].tolist(), within[left].tolist(), strict=True))
    )


def _per_node(embeddings: Any, decisions: Any, graph_ids: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's embedding, decision number and graph number."""
    embeddings = np.asarray(embeddings, dtype=np.float64)
    owners = np.zeros(len(embeddings), int) if graph_ids is None else np.unique(graph_ids, return_inverse=True)[1]
    decided = np.unique(np.asarray(decisions), return_inverse=True)[1]
    if decided.shape == (owners.max() + 1,) and len(decided) != len(embeddings):
        decided = decided[owners]
    if (
        embeddings.ndim != 2
        or not np.isfinite(embeddings).all()
        or {decided.shape, owners.shape} != {(len(embeddings),)}
    ):
        raise DataError(
            f"Expected finite embeddings of nodes by features, and one decision per node or graph; "
            f"got the shapes {embeddings.shape} and {np.shape(decisions)}."
        )
    return embeddings, decided, owners


def _figures(
    mask: np.ndarray,
    embeddings: np.ndarray,
    decided: np.ndarray,
    groups: np.ndarray,
    n_classes: int,
    permutations: int,
    seed: int,
) -> tuple[float, float, float]:
    """τ, δ, and the mean score of the concept when shuffled."""
    random = np.random.default_rng(seed)
    trials = [mask, *(random.permutation(mask) for _ in range(permutations))]
    own, *shuffled = [
        (separability(embeddings, trial, groups, seed), purity(decided[trial], n_classes))
        for trial in trials
        if not _why_unscorable(trial, groups)
    ]
    return *own, float(np.mean(shuffled)) if shuffled else 0.5 * (0.5 + purity(decided, n_classes))


def _why_unscorable(mask: np.ndarray, groups: np.ndarray) -> str | None:
    if mask.all() or not mask.any():
        return f"holds at {'every' if mask.any() else 'no'} node, so there is nothing to separate"
    for side, verb in ((mask, "holds"), (~mask, "is absent")):
        if side.sum() < LEAST_NODES:
            return f"{verb} at only {side.sum()} nodes; {LEAST_NODES} are needed"
        if len(np.unique(groups[side])) < 2:
            return f"{verb} in one graph only, so none can be held out"
    return None


def purity(decisions: np.ndarray, n_classes: int) -> float:
    """δ = 1 - H(decision) / log(classes). The paper's formula is lost; this is our reconstruction."""
    shares = np.unique(decisions, return_counts=True)[1] / len(decisions)
    return float(1 + shares @ np.log(shares) / np.log(n_classes))


def separability(embeddings: np.ndarray, mask: np.ndarray, groups: np.ndarray, seed: int) -> float:
    """τ: the AUROC of a logistic regression fitted on half of the graphs and tested on the rest, both ways."""
    import warnings

    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

    # Graphs with the concept nowhere, somewhere and everywhere are dealt in that order, so each half has both sides.
    shares = np.bincount(groups, mask) / np.bincount(groups)
    kinds = (shares > 0).astype(int) + (shares == 1)
    half_of = deal(kinds, 2, seed)[groups]
    random, areas = np.random.default_rng(seed), []
    for held in (half_of == 0, half_of == 1):
        sides = [random.permutation(np.flatnonzero(~held & side))[: _MOST_FITTED // 2] for side in (mask, ~mask)]
        rows = np.concatenate(sides)
        # Threads only get in each other's way on problems this small.
        with warnings.catch_warnings(), threadpool_limits(1):
            warnings.simplefilter("ignore")  # A ranking needs no full convergence.
            probe = make_pipeline(StandardScaler(), LogisticRegression()).fit(embeddings[rows], mask[rows])
        areas.append(roc_auc_score(mask[held], probe.decision_function(embeddings[held])))
    return float(np.mean(areas))
