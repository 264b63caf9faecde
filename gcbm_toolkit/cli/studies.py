"""Commands that run many fits: ablate and tune."""

import json
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import click

from gcbm_toolkit import registry
from gcbm_toolkit.cli import options
from gcbm_toolkit.cli.command import Result, aligned, claim, command, log
from gcbm_toolkit.core.presets import PRESETS
from gcbm_toolkit.errors import ConfigError, GCBMError, unknown


def _axes(given: options.Flags, varied: tuple[str, ...]) -> dict[str, list[Any]]:
    """Each flag's values. A misspelt name stops everything, since it would only waste the run."""
    from gcbm_toolkit.core.config import parse_value

    axes: dict[str, list[Any]] = {}
    for key, value in given.items():
        if key == "extractors":
            choices = [[name.split("+") for name in text.split(",")] for text in value]
            axes[key] = [[name.strip() for part in parts for name in part] for parts in product(*choices)]
        else:
            axes[key] = [parse_value(word) for word in value.split(",")] if isinstance(value, str) else [value]
    axes.update(
        {key: [parse_value(word) for word in text.split(",")] for key, text in options.pairs(varied, "--vary").items()}
    )
    known = {"preset": list(PRESETS), "extractors": registry.extractors.names()}
    known.update({kind: registry.REGISTRIES[kind].names() for kind in ("backbone", "selector", "embedder")})
    for key, names in known.items():
        for value in axes.get(key, []):
            for name in value if isinstance(value, list) else [value]:
                if name not in names:
                    raise ConfigError(unknown(key.removesuffix("s"), str(name), names))
    return axes


@command("ablate")
@options.data
@options.model(lists=True)
@click.option("--vary", multiple=True, metavar="SECTION.KEY=A,B", help="Another setting to vary.")
@click.option("--metric", default="accuracy", show_default=True, help="The metric to compare.")
@options.evaluation
@options.resources
@click.option("--out", type=options.PATH, help="A folder for the tables, the plot and the finished jobs.")
@options.force
def ablate(out: Path | None, force: bool, metric: str, **flags: Any) -> Result:
    """Run every combination of comma-separated values on the same folds.

    Data sets, seeds and the model's flags take lists. Join extractors that work together with a plus.
    """
    from gcbm_toolkit.core.config import resolve
    from gcbm_toolkit.core.files import csv_text, write_text
    from gcbm_toolkit.experiments import ablation
    from gcbm_toolkit.experiments.crossval import OPTIMISTIC_NOTE
    from gcbm_toolkit.explain.audit import METRICS
    from gcbm_toolkit.report import comparison

    claim(out, force, "results.json", "results.csv", "table.md", "table.tex", "plot.svg")
    if metric not in METRICS:
        raise ConfigError(unknown("metric", metric, METRICS))
    from_file, given, assigned = options.config_layers(flags)
    axes = _axes(given, flags["vary"])
    seeds = [assigned["seed"]] if "seed" in assigned else axes.get("seed", [from_file.get("seed", 0)])
    seeds = list(dict.fromkeys(resolve({"preset": "gnn", "seed": seed}).seed for seed in seeds))
    axes.pop("seed", None)
    sources = (
        [None]
        if flags["dataset"] is None
        else [flags["dataset"]]
        if Path(flags["dataset"]).exists()
        else flags["dataset"].split(",")
    )
    datasets = [options.load(flags, source)[0] for source in dict.fromkeys(sources)]
    if len({dataset.name for dataset in datasets}) < len(datasets):
        datasets = [
            replace(dataset, name=str(source)) for dataset, source in zip(datasets, dict.fromkeys(sources), strict=True)
        ]
    caution = OPTIMISTIC_NOTE if flags["protocol"] == "optimistic" else ""
    if caution:
        log.warning(caution)
    with options.runner_of(flags, out, keep=out is not None) as runner:
        folds_of = partial(options.folds_of, flags)
        cells = ablation.ablate(
            datasets, ablation.variants_of(axes), seeds, folds_of, runner, flags["protocol"], from_file, assigned
        )
    if not any(cell.document for cell in cells):
        raise GCBMError(f"Every cell failed. The first: {cells[0].error}")

    rows = ablation.compare(cells, metric)
    table = comparison.table_cells(rows, metric)
    document = {
        "results": [cell.document for cell in cells if cell.document],
        "failed": [
            {k: getattr(cell, k) for k in ("dataset", "variant", "seed", "error")} for cell in cells if cell.error
        ],
        "metric": metric,
        "comparison": rows,
    }
    if out:
        keys = list(dict.fromkeys(["preset", "backbone", "extractors", "selector", "embedder", *axes]))
        write_text(out / "results.csv", csv_text(ablation.tidy_rows(cells, keys)))
        write_text(out / "table.md", comparison.markdown_table(table) + (caution and f"\n{caution}\n"))
        write_text(out / "table.tex", comparison.latex_table(table) + (caution and f"\n{caution}\n"))
        comparison.plot_differences(rows, metric, out / "plot.svg", caution and "(optimistic protocol)")
        write_text(out / "results.json", json.dumps(document, indent=1))
    return Result(lambda: document, lambda: f"{aligned(table)}\n{caution}".strip())


