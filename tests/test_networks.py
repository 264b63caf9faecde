import copy

import networkx as nx
import numpy as np
import pytest
import torch
from conftest import LABELS, SMILES, random_graphs
from scipy import sparse

from gcbm_toolkit import GCBMClassifier, GCBMError, RowNorm, as_graphs, import_dgl, registry
from gcbm_toolkit.core.config import TrainConfig, resolve
from gcbm_toolkit.nn.augment import thinned
from gcbm_toolkit.nn.backbone import Encoder
from gcbm_toolkit.nn.batch import Batch, Placement
from gcbm_toolkit.nn.engine import Operator, dgl_fault
from gcbm_toolkit.nn.gin import GINLayer
from gcbm_toolkit.nn.inputs import NodeInputs
from gcbm_toolkit.nn.network import Examples
from gcbm_toolkit.nn.optimiser import Adam, OneCycle, Plateau
from gcbm_toolkit.nn.pooled_heads import Readout
from gcbm_toolkit.nn.training import Problem, train

CPU = torch.device("cpu")
needs_dgl = pytest.mark.skipif(bool(dgl_fault(CPU)), reason="DGL is not installed")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
# In a clique, many neighbours share one row.
GRAPHS = random_graphs(0, 20, labels="ab") + random_graphs(1, 6, labels="a", density=1, most=40)


def batch_of(graphs, engine, fold, reads_degrees=False, device=CPU):
    graphs = as_graphs(graphs)
    return Batch(
        graphs, NodeInputs.fit(graphs, False), 3, Placement(engine, device, torch.float64), fold, reads_degrees
    )


def outputs_and_gradients(name, engine, fold, device=CPU):
    torch.manual_seed(0)
    backbone = registry.backbones.get(name)()
    encoder = Encoder(backbone, 2, 8, 3).double().to(device)
    batch = batch_of(GRAPHS, engine, fold, backbone.reads_degrees, device)
    pooled = torch.cat([hop.pool(states) for hop, states in zip(batch.hops, encoder(batch), strict=True)], dim=1)
    pooled.sin().sum().backward()
    parts = [pooled.detach(), *(weight.grad for weight in encoder.parameters()), *encoder.buffers()]
    return torch.cat([part.flatten() for part in parts]).cpu().numpy()


@pytest.mark.parametrize("name", ["gin", "gcn", "sage"])
@pytest.mark.parametrize(
    ("engine", "fold"),
    [
        pytest.param("dgl", "never", marks=needs_dgl),
        pytest.param("dgl", "always", marks=needs_dgl),
        ("torch", "always"),
    ],
)
def test_engines_and_folding_give_the_same_outputs_and_gradients(name, engine, fold):
    assert outputs_and_gradients(name, engine, fold) == pytest.approx(
        outputs_and_gradients(name, "torch", "never"), abs=1e-6
    )


@needs_cuda
@pytest.mark.parametrize("name", ["gin", "gcn", "sage"])
def test_cuda_equals_the_cpu(name):
    on_gpu = outputs_and_gradients(name, "torch", "always", torch.device("cuda"))
    assert on_gpu == pytest.approx(outputs_and_gradients(name, "torch", "never"), abs=1e-6)


@needs_cuda
@pytest.mark.parametrize("preset", ["gcbm", "faithful", "gnn"])
def test_a_model_trained_on_cuda_predicts_alike_on_the_cpu(preset):
    model = GCBMClassifier(preset, epochs=20, device="cuda").fit(SMILES, LABELS)
    on_gpu = model.predict_proba(SMILES)
    assert model.set_params(device="cpu").predict_proba(SMILES) == pytest.approx(on_gpu, abs=1e-6)


def test_aggregate_is_the_adjacency_product():
    union = nx.disjoint_union_all(GRAPHS)
    states = torch.rand(len(union), 3, dtype=torch.float64)
    assert batch_of(GRAPHS, "torch", "never").hops[0].aggregate(states).numpy() == pytest.approx(
        nx.to_numpy_array(union) @ states.numpy()
    )


@needs_dgl
def test_gcn_layer_equals_dgl_graph_conv_with_self_loops():
    dgl, hop = import_dgl(), batch_of(GRAPHS, "dgl", "never").hops[0]
    layer, states = registry.backbones.get("gcn")().layer(4).double(), torch.rand(hop.n_rows, 4, dtype=torch.float64)
    stock = dgl.nn.GraphConv(4, 4, weight=False, bias=False)(dgl.add_self_loop(hop.graph), states)
    assert torch.allclose(layer(hop, states), layer.norm(hop, layer.linear(stock)).relu(), atol=1e-5)


