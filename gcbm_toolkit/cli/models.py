"""Commands that make or use a saved model."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gcbm_toolkit.cli import options
from gcbm_toolkit.cli.command import Result, claim, command, log
from gcbm_toolkit.errors import ConfigError, DataError, listing

if TYPE_CHECKING:
    from gcbm_toolkit.core.dataset import Dataset
    from gcbm_toolkit.model.fitted import Model, TaskModel

model_argument = click.argument("model_path", metavar="MODEL", type=options.PATH)


def _new_data(model: "Model", flags: options.Flags) -> "Dataset":
    """Read --dataset as the model's training file was read. Labels are used if they are there."""
    from gcbm_toolkit.data.load import read_dataset

    return read_dataset(
        flags["dataset"], options.read_options(flags, model.reading), labels_optional=not flags["labels"]
    )


def _classes_if_any(task: "TaskModel", data: "Dataset") -> Any:
    """An explanation needs no classes, so those of some other assay are no reason to stop."""
    try:
        return task.classes_in(data)
    except DataError as error:
        log.warning(f"The labels go unused. {error}")
        return None


@command("train")
@options.data
@options.model()
@click.option("--folds", type=int, default=0, help="Also cross-validate, and keep the figures for the report.")
@options.splitting
@options.resources
@click.option("--out", type=options.PATH, required=True, help="The model file.")
@options.force
def train(out: Path, force: bool, **flags: Any) -> Result:
    """Fit on all the data and save the model."""
    from gcbm_toolkit.experiments.training import train_model
    from gcbm_toolkit.explain.rules import GlobalRule
    from gcbm_toolkit.model.storage import write_model

    claim(out, force)
    config = options.config_of(flags)
    dataset, summary = options.load(flags)
    evaluated = flags["folds"] or flags["test_size"] or flags["split"] != "stratified"
    folds = options.folds_of({**flags, "folds": flags["folds"] or 5}, dataset, config.seed) if evaluated else None
    with options.runner_of(flags) as runner:
        model = train_model(dataset, config, runner, folds)
        write_model(model, out)
    facts = {task.name: {k: v for k, v in task.facts.items() if k != "spreads"} for task in model.tasks}
    rules = [
        GlobalRule(task).text(10 if len(facts) == 1 else 3) for task in model.tasks if config.model == "bottleneck"
    ]
    return Result(
        lambda: {"model": str(out), "dataset": summary, "config": config.model_dump(mode="json"), "tasks": facts},
        lambda: "\n\n".join([*rules, f"Saved {out}, trained on {len(dataset):,} graphs of {dataset.name}."]),
    )


@command("predict")
@model_argument
@options.data
@click.option("--out", type=options.PATH, help="The CSV file.  [default: standard output]")
@click.option("--flag-unfamiliar", is_flag=True, help="Add a column that marks graphs unlike the training set.")
@options.cores
@options.force
def predict(model_path: Path, out: Path | None, force: bool, **flags: Any) -> Result:
    """Write one row of predictions for each row of a data set."""
    import csv
    import io

    from joblib import cpu_count

    from gcbm_toolkit.core.files import atomic_text
    from gcbm_toolkit.data.sources import locate
    from gcbm_toolkit.experiments.jobs import progress_bar
    from gcbm_toolkit.experiments.prediction import Tally, predict_file
    from gcbm_toolkit.model.storage import read_model

    claim(out, force)
    model = read_model(model_path)
    if flags["dataset"] is None:
        raise ConfigError("Say what to predict with --dataset.")
    reading, tally, printed = options.read_options(flags, model.reading), Tally(), io.StringIO(newline="")
    parts = predict_file(
        model_path,
        locate(flags["dataset"]),
        reading,
        flags["jobs"] or cpu_count(),
        flags["device"],
        flags["flag_unfamiliar"],
    )
    with atomic_text(out) if out else nullcontext(printed) as file, progress_bar("Predicting", None, True) as advance:
        for text, part in parts:
            file.write(text)
            tally.add(part)
            advance(part.rows)
    for note in tally.notes:
        log.warning(note)
    if tally.errors:
        log.warning(f"{tally.errors} rows have no prediction, such as {listing(tally.first_errors, 10)}.")
    if tally.unfamiliar:
        log.warning(
            f"{tally.unfamiliar} graphs are unlike the training set, with a coverage below "
            f"{model.familiarity.least_coverage:.2f}, such as {listing(tally.first_unfamiliar, 10)}."
        )
    document = {**asdict(tally), "least_coverage": model.familiarity.least_coverage}
    if out:
        return Result(lambda: {"out": str(out), **document}, lambda: f"Wrote {tally.rows:,} rows to {out}.")
    printed.seek(0)
    return Result(
        lambda: {**document, "predictions": list(csv.DictReader(printed))}, lambda: printed.read().rstrip("\r\n")
    )


