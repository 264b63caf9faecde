"""Which network a config asks for."""

import numpy as np

from gcbm_toolkit.core.config import Config
from gcbm_toolkit.nn.inputs import NodeInputs
from gcbm_toolkit.nn.network import Network
from gcbm_toolkit.nn.node_heads import NodeNetwork
from gcbm_toolkit.nn.pooled_heads import BottleneckNetwork, PlainNetwork


def reads_rich_inputs(config: Config) -> bool:
    return config.model == "bottleneck" and config.train.supervision == "node"


def new_network(config: Config, vocabulary: np.ndarray, levels: list[int], n_classes: int) -> Network:
    rich = reads_rich_inputs(config)
    kind: type[Network] = NodeNetwork if rich else PlainNetwork if config.model == "gnn" else BottleneckNetwork
    return kind(config, NodeInputs(vocabulary, rich), levels, n_classes)
