"""Search the paper's hyperparameters with Optuna, on validation folds inside the training graphs."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_toolkit.core.calibration import log_losses
from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.dataset import Dataset
from gcbm_toolkit.core.hashing import fingerprint
from gcbm_toolkit.data.splits import Fold, make_folds
from gcbm_toolkit.errors import ConfigError
from gcbm_toolkit.experiments.crossval import evaluate, fold_requests
from gcbm_toolkit.experiments.fits import Tables, run_fits
from gcbm_toolkit.experiments.jobs import Runner

# Trials are asked for in waves of a fixed size, so that the search doesn't depend on the number of workers.
WAVE = 4


@dataclass(frozen=True)
class Tuned:
    config: Config
    log_loss: float
    trials: list[dict[str, Any]]


def search_space(config: Config) -> dict[str, Any]:
    """The paper's space with λc and λr, less what this configuration ignores."""
    from optuna.distributions import FloatDistribution, IntDistribution

    if not config.has_network:
        raise ConfigError(f"The preset {config.preset!r} has no network to tune; it picks its own regularisation.")
    space: dict[str, Any] = {
        "train.lr": FloatDistribution(1e-3, 3e-2, log=True),
        "train.weight_decay": FloatDistribution(0, 1e-3),
    }
    if config.model == "gnn" or config.train.supervision == "graph":
        space["network.dropout"] = FloatDistribution(0, 0.6)
    if config.train.schedule == "plateau":
        space["train.lr_factor"] = FloatDistribution(0.1, 0.9)
        space["train.lr_patience"] = IntDistribution(5, 40)
        space["train.lr_cooldown"] = IntDistribution(0, 20)
    if config.model == "bottleneck" and config.train.scheme == "joint":
        space["train.lambda_c"] = FloatDistribution(1e-3, 1, log=True)
        space["train.lambda_r"] = FloatDistribution(1e-5, 1e-2, log=True)
    return space


def tune(
    dataset: Dataset,
    config: Config,
    rows: np.ndarray,
    trials: int,
    runner: Runner,
    inner_folds: int = 3,
    split: str = "stratified",
    journal: Path | None = None,
    tables: Tables | None = None,
) -> Tuned:
    """Minimise the validation log loss on `rows`, reading no other graph's class.

    A trial is pruned when, after a fold, it is worse than the median. A `journal` file keeps the study.
    """
    import optuna
    from optuna.storages.journal import JournalFileBackend
    from optuna.trial import TrialState

    space, tables = search_space(config), tables or Tables(dataset.graphs)
    inner = make_folds(dataset.take(rows), split, inner_folds, config.seed)
    folds = [Fold(rows[fold.train], rows[fold.test]) for fold in inner]
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage: optuna.storages.BaseStorage = optuna.storages.InMemoryStorage()
    if journal:
        journal.parent.mkdir(parents=True, exist_ok=True)
        storage = optuna.storages.JournalStorage(JournalFileBackend(str(journal)))
    # Other data or options make another study in the same journal, so no stale trial is ever reused.
    name = fingerprint(
        dataset.graphs.fingerprint,
        *(task.y for task in dataset.tasks),
        config.model_dump_json(),
        *(f.test for f in folds),
    )
    pruner = optuna.pruners.MedianPruner(n_startup_trials=WAVE)
    study = optuna.create_study(study_name=name, storage=storage, pruner=pruner, load_if_exists=True)
    study_id = storage.get_study_id_from_name(name)
    if not study.trials:
        study.enqueue_trial(_starting_point(config, space))

    while sum(trial.state.is_finished() for trial in study.trials) < trials:
        # Trials that an interruption left running come first; their finished folds are still on disk.
        wave = [
            optuna.trial.Trial(study, storage.get_trial_id_from_study_id_trial_number(study_id, trial.number))
            for trial in study.get_trials(states=[TrialState.RUNNING])
        ]
        asked = len(study.get_trials(states=[state for state in TrialState if state != TrialState.WAITING]))
        while asked < trials and (not wave or asked % WAVE):
            study.sampler = optuna.samplers.TPESampler(seed=(config.seed + asked) % 2**32, n_startup_trials=2 * WAVE)
            wave.append(study.ask(space))
            asked += 1
        _run_wave(study, wave, dataset, config, folds, tables, runner)

    if not study.get_trials(states=[TrialState.COMPLETE]):
        raise ConfigError(f"Every trial failed: {study.trials[0].user_attrs.get('error')}")
    history = [
        {"number": trial.number, "state": trial.state.name.lower(), "log_loss": trial.value, **trial.params}
        for trial in study.trials
    ]
    return Tuned(config.changed(study.best_params), study.best_value, history)


def _starting_point(config: Config, space: dict[str, Any]) -> dict[str, Any]:
    """The given settings are the first trial, so that tuning has them to beat."""
    settings = config.model_dump()
    values = {key: settings[key.partition(".")[0]][key.partition(".")[2]] for key in space}
    return {key: min(max(value, space[key].low), space[key].high) for key, value in values.items()}


def _run_wave(
    study: Any, wave: list[Any], dataset: Dataset, config: Config, folds: list[Fold], tables: Tables, runner: Runner
) -> None:
    from optuna.trial import TrialState

    losses: dict[int, list[float]] = {trial.number: [] for trial in wave}
    for step, fold in enumerate(folds):
        requests = [fold_requests(dataset, [config.changed(trial.params)], [fold], "leak-free") for trial in wave]
        loads = iter(run_fits(tables, list(chain(*requests)), evaluate, runner, keep_going=True))
        for trial, group in zip(list(wave), requests, strict=True):
            own = [(next(loads), request) for request in group]
            try:
                parts = [log_losses(load().arrays["probabilities"], r.task.y[r.test]) for load, r in own]
            except ConfigError as error:  # A rate at which training diverges is a result, not a fault.
                trial.set_user_attr("error", str(error))
                study.tell(trial, state=TrialState.FAIL)
                wave.remove(trial)
                continue
            losses[trial.number].append(float(np.concatenate(parts).mean()))
            if step not in study.trials[trial.number].intermediate_values:
                trial.report(float(np.mean(losses[trial.number])), step)
            if step < len(folds) - 1 and trial.should_prune():
                study.tell(trial, state=TrialState.PRUNED)
                wave.remove(trial)
    for trial in wave:
        study.tell(trial, float(np.mean(losses[trial.number])))
