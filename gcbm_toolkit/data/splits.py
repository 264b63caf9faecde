"""Folds. Copies of a molecule always stay on one side."""

import json
import logging
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gcbm_toolkit.core.arrays import positions
from gcbm_toolkit.core.dataset import Dataset, Task
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.data.cells import is_missing, plain_label, tidy
from gcbm_toolkit.data.text import read_bytes
from gcbm_toolkit.errors import DataError, listing, unknown

log = logging.getLogger(__name__)

_ALL = slice(None)
_ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True, eq=False)
class Fold:
    """Positions of graphs. `validation`, where a split gives one, is part of `train`."""

    train: np.ndarray
    test: np.ndarray
    validation: np.ndarray | None = None


def make_folds(
    dataset: Dataset, split: str = "stratified", folds: int = 10, seed: int = 0, test_size: float | None = None
) -> list[Fold]:
    """`split` is "stratified", "scaffold", "column:NAME" or a file of folds. `test_size` asks for one split."""
    if split.startswith("column:"):
        return _warned_of_copies(dataset, _from_column(dataset, split.removeprefix("column:")))
    if split not in ("stratified", "scaffold"):
        if not Path(split).is_file():
            raise DataError(
                unknown("split or fold file", split, ["stratified", "scaffold", "column:NAME", "FOLDS.json"])
            )
        return _warned_of_copies(dataset, _from_file(dataset, Path(split)))
    if test_size is None and folds < 2:
        raise DataError("Cross-validation needs two folds or more. For a single split, pass --test-size 0.2.")
    if test_size is None:
        _name_small_classes(dataset.tasks, folds)
    classes = _strata(dataset.tasks)
    if split == "scaffold":
        fold_of = _scaffold_folds(dataset.graphs, folds, seed, test_size)
    elif test_size is not None:
        fold_of = np.where(hold_out(dataset.graphs, classes, test_size, seed), 0, -1)
    else:
        fold_of = _stratified_folds(dataset.graphs, classes, folds, seed)
    made = [Fold(np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k)) for k in range(1 if test_size else folds)]
    if not all(len(fold.train) and len(fold.test) for fold in made):
        raise DataError(f"{dataset.name} has too few distinct graphs or scaffolds for this split. Use fewer --folds.")
    return made


def _groups(graphs: GraphSet, rows: np.ndarray | slice = _ALL) -> tuple[np.ndarray, np.ndarray]:
    """Among `rows`: the first graph of each group of copies, in file order, and each graph's group."""
    identities = graphs.identities() if graphs.kind == "molecule" else np.arange(len(graphs))
    _, first, group = np.unique(identities[rows], return_index=True, return_inverse=True)
    return np.sort(first), np.argsort(np.argsort(first))[group]


def hold_out(
    graphs: GraphSet, classes: np.ndarray, share: float, seed: int, rows: np.ndarray | slice = _ALL
) -> np.ndarray:
    """A mask over `rows` of about that share of each class. It leaves every class at least one graph."""
    (first, group), classes = _groups(graphs, rows), classes[rows]
    random, chosen = np.random.default_rng(seed), np.zeros(len(first), dtype=bool)
    for value in np.unique(classes):
        members = random.permutation(np.flatnonzero(classes[first] == value))
        chosen[members[: min(max(round(share * len(members)), 1), max(len(members) - 1, 0))]] = True
    return chosen[group]


def _strata(tasks: list[Task]) -> np.ndarray:
    """With several tasks, stratify on whether a graph is positive in any."""
    return tasks[0].y if len(tasks) == 1 else np.any([task.y == task.positive for task in tasks], axis=0).astype(int)


def _name_small_classes(tasks: list[Task], folds: int) -> None:
    for task in tasks:
        for name, size in task.counts().items():
            if size < folds:
                log.warning(
                    f"The class {name!r} of {task.name!r} has {size} graphs, fewer than the {folds} folds. "
                    "Some test folds will lack it, and its figures are unreliable."
                )


