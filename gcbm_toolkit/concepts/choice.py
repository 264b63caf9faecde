"""From a table of counts to the chosen concepts: candidates, budgets and the selector's call."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np
from scipy import sparse

from gcbm_toolkit.concepts.selectors import information_gain
from gcbm_toolkit.core.concepts import Concept, ConceptTable
from gcbm_toolkit.core.contracts import Selection, Selector
from gcbm_toolkit.core.hashing import mix
from gcbm_toolkit.errors import DataError, PluginError

THRESHOLDS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
LEAST_SUPPORT = 3


@dataclass(frozen=True, eq=False)
class _Candidates:
    counts: sparse.csc_array
    # For each: its column in the table, its threshold, and how many identical ones it stands for.
    sources: np.ndarray
    at_least: np.ndarray
    twins: np.ndarray


def _candidates(table: ConceptTable, thresholds: bool, distinct: bool) -> _Candidates:
    support = table.support()
    least = min(LEAST_SUPPORT, support.max()) if distinct else 1
    common = np.flatnonzero(support >= least)
    counts = table.counts[:, common].tocsc()
    blocks, sources, at_least = [counts], [common], [np.zeros(len(common), dtype=np.int64)]
    repeated = np.flatnonzero(np.maximum.reduceat(counts.data, counts.indptr[:-1]) > 1)
    remaining, owners = counts[:, repeated], common[repeated]
    for threshold in THRESHOLDS if thresholds else ():
        reached = (remaining >= threshold).astype(np.int32)
        kept = np.flatnonzero(np.diff(reached.indptr) >= least)
        remaining, owners = remaining[:, kept], owners[kept]
        blocks.append(reached[:, kept])
        sources.append(owners)
        at_least.append(np.full(len(kept), threshold))
    counts, source, threshold_of = (
        sparse.hstack(blocks, format="csc"),
        np.concatenate(sources),
        np.concatenate(at_least),
    )
    order, twins = np.lexsort((threshold_of, source)), np.zeros(len(source), dtype=np.int64)
    if distinct:
        # "A ring" reads better than "six or more of its paths".
        complexity = table.family_complexities[table.family_codes[source]] + 3 * (threshold_of > 1)
        order = np.lexsort((source, threshold_of, complexity))
        signatures = counts.T @ mix(np.arange(counts.shape[0], dtype=np.uint64)).view(np.int64)
        _, first, sizes = np.unique(signatures[order], return_index=True, return_counts=True)
        twins[order[first]] = sizes - 1
        order = order[np.sort(first)]
    return _Candidates(counts[:, order], source[order], threshold_of[order], twins[order])


def choose_concepts(
    table: ConceptTable,
    classes: np.ndarray,
    selector: Selector,
    per_level: int,
    in_all: int,
    thresholds: bool,
    seed: int,
) -> tuple[list[Concept], np.ndarray | None]:
    """The concepts, best first, and the selector's soft classes if it gave any. A budget of 0 is no limit."""
    if not len(table.keys):
        raise DataError("The extractors found no concept in the training graphs. Add one, such as wl-subtree.")
    candidates = _candidates(table, thresholds, selector.wants_distinct)
    levels = table.levels[candidates.sources]

    def select(among: np.ndarray, budget: int) -> Selection:
        counts = candidates.counts if len(among) == len(levels) else candidates.counts[:, among]
        answer = selector.select(counts, classes, budget, seed)
        columns, soft = answer if isinstance(answer, Selection) else (np.asarray(answer), None)
        if (
            not 0 < len(set(columns.tolist())) == len(columns) <= budget
            or not np.isin(columns, np.arange(len(among))).all()
        ):
            raise PluginError(f"{type(selector).__name__}.select must return 1 to {budget} different column numbers.")
        return Selection(among[columns], soft)

    if per_level:
        rankings = [select(np.flatnonzero(levels == level), per_level).columns for level in np.unique(levels)]
        # Levels take turns, so that a smaller overall budget keeps the best of each.
        in_turn = [column for column in chain.from_iterable(zip_longest(*rankings)) if column is not None]
        selection = Selection(np.array(in_turn[: in_all or None]))
    else:
        selection = select(np.arange(len(levels)), in_all)
    support = np.diff(candidates.counts.indptr)
    gains = information_gain(candidates.counts[:, selection.columns], classes)
    concepts = [
        Concept(
            key=int(table.keys[candidates.sources[column]]),
            family=table.families[table.family_codes[candidates.sources[column]]],
            level=int(levels[column]),
            at_least=int(candidates.at_least[column]),
            support=int(support[column]),
            support_by_class=dict(Counter(map(str, classes[candidates.counts[:, [column]].indices].tolist()))),
            twins=int(candidates.twins[column]),
            gain=round(float(gain), 9),
        )
        for column, gain in zip(selection.columns, gains, strict=True)
    ]
    return concepts, selection.soft_classes
