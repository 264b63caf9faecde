"""A small node classifier, for the GCSE paper's experiment."""

import numpy as np
import torch

from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.nn.backbone import Encoder
from gcbm_toolkit.nn.batch import Batch, placement_for
from gcbm_toolkit.nn.inputs import NodeInputs


def classify_nodes(
    config: Config, training: GraphSet, classes: np.ndarray, new: GraphSet, device: str = "auto"
) -> tuple[np.ndarray, np.ndarray]:
    """Train on all nodes of `training` at once. Returns the last layer's states and the decisions for `new`."""
    placement, inputs = placement_for(config, device), NodeInputs.fit(training, rich=False)
    torch.manual_seed(config.seed)
    backbone, width = config.build("backbone", config.backbone), config.network.width
    encoder = Encoder(backbone, len(inputs.vocabulary), width, config.height).to(placement.device)
    head = torch.nn.Linear(width, int(classes.max()) + 1).to(placement.device)
    fold = "auto" if backbone.foldable else "never"
    batch, new_batch = (
        Batch(part, inputs, config.height, placement, fold, backbone.reads_degrees) for part in (training, new)
    )
    rows, targets = placement.integers(batch.hops[-1].row_of_node), placement.integers(classes)
    optimiser = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr=config.train.lr)
    for _ in range(config.epochs):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(head(encoder(batch)[-1]).index_select(0, rows), targets).backward()
        optimiser.step()
    with torch.no_grad():
        states = encoder.eval()(new_batch)[-1][new_batch.hops[-1].row_of_node]
        return states.cpu().numpy(), head(states).argmax(dim=1).cpu().numpy()