@command("explain")
@model_argument
@options.data
@options.task
@click.option("--out", type=options.PATH, help="The HTML report.")
@click.option("--figures", type=options.PATH, help="A folder for the figures as SVG.")
@click.option("--top", type=click.IntRange(min=1), default=20, show_default=True, help="Concepts to print.")
@click.option(
    "--key-concepts",
    type=click.IntRange(min=1),
    default=2,
    show_default=True,
    help="The paper's M_I, for key subgraphs.",
)
@options.threads
@options.device
@options.force
def explain(model_path: Path, out: Path | None, figures: Path | None, force: bool, **flags: Any) -> Result:
    """Show the rule and, with data, each graph's reasons."""
    from gcbm_toolkit.explain import reasons
    from gcbm_toolkit.explain.rules import GlobalRule
    from gcbm_toolkit.model.storage import read_model

    claim(out, force)
    claim(figures, force, "sankey.svg", "concept_*.svg", "example_*.svg", "contributions_*.svg")
    model = read_model(model_path)
    tasks = [model.task(flags["task_name"])] if flags["task_name"] or out or figures else model.tasks
    rules = [GlobalRule(task) for task in tasks]
    explanations = []
    if flags["dataset"]:
        data = _new_data(model, flags)
        explanations = [
            reasons.explain(model, task, data.graphs, data.ids, _classes_if_any(task, data), flags["device"])
            for task in tasks
        ]
    if out or figures:
        from gcbm_toolkit.report.page import write_figures, write_report

        first = next(iter(explanations), None)
        if out:
            write_report(out, model, tasks[0], first)
        if figures:
            write_figures(figures, tasks[0], first)
        log.info(f"Wrote {listing(filter(None, [out, figures]))}.")

    def document() -> dict[str, Any]:
        each = [e.to_json(flags["key_concepts"]) for e in explanations] or [
            {"concepts": r.to_json(), "graphs": []} for r in rules
        ]
        for part, task in zip(each, tasks, strict=True):
            part.update(
                task=task.name,
                bias=dict(zip(task.classes, task.rule.bias.tolist(), strict=True)),
                threshold=task.threshold,
            )
        return {**(each[0] if len(each) == 1 else {"tasks": each}), "edits": model.edits}

    return Result(
        document, lambda: "\n\n".join([*(r.text(flags["top"]) for r in rules), *(e.text() for e in explanations)])
    )


