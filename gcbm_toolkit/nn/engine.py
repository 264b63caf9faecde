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
    """A constant sparse matrix of counts, applied to states: each row sums the states that it lists."""

    def __init__(self, matrix: sparse.csr_array, engine: str, device: torch.device, dtype: torch.dtype) -> None:
        self._products = (_torch_products if engine == "torch" else _dgl_products)(matrix, device, dtype)

    def __call__(self, states: torch.Tensor) -> torch.Tensor:
        return _SparseProduct.apply(states, *self._products)


def _dgl_products(matrix: sparse.csr_array, device: torch.device, dtype: torch.dtype) -> tuple[Product, Product]:
    counts = matrix.data.astype(np.int64)
    indptr, indices, weights = matrix.indptr, matrix.indices, None
    # DGL sums unweighted messages about ten times faster, so small counts become repeated edges.
    if counts.sum() <= 10 * len(counts):
        indptr, indices = np.concatenate([[0], np.cumsum(counts)])[indptr], np.repeat(indices, counts)
    else:
        weights = torch.tensor(counts[:, None], dtype=dtype, device=device)
    arrays = tuple(torch.tensor(array, dtype=torch.int32) for array in (indptr, indices, indices[:0]))
    dgl = import_dgl()
    block = dgl.create_block(("csc", arrays), num_src_nodes=matrix.shape[1], num_dst_nodes=matrix.shape[0]).to(device)
    return (
        _dgl_sum(block._graph, weights, matrix.shape[0]),
        _dgl_sum(block._graph.reverse(), weights, matrix.shape[1]),
    )


def _dgl_sum(graph: Any, weights: torch.Tensor | None, rows: int) -> Product:
    """The kernel under `dgl.ops.gspmm`, whose wrappers cost more than a small product does."""
    ops, has_edges = import_dgl()._sparse_ops, graph.num_edges(0) > 0
    message, on_edges, nothing = "copy_lhs" if weights is None else "mul", ops.to_dgl_nd(weights), ops.to_dgl_nd(None)

    def product(states: torch.Tensor) -> torch.Tensor:
        sums = states.new_zeros((rows, *states.shape[1:]))
        if has_edges:
            arrays = (ops.to_dgl_nd(states), on_edges, ops.to_dgl_nd_for_write(sums))
            ops._CAPI_DGLKernelSpMM(graph, message, "sum", *arrays, nothing, nothing)
        return sums

    return product


def _torch_products(matrix: sparse.csr_array, device: torch.device, dtype: torch.dtype) -> tuple[Product, Product]:
    return _torch_csr(matrix, device, dtype).matmul, _torch_csr(matrix.T.tocsr(), device, dtype).matmul


def _torch_csr(matrix: sparse.csr_array, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch calls its CSR support beta.
        return torch.sparse_csr_tensor(
            torch.tensor(matrix.indptr, dtype=torch.int32),
            torch.tensor(matrix.indices, dtype=torch.int32),
            torch.tensor(matrix.data, dtype=dtype),
            size=matrix.shape,
            device=device,
            check_invariants=False,
        )


class _SparseProduct(torch.autograd.Function):
    """Takes the product with the transpose too, which torch's own backward pass would build at every step."""

    @staticmethod
    def forward(context: Any, states: torch.Tensor, product: Product, transposed: Product) -> torch.Tensor:
        context.transposed = transposed
        return product(states)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return context.transposed(gradient.contiguous()), None, None
