"""The rule and the faithful network beside the black boxes, on the same folds, and accuracy by budget."""

from common import EIGHT, RESULTS, fraction, mean, percent, run, show
from matplotlib.figure import Figure

BUDGETS = [4, 8, 16, 32, 64, 128, 256]
BASELINES = ["forest", "wl-svm", "gnn"]


def eight(**settings: object) -> list:
    return [run(name, settings) for name in EIGHT]


def accuracy_row(label: str, documents: list, metric: str = "accuracy") -> list[str]:
    return [label, *(percent(mean(document, metric)) for document in documents), percent(mean(documents, metric))]


def main() -> None:
    faithful = eight(preset="faithful")
    curve = {budget: eight(preset="rule", max_concepts=budget) for budget in BUDGETS}
    larger = [("NCI1", "accuracy", 10), ("Ames", "roc_auc", 5), ("BBBP", "roc_auc", 5)]
    show(
        "Larger sets",
        ["", *(f"{name} {metric}" for name, metric, _ in larger)],
        [
            [
                preset,
                *(fraction(mean(run(name, {"preset": preset}, folds=folds), metric)) for name, metric, folds in larger),
            ]
            for preset in ("rule", "forest")
        ],
    )
    seeds = {preset: [eight(preset=preset, seed=seed) for seed in range(3)] for preset in ("rule", "forest")}
    show(
        "Mean accuracy of the eight sets by seed, %",
        ["", "0", "1", "2", "mean"],
        [
            [preset, *(percent(mean(each)) for each in runs), percent(mean([d for each in runs for d in each]))]
            for preset, runs in seeds.items()
        ],
    )
    baselines = {preset: eight(preset=preset) for preset in BASELINES}
    show(
        "The eight sets, %",
        ["", *EIGHT, "mean"],
        [
            accuracy_row("rule, 32 concepts", curve[32]),
            accuracy_row("rule", curve[256]),
            accuracy_row("faithful", faithful),
            *(accuracy_row(preset, documents) for preset, documents in baselines.items()),
            accuracy_row("faithful: agreement", faithful, "agreement"),
            accuracy_row("faithful: concept R²", faithful, "concept_r2"),
        ],
    )

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.semilogx(BUDGETS, [mean(curve[budget]) for budget in BUDGETS], "o-", base=2, label="rule")
    axes.plot([256], [mean(faithful)], "D", label="faithful")
    for (preset, documents), colour in zip(baselines.items(), ("C2", "C3", "C4"), strict=True):
        if mean(documents):
            axes.axhline(mean(documents), linestyle="--", color=colour, label=preset)
    axes.set_xticks(BUDGETS, map(str, BUDGETS))
    axes.set(xlabel="concepts", ylabel="mean accuracy, eight sets")
    axes.legend(frameon=False)
    figure.savefig(RESULTS / "accuracy.png", dpi=110)


if __name__ == "__main__":
    main()