@command("tune")
@options.data
@options.model()
@click.option(
    "--trials", type=click.IntRange(min=1), default=20, show_default=True, help="In all, earlier runs' included."
)
@click.option("--folds", type=click.IntRange(min=2), default=3, show_default=True, help="Validation folds per trial.")
@options.splitting
@options.resources
@click.option("--out", type=options.PATH, help="A folder for config.toml, trials.csv and the study; or a .toml file.")
@options.force
def tune(out: Path | None, force: bool, trials: int, **flags: Any) -> Result:
    """Search hyperparameters on validation folds, and write a config for run and train.

    The test graphs of a single --split or --test-size are never looked at.
    """
    import numpy as np

    from gcbm_toolkit.core.config import to_toml
    from gcbm_toolkit.core.files import csv_text, write_text
    from gcbm_toolkit.experiments import tuning

    folder = None if out and out.suffix == ".toml" else out
    claim(out, force, *(["config.toml", "trials.csv"] if folder else []))
    config = options.config_of(flags)
    tuning.search_space(config)
    dataset, _ = options.load(flags)
    dataset.require_classes()
    rows = np.arange(len(dataset))
    if flags["test_size"] or flags["split"] not in ("stratified", "scaffold"):
        outer = options.folds_of(flags, dataset, config.seed)
        if len(outer) > 1:
            raise ConfigError(
                "With several test folds no graph is left to tune on. Use `run --tune TRIALS` with this split."
            )
        rows = outer[0].train
    else:
        log.info("Tuning on every graph, so `run` on the same data would flatter the result. `run --tune` doesn't.")
    with options.runner_of(flags, folder) as runner:
        inner = "scaffold" if flags["split"] == "scaffold" else "stratified"
        assert runner.folder is not None
        journal = (folder or runner.folder) / "study.log"
        tuned = tuning.tune(dataset, config, rows, trials, runner, flags["folds"], inner, journal)
    text = to_toml(tuned.config)
    if out:
        write_text(out / "config.toml" if folder else out, text)
    if folder:
        write_text(
            folder / "trials.csv",
            csv_text([list(tuned.trials[0]), *([t.get(k) for k in tuned.trials[0]] for t in tuned.trials)]),
        )
    pruned = sum(trial["state"] == "pruned" for trial in tuned.trials)
    return Result(
        lambda: {"config": tuned.config.model_dump(mode="json"), "log_loss": tuned.log_loss, "trials": tuned.trials},
        lambda: (
            f"# Best of {len(tuned.trials)} trials ({pruned} pruned): validation log loss {tuned.log_loss:.4f}\n{text}"
        ),
    )
