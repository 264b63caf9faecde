import csv
import json
import tomllib
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from conftest import INPUTS, LABELS, SHARED, SMILES, TINY, needs_shared, random_graphs
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from scipy import sparse
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold

from gcbm_toolkit import GCBMClassifier, GCBMError, as_graphs, load_dataset
from gcbm_toolkit.core.config import resolve
from gcbm_toolkit.core.dataset import Dataset, Task
from gcbm_toolkit.data.splits import Fold, make_folds
from gcbm_toolkit.experiments.crossval import cross_validate, fold_requests
from gcbm_toolkit.experiments.fits import Tables, run_fits
from gcbm_toolkit.experiments.jobs import Runner
from gcbm_toolkit.explain.audit import concept_r2
from gcbm_toolkit.model.baselines import morgan_counts
from gcbm_toolkit.model.fit import best_threshold
from gcbm_toolkit.model.storage import task_to_bundle


def dataset_of(graphs, classes):
    rows = np.arange(len(classes))
    return Dataset("toy", as_graphs(graphs), [Task("label", ["0", "1"], np.array(classes))], list(map(str, rows)), rows)


def whole_model(model, *_):
    return task_to_bundle(model)


def fit_of(dataset, config, protocol="leak-free"):
    requests = fold_requests(dataset, [config], [Fold(np.arange(10, 60), np.arange(10))], protocol)
    with Runner(1, "cpu") as runner:
        bundle = run_fits(Tables(dataset.graphs), requests, whole_model, runner)[0]()
    return bundle.values, {name: array.tobytes() for name, array in bundle.arrays.items()}


