"""Read a hidden layer and the decisions of anyone's torch model."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from gcbm_toolkit.errors import ConfigError, unknown


def read_layer(
    model: Any, graphs: list, layer: Any, forward: Callable[[Any, Any], Any] | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Per node: the layer's output, the decision (its graph's, in graph classification) and the graph."""
    import torch

    modules = {name: module for name, module in model.named_modules() if name}
    if not isinstance(layer, torch.nn.Module) and layer not in modules:
        raise ConfigError(unknown("layer", str(layer), modules))
    outputs: list[Any] = []
    hook = modules.get(layer, layer).register_forward_hook(lambda module, inputs, output: outputs.append(_copy(output)))
    modes = {module: module.training for module in model.modules()}
    states, decisions = [], []
    try:
        model.eval()
        for graph in graphs:
            size = graph.num_nodes() if callable(graph.num_nodes) else graph.num_nodes
            outputs.clear()
            with torch.no_grad():
                logits = _copy((forward or _usual_call)(model, graph))
            if not outputs or len(outputs[-1]) != size:
                raise ConfigError("The layer must run and give one row per node. Choose one before the pooling.")
            states.append(outputs[-1].reshape(size, -1))
            decisions.append(logits.reshape(-1, logits.shape[-1] if logits.ndim > 1 else 1))
    finally:
        hook.remove()
        for module, training in modes.items():
            module.training = training
    sizes = [len(part) for part in states]
    # A flat output is one logit per node or, failing that, the logits of the graph.
    if any(len(logits) not in (1, size) for logits, size in zip(decisions, sizes, strict=True)):
        decisions = [logits.reshape(1, -1) for logits in decisions]
    width = decisions[0].shape[1]
    decided = [
        np.broadcast_to(logits.argmax(axis=1) if width > 1 else (logits[:, 0] > 0).astype(int), size)
        for logits, size in zip(decisions, sizes, strict=True)
    ]
    return np.concatenate(states), np.concatenate(decided), np.repeat(np.arange(len(sizes)), sizes), width


def _copy(output: Any) -> np.ndarray:
    """A copy, since a later in-place activation would change the tensor."""
    return (output[0] if isinstance(output, tuple) else output).detach().cpu().numpy().copy()


def _usual_call(model: Any, graph: Any) -> Any:
    """Call a model in the way that its signature and the graph's library suggest."""
    import torch

    names = list(inspect.signature(model.forward).parameters)
    if len(names) == 1:
        return model(graph.local_var() if hasattr(graph, "ndata") else graph)
    if hasattr(graph, "ndata"):
        if features := [graph.ndata[name] for name in ("feat", "attr", "x", "h") if name in graph.ndata]:
            return model(graph.local_var(), features[0])
    elif "edge_index" in names:
        batch = torch.zeros(graph.num_nodes, dtype=torch.long, device=graph.edge_index.device)
        offered = {"edge_index": graph.edge_index, "edge_attr": graph.edge_attr, "batch": batch}
        return model(graph.x, **{name: value for name, value in offered.items() if name in names})
    raise ConfigError(f"Can't tell how to call forward({', '.join(names)}). Pass forward=lambda model, graph: ...")
