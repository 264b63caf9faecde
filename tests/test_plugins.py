import importlib.metadata
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import torch
from conftest import INPUTS, LABELS, ROOT, SMILES, TINY

import gcbm_toolkit as gcbm
from gcbm_toolkit import registry, testing
from gcbm_toolkit.core.config import resolve
from gcbm_toolkit.errors import ConfigError

SAMPLES = {
    "tu": "tu-signed-classes/TOY",
    "table": "table-bad-structures/assay.csv",
    "smi": "smi-no-header/library.smi",
    "sdf": "sdf-unusable-records/assay.sdf",
    "node-link": "networkx-named-nodes/graphs.json",
    "graphml": "graphml/toy.graphml",
}
NAMES = [(kind, name) for kind, entry in registry.REGISTRIES.items() for name in entry.names()]


@pytest.mark.parametrize(("kind", "name"), NAMES)
def test_every_component_keeps_its_contract(kind, name):
    try:
        testing.check(kind, name, INPUTS / SAMPLES[name] if kind == "reader" else None)
    except ConfigError as error:
        if "Can't load the sentence encoder" not in str(error):
            raise
        pytest.skip("the pretrained encoder can't be downloaded")


def test_the_shipped_plugins_appear_by_name():
    assert {("backbone", "gat"), ("extractor", "alerts"), ("embedder", "lsa")} <= set(NAMES)


class FirstNode(gcbm.Extractor):
    def extract(self, graphs, height, wanted=None):
        found = [(graphs.node_labels.value(graphs.offsets[g]), g, [0]) for g in range(len(graphs))]
        yield gcbm.Occurrences.named(graphs, "first", 1, found)


class Unseeded(gcbm.Selector):
    def select(self, counts, classes, budget, seed):
        return np.random.default_rng().permutation(counts.shape[1])[:budget]


class Centred(gcbm.Embedder):
    def scores(self, corpus):
        return corpus.concept_counts() - corpus.concept_counts().mean(axis=0)


class Dividing(gcbm.Embedder):
    def scores(self, corpus):
        counts = corpus.concept_counts()
        return np.where(corpus.table.counts.sum(axis=1)[:, None] > 2, counts, np.nan)


class StockNorm(gcbm.Backbone):
    foldable = True

    def layer(self, width):
        class Layer(torch.nn.BatchNorm1d):
            def forward(self, hop, states):
                return super().forward(hop.aggregate(states))

        return Layer(width)


class StockLinear(gcbm.Backbone):
    foldable = stackable = True

    def layer(self, width):
        class Layer(torch.nn.Linear):
            def forward(self, hop, states):
                return super().forward(hop.aggregate(states))

        return Layer(width, width)


@pytest.mark.parametrize(
    ("kind", "component", "breach"),
    [
        ("extractor", FirstNode, "Node order"),
        ("selector", Unseeded, "Seeding"),
        ("embedder", Centred, "Batch independence"),
        ("embedder", Dividing, "edgeless graphs"),
        ("backbone", StockNorm, "Folding"),
        ("backbone", StockLinear, "Stacking"),
    ],
)
def test_the_checks_catch_breaches(kind, component, breach):
    gcbm.register(kind, "broken")(component)
    with pytest.raises(AssertionError, match=breach):
        testing.check(kind, "broken")


def test_a_local_file_works_in_workers_and_gives_the_same_result_for_any_jobs(cli, assay):
    plugin = ROOT / "examples/mean_backbone.py"
    assert len(plugin.read_text().splitlines()) < 30
    command = [
        "run",
        "--dataset",
        assay,
        "--plugin",
        plugin,
        "--backbone",
        "mean",
        "--embedder",
        "glove",
        "--folds",
        3,
        *TINY,
    ]
    assert cli.json(*command)["tasks"] == cli.json(*command, "--jobs", 2)["tasks"]
    testing.check("backbone", "mean")