@command("intervene")
@model_argument
@click.option(
    "--true-scores",
    multiple=True,
    is_flag=False,
    flag_value="all",
    metavar="[CONCEPT]",
    help="Use true scores; alone, for all concepts.",
)
@click.option("--score", "scores", multiple=True, metavar="CONCEPT=VALUE", help="Fix a concept's score.")
@click.option("--ban", multiple=True, metavar="CONCEPT", help="Remove a concept and refit the rule.")
@click.option("--adjust", multiple=True, metavar="CONCEPT", help="Move a weight so as to correct errors (Eq. 44-47).")
@click.option("--towards", metavar="CLASS", help="The true class of the errors to correct.  [default: the commonest]")
@click.option("--away-from", metavar="CLASS", help="The class that they were given.")
@click.option("--similarity", type=float, default=0.6, show_default=True, help="The paper's τc.")
@click.option("--margin", type=float, default=0.2, show_default=True, help="The paper's b.")
@click.option("--weight", "weights", multiple=True, metavar="CONCEPT[:CLASS]=VALUE", help="Set a weight by hand.")
@options.data
@options.task
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="Divides the data into fitting and checking halves."
)
@options.threads
@options.device
@click.option("--out", type=options.PATH, required=True, help="The new model file.")
@options.force
def intervene(model_path: Path, out: Path, force: bool, **flags: Any) -> Result:
    """Correct concept scores or edit the rule, and save a new model."""
    from gcbm_toolkit.explain import intervene as edits
    from gcbm_toolkit.model.storage import read_model, write_model

    claim(out, force)
    model = read_model(model_path)
    task = model.task(flags["task_name"])
    settings = {name: flags[name] for name in ("towards", "away_from", "similarity", "margin")}
    for name in ("true_scores", "ban", "adjust"):
        settings[name] = tuple(word.strip() for text in flags[name] for word in text.split(","))
    for name in ("scores", "weights"):
        given = options.pairs(flags[name], f"--{name[:-1]}")
        settings[name] = dict(zip(given, options.numbers(list(given.values()), f"--{name[:-1]}"), strict=True))
    data = _new_data(model, flags) if flags["dataset"] else None
    graphs, classes = (None, None) if data is None else (data.graphs, task.classes_in(data))
    edited = edits.intervene(model, task, edits.Edit(**settings), graphs, classes, flags["seed"], flags["device"])
    write_model(edited, out)

    record = edited.edits[-1]
    lines, report = list(record["changes"]), record.get("report")
    if not report:
        log.warning("The edit's effect was not measured. Pass --dataset with known classes to see it.")
    else:
        lines.append(
            "On {graphs} graphs that the edit was not fitted on: {corrections} corrections, {new_errors} new errors; "
            "accuracy {accuracy_before:.3f} → {accuracy_after:.3f}.".format(**report)
        )
        if report["new_errors"] > report["corrections"]:
            log.warning("The edit makes more errors than it corrects.")
        if report["seen_in_training"]:
            log.warning(
                f"{report['seen_in_training']} of those were training graphs. New ones would be a fairer check."
            )
    return Result(lambda: {"model": str(out), **record, **(report or {})}, lambda: "\n".join([*lines, f"Saved {out}."]))


@command("probe")
@click.argument("model_path", metavar="[MODEL]", type=options.PATH, required=False)
@click.option(
    "--concept", "concepts", multiple=True, help="A functional group, a SMARTS, a concept id or extractor:NAME."
)
@options.data
@options.task
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
@options.threads
@options.device
@click.option("--out", "--chart", "out", type=options.PATH, help="A chart: .svg, .png or .pdf.")
@options.force
def probe(model_path: Path | None, out: Path | None, force: bool, **flags: Any) -> Result:
    """Score concepts against a model (GCSE); with no arguments, the paper's infection experiment."""
    from gcbm_toolkit.explain.probe import probe_infection, probe_model
    from gcbm_toolkit.model.storage import read_model
    from gcbm_toolkit.report.comparison import check_figure_path, plot_probe

    claim(out, force)
    if out:
        check_figure_path(out)
    if len({bool(model_path), bool(flags["dataset"]), bool(flags["concepts"])}) > 1:
        raise ConfigError(
            "To probe a model, give MODEL, --dataset and --concept. Give none for the infection experiment."
        )
    if model_path:
        model = read_model(model_path)
        data = _new_data(model, flags)
        result = probe_model(model, data.graphs, flags["concepts"], flags["task_name"], flags["seed"], flags["device"])
        heading, extra = f"{model_path} on {len(data):,} graphs of {data.name}", {}
    else:
        result, accuracy = probe_infection(flags["seed"], flags["device"])
        heading = f"One-layer GraphSAGE on the infection data: accuracy {accuracy:.4f} on 200 held-out graphs"
        extra = {"accuracy": accuracy}
    if out:
        plot_probe(result, out)
    return Result(lambda: {**result.to_json(), **extra}, lambda: f"{heading}\n{result!r}")
