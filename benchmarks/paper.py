"""The paper's tables of accuracy, with the published figures beside ours.

Usage: paper.py table1|large|errica|table2|table4|figure7 [DATASET ...]
table2 takes the names of other imbalanced sets, such as PC-3 and MCF-7, which are downloaded.
"""

import sys
from typing import Any

import numpy as np
from common import EIGHT, RESULTS, fraction, mean, percent, run, show
from matplotlib.figure import Figure

from gcbm_toolkit.experiments.ablation import corrected_interval

LARGE = ["COLLAB", "DBLP_v1"]
FOUR = ["MUTAG", "COX2", "DHFR", "IMDB-MULTI"]
NETWORKS = ["gcbm-e", "gcbm", "gnn", "faithful"]
# Niu et al. 2026, Tables 1, 2 and 4; and GIN in Errica et al. 2020.
PUBLISHED = {
    "GCBM-E": [93.6, 70.6, 90.4, 85.9, 86.1, 76.8, 75.4, 53.1, 82.8, 87.6],
    "GCBM": [93.5, 68.5, 89.7, 84.3, 85.7, 75.3, 74.2, 52.5, 82.4, 86.2],
    "GIN": [89.4, 64.6, 82.6, 81.6, 82.6, 76.2, 64.3, 50.9, 79.3, 83.3],
}
PUBLISHED_AUC = {"PC-3": "GIN 0.846, GCBM-E 0.888", "MCF-7": "GIN 0.806, GCBM-E 0.862"}
VARIANTS: dict[str, tuple[dict[str, Any], list[float]]] = {
    "gcbm-e": ({}, [93.6, 85.9, 86.1, 53.1]),
    "--selector random": ({"selector": "random"}, [92.5, 85.0, 85.7, 53.0]),
    "--backbone gcn": ({"backbone": "gcn"}, [87.7, 85.0, 84.2, 52.2]),
    "--embedder glove": ({"embedder": "glove"}, [93.0, 85.7, 86.0, 52.4]),
    "--embedder word2vec": ({"embedder": "word2vec"}, []),
    "--embedder sentence-transformer": ({"embedder": "sentence-transformer"}, []),
    "--extractor motif": ({"extractors": ["motif"]}, []),
}
SWEEPS = {"train.lambda_c": [0.0015, 0.015, 0.15], "height": [1, 2, 4], "train.lambda_r": [0.0001, 0.001, 0.01]}
ERRICA = {"PROTEINS": 73.3, "NCI1": 80.0, "IMDB-BINARY": 71.2, "IMDB-MULTI": 48.5, "COLLAB": 75.6}
# Cuts that make the tables affordable on two cores. Each is printed with its figures.
LARGE_FOLDS, LARGE_EPOCHS, HIV_EPOCHS, OPTIMISTIC_EPOCHS = 2, 20, 10, 100


def _with_agreement(documents: Any) -> str:
    agreement = mean(documents, "agreement")
    return percent(mean(documents)) + (f" ({100 * agreement:.0f})" if agreement else "")


def _difference(documents: list[Any], references: list[Any]) -> str:
    """The mean paired difference in accuracy over the data sets, with a 95% interval that allows for overlap."""
    if None in documents or None in references:
        return ""
    pairs = [
        np.array(
            [fold["accuracy"] - other["accuracy"] for fold, other in zip(a["per_fold"], b["per_fold"], strict=True)]
        )
        for a, b in zip(documents, references, strict=True)
    ]
    # Data sets are independent, so their variances add.
    interval = np.linalg.norm([corrected_interval(each, 1 / (len(each) - 1)) for each in pairs]) / len(pairs)
    return f"{100 * np.mean(pairs):+.1f} ± {100 * interval:.1f}"


def _table1(names: list[str], epochs: int | None = None, first: int | None = None) -> dict[str, list[Any]]:
    results = {}
    for protocol, presets in (("leak-free", [*NETWORKS, "rule", "forest", "wl-svm"]), ("optimistic", NETWORKS[:3])):
        for preset in presets:
            cut = epochs or (protocol == "optimistic" and OPTIMISTIC_EPOCHS)
            settings = {"epochs": cut} if cut and preset in NETWORKS else {}
            label = f"{preset}, {protocol}" + (f", {cut} epochs" if settings else "")
            results[label] = [run(name, {"preset": preset, **settings}, protocol, first=first) for name in names]
    rows = [[label, *map(_with_agreement, [*documents, documents])] for label, documents in results.items()]
    for model, figures in PUBLISHED.items():
        values = [figures[(EIGHT + LARGE).index(name)] for name in names]
        rows.append([f"{model}, published", *(f"{value:.1f}" for value in [*values, np.mean(values)])])
    folds = f", the first {first} of ten folds" if first else ""
    show(f"Table 1: accuracy (agreement), %{folds}", ["", *names, "mean"], rows)
    return results


