"""Flags that several commands share, and the objects made from them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gcbm_toolkit.cli.command import log
from gcbm_toolkit.core.presets import MAIN_SETTINGS
from gcbm_toolkit.errors import ConfigError, GCBMError

if TYPE_CHECKING:
    from gcbm_toolkit.core.config import Config
    from gcbm_toolkit.core.dataset import Dataset, ReadOptions
    from gcbm_toolkit.data.splits import Fold
    from gcbm_toolkit.experiments.jobs import Runner

Flags = dict[str, Any]
PATH = click.Path(path_type=Path)


def _together(*decorators: Callable) -> Callable:
    def decorate(function: Callable) -> Callable:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


data = _together(
    click.option("--dataset", metavar="NAME_OR_PATH", help="A file, a TU folder or zip, or a TUDataset name."),
    click.option(
        "--label", "labels", multiple=True, metavar="COLUMN", help="The column of labels; repeat for several tasks."
    ),
    click.option("--smiles-column", metavar="COLUMN", help="The column of structures."),
    click.option("--threshold", metavar="'<1000'", help="Which measured values count as positive."),
    click.option("--positive", metavar="CLASS", help="The positive class; of many, the one against the rest."),
    click.option("--largest-fragment", is_flag=True, help="Drop counter-ions and solvents."),
    click.option("--node-label", metavar="ATTRIBUTE", help="The node attribute of GraphML or JSON to use."),
    click.option("--node-names", metavar="0=C,1=N", help="Readable names for node labels."),
    click.option("--bin-attributes", metavar="WIDTH[,WIDTH]", help="Bin continuous node attributes into labels."),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--encoding", help="The text encoding, if it is neither Unicode nor Western."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where it is ambiguous."),
    click.option("--reader", help="The reader, if the file's suffix doesn't tell."),
)


def model(lists: bool = False) -> Callable:
    """With `lists`, the flags take comma-separated values."""
    number = str if lists else int
    return _together(
        click.option("--preset", help="gcbm-e (default), gcbm, faithful, rule, or a baseline: gnn, wl-svm, forest."),
        click.option("--backbone", help="The network's layer, or exact for none."),
        click.option("--extractor", "extractors", multiple=True, help="Finds substructures; repeatable."),
        click.option("--selector", help="Chooses the concepts."),
        click.option("--embedder", help="Turns occurrences into concept scores."),
        click.option("--height", type=number, metavar="K", help="The greatest WL height, and the number of layers."),
        click.option("--concepts", type=number, metavar="M", help="Concepts per height."),
        click.option("--max-concepts", type=number, metavar="N", help="Concepts in all."),
        click.option("--epochs", type=number, metavar="N", help="The most epochs."),
        click.option("--patience", type=number, metavar="N", help="Epochs without progress before stopping; 0: never."),
        click.option(
            *(["--seed", "--seeds"] if lists else ["--seed"]), "seed", type=number, metavar="N", help="[default: 0]"
        ),
        click.option("--class-weight", type=click.Choice(["none", "balanced"]), help="Weigh rare classes up."),
        click.option("--calibrate", is_flag=True, default=None, help="Fit the probabilities on validation graphs."),
        click.option(
            "--decision-threshold", metavar="P|mcc|balanced_accuracy", help="Fixed, or fitted on validation graphs."
        ),
        click.option("--config", "config_file", type=PATH, help="A TOML file of settings."),
        click.option("--set", "assignments", multiple=True, metavar="SECTION.KEY=VALUE", help="Any other setting."),
    )


splitting = _together(
    click.option(
        "--split", default="stratified", show_default=True, help="stratified, scaffold, column:NAME or FOLDS.json[.gz]."
    ),
    click.option(
        "--test-size",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        help="One split with this share to test.",
    ),
)
evaluation = _together(
    click.option("--folds", type=int, default=10, show_default=True),
    splitting,
    click.option("--protocol", type=click.Choice(["leak-free", "optimistic"]), default="leak-free", show_default=True),
)
device = click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True)


def _cap_threads(context: click.Context, parameter: click.Parameter, threads: int | None) -> None:
    """The numerical libraries read this when they are imported, which is later."""
    if threads:
        os.environ["OMP_NUM_THREADS"] = str(threads)


threads = click.option(
    "--jobs", type=click.IntRange(min=1), callback=_cap_threads, expose_value=False, help="The most threads to use."
)
cores = _together(
    click.option("--jobs", type=click.IntRange(min=1), help="Worker processes.  [default: all cores]"), device
)
resources = _together(
    cores,
    click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask scheduler."),
    click.option(
        "--stack", type=click.IntRange(min=1), default=1, metavar="N", help="Train N folds as one batched model."
    ),
)
force = click.option("--force", is_flag=True, help="Replace an existing result.")
task = click.option("--task", "task_name", help="Which of the model's tasks.")


def pairs(texts: tuple[str, ...] | list[str], flag: str) -> dict[str, str]:
    split = [text.rpartition("=") for text in texts]
    if not all(key and value for key, _, value in split):
        raise ConfigError(f"{flag} takes NAME=VALUE, not {' '.join(texts)!r}.")
    return {key.strip(): value.strip() for key, _, value in split}


def numbers(texts: list[str], flag: str) -> list[float]:
    try:
        return [float(text) for text in texts]
    except ValueError as error:
        raise ConfigError(f"{flag} takes numbers: {error}.") from error


def read_options(flags: Flags, base: "ReadOptions | None" = None) -> "ReadOptions":
    """The data flags, over how a model's training file was read."""
    from dataclasses import fields, replace

    from gcbm_toolkit.core.dataset import ReadOptions

    given = {field.name: flags[field.name] for field in fields(ReadOptions) if flags.get(field.name)}
    if "node_names" in given:
        given["node_names"] = pairs(given["node_names"].split(","), "--node-names")
    if "bin_attributes" in given:
        given["bin_attributes"] = tuple(numbers(given["bin_attributes"].split(","), "--bin-attributes"))
    # What says where things are in one file doesn't carry over to another.
    inherited = (
        replace(base, smiles_column=None, reader=None, sheet=None, encoding=None, decimal=None)
        if base
        else ReadOptions()
    )
    return replace(inherited, **given)