@pytest.mark.parametrize("fold", ["never", "always"])
def test_the_fused_gin_layer_has_the_outputs_and_gradients_of_the_plain_one(fold, monkeypatch):
    fused = outputs_and_gradients("gin", "torch", fold)
    monkeypatch.delattr(GINLayer, "fused_with_residual")
    assert fused == pytest.approx(outputs_and_gradients("gin", "torch", fold), rel=1e-9, abs=1e-9)


def test_row_norm_equals_batch_norm():
    hop = batch_of(GRAPHS, "torch", "never").hops[0]
    states = torch.rand(hop.n_rows, 4, dtype=torch.float64, requires_grad=True)
    ours, theirs = RowNorm(4).double()(hop, states), torch.nn.BatchNorm1d(4).double()(states)
    assert torch.allclose(ours, theirs)
    assert torch.allclose(*(torch.autograd.grad(output.sin().sum(), states)[0] for output in (ours, theirs)))


def test_row_norm_has_the_numerical_gradient_on_folded_rows():
    hop, norm = batch_of(GRAPHS[:3], "torch", "always").hops[0], RowNorm(2).double()
    inputs = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in [(hop.n_rows, 2), 2, 2]]

    def normalised(states, weight, bias):
        return torch.func.functional_call(norm, {"weight": weight, "bias": bias}, (hop, states))

    assert len(hop.shares.unique()) > 1 and torch.autograd.gradcheck(normalised, inputs)


def test_a_feature_that_never_varied_is_not_blown_up():
    hop, norm = batch_of(GRAPHS, "torch", "never").hops[0], RowNorm(1).double()
    norm.momentum = 1
    norm(hop, torch.full((hop.n_rows, 1), 3.0, dtype=torch.float64))
    assert norm.eval()(hop, torch.tensor([[3.25]])).item() == pytest.approx(0.25)


def test_a_one_batch_fit_is_judged_by_that_batchs_statistics():
    graphs, classes = as_graphs(SMILES), np.repeat([1, 0], 30)
    examples = Examples(graphs, classes, np.ones(60), np.empty((60, 0)))
    config = resolve({"preset": "gnn", "epochs": 2, "train.lr": 1e-9, "network.dropout": 0})
    network = train(config, [Problem([], 2, examples, None)], "cpu")[0].network
    batch = network.batch(graphs, Placement("torch", CPU))
    assert torch.allclose(network.outputs(batch), network.train().outputs(batch), atol=1e-4)


