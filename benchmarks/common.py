"""What the benchmark scripts share: data, resumable cross-validation and Markdown tables.

$GCBM_DATA_DIR must hold tu/, molecules/ and splits/. Finished cells are kept in benchmarks/results/ (or
$GCBM_RESULTS); delete that folder to measure anew. With $GCBM_FINISHED_ONLY set, nothing new is run.
"""

import json
import logging
import os
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_toolkit import load_dataset
from gcbm_toolkit.core.config import resolve
from gcbm_toolkit.core.dataset import Dataset
from gcbm_toolkit.core.files import write_text
from gcbm_toolkit.core.hashing import fingerprint
from gcbm_toolkit.data.splits import Fold, make_folds
from gcbm_toolkit.experiments.crossval import cross_validate
from gcbm_toolkit.experiments.jobs import Runner
from gcbm_toolkit.report.comparison import markdown_table

DATA = Path(os.environ.setdefault("GCBM_DATA_DIR", str(Path(__file__).parents[2] / "shared" / "data")))
RESULTS = Path(os.environ.get("GCBM_RESULTS", Path(__file__).parent / "results"))
EIGHT = ["MUTAG", "PTC_MR", "BZR", "COX2", "DHFR", "PROTEINS", "IMDB-BINARY", "IMDB-MULTI"]
MOLECULES = {
    "Ames": ("ames.csv", "mutagenic"),
    "BBBP": ("BBBP.csv", "p_np"),
    "HIV": ("HIV.csv.gz", "HIV_active"),
    "Benzene": ("benzene.csv.gz", "label"),
    "Fluoride and carbonyl": ("logic7_fluoride_carbonyl.csv", "label"),
    "Alkane and carbonyl": ("logic8_alkane_carbonyl.csv", "label"),
    "Amine, ether and phenyl": ("logic10_amine_ether_phenyl.csv", "label"),
    "Solubility": ("solubility.csv", "label"),
}
logging.getLogger("gcbm_toolkit").setLevel(logging.ERROR)


@lru_cache(maxsize=1)
def dataset(name: str) -> Dataset:
    if name in MOLECULES:
        return load_dataset(DATA / "molecules" / MOLECULES[name][0], label=MOLECULES[name][1])
    return load_dataset(name)


def remembered(request: Any, measure: Callable[[], Any]) -> Any:
    """The stored result of a request, or else that of `measure`."""
    path = RESULTS / f"{fingerprint(json.dumps(request, sort_keys=True))}.json"
    if not path.exists():
        if os.environ.get("GCBM_FINISHED_ONLY"):
            return None
        write_text(path, json.dumps({"request": request, "result": measure()}))
    return json.loads(path.read_text())["result"]


def folds_of(data: Dataset, split: str, folds: int, seed: int) -> list[Fold]:
    if split != "scaffold-80-10":
        return make_folds(data, split if split == "stratified" else str(DATA / "splits" / split), folds, seed)
    # Largest scaffolds first: train on the first 80%, test on the last 10%, and leave the rest unused.
    first, last = (make_folds(data, "scaffold", test_size=size)[0] for size in (0.2, 0.1))
    return [Fold(first.train, last.test)]


def run(
    name: str,
    settings: dict[str, Any],
    protocol: str = "leak-free",
    split: str = "stratified",
    folds: int = 10,
    first: int | None = None,
) -> Any:
    """A `run` document, for all the folds or only the `first` few."""
    config = resolve(settings)

    def measure() -> dict[str, Any]:
        data, started = dataset(name), time.perf_counter()
        # One folder for all cells, so that those with the same folds and concepts share their labels.
        with Runner(folder=RESULTS / "jobs") as runner:
            outcome = cross_validate(data, config, folds_of(data, split, folds, config.seed)[:first], runner, protocol)
        return outcome.document({"name": name}, time.perf_counter() - started)

    return remembered(
        [name, config.model_dump(mode="json"), protocol, split, f"{first} of {folds}" if first else folds], measure
    )


def mean(documents: Any, metric: str = "accuracy") -> float | None:
    """A metric's mean over the folds, and over the documents if there are several."""
    listed = documents if isinstance(documents, list) else [documents]
    values = [document and document["metrics"][metric]["mean"] for document in listed]
    return None if None in values else float(np.mean(values))


def percent(value: float | None) -> str:
    return "not run" if value is None else f"{100 * value:.1f}"


def fraction(value: float | None) -> str:
    return "not run" if value is None else f"{value:.3f}"


def show(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"\n### {title}\n\n{markdown_table([header, *rows])}", flush=True)
