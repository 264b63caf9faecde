"""The paper's tables of accuracy, with the published figures beside ours.

Usage: paper.py table1|large|errica|table2|table4|figure7 [DATASET ...]
table2 takes the names of other imbalanced sets, such as PC-3 and MCF-7, which are downloaded.
"""

import sys

from common import EIGHT, RESULTS, fraction, mean, percent, run, show
from matplotlib.figure import Figure

LARGE = ["COLLAB", "DBLP_v1"]
FOUR = ["MUTAG", "COX2", "DHFR", "IMDB-MULTI"]
# Niu et al. 2026, Tables 1, 2 and 4; and GIN in Errica et al. 2020.
PUBLISHED = {
    "gcbm": dict(zip(EIGHT + LARGE, [93.5, 68.5, 89.7, 84.3, 85.7, 75.3, 74.2, 52.5, 82.4, 86.2], strict=True)),
    "gcbm-e": dict(zip(EIGHT + LARGE, [93.6, 70.6, 90.4, 85.9, 86.1, 76.8, 75.4, 53.1, 82.8, 87.6], strict=True)),
}
PUBLISHED_AUC = {"PC-3": "GIN 0.846, GCBM-E 0.888", "MCF-7": "GIN 0.806, GCBM-E 0.862"}
VARIANTS = {
    "gcbm-e": ({}, [93.6, 85.9, 86.1, 53.1]),
    "--selector random": ({"selector": "random"}, [92.5, 85.0, 85.7, 53.0]),
    "--backbone gcn": ({"backbone": "gcn"}, [87.7, 85.0, 84.2, 52.2]),
    "--embedder glove": ({"embedder": "glove"}, [93.0, 85.7, 86.0, 52.4]),
    "--embedder word2vec": ({"embedder": "word2vec"}, None),
    "--embedder sentence-transformer": ({"embedder": "sentence-transformer"}, None),
    "--extractor motif": ({"extractors": ["motif"]}, None),
}
ERRICA = {"PROTEINS": 73.3, "NCI1": 80.0, "IMDB-BINARY": 71.2, "IMDB-MULTI": 48.5, "COLLAB": 75.6}
LARGE_EPOCHS, HIV_EPOCHS, OPTIMISTIC_EPOCHS = 10, 10, 100


def _table1(names: list[str], given: dict[str, int]) -> None:
    def row(preset: str, protocol: str) -> list[str]:
        network = preset not in ("rule", "forest", "wl-svm")
        cut = given or ({"epochs": OPTIMISTIC_EPOCHS} if protocol == "optimistic" else {})
        documents = [run(name, {"preset": preset, **(cut if network else {})}, protocol) for name in names]
        cells = []
        for document in [*documents, documents]:
            agreement = mean(document, "agreement") if network else None
            cells.append(percent(mean(document)) + (f" ({100 * agreement:.0f})" if agreement else ""))
        return [f"{preset}, {protocol}" + (f", {cut['epochs']} epochs" if cut and network else ""), *cells]

    rows = [row(preset, "leak-free") for preset in ("rule", "gcbm-e", "gcbm", "gnn", "faithful", "forest", "wl-svm")]
    rows += [row(preset, "optimistic") for preset in ("gcbm-e", "gcbm")]
    for preset, figures in PUBLISHED.items():
        values = [figures[name] for name in names]
        rows.append([f"{preset}, published", *(f"{value:.1f}" for value in [*values, sum(values) / len(values)])])
    show("Table 1: accuracy (agreement), %", ["", *names, "mean"], rows)


def table1(names: list[str]) -> None:
    _table1(names or EIGHT, {})


def large(names: list[str]) -> None:
    _table1(names or LARGE, {"epochs": LARGE_EPOCHS})


def errica(names: list[str]) -> None:
    names, rows = names or list(ERRICA), []
    for preset in ("rule", "gcbm-e"):
        cells = []
        for name in names:
            split = f"{name}{'' if name in ('PROTEINS', 'NCI1') else '_degree'}_splits.json.gz"
            cut = {"epochs": LARGE_EPOCHS} if name == "COLLAB" and preset != "rule" else {}
            value = mean(run(name, {"preset": preset, **cut}, split=split))
            cells.append(percent(value) + (f" ({LARGE_EPOCHS} epochs)" if cut and value else ""))
        rows.append([preset, *cells])
    show(
        "Errica et al.'s folds: accuracy, %",
        ["", *names],
        [*rows, ["GIN, published", *(str(ERRICA[n]) for n in names)]],
    )


def table2(names: list[str]) -> None:
    rows = []
    for name in names or ["HIV"]:
        split = "scaffold-80-10" if name == "HIV" else "stratified"
        for preset in ("rule", "forest", "gnn", "gcbm-e"):
            cut = {"epochs": HIV_EPOCHS} if name == "HIV" and preset in ("gnn", "gcbm-e") else {}
            document = run(name, {"preset": preset, **cut}, split=split)
            label = preset + (f", {HIV_EPOCHS} epochs" if cut else "")
            rows.append(
                [
                    name,
                    label,
                    *(fraction(mean(document, m)) for m in ("roc_auc", "pr_auc")),
                    PUBLISHED_AUC.get(name, ""),
                ]
            )
    show("Table 2: imbalanced classes", ["data set", "preset", "ROC-AUC", "PR-AUC", "published"], rows)


def table4(names: list[str]) -> None:
    rows = []
    for label, (settings, published) in VARIANTS.items():
        figures = dict(zip(FOUR, published, strict=True)) if published else {}
        cells = [
            percent(mean(run(name, settings))) + (f" ({figures[name]})" if name in figures else "")
            for name in names or FOUR
        ]
        rows.append([label, *cells])
    show("Table 4: leak-free accuracy (published), %", ["", *(names or FOUR)], rows)


def figure7(names: list[str]) -> None:
    sweeps = {"train.lambda_c": [0.0015, 0.015, 0.15], "height": [1, 2, 4], "train.lambda_r": [0.0001, 0.001, 0.01]}
    figure, rows = Figure(figsize=(9, 3), layout="constrained"), []
    for axes, (key, values) in zip(figure.subplots(1, 3, sharey=True), sweeps.items(), strict=True):
        for name in names or FOUR:
            documents = [run(name, {key: value}) for value in values]
            axes.plot(list(map(str, values)), [mean(document) for document in documents], "o-", label=name)
            cells = [
                f"{v}: {percent(mean(d))} ({percent(mean(d, 'agreement'))})"
                for v, d in zip(values, documents, strict=True)
            ]
            rows.append([name, key, *cells])
        axes.set_xlabel(key)
    figure.axes[0].set_ylabel("leak-free accuracy")
    figure.axes[0].legend(frameon=False)
    figure.savefig(RESULTS / "figure7.png", dpi=110)
    show("Figure 7: accuracy (agreement), %", ["data set", "setting", "low", "middle", "high"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (table1, large, errica, table2, table4, figure7)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](sys.argv[2:])