def test_dropout_drops_its_share_and_other_features_at_each_step():
    torch.manual_seed(0)
    readout, batch = Readout(resolve({"height": 3})).double(), batch_of(GRAPHS, "torch", "never")
    states = [torch.randn(hop.n_rows, 64, dtype=torch.float64) for hop in batch.hops]
    whole = readout.norm(batch, batch.pool_layers(states))
    factors = torch.stack([readout(batch, states) / whole for _ in range(200)]).round(decimals=6)
    assert factors.unique().tolist() == [0, 1.25]
    dropped = (factors == 0).double()
    assert dropped.mean().item() == pytest.approx(0.2, abs=0.01) and dropped.mean(0).std() < 0.035
    assert (dropped[1:] * dropped[:-1]).mean().item() == pytest.approx(0.2**2, abs=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_a_folded_row_is_a_networkx_colour(seed):
    graphs = random_graphs(seed, 6, labels="ab", most=7)
    hashes = nx.weisfeiler_lehman_subgraph_hashes(nx.disjoint_union_all(graphs), node_attr="label", iterations=3)
    for layer, hop in enumerate(batch_of(graphs, "torch", "always").hops):
        colours = [hashes[node][layer] for node in range(len(hashes))]
        assert hop.n_rows == len(set(colours)) == len(set(zip(colours, hop.row_of_node, strict=True)))


def test_folding_happens_only_where_it_pays():
    assert [hop.n_rows for hop in batch_of([nx.cycle_graph(9)] * 5, "torch", "auto").hops] == [1, 1, 1]
    assert (
        not batch_of(random_graphs(0, labels="abcdefghijklmnopqrstuvwxyz", density=0.6), "torch", "auto").hops[0].folded
    )


def test_the_displayed_rule_is_the_networks_own_head(fitted):
    task = fitted("gcbm").model_.task()
    network, graphs = task.scorer.network, as_graphs(SMILES)
    with torch.no_grad():
        batch = network.batch(graphs, Placement("torch", CPU))
        weights, bias = network.rule(zero_below=0)
        assert network.outputs(batch).numpy() @ weights.T + bias == pytest.approx(
            network.logits(batch).numpy(), abs=1e-3
        )
    assert not np.allclose(network.level_weights.detach(), 1)


def test_layer_k_alone_predicts_the_concepts_of_height_k(fitted):
    scorer, graphs = copy.deepcopy(fitted("gcbm").model_.task().scorer), as_graphs(SMILES)
    before = scorer.predict(graphs)
    scorer.network.encoder.layers[1].second.weight.data += 1
    assert (~np.isclose(scorer.predict(graphs), before)).any(axis=0).tolist() == [c.level == 2 for c in scorer.concepts]


def test_l1_makes_the_rule_sparser():
    def active(strength):
        model = GCBMClassifier(
            "gcbm", height=2, epochs=60, patience=0, settings={"train.lambda_r": strength, "train.average": 0}
        )
        return len(model.fit(SMILES, LABELS).rule().to_json())

    assert active(0.05) < 0.7 * active(0)


def test_patience():
    def epochs(patience):
        model = GCBMClassifier("gnn", height=1, epochs=40, patience=patience).fit(SMILES, [0, 1] * 30)
        return model.model_.task().facts["epochs_run"]

    assert epochs(2) < epochs(0) == 40


@pytest.mark.parametrize("scheme", ["joint", "sequential", "independent"])
def test_each_training_scheme_learns(scheme):
    model = GCBMClassifier("gcbm", height=2, concepts=8, epochs=60, settings={"train.scheme": scheme})
    assert model.fit(SMILES, LABELS).score(SMILES, LABELS) > 0.9


@pytest.mark.parametrize("backbone", ["gin", "gcn"])
def test_faithful_network_counts_and_locates(backbone):
    model = GCBMClassifier("faithful", backbone=backbone, height=2, max_concepts=6, settings={"train.batch_size": 20})
    explanation = model.fit(SMILES, LABELS).explain(SMILES)
    assert explanation.audit()["agreement"] == 1 and explanation.audit()["concept_r2"] > 0.95
    scorer = explanation.task.bottleneck
    truth = scorer.extraction.anchored(explanation.graphs, scorer.concepts).toarray() > 0
    assert (scorer.located(explanation.graphs) & truth).sum() > 0.95 * truth.sum()


@pytest.mark.parametrize("batch_size", [1, 53])
def test_batches_of_one_graph_and_graphs_without_edges(batch_size):
    model = GCBMClassifier("gcbm", height=1, epochs=2, settings={"train.batch_size": batch_size})
    assert np.isfinite(model.fit([*SMILES[:-1], "[Na+]"], LABELS).predict_proba(["C", "[Xe]"])).all()


def test_a_set_without_any_edge_trains():
    graphs = [nx.empty_graph(size) for size in [1, 2] * 5 + [6, 7] * 5]
    assert GCBMClassifier("gnn", epochs=40).fit(graphs, [0] * 10 + [1] * 10).predict(graphs[9:11]).tolist() == [0, 1]


def test_fitting_leaves_the_random_state_and_threads_alone():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    GCBMClassifier("gcbm", epochs=1).fit(SMILES, LABELS)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()


def test_thinned_cliques_are_smaller_cliques_labelled_by_their_new_degree():
    cliques = as_graphs([nx.complete_graph(size) for size in [1, 12] * 30])
    copies = thinned(cliques, np.random.default_rng(0))
    assert len(copies) == 60 and copies.sizes.min() == 1 and copies.n_nodes < cliques.n_nodes
    assert copies.fingerprint == as_graphs([nx.complete_graph(size) for size in copies.sizes]).fingerprint


def test_divergence_is_named():
    with pytest.raises(GCBMError, match="diverged"):
        GCBMClassifier("gcbm", epochs=20, settings={"train.lr": 1e30}).fit(SMILES, LABELS)


@pytest.mark.parametrize("engine", [pytest.param("dgl", marks=needs_dgl), "torch"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("most", [1, 4, 500], ids=["no edges", "small counts", "large counts"])
def test_an_operator_and_its_gradient_equal_the_dense_product(engine, device, most):
    if engine == "dgl" and (fault := dgl_fault(torch.device(device))):
        pytest.skip(fault)
    random = np.random.default_rng(0)
    counts = random.integers(0, most, (7, 12)) * (random.random((7, 12)) < 0.4)
    states, gradient = random.normal(size=(12, 5)), random.normal(size=(7, 5))
    operator = Operator(sparse.csr_array(counts), engine, torch.device(device), torch.float64)
    inputs = torch.tensor(states, device=device, requires_grad=True)
    outputs = operator(inputs)
    outputs.backward(torch.tensor(gradient, device=device))
    assert outputs.detach().cpu().numpy() == pytest.approx(counts @ states)
    assert inputs.grad.cpu().numpy() == pytest.approx(counts.T @ gradient)


@pytest.mark.parametrize("engine", [pytest.param("dgl", marks=needs_dgl), "torch"])
@pytest.mark.parametrize("width", [30_000, 1], ids=["DGL cuts it into blocks", "one colour"])
def test_an_operator_takes_high_degrees_and_repeated_columns_in_any_order(engine, width):
    random = np.random.default_rng(0)
    columns, states = random.integers(0, width, (40, 6000)), random.integers(-9, 9, (width, 2, 32)).astype(np.float32)
    matrix = sparse.csr_array((np.ones(columns.size), columns.ravel(), np.arange(41) * 6000), (40, width))
    operator = Operator(matrix, engine, CPU, torch.float32)
    assert np.array_equal(operator(torch.tensor(states)), states[columns].sum(axis=1))
    assert np.array_equal(operator.transposed(torch.ones(40, 64))[:, 5], np.bincount(columns.ravel(), minlength=width))


def test_graphs_with_thousands_of_nodes_train():
    graphs = [make(size) for make in (nx.cycle_graph, nx.star_graph) for size in range(3000, 3006)]
    for fold in ("always", "never"):
        model = GCBMClassifier("gnn", height=2, epochs=10, settings={"network.fold": fold})
        assert model.fit(graphs, [0] * 6 + [1] * 6).score(graphs, [0] * 6 + [1] * 6) == 1


def test_adam_takes_the_steps_of_torchs_own():
    torch.manual_seed(0)
    ours = torch.nn.Linear(5, 3)
    ours.frozen = torch.nn.Parameter(torch.ones(2), requires_grad=False)
    theirs, inputs = copy.deepcopy(ours), torch.randn(20, 5)
    optimiser, reference = Adam(ours.parameters(), 0.1, 0.5), torch.optim.Adam(theirs.parameters(), weight_decay=0.1)
    for lr in (0.1, 0.1, 0.03, 0.01):
        optimiser.step(ours(inputs).square().sum(), [lr])
        reference.zero_grad()
        theirs(inputs).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.param_groups[0]["lr"] = lr
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def idle_optimiser():
    return torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.01)


@pytest.mark.parametrize("steps", [20, 333])
def test_one_cycle_gives_torchs_rates(steps):
    ours = OneCycle(0.01, steps)
    theirs = torch.optim.lr_scheduler.OneCycleLR(idle_optimiser(), 0.01, steps, pct_start=0.15, cycle_momentum=False)
    for _ in range(steps):
        assert ours.lr == pytest.approx(theirs.get_last_lr()[0], rel=1e-12)
        ours.end_step()
        theirs.optimizer.step()
        theirs.step()


@pytest.mark.parametrize(("patience", "cooldown"), [(0, 0), (3, 0), (2, 4)])
def test_plateau_gives_torchs_rates(patience, cooldown):
    ours = Plateau(TrainConfig(lr=0.01, lr_factor=0.4, lr_patience=patience, lr_cooldown=cooldown))
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(
        idle_optimiser(), factor=0.4, patience=patience, cooldown=cooldown, threshold=0.1, min_lr=1e-6
    )
    for loss in np.random.default_rng(0).uniform(1, 2, 150) / np.arange(1, 151) ** 0.5:
        ours.end_epoch(loss)
        theirs.step(loss)
        assert ours.lr == pytest.approx(theirs.get_last_lr()[0])
    assert ours.lr < 0.001
