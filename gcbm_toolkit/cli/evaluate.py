"""The run command."""

import time
from pathlib import Path
from typing import Any

import click

from gcbm_toolkit.cli import options
from gcbm_toolkit.cli.command import Result, aligned, claim, command, log
from gcbm_toolkit.errors import ConfigError


@command("run")
@options.data
@options.model()
@options.evaluation
@click.option(
    "--tune", "trials", type=click.IntRange(min=0), default=0, metavar="TRIALS", help="Tune inside each fold."
)
@options.resources
@click.option("--out", type=options.PATH, help="A folder for the config, per-fold results and predictions.")
@options.force
def run(out: Path | None, force: bool, **flags: Any) -> Result:
    """Cross-validate, and show the strongest concepts."""
    started = time.perf_counter()
    from gcbm_toolkit.experiments.crossval import OPTIMISTIC_NOTE, cross_validate
    from gcbm_toolkit.experiments.fits import Tables
    from gcbm_toolkit.experiments.tuning import tune
    from gcbm_toolkit.explain.audit import low_agreement_warning

    claim(out, force, "result.json", "config.toml", "predictions.csv", "folds.csv")
    config = options.config_of(flags)
    if flags["trials"] and flags["protocol"] == "optimistic":
        raise ConfigError("--tune is leak-free by design, so it can't be combined with --protocol optimistic.")
    dataset, summary = options.load(flags)
    folds, tables = options.folds_of(flags, dataset, config.seed), Tables(dataset.graphs)
    if flags["protocol"] == "optimistic":
        log.warning(OPTIMISTIC_NOTE)
    with options.runner_of(flags, out) as runner:
        inner = "scaffold" if flags["split"] == "scaffold" else "stratified"
        tuned = [
            tune(dataset, config, fold.train, flags["trials"], runner, split=inner, tables=tables).config
            for fold in (folds if flags["trials"] else [])
        ]
        outcome = cross_validate(dataset, config, folds, runner, flags["protocol"], tuned or None, tables)
        document = outcome.document(summary, time.perf_counter() - started, None if out else 64)
        if tuned:
            document["tuned"] = [each.model_dump(mode="json", include={"network", "train"}) for each in tuned]
        if out:
            outcome.save(out, document)
    if warning := low_agreement_warning(document["metrics"]["agreement"]["mean"], config):
        log.warning(warning)
    rarest = min(min(task.counts().values()) / (task.y >= 0).sum() for task in dataset.tasks if len(task.classes) > 1)
    if rarest < 0.1 and config.decision == type(config.decision)():
        log.info("The classes are imbalanced: judge by pr_auc and mcc, and consider --decision-threshold mcc.")
    return Result(lambda: document, lambda: run_text(document))


def _figure(name: str, both: dict[str, float | None]) -> str:
    digits = 0 if name == "active_concepts" else 3
    return "-" if both["mean"] is None else f"{both['mean']:.{digits}f} ± {both['std']:.{digits}f}"


def run_text(document: dict[str, Any], per_class: int = 5) -> str:
    config, tasks = document["config"], document["tasks"]
    parts = [config[kind] for kind in ("backbone", "selector", "embedder")] if config["model"] == "bottleneck" else []
    lines = [
        f"{document['dataset']['name']}: {document['dataset']['graphs']:,} graphs, {document['folds']} folds, "
        f"{document['protocol']}, {document['seconds']:.0f} s",
        f"Preset {config['preset']}" + (f" ({', '.join(parts)})" if parts else ""),
        *([document["caution"]] if "caution" in document else []),
        "",
        aligned([[name, _figure(name, both)] for name, both in document["metrics"].items()]),
    ]
    if len(tasks) > 1:
        names = ["accuracy", "balanced_accuracy", "roc_auc", "pr_auc", "mcc"]
        rows = [[name, *(_figure(metric, task["metrics"][metric]) for metric in names)] for name, task in tasks.items()]
        lines += ["", aligned([["task", *names], *rows])]
    for name, task in tasks.items():
        about = document["dataset"]["tasks"][name]
        for value in [about["positive"]] if len(tasks) > 1 and about["positive"] else about["class_counts"]:
            ranked = sorted(task["concepts"], key=lambda concept: -concept["effects"][value])[:per_class]
            rows = [
                [f"  {concept['effects'][value]:+.3f}", f"{concept['stability']:.0%}", concept["description"]]
                for concept in ranked
                if concept["effects"][value] > 0
            ]
            if rows:
                lines += [
                    "",
                    f"Strongest concepts for {name} = {value}",
                    aligned([["  effect", "folds", "concept"], *rows]),
                ]
    return "\n".join(lines)
