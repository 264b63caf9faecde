"""Python objects to a `GraphSet`. The objects are only read."""

import logging
from typing import Any

import numpy as np

from gcbm_toolkit.core.dataset import Dataset, ReadOptions
from gcbm_toolkit.core.graphs import GraphSet, concatenate
from gcbm_toolkit.data.raw_graphs import RawGraph, assemble
from gcbm_toolkit.errors import DataError, listing

log = logging.getLogger(__name__)


def as_graphs(items: Any, options: ReadOptions | None = None) -> GraphSet:
    """Convert SMILES, RDKit molecules, or NetworkX, DGL or PyG graphs, one or many."""
    options = options or ReadOptions()
    if isinstance(items, GraphSet | Dataset):
        return items if isinstance(items, GraphSet) else items.graphs
    listed = _listed(items)
    if not listed:
        raise DataError("There are no graphs.")
    if all(isinstance(item, GraphSet) for item in listed):
        return concatenate(listed)
    if any(isinstance(item, str) or _library(item) == "rdkit" for item in listed):
        from gcbm_toolkit.data.molecules import parse_molecules

        graphs, faults = parse_molecules(listed, keep_largest=options.largest_fragment)
    else:
        graphs, faults, notes = assemble([raw_graph(item) for item in listed], options)
        for note in notes:
            log.warning(note)
    if faults:
        causes = listing((f"item {index} ({cause})" for index, cause in sorted(faults.items())), 5)
        raise DataError(f"{len(faults)} of {len(listed)} graphs can't be used: {causes}.")
    return graphs


def _library(item: Any) -> str | None:
    """Told by the class's ancestry, so that no graph library is imported just to ask."""
    for ancestor in type(item).__mro__:
        library, name = ancestor.__module__.partition(".")[0], ancestor.__name__
        if (library, name) in {
            ("rdkit", "Mol"),
            ("networkx", "Graph"),
            ("dgl", "DGLGraph"),
            ("torch_geometric", "Data"),
        }:
            return library
    return None


def _listed(items: Any) -> list:
    if isinstance(items, str) or _library(items):
        return [items]
    if getattr(items, "ndim", 1) == 2:
        if items.shape[1] != 1:
            raise DataError(f"Expected one column of graphs or SMILES, not {items.shape[1]}.")
        return list(np.asarray(items, dtype=object)[:, 0])
    try:
        return list(items)
    except TypeError as error:
        raise DataError(f"Expected graphs or SMILES, not {type(items).__name__}.") from error


def raw_graph(item: Any) -> RawGraph | str:
    library = _library(item)
    if library == "networkx":
        return RawGraph.of(list(item.nodes(data=True)), list(item.edges(data=True)))
    if library == "dgl":
        if not item.is_homogeneous or item.batch_size > 1:
            return "a batched or heterogeneous DGL graph; pass single homogeneous ones"
        edges = np.stack([ends.cpu().numpy() for ends in item.edges()], axis=1)
        return RawGraph(item.num_nodes(), edges, _tensors(item.ndata), _tensors(item.edata))
    if library == "torch_geometric":
        if hasattr(item, "to_data_list"):
            return "a PyG batch; pass its to_data_list()"
        edges = np.empty((0, 2), int) if item.edge_index is None else item.edge_index.cpu().numpy().T
        if edges.max(initial=-1) >= item.num_nodes or edges.min(initial=0) < 0:
            return "an edge names a node that doesn't exist"
        node_data = {name: item[name] for name in item.node_attrs() if name != "y"}
        return RawGraph(item.num_nodes, edges, _tensors(node_data), _tensors({"edge_attr": item.edge_attr}))
    return f"a {type(item).__name__} is not a SMILES, a molecule, or a NetworkX, DGL or PyG graph"


def _tensors(named: Any) -> dict[str, list]:
    # DGL keeps its bookkeeping under names such as _ID.
    return {
        name.casefold(): values.tolist()
        for name, values in named.items()
        if hasattr(values, "tolist") and not name.startswith("_")
    }