def table1(names: list[str]) -> None:
    results = _table1(names or EIGHT)
    print("\ngcbm-e less gnn, leak-free:", _difference(results["gcbm-e, leak-free"], results["gnn, leak-free"]))


def large(names: list[str]) -> None:
    _table1(names or LARGE, LARGE_EPOCHS, LARGE_FOLDS)


def errica(names: list[str]) -> None:
    def cell(name: str, preset: str) -> str:
        split = f"{name}{'' if name in ('PROTEINS', 'NCI1') else '_degree'}_splits.json.gz"
        if name not in ("NCI1", "COLLAB") or preset == "rule":
            return percent(mean(run(name, {"preset": preset}, split=split)))
        cut = {"epochs": LARGE_EPOCHS} if name == "COLLAB" else {}
        document = run(name, {"preset": preset, **cut}, split=split, first=LARGE_FOLDS)
        return f"{percent(mean(document))} ({LARGE_FOLDS} folds{f', {LARGE_EPOCHS} epochs' if cut else ''})"

    names = names or list(ERRICA)
    rows = [[preset, *(cell(name, preset) for name in names)] for preset in ("rule", "gcbm-e")]
    rows.append(["GIN, published", *(str(ERRICA[name]) for name in names)])
    show("Errica et al.'s folds: accuracy, %", ["", *names], rows)


def table2(names: list[str]) -> None:
    rows = []
    for name in names or ["HIV"]:
        split = "scaffold-80-10" if name == "HIV" else "stratified"
        for preset in ("rule", "forest", "gnn", "gcbm-e"):
            cut = {"epochs": HIV_EPOCHS} if name == "HIV" and preset in NETWORKS else {}
            document = run(name, {"preset": preset, **cut}, split=split)
            areas = [fraction(mean(document, metric)) for metric in ("roc_auc", "pr_auc")]
            rows.append([name, preset + (f", {HIV_EPOCHS} epochs" if cut else ""), *areas, PUBLISHED_AUC.get(name, "")])
    show("Table 2: imbalanced classes", ["data set", "preset", "ROC-AUC", "PR-AUC", "published"], rows)


def table4(names: list[str]) -> None:
    names, rows = names or FOUR, []
    references = [run(name, {}) for name in names]
    for label, (settings, published) in VARIANTS.items():
        figures, documents = dict(zip(FOUR, published, strict=False)), [run(name, settings) for name in names]
        cells = [
            percent(mean(document)) + (f" [{figures[name]}]" if name in figures else "")
            for name, document in zip(names, documents, strict=True)
        ]
        rows.append([label, *cells, _with_agreement(documents), _difference(documents, references) if settings else ""])
    show("Table 4: leak-free accuracy [published], %", ["", *names, "mean (agreement)", "difference"], rows)


def figure7(names: list[str]) -> None:
    names, rows = names or FOUR, []
    references = [run(name, {}) for name in names]
    figure = Figure(figsize=(9, 3), layout="constrained")
    for axes, (key, values) in zip(figure.subplots(1, 3, sharey=True), SWEEPS.items(), strict=True):
        sweep = [[run(name, {key: value}) for name in names] for value in values]
        for name, documents in zip(names, zip(*sweep, strict=True), strict=True):
            axes.plot(list(map(str, values)), [mean(document) for document in documents], "o-", label=name)
        axes.set_xlabel(key)
        rows += [
            [f"{key} = {value}", _with_agreement(documents), _difference(documents, references)]
            for value, documents in zip(values, sweep, strict=True)
            if documents != references
        ]
    figure.axes[0].set_ylabel("leak-free accuracy")
    figure.axes[0].legend(frameon=False)
    figure.savefig(RESULTS / "figure7.png", dpi=110)
    rows.insert(0, ["the defaults", _with_agreement(references), ""])
    show("Figure 7: mean over the sets, %", ["", "accuracy (agreement)", "difference"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (table1, large, errica, table2, table4, figure7)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](sys.argv[2:])