def test_broken_and_doubled_entry_points_fail_only_when_chosen(monkeypatch):
    points = [("ghost", "no_such_module:Ghost"), ("gin", "rival:GIN")]
    monkeypatch.setattr(
        importlib.metadata, "entry_points", lambda group: [importlib.metadata.EntryPoint(*p, group) for p in points]
    )
    entry = registry.Registry("backbone", {"gin": "nn.backbones:GIN", "gcn": "nn.backbones:GCN"})
    assert entry.names() == ["gcn", "ghost", "gin"] and entry.get("gcn").foldable
    for name, cause in [("ghost", "failed to load"), ("gin", "claimed twice"), ("gnc", "Did you mean 'gcn'")]:
        with pytest.raises(gcbm.GCBMError, match=cause):
            entry.get(name)
    with pytest.raises(gcbm.GCBMError, match="already taken"):
        gcbm.register("backbone", "gin")(StockNorm)


def test_alerts_travel_with_the_model(cli, assay, tmp_path):
    (tmp_path / "c.toml").write_text(
        'preset = "rule"\nextractors = ["alerts"]\n[alerts.patterns]\n"my nitro" = "[N+](=O)[O-]"\n'
    )
    cli("train", "--dataset", assay, "--config", "c.toml", "--out", "m.gcbm")
    assert [(c["description"], c["smarts"]) for c in cli.json("explain", "m.gcbm")["concepts"]] == [
        ("my nitro", "[N+](=O)[O-]")
    ]
    assert "needs molecules" in cli.error(
        "train", "--dataset", INPUTS / SAMPLES["tu"], "--config", "c.toml", "--out", "n.gcbm"
    )


@pytest.mark.parametrize("preset", ["gcbm-e", "faithful"])
def test_every_combination_runs_or_is_refused_beforehand(preset):
    kinds = ("backbone", "extractor", "selector", "embedder")
    # The pretrained encoder needs a download; it differs from the other static embedders only in its vectors.
    names = [[name for name in registry.REGISTRIES[kind].builtin if name != "sentence-transformer"] for kind in kinds]
    graphs, ran = gcbm.as_graphs(SMILES[::3]), 0
    for combination in product(*names):
        settings = {
            "preset": preset,
            "height": 1,
            "epochs": 1,
            "max_concepts": 3,
            **dict(zip(kinds, combination, strict=True)),
        }
        try:
            resolve(settings)
        except ConfigError as error:
            assert preset == "faithful" and "--embedder count" in str(error)
            continue
        assert np.isfinite(gcbm.GCBMClassifier(settings=settings).fit(graphs, LABELS[::3]).predict_proba(graphs)).all()
        ran += 1
    assert ran == {"gcbm-e": 120, "faithful": 48}[preset]


@pytest.mark.parametrize(
    "command",
    [["--help"], ["list", "--json"], ["run", "--preset", "rule", "--folds", "2", "--height", "1", "--jobs", "1"]],
)
def test_torch_and_dgl_are_not_imported_where_they_are_not_needed(command):
    script = (
        f"import sys; from gcbm_toolkit.cli import main; main({command}, standalone_mode=False);"
        "sys.exit('torch' in sys.modules or 'dgl' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_training_a_network_does_not_import_torchs_compiler():
    script = (
        "import sys; from gcbm_toolkit import GCBMClassifier; "
        "GCBMClassifier('gcbm', epochs=1).fit(['CCO', 'CCCO', 'OCCO', 'CCN', 'CCCN', 'NCCN'], [0, 0, 0, 1, 1, 1]); "
        "sys.exit('torch._dynamo' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_every_public_name_resolves():
    released = {
        "GCBMClassifier",
        "ConceptTransformer",
        "load_model",
        "load_dataset",
        "score_concepts",
        "register",
        "Backbone",
    }
    assert released <= set(gcbm.__all__) and all(getattr(gcbm, name) for name in gcbm.__all__)