def _stratified_folds(graphs: GraphSet, classes: np.ndarray, folds: int, seed: int) -> np.ndarray:
    from sklearn.model_selection import StratifiedKFold

    first, group = _groups(graphs)
    if (largest := np.bincount(classes[first]).max()) < folds:
        raise DataError(
            f"The largest class has {largest} distinct graphs, too few for {folds} folds. Use fewer --folds."
        )
    fold_of = np.empty(len(first), dtype=np.int64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Small classes have been named already.
        for k, (_, test) in enumerate(
            StratifiedKFold(folds, shuffle=True, random_state=seed).split(first, classes[first])
        ):
            fold_of[test] = k
    return fold_of[group]


def scaffold_groups(graphs: GraphSet) -> list[list[int]]:
    """The molecules of each Bemis-Murcko scaffold: largest group first and, among equals, the later one."""
    if graphs.kind != "molecule":
        raise DataError("A scaffold split needs molecules. Use --split stratified.")
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    first, group = _groups(graphs)
    scaffolds = [MurckoScaffoldSmiles(mol=graphs.molecule(row), includeChirality=False) for row in first]
    members = defaultdict(list)
    for row, place in enumerate(group):
        members[scaffolds[place]].append(row)
    return sorted(members.values(), key=lambda rows: (len(rows), rows[0]), reverse=True)


def _scaffold_folds(graphs: GraphSet, folds: int, seed: int, test_size: float | None) -> np.ndarray:
    groups, fold_of = scaffold_groups(graphs), np.full(len(graphs), -1)
    if test_size is not None:
        placed = 0
        for rows in groups:
            fold_of[rows] = 0 if placed >= (1 - test_size) * len(graphs) else -1
            placed += len(rows)
        return fold_of
    sizes = np.zeros(folds, dtype=np.int64)
    shuffled = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    for rows in sorted(shuffled, key=len, reverse=True):
        fold_of[rows] = sizes.argmin()
        sizes[sizes.argmin()] += len(rows)
    if sizes.min() and sizes.max() > 3 * sizes.min():
        log.warning(f"One scaffold holds {len(groups[0])} of {len(graphs)} molecules, so the folds are uneven.")
    return fold_of


def _from_column(dataset: Dataset, name: str) -> list[Fold]:
    values = np.array([plain_label(tidy(cell).casefold()) for cell in dataset.column(name)])
    if blank := [place for place, value in zip(dataset.places, values, strict=True) if is_missing(value)]:
        raise DataError(f"The split column {name!r} is blank at {listing(blank)}.")
    roles = np.array([_ROLES.get(value, "") for value in values])
    distinct = sorted(set(values.tolist()), key=lambda value: (len(value), value))
    if not (roles != "").any() and len(distinct) > 1:
        return [Fold(np.flatnonzero(values != value), np.flatnonzero(values == value)) for value in distinct]
    if (roles == "").any() or not {"train", "test"} <= set(roles):
        raise DataError(
            f"The split column {name!r} holds {listing(distinct)}. "
            "It needs train and test (and may have validation), or the names of two or more folds."
        )
    validation = np.flatnonzero(roles == "validation")
    return [
        Fold(np.flatnonzero(roles != "test"), np.flatnonzero(roles == "test"), validation if len(validation) else None)
    ]


def _from_file(dataset: Dataset, path: Path) -> list[Fold]:
    """Errica et al.'s format, or objects with "test" and optionally "train" and "validation"."""
    n_rows = len(dataset) + len(dataset.skipped)

    def found(rows: list) -> np.ndarray:
        if not all(type(row) is int and 0 <= row < n_rows for row in rows):
            raise DataError(f"{path} names positions outside 0 to {n_rows - 1}. Is it made for {dataset.name}?")
        places = positions(dataset.rows, np.unique(np.array(rows, dtype=np.int64)))
        return places[places >= 0]

    folds: list[Fold] = []
    content = read_bytes(path)
    try:
        listed = json.loads(content)
        for entry in [listed] if isinstance(listed, dict) else listed:
            inner = entry.get("model_selection", [entry])[0]
            test, validation = found(entry["test"]), found(inner.get("validation", []))
            rest = np.setdiff1d(np.arange(len(dataset)), test)
            train = np.union1d(found(inner["train"]) if "train" in inner else rest, validation)
            if not len(test) or not len(train) or len(np.intersect1d(train, test)):
                raise DataError(f"{path}: fold {len(folds) + 1} has an empty part, or graphs in both train and test.")
            folds.append(Fold(train, test, validation if len(validation) else None))
        if not folds:
            raise ValueError("no folds")
    except DataError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise DataError(f"{path} is not a JSON list of folds, each with 'test' positions ({error!r}).") from error
    if unused := len(dataset) - len(np.unique(np.concatenate([rows for f in folds for rows in (f.train, f.test)]))):
        log.warning(f"{path} leaves {unused} of {len(dataset)} graphs out of every fold.")
    return folds


def _warned_of_copies(dataset: Dataset, folds: list[Fold]) -> list[Fold]:
    """A given split is followed as it is, so all that can be done about copies is to say so."""
    group = _groups(dataset.graphs)[1]
    if leaked := sum(int(np.isin(group[fold.test], group[fold.train]).sum()) for fold in folds):
        log.warning(f"In the given split, {leaked} test molecules have a copy among the training molecules.")
    return folds
