"""Sparse products on DGL where it is installed and supports the device, and on torch elsewhere."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from types import ModuleType
from typing import Any

import numpy as np
import torch
from scipy import sparse

from gcbm_toolkit.core.arrays import offsets_of
from gcbm_toolkit.errors import ConfigError

Product = Callable[[torch.Tensor], torch.Tensor]


def import_dgl() -> Any:
    """Import DGL in a way that works on a current torch. Plugins should use this too."""
    if "dgl" not in sys.modules:
        from packaging.version import Version

        try:
            release = Version(version("dgl")).release[:2]
        except PackageNotFoundError as error:
            raise ConfigError("This needs DGL, which has wheels for Python 3.12 and older only.") from error
        os.environ.setdefault("DGLBACKEND", "pytorch")
        # These releases always import GraphBolt, which is unused here and loads only on an old torch.
        if (2, 0) <= release < (2, 4):
            sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import dgl
    return dgl


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise ConfigError("This torch sees no CUDA device. Use --device cpu; `gcbm-toolkit doctor` says more.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@cache
def dgl_fault(device: torch.device) -> str | None:
    """Why DGL can't run on a device, or None if it can."""
    try:
        import_dgl().graph(([0], [0])).to(device)
    except Exception as error:  # DGL's loader raises OSError, ImportError and its own types.
        return str(error).splitlines()[0]
    return None


def choose_engine(name: str, device: torch.device) -> str:
    fault = None if name == "torch" else dgl_fault(device)
    if name == "dgl" and fault:
        raise ConfigError(f"DGL can't run on {device} ({fault}). Use --set network.engine=torch.")
    return "torch" if name == "torch" or fault else "dgl"


class Operator:
    """A constant sparse matrix of counts, applied to states: each row sums the states that it lists.

    A row may list a column many times, and in any order.
    """

    def __init__(self, matrix: sparse.csr_array, engine: str, device: torch.device, dtype: torch.dtype) -> None:
        if engine == "torch":
            self.product, self.transposed = _torch_products(matrix, device, dtype)
        else:
            self.product, self.transposed = _dgl_products(matrix, device)

    def __call__(self, states: torch.Tensor) -> torch.Tensor:
        if not torch.is_grad_enabled():
            return self.product(states)
        return _SparseProduct.apply(states, self.product, self.transposed)


def _dgl_products(matrix: sparse.csr_array, device: torch.device) -> tuple[Product, Product]:
    indptr, indices = matrix.indptr, matrix.indices
    # DGL sums unweighted messages over ten times faster, so counts become repeated edges.
    if (matrix.data != 1).any():
        counts = matrix.data.astype(np.int64)
        indptr, indices = offsets_of(counts)[indptr], np.repeat(indices, counts)
    # DGL takes an empty list of edge ids, but reads from it when degrees are high for the processor's cache.
    edge_ids = torch.arange(len(indices), dtype=torch.int32)
    arrays = (torch.tensor(indptr, dtype=torch.int32), torch.tensor(indices, dtype=torch.int32), edge_ids)
    dgl, (rows, columns) = import_dgl(), matrix.shape
    graph = dgl.create_block(("csc", arrays), num_src_nodes=columns, num_dst_nodes=rows).to(device)._graph
    return _dgl_sum(dgl._sparse_ops, graph, rows), _dgl_sum(dgl._sparse_ops, graph.reverse(), columns)


def _dgl_sum(ops: Any, graph: Any, rows: int) -> Product:
    """The kernel under `dgl.ops.gspmm`, whose wrappers cost more than a small product does."""
    has_edges, nothing = graph.num_edges(0) > 0, ops.to_dgl_nd(None)

    def product(states: torch.Tensor) -> torch.Tensor:
        sums = states.new_zeros((rows, *states.shape[1:]))
        if has_edges:
            arrays = (ops.to_dgl_nd(states), nothing, ops.to_dgl_nd_for_write(sums))
            ops._CAPI_DGLKernelSpMM(graph, "copy_lhs", "sum", *arrays, nothing, nothing)
        return sums

    return product


def _torch_products(matrix: sparse.csr_array, device: torch.device, dtype: torch.dtype) -> tuple[Product, Product]:
    # torch wants each row's columns sorted and distinct.
    transposed = matrix.T.tocsr()
    transposed.sum_duplicates()
    return _torch_sum(transposed.T.tocsr(), device, dtype), _torch_sum(transposed, device, dtype)


def _torch_sum(matrix: sparse.csr_array, device: torch.device, dtype: torch.dtype) -> Product:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch calls its CSR support beta.
        counts = torch.sparse_csr_tensor(
            torch.tensor(matrix.indptr, dtype=torch.int32),
            torch.tensor(matrix.indices, dtype=torch.int32),
            torch.tensor(matrix.data, dtype=dtype),
            size=matrix.shape,
            device=device,
            check_invariants=False,
        )
    return lambda states: (counts @ states.reshape(len(states), -1)).view(len(counts), *states.shape[1:])


class _SparseProduct(torch.autograd.Function):
    """Takes the product with the transpose too, which torch's own backward pass would build at every step."""

    @staticmethod
    def forward(context: Any, states: torch.Tensor, product: Product, transposed: Product) -> torch.Tensor:
        context.transposed = transposed
        return product(states)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return context.transposed(gradient.contiguous()), None, None