CHANGED = ["C[Se]CBr", "OB(O)c1ccccc1", *("C" * n + "I" for n in range(1, 9))]


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "gcbm-e"},
        {"preset": "gcbm", "embedder": "glove"},
        {"preset": "gcbm", "embedder": "word2vec", "selector": "random"},
        {"preset": "faithful"},
        {"preset": "rule", "decision.calibrate": True, "decision.threshold": "mcc"},
        {"preset": "gnn"},
        {"preset": "forest"},
        {"preset": "wl-svm"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_changing_held_out_graphs_and_classes_changes_nothing_fitted(settings):
    config, classes = resolve({"height": 2, "epochs": 4, "max_concepts": 10, **settings}), [1] * 30 + [0] * 30
    original = fit_of(dataset_of(SMILES, classes), config)
    assert fit_of(dataset_of(CHANGED + SMILES[10:], [0] * 10 + classes[10:]), config) == original


def test_that_comparison_does_see_the_optimistic_protocol_leak():
    config, classes = resolve({"preset": "gcbm", "height": 2, "epochs": 4}), [1] * 30 + [0] * 30
    original = fit_of(dataset_of(SMILES, classes), config, "optimistic")
    assert fit_of(dataset_of(SMILES, [0] * 10 + classes[10:]), config, "optimistic") != original


@pytest.mark.parametrize("preset", ["gcbm", "rule"])
def test_shuffled_classes_give_chance(preset):
    dataset = dataset_of(random_graphs(0, 300), np.random.default_rng(0).permutation([0, 1] * 150))
    with Runner(1) as runner:
        outcome = cross_validate(
            dataset, resolve({"preset": preset, "epochs": 15, "height": 2}), make_folds(dataset, folds=4), runner
        )
    assert np.mean([fold["accuracy"] for fold in outcome.fold_metrics()]) == pytest.approx(0.5, abs=0.09)


def test_run_reports_what_scikit_learn_computes_from_its_predictions(cli, tmp_path):
    result = cli(
        "run",
        "--preset",
        "rule",
        "--max-concepts",
        4,
        "--height",
        1,
        "--folds",
        2,
        "--jobs",
        1,
        "--out",
        "out",
        "--json",
    )
    document = json.loads(result.stdout)
    assert "CHEMBL2321810" in result.stderr and document["dataset"]["graphs"] == 1017
    rows = list(csv.DictReader((tmp_path / "out/predictions.csv").open()))
    assert [int(row["row"]) for row in rows] == list(range(1017))
    for name, metric, column in [
        ("accuracy", metrics.accuracy_score, "prediction"),
        ("mcc", metrics.matthews_corrcoef, "prediction"),
        ("balanced_accuracy", metrics.balanced_accuracy_score, "prediction"),
        ("roc_auc", metrics.roc_auc_score, "p_active"),
        ("pr_auc", metrics.average_precision_score, "p_active"),
    ]:
        values = []
        for fold in ([row for row in rows if row["fold"] == number] for number in "12"):
            said = [row[column] == "active" if column == "prediction" else float(row[column]) for row in fold]
            values.append(metric([row["label"] == "active" for row in fold], said))
        assert document["metrics"][name] == pytest.approx({"mean": np.mean(values), "std": np.std(values)})
    assert {concept["stability"] for concept in document["tasks"]["label"]["concepts"]} <= {0.5, 1.0}
    assert (
        resolve(tomllib.loads((tmp_path / "out/config.toml").read_text())).model_dump(mode="json") == document["config"]
    )
    assert "--force" in cli.error("run", "--out", "out")


def test_concept_r2_is_the_variance_weighted_r2():
    truth, noise = np.random.default_rng(0).normal(size=(2, 30, 4)) * [1, 2, 3, 4]
    assert concept_r2(truth + noise / 3, truth) == pytest.approx(
        metrics.r2_score(truth, truth + noise / 3, multioutput="variance_weighted")
    )


def test_optimistic_and_low_agreement_are_said(cli, assay):
    result = cli("run", "--dataset", assay, "--preset", "gcbm", "--folds", 2, "--protocol", "optimistic", *TINY)
    assert "Optimistic protocol" in result.stdout and "Strongest concepts for label = toxic" in result.stdout
    result = cli(
        "run", "--preset", "gcbm", "--folds", 2, "--height", 2, "--epochs", 8, "--jobs", 1, "--set", "train.lambda_c=0"
    )
    assert "Agreement is low" in result.stderr and "--preset faithful" in result.stderr


def test_folds_of_a_tu_set_are_scikit_learns():
    dataset = load_dataset(INPUTS / "tu-signed-classes/TOY")
    expected = StratifiedKFold(3, shuffle=True, random_state=7).split(dataset.labels, dataset.labels)
    assert [fold.test.tolist() for fold in make_folds(dataset, folds=3, seed=7)] == [
        test.tolist() for _, test in expected
    ]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("how", [{"folds": 4}, {"test_size": 0.4}, {"split": "scaffold", "folds": 2}])
def test_copies_of_a_molecule_stay_together(seed, how):
    for fold in make_folds(load_dataset(INPUTS / "table-repeated-compounds/assay.csv"), seed=seed, **how):
        assert all((first in fold.test) == (second in fold.test) for first, second in [(0, 12), (1, 13), (14, 15)])


def test_scaffolds_stay_on_one_side(assay):
    scaffolds = np.array([MurckoScaffoldSmiles(text) for text in SMILES])
    folds = make_folds(load_dataset(assay), "scaffold", 3)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(60))
    for fold in folds + make_folds(load_dataset(assay), "scaffold", test_size=0.2):
        assert not set(scaffolds[fold.train]) & set(scaffolds[fold.test])


