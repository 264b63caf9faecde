"""The paper's Figures 3 to 6 and Table 5. Files go to the results folder."""

import shutil

import numpy as np
from common import RESULTS, dataset, remembered, show
from matplotlib.figure import Figure
from rdkit.Chem import GetPeriodicTable

from gcbm_toolkit import GCBMClassifier, GCBMError, load_dataset
from gcbm_toolkit.concepts.extraction import Extraction
from gcbm_toolkit.concepts.wl import WLSubtree
from gcbm_toolkit.core.dataset import Dataset
from gcbm_toolkit.data.splits import make_folds
from gcbm_toolkit.report.page import write_figures

PUBLISHED = {
    "gcbm": {"true scores": "85.7 to 87.3"},
    "gcbm-e": {"Eq. 47, one concept": "86.1 to 86.8", "Eq. 47, two concepts": "86.1 to 87.0"},
}


def figure3() -> None:
    """How many subtrees of height 2 or less occur each number of times."""
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, 4, sharey=True), ["MUTAG", "COX2", "BZR", "DHFR"], strict=True):
        totals = Extraction([WLSubtree()], 2).table(dataset(name).graphs).counts.sum(axis=0)
        axes.loglog(*np.unique(totals, return_counts=True), ".")
        axes.set(title=name, xlabel="occurrences")
    figure.axes[0].set_ylabel("subtrees")
    figure.savefig(RESULTS / "figure3.png", dpi=110)


def named_dhfr() -> Dataset:
    return load_dataset("DHFR", node_names={str(z): GetPeriodicTable().GetElementSymbol(z) for z in range(1, 54)})


def figures4to6() -> None:
    """gcbm's rule on all of DHFR, and the two strongest concepts for each class, each above a molecule with it."""
    data, folder = named_dhfr(), RESULTS / "DHFR"
    model = GCBMClassifier("gcbm").fit(data)
    rule, task, cells = model.rule(), model.model_.task(), []
    write_figures(folder, task, model.explain(data), graphs=0)
    for column, (value, index) in enumerate((c, i) for c in (1, 0) for i in rule.strongest_for(c, 2)):
        name, left = task.concept_ids[index], 300 * column
        cells.append(
            f'<text x="{left + 150}" y="20" text-anchor="middle">{name}, for class {task.classes[value]}</text>'
        )
        for kind, top in (("concept", 30), ("example", 240)):
            drawing = (folder / f"{kind}_{name}.svg").read_text()
            cells.append(f'<svg x="{left}" y="{top}" width="300" height="200">{drawing}</svg>')
    shutil.copy(folder / "sankey.svg", RESULTS / "figure4.svg")
    sheet = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1200 450" font-family="sans-serif">'
    (RESULTS / "figures5-6.svg").write_text(
        "\n".join([sheet, '<path d="M0 0H1200V450H0Z" fill="#fff"/>', *cells, "</svg>\n"])
    )


def table5() -> list[list[str]]:
    """Per fold: fit on the training graphs, fit Eq. 47 on half of the test graphs, count on the other half."""
    data, rows = named_dhfr(), []
    for preset, published in PUBLISHED.items():
        reports: dict[str, list[dict]] = {}
        for fold in make_folds(data, folds=5):
            model, test = GCBMClassifier(preset).fit(data.take(fold.train)), data.take(fold.test)
            first, second = (concept["id"] for concept in model.rule().to_json()[:2])
            edits = {
                "true scores": {"true_scores": "all"},
                "Eq. 47, one concept": {"adjust": first},
                "Eq. 47, two concepts": {"adjust": [first, second]},
            }
            for name, edit in edits.items():
                try:
                    reports.setdefault(name, []).append(model.intervene(test, **edit).edits_[-1]["report"])
                except GCBMError as error:
                    print(f"{preset}, {name}: {error}")
        for name, each in reports.items():
            totals = [str(sum(report[key] for report in each)) for key in ("graphs", "corrections", "new_errors")]
            before, after = (
                100 * np.mean([report[key] for report in each]) for key in ("accuracy_before", "accuracy_after")
            )
            rows.append([preset, name, *totals, f"{before:.1f} to {after:.1f}", published.get(name, "")])
    return rows


if __name__ == "__main__":
    RESULTS.mkdir(exist_ok=True)
    figure3()
    figures4to6()
    header = ["preset", "edit", "graphs", "corrections", "new errors", "accuracy, %", "published"]
    show("Table 5: interventions on DHFR", header, remembered("table5", table5))
