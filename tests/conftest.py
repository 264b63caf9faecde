import json
import os
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from click.testing import CliRunner

from gcbm_toolkit import GCBMClassifier, registry
from gcbm_toolkit.cli import main

ROOT = Path(__file__).parents[1]
INPUTS = ROOT / "tests" / "inputs"
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data sets are not beside the checkout")

CORES = [
    "c1ccccc1", "Cc1ccccc1", "Clc1ccccc1", "c1ccncc1", "C1CCCCC1", "CCCC", "CC(C)C", "c1ccc2ccccc2c1", "COc1ccccc1",
    "CC(=O)Nc1ccccc1", "c1ccsc1", "FC(F)(F)c1ccccc1", "NCCC", "C1CCOC1", "CCOC(=O)C", "N#CCC", "Brc1ccccc1", "C1CC1C",
    "CCCCCCC", "c1ccccc1CC",
]  # fmt: skip
NITRO = [core + "[N+](=O)[O-]" for core in CORES] + [core + "C[N+](=O)[O-]" for core in CORES[:10]]
SMILES = NITRO + [core + end for core, end in zip(CORES + CORES[:10], ["O", "N", "C(=O)O", "F"] * 8, strict=False)]
LABELS = ["toxic"] * 30 + ["safe"] * 30
TINY = ["--height", "2", "--concepts", "8", "--epochs", "3", "--jobs", "1"]


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """No test writes to the user's cache, reaches TUDataset or leaves a component registered."""
    monkeypatch.setenv("GCBM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("GCBM_TU_URL", (tmp_path / "no-server").as_uri())
    monkeypatch.delenv("GCBM_DATA_DIR", raising=False)
    monkeypatch.chdir(tmp_path)
    for entry in registry.REGISTRIES.values():
        monkeypatch.setattr(entry, "local", {})


class Cli:
    def __call__(self, *arguments, code=0):
        result = CliRunner().invoke(main, [os.fspath(a) if isinstance(a, Path) else str(a) for a in arguments])
        assert result.exit_code == code, f"{result.stderr}\n{result.exception!r}"
        assert "Traceback" not in result.stderr
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def error(self, *arguments):
        result = self(*arguments, code=2)
        assert result.stdout == ""
        return result.stderr


@pytest.fixture
def cli():
    return Cli()


@pytest.fixture
def assay(tmp_path):
    path = tmp_path / "assay.csv"
    rows = [f"m{n},{smiles},{label}" for n, (smiles, label) in enumerate(zip(SMILES, LABELS, strict=True))]
    path.write_text("\n".join(["id,smiles,label", *rows]) + "\n")
    return path


@pytest.fixture(scope="session")
def fitted():
    """A small fitted classifier for a preset, made once."""
    models = {}

    def of(preset):
        if preset not in models:
            epochs = 150 if preset == "faithful" else 15
            model = GCBMClassifier(preset, height=2, max_concepts=12, epochs=epochs)
            if preset in ("rule", "faithful"):
                model.set_params(settings={"residual.short_rule": 0, "train.batch_size": 30})
            models[preset] = model.fit(SMILES, LABELS)
        return models[preset]

    return of


def random_graphs(seed, count=12, labels="abc", density=0.3, edge_labels="xy", most=10):
    random, graphs = np.random.default_rng(seed), []
    for _ in range(count):
        graph = nx.gnp_random_graph(int(random.integers(1, most)), density, seed=int(random.integers(1 << 30)))
        for node in graph:
            graph.nodes[node]["label"] = str(random.choice(list(labels)))
        for edge in graph.edges:
            graph.edges[edge]["label"] = str(random.choice(list(edge_labels)))
        graphs.append(graph)
    return graphs


def shuffled(graph, seed=0):
    nodes = list(graph.nodes(data=True))
    other = nx.Graph()
    other.add_nodes_from(nodes[index] for index in np.random.default_rng(seed).permutation(len(nodes)))
    other.add_edges_from(graph.edges(data=True))
    return other
