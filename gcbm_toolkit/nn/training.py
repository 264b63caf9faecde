"""Fit networks, each alone or several as one batched model."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from gcbm_toolkit.core.config import Config
from gcbm_toolkit.errors import ConfigError
from gcbm_toolkit.nn.augment import thinned
from gcbm_toolkit.nn.backbone import RowNorm
from gcbm_toolkit.nn.batch import Placement, placement_for
from gcbm_toolkit.nn.inputs import NodeInputs
from gcbm_toolkit.nn.kinds import new_network, reads_rich_inputs
from gcbm_toolkit.nn.network import Examples, Network
from gcbm_toolkit.nn.optimiser import Adam, OneCycle, Plateau, Schedule
from gcbm_toolkit.nn.pooled_heads import mean_over_graphs
from gcbm_toolkit.nn.stack import stacked_network, stacked_step, unstacked_state

# Patience starts anew only when the loss falls by this share.
_PROGRESS = 0.02

# A batch and its targets.
Step = tuple[Any, Any]
State = dict[str, torch.Tensor]


@dataclass(frozen=True, eq=False)
class Problem:
    """What one network is to learn. It keeps the epoch with the least loss on `held_out` or, without that, the last.

    If `optimistic`, every epoch is run, and the one with the best accuracy on `held_out` is kept.
    """

    levels: list[int]
    n_classes: int
    examples: Examples
    held_out: Examples | None
    optimistic: bool = False


@dataclass(frozen=True)
class Trained:
    network: Network
    epochs_run: int
    best_epoch: int
    lr_at_best: float


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """A confident network's gradients underflow, and a CPU is a hundred times slower on such numbers."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@_flushing_denormals()
def train(config: Config, problems: list[Problem], device: str = "auto") -> list[Trained]:
    """Problems that take equally many steps train as one batched model, which changes their results by rounding.

    So several need a stackable backbone, and supervision per graph.
    """
    placement = placement_for(config, device)
    fits = [_Fit(config, problem, placement) for problem in problems]
    stacks = defaultdict(list)
    for fit in fits:
        stacks[len(fit.batches), len(fit.checks), fit.problem.n_classes, fit.problem.optimistic].append(fit)
    for stack in stacks.values():
        _run_epochs(config, stack)
    return [fit.result() for fit in fits]