def test_split_columns_and_fold_files(assay, tmp_path):
    dataset = load_dataset(assay)
    (fold,) = make_folds(replace(dataset, columns={"Set": ["Train", "valid ", "TEST"] * 20}), "column:set")
    assert (fold.test.tolist(), fold.validation.tolist(), len(fold.train)) == (
        list(range(2, 60, 3)),
        list(range(1, 60, 3)),
        40,
    )
    assert len(make_folds(replace(dataset, columns={"fold": ["1", "2", "3.0", "3"] * 15}), "column:fold")) == 3
    with pytest.raises(GCBMError, match="tset"):
        make_folds(replace(dataset, columns={"s": ["train", "test", "tset"] * 20}), "column:s")

    # Positions count the file's rows, so a skipped row shifts nothing.
    assay.write_text(assay.read_text().replace("m1,Cc1", "m1,Xx1"))
    (tmp_path / "f.json").write_text(
        json.dumps([{"test": [0, 1, 2], "model_selection": [{"train": [3, 40], "validation": [59]}]}])
    )
    dataset = load_dataset(assay)
    assert [dataset.ids[row] for row in make_folds(dataset, "f.json")[0].test] == ["m0", "m2"]
    for broken, cause in [
        ([{"test": [60]}], "outside"),
        ([{"test": [2], "train": [2, 3]}], "both"),
        ({"a": 1}, "not a JSON list"),
    ]:
        (tmp_path / "f.json").write_text(json.dumps(broken))
        with pytest.raises(GCBMError, match=cause):
            make_folds(dataset, "f.json")


@needs_shared
def test_published_folds_and_the_mutag_floor(cli):
    folds = make_folds(load_dataset(SHARED / "tu/PROTEINS.zip"), str(SHARED / "splits/PROTEINS_splits.json.gz"))
    assert (len(folds), len(folds[0].train), len(folds[0].validation), len(folds[0].test)) == (10, 1001, 101, 112)
    assert (
        cli.json("run", "--dataset", SHARED / "tu/MUTAG.zip", "--preset", "rule", "--jobs", 1)["metrics"]["accuracy"][
            "mean"
        ]
        > 0.84
    )


def test_the_stored_forest_predicts_as_scikit_learns(fitted):
    features = morgan_counts(as_graphs(SMILES))
    expected = (
        RandomForestClassifier(200, random_state=0).fit(sparse.csr_array(features), LABELS).predict_proba(features)
    )
    assert fitted("forest").predict_proba(SMILES) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("preset", ["forest", "wl-svm", "rule"])
def test_three_classes_of_unlabelled_graphs(preset):
    def graphs(sizes):
        return [make(size) for make in (nx.cycle_graph, nx.star_graph, nx.complete_graph) for size in sizes]

    model = GCBMClassifier(preset).fit(graphs([4, 5, 6, 7] * 4), np.repeat(["ring", "star", "clique"], 16))
    assert model.predict(graphs([6])).tolist() == ["ring", "star", "clique"]


@pytest.mark.parametrize(
    ("name", "metric"), [("mcc", metrics.matthews_corrcoef), ("balanced_accuracy", metrics.balanced_accuracy_score)]
)
def test_best_threshold_equals_brute_force(name, metric):
    random = np.random.default_rng(0)
    chances = random.random(80).round(2)
    truth = random.random(80) < chances**3
    assert metric(truth, chances >= best_threshold(chances, truth, name)) == max(
        metric(truth, chances >= cut) for cut in np.unique(chances)[1:]
    )


def test_class_weights_calibration_and_threshold_on_rare_positives():
    data = load_dataset("CHEMBL2321810")
    y = data.labels == "active"
    rows = np.flatnonzero(~y | (np.arange(len(y)) % 7 == 0))
    graphs, y = data.graphs[rows], y[rows]

    def fit(**decision):
        return GCBMClassifier("rule", height=1, max_concepts=4, settings={"decision": decision}).fit(graphs, y)

    assert fit(class_weight="balanced").predict_proba(graphs)[:, 1].mean() > 2 * y.mean()
    assert fit(class_weight="balanced", calibrate=True).predict_proba(graphs)[:, 1].mean() == pytest.approx(
        y.mean(), abs=0.04
    )
    assert fit(threshold="balanced_accuracy").predict(graphs)[y].mean() > fit().predict(graphs)[y].mean() + 0.2
