"""Contract checks for plugin authors: `check("backbone", "my-layer")` raises AssertionError on a breach."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from rdkit import Chem

from gcbm_toolkit import registry
from gcbm_toolkit.core.config import resolve
from gcbm_toolkit.core.dataset import ReadOptions
from gcbm_toolkit.core.graphs import GraphSet, concatenate
from gcbm_toolkit.data.convert import as_graphs
from gcbm_toolkit.errors import PluginError, unknown
from gcbm_toolkit.estimator import GCBMClassifier, load_model
from gcbm_toolkit.model.scorers import extraction_for

_CORES = ("c1ccccc1", "C1CCCCC1", "c1ccncc1", "CCCC", "CC(C)(C)", "c1ccc2ccccc2c1", "CC(=O)OC", "ClCC", "NCC", "C1OC1")
_SMILES = [core + group for group in ("[N+](=O)[O-]", "O") for core in _CORES]
_CLASSES = [1] * len(_CORES) + [0] * len(_CORES)
_STRANGERS = {"unseen labels": ["C[Se]C", "OB(O)c1cc[te]c1"], "edgeless graphs": ["[Xe]", "[Na+].[Cl-]", "C"]}


def check(kind: str, name: str, sample: str | Path | None = None, **options: Any) -> None:
    """Check a registered component, built with `options`. A reader needs a `sample` file.

    All others must fit, give the same model for the same seed, survive saving and loading, ignore node order
    and the rest of the batch, and give finite scores for unseen labels and for graphs without edges.
    """
    if kind not in registry.REGISTRIES:
        raise PluginError(unknown("kind of component", kind, registry.REGISTRIES))
    if kind == "reader":
        _check_reader(name, sample, options)
        return
    settings = {"preset": "gcbm", "height": 2, "concepts": 8, "epochs": 3, "network.width": 16}
    settings.update({} if kind == "backbone" else {"backbone": "exact"})
    settings.update({kind: name, **{f"{name}.{key}": value for key, value in options.items()}})
    graphs = as_graphs(_SMILES)

    def fitted(**more: Any) -> GCBMClassifier:
        return GCBMClassifier(settings={**settings, **more}, device="cpu").fit(graphs, _CLASSES)

    def scores(model: GCBMClassifier, some: GraphSet) -> np.ndarray:
        return model.model_.task().scorer.predict(some, "cpu")

    model = fitted()
    expected = scores(model, graphs)
    _same(scores(fitted(), graphs), expected, "Seeding: two fits with one seed differ", 0)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model.gcbm")
        _same(scores(load_model(Path(folder) / "model.gcbm"), graphs), expected, "Save and load: the scores changed", 0)
    _same(scores(model, _renumbered(graphs)), expected, "Node order: renumbering the nodes changes the scores")
    one_by_one = np.concatenate([scores(model, graph) for graph in graphs])
    _same(one_by_one, expected, "Batch independence: a graph scores differently alone")
    for what, smiles in _STRANGERS.items():
        _require(np.isfinite(scores(model, as_graphs(smiles))).all(), f"The scores of {what} are not finite")
    if kind == "extractor":
        _check_occurrences(model, graphs)
    if kind == "backbone" and getattr(registry.backbones.get(name), "foldable", False):
        _check_folding(resolve(settings), graphs)
    if kind == "backbone" and getattr(registry.backbones.get(name), "stackable", False):
        _check_stacking(resolve(settings), graphs)


def _require(condition: Any, breach: str) -> None:
    if not condition:
        raise AssertionError(breach)


def _same(found: np.ndarray, expected: np.ndarray, breach: str, tolerance: float = 1e-5) -> None:
    _require(found.shape == expected.shape and np.allclose(found, expected, rtol=tolerance, atol=tolerance), breach)


def _renumbered(graphs: GraphSet) -> GraphSet:
    random = np.random.default_rng(0)
    return as_graphs(
        [Chem.RenumberAtoms(graphs.molecule(g), random.permutation(n).tolist()) for g, n in enumerate(graphs.sizes)]
    )


def _check_occurrences(model: GCBMClassifier, graphs: GraphSet) -> None:
    for found in extraction_for(model.model_.config).occurrences(graphs):
        owners = found.graph_indices()
        for index in range(len(found.keys)):
            members = found.members(index)
            inside = len(members) and (graphs.graph_of_node[members] == owners[index]).all()
            _require(inside, f"An occurrence of {found.family} has no nodes, or nodes of several graphs")
    _require(all(concept["description"] for concept in model.rule().to_json()), "A concept has no description")


def _check_folding(config: Any, graphs: GraphSet) -> None:
    """In training mode, where per-node noise and unweighted normalisation would show."""
    import torch

    from gcbm_toolkit.nn.backbone import Encoder
    from gcbm_toolkit.nn.batch import Batch, placement_for
    from gcbm_toolkit.nn.inputs import NodeInputs

    backbone, inputs = config.build("backbone", config.backbone), NodeInputs.fit(graphs, rich=False)
    encoder = Encoder(backbone, len(inputs.vocabulary), config.network.width, 2).double()
    placement, results = placement_for(config, "cpu", torch.float64), []
    for fold in ("always", "never"):
        batch = Batch(graphs, inputs, 2, placement, fold, backbone.reads_degrees)
        pooled = batch.hops[-1].pool(encoder(batch)[-1])
        gradient = torch.autograd.grad(pooled.square().sum(), encoder.embedding)[0]
        results.append(torch.cat([pooled.flatten(), gradient.flatten()]).detach().numpy())
    _same(results[0], results[1], "Folding: the backbone says that it is foldable, but folding changes its results")


def _check_stacking(config: Any, graphs: GraphSet) -> None:
    import torch

    from gcbm_toolkit.nn.batch import placement_for
    from gcbm_toolkit.nn.inputs import NodeInputs
    from gcbm_toolkit.nn.kinds import new_network
    from gcbm_toolkit.nn.stack import StackedBatch, stacked_network

    breach = "Stacking: the backbone says that it is stackable, but"
    config, parts = config.changed({"model": "gnn", "network.dropout": 0}), [graphs[::2], graphs[1:]]
    networks = [new_network(config, NodeInputs.fit(part, False).vocabulary, [], 2).double() for part in parts]
    placement = placement_for(config, "cpu", torch.float64)
    batches = [network.batch(part, placement) for network, part in zip(networks, parts, strict=True)]
    with torch.no_grad():
        try:
            stack: Any = stacked_network(networks)
            together = stack.outputs(StackedBatch(batches))
        except (RuntimeError, AttributeError, ValueError) as error:
            raise AssertionError(f"{breach} it fails in a stack: {error}") from error
        for outputs, network, batch in zip(together, networks, batches, strict=True):
            _same(outputs[: batch.size].numpy(), network.outputs(batch).numpy(), f"{breach} its results change")


def _check_reader(name: str, sample: str | Path | None, options: dict[str, Any]) -> None:
    import pickle

    if sample is None:
        raise PluginError("Checking a reader needs a sample file.")
    fingerprints = []
    for _ in range(2):
        parts, sets = list(registry.readers.get(name)(**options).read(Path(sample), ReadOptions())), []
        _require(parts, "The reader yields nothing")
        for part in parts:
            graphs, faults = pickle.loads(pickle.dumps(part.parse))()
            _require(
                len(graphs) + len(faults) == len(part.cells) == len(part.places), "Each row needs a graph or a fault"
            )
            _require(part.columns == parts[0].columns, "All parts must have the same columns")
            _require(all(len(row) == len(part.columns) for row in part.cells), "Each row needs one cell per column")
            sets.append(graphs)
        fingerprints.append(concatenate(sets).fingerprint)
    _require(fingerprints[0] == fingerprints[1], "Reading twice gives different graphs")