class _Fit:
    """One problem's network, batches and progress."""

    def __init__(self, config: Config, problem: Problem, placement: Placement) -> None:
        self.config, self.problem, self.placement = config, problem, placement
        settings, examples, held_out = config.train, problem.examples, problem.held_out
        torch.manual_seed(config.seed)
        random = np.random.default_rng(config.seed)
        vocabulary = NodeInputs.fit(examples.graphs, reads_rich_inputs(config)).vocabulary
        self.network = new_network(config, vocabulary, problem.levels, problem.n_classes)
        self.network.prepare(examples)
        self.network.to(placement.device)

        # Built once and only reordered: folding a batch costs about as much as a step on it.
        size = min(settings.batch_size, math.ceil(len(examples.classes) / settings.min_batches))
        self.batches = self._batches_of(examples, _spread_classes(examples.classes, size, random), size)
        plain = len(self.batches)
        # Degrees combine in far more ways than the training graphs show, so the network needs near misses too.
        for _ in range(settings.thinned_copies if examples.anchored and examples.graphs.kind == "unlabelled" else 0):
            copies = replace(examples, graphs=thinned(examples.graphs, random))
            self.batches += self._batches_of(copies, random.permutation(len(copies.classes)), size)
        self.steps = max(plain, len(self.batches) // 2)
        for norm in self.network.modules():
            if isinstance(norm, RowNorm):
                # Statistics from more than an epoch ago would misjudge a small set's network, and stop it too soon.
                norm.momentum = max(norm.momentum, 1 / self.steps)
        self.checks = self._batches_of(held_out, np.arange(len(held_out.classes)), 512) if held_out else []
        self.schedule: Schedule = (
            Plateau(settings) if settings.schedule == "plateau" else OneCycle(settings.lr, config.epochs * self.steps)
        )
        self.best, self.epochs_run, self.stopped = _Best(), 0, False

    def _batches_of(self, source: Examples, order: np.ndarray, size: int) -> list[Step]:
        # Even parts, so that no last batch is left with a single graph.
        parts = [source.take(np.sort(rows)) for rows in np.array_split(order, math.ceil(len(order) / size))]
        batches = [self.network.batch(part.graphs, self.placement) for part in parts]
        return [(batch, self.network.targets(part, batch)) for part, batch in zip(parts, batches, strict=True)]

    def end_epoch(self, loss: float, fault: float, copy_state: Callable[[], State]) -> None:
        """In a stack, a fit that has stopped rides along until all have, and takes no more notice."""
        if self.stopped:
            return
        self.epochs_run += 1
        epoch, patience = self.epochs_run, 0 if self.problem.optimistic else self.config.patience
        if not math.isfinite(loss):
            raise ConfigError(f"Training diverged in epoch {epoch}. Lower the rate with --set train.lr=VALUE.")
        improved = self.best.offer(epoch, fault, self.schedule.lr, bool(self.checks))
        self.schedule.end_epoch(loss)
        stalled = 0 < patience <= epoch - self.best.last_progress
        self.stopped = stalled or epoch == self.config.epochs
        if (improved and self.checks) or (self.stopped and self.best.state is None):
            self.best.state = copy_state()

    def result(self) -> Trained:
        assert self.best.state is not None
        self.network.load_state_dict(self.best.state, assign=True)
        return Trained(self.network.eval().cpu(), self.epochs_run, self.best.epoch, self.best.lr)


def _run_epochs(config: Config, fits: list[_Fit]) -> None:
    first, settings = fits[0], config.train
    network, batches, checks = first.network, first.batches, first.checks
    if len(fits) > 1:
        network = stacked_network([fit.network for fit in fits])
        batches = [stacked_step(steps) for steps in zip(*(fit.batches for fit in fits), strict=True)]
        checks = [stacked_step(steps) for steps in zip(*(fit.checks for fit in fits), strict=True)]
    # A running average of the weights varies far less from epoch to epoch, so a small validation part suffices.
    averaged = copy.deepcopy(network).eval() if checks and not first.problem.optimistic else network
    optimiser = Adam(network.parameters(), settings.weight_decay, settings.clip, len(fits))
    states = [
        [value for value in net.state_dict().values() if value.is_floating_point()] for net in (averaged, network)
    ]

    def copy_state(fold: int) -> State:
        if len(fits) > 1:
            return unstacked_state(averaged, fold, fits[fold].network)
        return {name: value.clone() for name, value in averaged.state_dict().items()}

    # Seeded anew, so that a fit meets the same order and dropout alone as in a stack.
    torch.manual_seed(config.seed + 1)
    for epoch in range(1, config.epochs + 1):
        network.train()
        losses = []
        for index in torch.randperm(len(batches))[: first.steps].tolist():
            loss, _ = network.loss(*batches[index])
            optimiser.step(loss, [fit.schedule.lr for fit in fits])
            for fit in fits:
                fit.schedule.end_step()
            losses.append(loss.detach())
        if averaged is not network:
            torch._foreach_lerp_(states[0], states[1], max(1 - settings.average, 2 / (epoch + 1)))
        mean_loss = torch.stack(losses).mean(0)
        fault = _fault(averaged, checks, first.problem.optimistic) if checks else mean_loss
        outcomes = torch.stack([mean_loss, fault], dim=1).tolist()  # The epoch's one transfer to the host.
        for fold, (fit, (own_loss, own_fault)) in enumerate(zip(fits, outcomes, strict=True)):
            fit.end_epoch(own_loss, own_fault, partial(copy_state, fold))
        if all(fit.stopped for fit in fits):
            break


@dataclass
class _Best:
    """The best epoch so far, and the last one that made real progress."""

    epoch: int = 0
    fault: float = math.inf
    lr: float = 0.0
    state: State | None = None
    last_progress: int = 0
    fault_then: float = math.inf

    def offer(self, epoch: int, fault: float, lr: float, held_out: bool) -> bool:
        """Whether this epoch is the best. Unless its fault is on held-out graphs, the latest counts as that."""
        if fault < (1 - _PROGRESS) * self.fault_then:
            self.last_progress, self.fault_then = epoch, fault
        if not held_out or fault < self.fault:
            self.epoch, self.fault, self.lr = epoch, fault, lr
        return self.epoch == epoch


def _spread_classes(classes: np.ndarray, batch_size: int, random: np.random.Generator) -> np.ndarray:
    """A random order whose consecutive batches all have the same class balance.

    Batches are fixed, so uneven ones would let batch normalisation give the class away.
    """
    shuffled = random.permutation(len(classes))
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    n_batches = math.ceil(len(classes) / batch_size)
    return np.concatenate([by_class[start::n_batches] for start in range(n_batches)])


@torch.no_grad()
def _fault(network: Any, checks: list[Step], by_accuracy: bool) -> torch.Tensor:
    """For each fold, the mean loss or the share of errors on the held-out graphs."""
    if network.training:
        network.eval()
    totals, sizes = [], []
    for batch, targets in checks:
        sizes.append(batch.shares.count_nonzero(-1).view(-1))
        if by_accuracy:
            wrong = network.logits(batch).argmax(-1, keepdim=True) != targets[0]
            # Whole numbers, so that epochs with equally many errors tie.
            totals.append((mean_over_graphs(batch, wrong.to(batch.shares.dtype)) * sizes[-1]).round())
        else:
            totals.append(network.loss(batch, targets)[1] * sizes[-1])
    return torch.stack(totals).sum(0) / torch.stack(sizes).sum(0)
