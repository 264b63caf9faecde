"""Apply a trained network, and turn it into arrays and back."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.nn.batch import Batch, placement_for
from gcbm_toolkit.nn.kinds import new_network
from gcbm_toolkit.nn.network import Network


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
    weights = {name: value.numpy() for name, value in network.saved_state().items()}
    return {"vocabulary": network.inputs.vocabulary, **weights}


def from_arrays(config: Config, levels: list[int], n_classes: int, arrays: dict[str, np.ndarray]) -> Network:
    with torch.random.fork_rng(devices=[]):
        network = new_network(config, arrays["vocabulary"], levels, n_classes)
    network.load_saved_state({name: torch.tensor(array) for name, array in arrays.items() if name != "vocabulary"})
    return network.eval()
