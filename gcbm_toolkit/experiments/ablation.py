"""Run every combination of some settings on the same folds, and compare them pair by pair."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from gcbm_toolkit.core.config import resolve
from gcbm_toolkit.core.dataset import Dataset
from gcbm_toolkit.data.splits import Fold
from gcbm_toolkit.data.summary import summarise
from gcbm_toolkit.errors import ConfigError, GCBMError
from gcbm_toolkit.experiments.crossval import CrossValidation, evaluate, fold_requests
from gcbm_toolkit.experiments.fits import Tables, run_fits
from gcbm_toolkit.experiments.jobs import Runner
from gcbm_toolkit.explain.audit import METRICS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cell:
    """One variant on one data set with one seed: a `run` document, or why there is none."""

    dataset: str
    variant: str
    seed: int
    document: dict[str, Any] | None = None
    error: str | None = None
    # The folds' mean test size over their mean training size.
    test_ratio: float = 0.0


def variants_of(axes: dict[str, list[Any]]) -> dict[str, dict[str, Any]]:
    """The product of the axes, named by the settings that differ."""
    varied = [key for key, values in axes.items() if len(values) > 1]

    def word(key: str, value: Any) -> str:
        text = "+".join(value) if isinstance(value, list) else str(value)
        return text if key in ("preset", "backbone", "extractors", "selector", "embedder") else f"{key}={text}"

    settings = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    return {" / ".join(word(key, each[key]) for key in varied) or "base": each for each in settings}


def ablate(
    datasets: Iterable[Dataset],
    variants: dict[str, dict[str, Any]],
    seeds: list[int],
    folds_of: Callable[[Dataset, int], list[Fold]],
    runner: Runner,
    protocol: str = "leak-free",
    below: dict[str, Any] | None = None,
    above: dict[str, Any] | None = None,
) -> list[Cell]:
    """Each variant's settings lie between `below` and `above`. A cell that fails doesn't stop the rest."""
    configs, refused = {}, {}
    for name, settings in variants.items():
        try:
            configs[name] = resolve(below or {}, settings, above or {}, spare_options=True)
        except GCBMError as error:
            refused[name] = str(error)
            log.warning(f"Refused {name}: {error}")
    if not configs:
        raise ConfigError(f"No combination can run. {next(iter(refused.values()))}")
    cells = []
    for dataset in datasets:
        tables, summary = Tables(dataset.graphs), summarise(dataset)
        for seed, name in product(seeds, variants):
            if name in refused:
                cells.append(Cell(dataset.name, name, seed, error=refused[name]))
                continue
            log.info(f"{dataset.name}, seed {seed}: {name}")
            config, started = configs[name].changed({"seed": seed}), time.perf_counter()
            try:
                folds = folds_of(dataset, seed)
                requests = fold_requests(dataset, [config] * len(folds), folds, protocol)
                results = [load() for load in run_fits(tables, requests, evaluate, runner, keep_going=True)]
            except Exception as error:  # A plugin can raise anything.
                cause = str(error) if isinstance(error, GCBMError) else repr(error)
                log.warning(f"Failed on {dataset.name}, seed {seed}: {name}: {cause}")
                cells.append(Cell(dataset.name, name, seed, error=cause))
                continue
            outcome = CrossValidation(dataset, tables, config, protocol, requests, results)
            document = {"variant": name, **outcome.document(summary, time.perf_counter() - started)}
            ratio = sum(len(fold.test) for fold in folds) / sum(len(fold.train) for fold in folds)
            cells.append(Cell(dataset.name, name, seed, document, test_ratio=ratio))
    return cells


def corrected_interval(differences: np.ndarray, test_ratio: float, level: float = 0.95) -> float | None:
    """Half the width of a confidence interval for a mean over folds (Nadeau and Bengio 2003).

    Folds share training graphs, so the usual variance, which falls as 1/n, is far too small.
    """
    from scipy.stats import t

    if len(differences) < 2:
        return None
    variance = differences.var(ddof=1) * (1 / len(differences) + test_ratio)
    return float(t.ppf((1 + level) / 2, len(differences) - 1) * np.sqrt(variance))


def compare(cells: list[Cell], metric: str) -> list[dict[str, Any]]:
    """Per data set and variant: the metric, and its paired difference from the first variant that ran."""
    rows = []
    for dataset in dict.fromkeys(cell.dataset for cell in cells):
        own = [cell for cell in cells if cell.dataset == dataset]
        reference: dict[tuple[int, int], float] = {}
        for variant in dict.fromkeys(cell.variant for cell in own):
            mine = [cell for cell in own if cell.variant == variant]
            values, agreements = _by_fold(mine, metric), _by_fold(mine, "agreement")
            row: dict[str, Any] = {
                "dataset": dataset,
                "variant": variant,
                "mean": float(np.mean(list(values.values()))) if values else None,
                "std": float(np.std(list(values.values()))) if values else None,
                "agreement": float(np.mean(list(agreements.values()))) if agreements else None,
                "difference": None,
                "interval": None,
                "verdict": next((f"failed: {cell.error}" for cell in mine if cell.error), ""),
            }
            paired = np.array([value - reference[fold] for fold, value in values.items() if fold in reference])
            if values and not reference:
                reference, row["verdict"] = values, row["verdict"] or "reference"
            elif len(paired):
                difference = float(paired.mean())
                interval = corrected_interval(paired, max(cell.test_ratio for cell in mine))
                clear = interval is not None and abs(difference) > interval
                verdict = ("higher" if difference > 0 else "lower") if clear else "within noise"
                row.update(difference=difference, interval=interval, verdict=row["verdict"] or verdict)
            rows.append(row)
    return rows


def _by_fold(cells: list[Cell], metric: str) -> dict[tuple[int, int], float]:
    return {
        (cell.seed, number): fold[metric]
        for cell in cells
        if cell.document
        for number, fold in enumerate(cell.document["per_fold"])
        if fold[metric] is not None
    }


def tidy_rows(cells: list[Cell], settings: list[str]) -> list[list]:
    """A header, then one row per fold of each cell, or one with the error of a cell that failed."""
    rows: list[list] = [["dataset", "variant", "seed", "error", "protocol", *settings, "fold", *METRICS]]
    for cell in cells:
        start = [cell.dataset, cell.variant, cell.seed, cell.error or ""]
        if cell.document is None:
            rows.append(start + [""] * (len(rows[0]) - len(start)))
            continue
        config = cell.document["config"]
        values = [_setting(config, key) for key in settings]
        for number, fold in enumerate(cell.document["per_fold"], 1):
            rows.append([*start, cell.document["protocol"], *values, number, *(fold[name] for name in METRICS)])
    return rows


def _setting(config: dict[str, Any], key: str) -> Any:
    section, dot, name = key.partition(".")
    if not dot:
        return "+".join(config[key]) if key == "extractors" else config[key]
    owner = config["extractors"][0] if section == "extractor" else config.get(section, section)
    return (config["options"].get(owner, {}) if isinstance(owner, str) else owner).get(name, "")
