"""Fit a network, apply it, and turn it into arrays and back."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.errors import ConfigError
from gcbm_toolkit.nn.augment import thinned
from gcbm_toolkit.nn.batch import Batch, Placement
from gcbm_toolkit.nn.engine import choose_device, choose_engine
from gcbm_toolkit.nn.inputs import NodeInputs
from gcbm_toolkit.nn.networks import Examples, Network, network_class
from gcbm_toolkit.nn.optimiser import Adam, OneCycle, Plateau

# Patience starts anew only when the loss falls by this share.
_PROGRESS = 0.02


@dataclass(frozen=True)
class Trained:
    network: Network
    epochs_run: int
    best_epoch: int
    lr_at_best: float


def placement_for(config: Config, device: str, dtype: torch.dtype = torch.float32) -> Placement:
    chosen = choose_device(device)
    return Placement(choose_engine(config.network.engine, chosen), chosen, dtype)


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """A confident network's gradients underflow, and a CPU is a hundred times slower on such numbers."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _new_network(config: Config, vocabulary: np.ndarray, levels: list[int], n_classes: int) -> Network:
    inputs = NodeInputs(vocabulary, _rich_inputs(config))
    return network_class(config)(config, inputs, levels, n_classes)


def _rich_inputs(config: Config) -> bool:
    return config.model == "bottleneck" and config.train.supervision == "node"


