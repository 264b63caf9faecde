import networkx as nx
import numpy as np
import pytest
import torch
from conftest import SHARED, SMILES, needs_shared
from scipy.stats import entropy

from gcbm_toolkit import GCBMError, as_graphs, extractor_masks, import_dgl, load_dataset, score_concepts
from gcbm_toolkit.data.infection import infection_data
from gcbm_toolkit.explain.gcse import purity
from gcbm_toolkit.explain.masks import smarts_mask

RANDOM = np.random.default_rng(0)
USED, IGNORED = RANDOM.random((2, 2000)) < 0.4
GRAPH_IDS = np.arange(2000) // 20


def scores(concepts, embeddings, decisions):
    return score_concepts(concepts, embeddings=embeddings, decisions=decisions, graph_ids=GRAPH_IDS)


def test_table_1(cli, tmp_path):
    concepts = cli.json("probe", "--out", "chart.svg")["concepts"]
    assert [concept["ground_truth"] for concept in concepts] == [True] * 4 + [False]
    assert min(concept["score"] for concept in concepts[:4]) >= 0.99 and concepts[4]["score"] <= 0.55
    assert "<svg" in (tmp_path / "chart.svg").read_text()


def test_infection_data_follows_its_rule():
    data = infection_data(50, seed=1)
    graph = nx.from_scipy_sparse_array(data.graphs.adjacency())
    infected, immune = data.true_concepts["Infected"], data.true_concepts["Immune"]
    assert data.infected_next.tolist() == [
        infected[n] or (not immune[n] and infected[list(graph[n])].any()) for n in graph
    ]
    assert data.graphs.sizes.min() >= 10 and data.graphs.sizes.max() <= 30
    assert infection_data(50, seed=1).graphs.fingerprint == data.graphs.fingerprint


def test_purity_by_hand():
    assert purity(np.array([0, 0, 0, 2]), 3) == pytest.approx(1 - entropy([3, 1], base=3))


def test_the_score_falls_when_the_model_ignores_a_concept():
    noise = np.random.default_rng(1).normal(size=(2000, 2)) / 10
    both = np.column_stack([USED, IGNORED]) + noise
    relied, known = scores({"used": USED, "ignored": IGNORED}, both, USED).concepts
    (unknown,) = scores({"ignored": IGNORED}, both[:, :1], USED).concepts
    assert relied.score > 0.99 and known.separability > 0.99 and known.score < 0.55
    assert unknown.score == pytest.approx(unknown.baseline, abs=0.03) and unknown.score < 0.3


def test_separability_is_measured_on_held_out_graphs():
    by_graph = GRAPH_IDS % 2 == 0
    assert scores({"memorised": by_graph}, np.eye(100)[GRAPH_IDS], by_graph).concepts[0].separability == pytest.approx(
        0.5, abs=0.15
    )


def test_unbalanced_decisions_raise_the_baseline():
    (concept,) = scores({"random": IGNORED}, USED[:, None], np.arange(2000) % 100 == 0).concepts
    assert concept.purity > 0.85 and concept.baseline > 0.65


def test_unscorable_concepts_and_coverage():
    few = np.arange(2000) % 500 == 0
    result = scores(
        {"none": few & False, "few": few, "one graph": GRAPH_IDS == 3, "most": GRAPH_IDS < 99}, USED[:, None], USED
    )
    assert [concept.score for concept in result.concepts] == [None] * 4
    for concept, words in zip(
        result.concepts, ["no node", "only 4 nodes", "one graph", "is absent in one graph"], strict=True
    ):
        assert words in concept.message
    assert result.covered == 0.99 and result.uncovered == [(99, node) for node in range(20)]
    assert "every node" in scores({"all": few | True}, USED[:, None], USED).concepts[0].message


@pytest.mark.parametrize("library", ["dgl", "pyg"])
@pytest.mark.parametrize("level", ["node", "graph"])
def test_any_torch_model(library, level):
    pyg, dgl = pytest.importorskip("torch_geometric"), import_dgl()

    class Model(torch.nn.Module):
        """Passes on the first feature alone, and decides by it or by its mean."""

        def __init__(self):
            super().__init__()
            self.hidden = torch.nn.Linear(2, 1, bias=False)
            self.hidden.weight.data = torch.tensor([[1.0, 0.0]])

        def logits(self, features):
            state = self.hidden(features) - 0.5
            state = state if level == "node" else state.mean(dim=0, keepdim=True)
            return torch.cat([-state, state], dim=1)

    class ForDgl(Model):
        def forward(self, graph, features):
            return self.logits(features)

    class ForPyg(Model):
        def forward(self, x, edge_index, batch):
            return self.logits(x)

    first = USED if level == "node" else GRAPH_IDS % 2 == 0
    graphs, arcs = [], torch.tensor([[0, 1], [1, 0]])
    for features in torch.tensor(np.column_stack([first, IGNORED])).float().split(20):
        graphs.append(
            pyg.data.Data(x=features, edge_index=arcs) if library == "pyg" else dgl.graph(tuple(arcs), num_nodes=20)
        )
        if library == "dgl":
            graphs[-1].ndata["feat"] = features
    model = ForPyg() if library == "pyg" else ForDgl()
    concepts = {
        "used": lambda graph: (graph.x if library == "pyg" else graph.ndata["feat"])[:, 0] > 0,
        "ignored": IGNORED,
    }
    used, ignored = score_concepts(concepts, model=model, graphs=graphs, layer="hidden").concepts
    assert used.score == 1 and ignored.score < 0.35
    assert model.training and not model.hidden._forward_hooks
    with pytest.raises(GCBMError, match="Did you mean 'hidden'"):
        score_concepts(concepts, model=model, graphs=graphs, layer="hiden")


def test_a_saved_model_has_learnt_the_nitro_group(fitted, cli, assay):
    fitted("gnn").save("m.gcbm")
    asked = ["--concept", "nitro", "--concept", "c1ccccc1", "--concept", "[Xe]", "--concept", "extractor:motif"]
    nitro, benzene, xenon, *motifs = cli.json("probe", "m.gcbm", "--dataset", assay, *asked)["concepts"]
    assert (
        nitro["nodes"] == 90
        and nitro["score"] > 0.9 > benzene["score"]
        and xenon["score"] is None
        and len(motifs) == 10
    )
    fitted("rule").save("r.gcbm")
    assert "no network" in cli.error("probe", "r.gcbm", "--dataset", assay, "--concept", "nitro")


def test_extractor_concepts_as_masks():
    masks = extractor_masks(SMILES, "motif", most=60, shapes=["group"])
    nitro = next(mask for name, mask in masks.items() if name.endswith(". nitro"))
    assert np.array_equal(nitro, smarts_mask("[N+](=O)[O-]", as_graphs(SMILES)))


@needs_shared
def test_smarts_apply_to_tu_sets_with_named_elements():
    graphs = load_dataset(SHARED / "tu/MUTAG.zip").graphs
    assert len(np.unique(graphs.graph_of_node[smarts_mask("nitro", graphs)])) == 188, (
        "MUTAG is a set of nitro compounds"
    )