def load(flags: Flags, source: str | None = None) -> "tuple[Dataset, dict[str, Any]]":
    """The data set and its summary, having warned of what the summary holds."""
    from gcbm_toolkit.data.load import read_dataset
    from gcbm_toolkit.data.sources import BUILTIN
    from gcbm_toolkit.data.summary import cautions, summarise

    source = source or flags["dataset"]
    if source is None:
        log.info(f"No --dataset given: using {BUILTIN}, 1,017 compounds that ship with RDKit (active: 6.5 and above).")
    dataset = read_dataset(BUILTIN if source is None else source, read_options(flags))
    summary = summarise(dataset)
    for caution in cautions(summary):
        log.warning(caution)
    return dataset, summary


def config_layers(flags: Flags) -> tuple[Flags, Flags, Flags]:
    """The settings from the file, the flags and --set."""
    from gcbm_toolkit.core.config import parse_assignments, parse_value, read_config

    given = {
        name: list(value) if name == "extractors" else value
        for name in MAIN_SETTINGS
        if (value := flags[name]) not in (None, ())
    }
    threshold = flags["decision_threshold"] and parse_value(flags["decision_threshold"])
    decision = {"class_weight": flags["class_weight"], "calibrate": flags["calibrate"], "threshold": threshold}
    given.update({f"decision.{name}": value for name, value in decision.items() if value is not None})
    return (
        read_config(flags["config_file"]) if flags["config_file"] else {},
        given,
        parse_assignments(flags["assignments"]),
    )


def config_of(flags: Flags) -> "Config":
    from gcbm_toolkit.core.config import resolve

    return resolve(*config_layers(flags))


def folds_of(flags: Flags, dataset: "Dataset", seed: int) -> "list[Fold]":
    from gcbm_toolkit.data.splits import make_folds

    dataset.require_classes()
    return make_folds(dataset, flags["split"], flags["folds"], seed, flags["test_size"])


@contextmanager
def runner_of(flags: Flags, folder: Path | None = None, keep: bool = False) -> "Iterator[Runner]":
    """A runner whose finished jobs outlast an interruption: in `folder`, or else in the cache."""
    import shutil

    from filelock import FileLock, Timeout

    from gcbm_toolkit.core.files import cache_folder
    from gcbm_toolkit.core.hashing import fingerprint
    from gcbm_toolkit.experiments.jobs import Runner

    if flags["device"] == "cuda" and not flags["scheduler"]:
        from gcbm_toolkit.nn.engine import choose_device

        choose_device("cuda")
    request = sorted((name, repr(value)) for name, value in flags.items() if name not in ("jobs", "scheduler"))
    jobs: Path | None = folder / "jobs" if folder else cache_folder() / "jobs" / fingerprint(request)
    assert jobs is not None
    lock = FileLock(jobs / "lock", timeout=0)
    try:
        jobs.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except (Timeout, OSError) as error:
        if folder:
            raise GCBMError(f"Can't use {folder}: another run holds it, or it can't be written ({error}).") from error
        jobs = None
    resumable = keep
    try:
        if jobs and (found := len(list(jobs.glob("*.job")))):
            log.info(f"Found {found} finished jobs in {jobs}; those that still apply are reused.")
        runner = Runner(flags["jobs"], flags["device"], flags["scheduler"], jobs, progress=True, stack=flags["stack"])
        with runner:
            yield runner
    except BaseException:
        resumable = bool(jobs and any(jobs.glob("*.job")))
        raise
    finally:
        lock.release()
        if jobs and not resumable:
            shutil.rmtree(jobs, ignore_errors=True)