@_flushing_denormals()
def train(
    config: Config,
    levels: list[int],
    n_classes: int,
    examples: Examples,
    held_out: Examples | None,
    device: str = "auto",
    optimistic: bool = False,
) -> Trained:
    """Train, and keep the epoch with the least loss on `held_out` or, without that, the last.

    If `optimistic`, every epoch is run, and the one with the best accuracy on `held_out` is kept.
    """
    placement, settings = placement_for(config, device), config.train
    torch.manual_seed(config.seed)
    random = np.random.default_rng(config.seed)
    vocabulary = NodeInputs.fit(examples.graphs, _rich_inputs(config)).vocabulary
    network = _new_network(config, vocabulary, levels, n_classes)
    network.prepare(examples)
    network.to(placement.device)

    def batches_of(source: Examples, order: np.ndarray, size: int) -> list[tuple[Batch, Any]]:
        # Even parts, so that no last batch is left with a single graph.
        parts = [source.take(np.sort(rows)) for rows in np.array_split(order, math.ceil(len(order) / size))]
        batches = [network.batch(part.graphs, placement) for part in parts]
        return [(batch, network.targets(part, batch)) for part, batch in zip(parts, batches, strict=True)]

    # Built once and only reordered: folding a batch costs about as much as three steps on it.
    size = min(settings.batch_size, math.ceil(len(examples.classes) / settings.min_batches))
    batches = batches_of(examples, _spread_classes(examples.classes, size, random), size)
    steps = len(batches)
    # Degrees combine in far more ways than the training graphs show, so the network needs near misses to learn from.
    for _ in range(settings.thinned_copies if examples.anchored and examples.graphs.kind == "unlabelled" else 0):
        copies = replace(examples, graphs=thinned(examples.graphs, random))
        batches += batches_of(copies, random.permutation(len(copies.classes)), size)
    steps = max(steps, len(batches) // 2)
    checks = batches_of(held_out, np.arange(len(held_out.classes)), 512) if held_out else []
    optimiser = Adam(network.parameters(), settings.weight_decay, settings.clip)
    schedule = Plateau(settings) if settings.schedule == "plateau" else OneCycle(settings.lr, config.epochs * steps)

    # A running average of the weights varies far less from epoch to epoch, so a small validation part suffices.
    averaged = copy.deepcopy(network) if checks and not optimistic else network
    states = [
        [value for value in net.state_dict().values() if value.is_floating_point()] for net in (averaged, network)
    ]

    best = _Best()
    for epoch in range(1, config.epochs + 1):
        network.train()
        losses = []
        for index in random.permutation(len(batches))[:steps]:
            loss, _ = network.loss(*batches[index])
            optimiser.step(loss, schedule.lr)
            schedule.end_step()
            losses.append(loss.detach())
        if averaged is not network:
            torch._foreach_lerp_(states[0], states[1], max(1 - settings.average, 2 / (epoch + 1)))
        mean_loss = torch.stack(losses).mean()
        checked = _fault(averaged, checks, optimistic) if checks else mean_loss
        loss_value, fault = torch.stack([mean_loss, checked]).tolist()  # The epoch's one transfer to the host.
        if not math.isfinite(loss_value):
            raise ConfigError(f"Training diverged in epoch {epoch}. Lower the rate with --set train.lr=VALUE.")
        best.offer(epoch, fault, schedule.lr, averaged if checks else None)
        schedule.end_epoch(loss_value)
        if config.patience and not optimistic and epoch - best.last_progress >= config.patience:
            break
    if best.state:
        network.load_state_dict(best.state)
    return Trained(network.eval().cpu(), epoch, best.epoch, best.lr)


@dataclass
class _Best:
    """The best epoch so far, and the last one that made real progress."""

    epoch: int = 0
    fault: float = math.inf
    lr: float = 0.0
    state: dict[str, torch.Tensor] | None = None
    last_progress: int = 0
    fault_then: float = math.inf

    def offer(self, epoch: int, fault: float, lr: float, checked: Network | None) -> None:
        """With no network that was checked on held-out graphs, the latest epoch counts as the best."""
        if fault < (1 - _PROGRESS) * self.fault_then:
            self.last_progress, self.fault_then = epoch, fault
        if checked is None or fault < self.fault:
            self.epoch, self.fault, self.lr = epoch, fault, lr
            if checked is not None:
                self.state = {name: value.clone() for name, value in checked.state_dict().items()}


def _spread_classes(classes: np.ndarray, batch_size: int, random: np.random.Generator) -> np.ndarray:
    """A random order whose consecutive batches all have the same class balance.

    Batches are fixed, so uneven ones would let batch normalisation give the class away.
    """
    shuffled = random.permutation(len(classes))
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    n_batches = math.ceil(len(classes) / batch_size)
    return np.concatenate([by_class[start::n_batches] for start in range(n_batches)])


@torch.no_grad()
def _fault(network: Any, checks: list[tuple[Batch, Any]], by_accuracy: bool) -> torch.Tensor:
    network.eval()
    if by_accuracy:
        faults = [(network.logits(batch).argmax(dim=1) != targets[0]).sum() for batch, targets in checks]
    else:
        faults = [network.loss(batch, targets)[1] * batch.size for batch, targets in checks]
    return torch.stack(faults).sum() / sum(batch.size for batch, _ in checks)


def _precise(network: Network, graphs: GraphSet, device: str) -> Iterator[tuple[Any, Batch]]:
    """Double precision makes a graph's result the same whatever else is in its batch."""
    placement = placement_for(network.config, device, torch.float64)
    precise = copy.deepcopy(network).to(placement.device, torch.float64).eval()
    return ((precise, precise.batch(part, placement)) for part in graphs.chunks(most_nodes=20_000))


@torch.no_grad()
def apply(network: Network, graphs: GraphSet, device: str = "auto") -> np.ndarray:
    return torch.cat([net.outputs(batch) for net, batch in _precise(network, graphs, device)]).cpu().numpy()


@torch.no_grad()
def locate(network: Network, graphs: GraphSet, device: str = "auto") -> np.ndarray:
    return np.concatenate([net.located(batch) for net, batch in _precise(network, graphs, device)])


@torch.no_grad()
def node_states(network: Network, graphs: GraphSet, device: str = "auto") -> np.ndarray:
    """Each node's state in the last layer."""
    parts = _precise(network, graphs, device)
    return np.concatenate(
        [net.encoder(batch)[-1].float().cpu().numpy()[batch.hops[-1].row_of_node] for net, batch in parts]
    )


def to_arrays(network: Network) -> dict[str, np.ndarray]:
    weights = {name: value.numpy() for name, value in network.state_dict().items()}
    return {"vocabulary": network.inputs.vocabulary, **weights}


def from_arrays(config: Config, levels: list[int], n_classes: int, arrays: dict[str, np.ndarray]) -> Network:
    with torch.random.fork_rng(devices=[]):
        network = _new_network(config, arrays["vocabulary"], levels, n_classes)
    network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items() if name != "vocabulary"})
    return network.eval()
