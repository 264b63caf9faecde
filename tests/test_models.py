import csv
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import INPUTS, LABELS, ROOT, SMILES, TINY, random_graphs
from rdkit import Chem
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

from gcbm_toolkit import ConceptTransformer, GCBMClassifier, GCBMError, as_graphs, import_dgl, load_dataset, load_model
from gcbm_toolkit.core.presets import PRESETS
from gcbm_toolkit.data import molecule_files


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_every_preset_reloads_and_predicts_identically_in_another_process(fitted, tmp_path):
    for preset in PRESETS:
        fitted(preset).save(tmp_path / f"{preset}.gcbm")
    script = (
        "import json, sys, gcbm_toolkit as g; presets, smiles = json.load(sys.stdin);"
        "print(json.dumps([g.load_model(p + '.gcbm').predict_proba(smiles).tolist() for p in presets]))"
    )
    # Backwards, in a smaller batch and with the atoms in another order.
    others = [Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(text), 1, randomSeed=1)[0] for text in SMILES[::-3]]
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=json.dumps([list(PRESETS), others]),
        text=True,
        capture_output=True,
        check=True,
    )
    for preset, found in zip(PRESETS, json.loads(done.stdout), strict=True):
        assert np.array(found) == pytest.approx(fitted(preset).predict_proba(SMILES)[::-3], abs=1e-12), preset
        assert zipfile.ZipFile(tmp_path / f"{preset}.gcbm").namelist() == ["model.json", "arrays.safetensors"]


@pytest.mark.parametrize("path", sorted((ROOT / "tests/models").glob("*.gcbm")), ids=lambda path: path.name)
def test_models_saved_by_earlier_releases_still_predict_the_same(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    model = load_model(path)
    assert model.predict_proba(list(expected)) == pytest.approx(np.array(list(expected.values())), abs=1e-6)
    if model.model_.config.model == "bottleneck":
        assert all(concept["description"] for concept in model.explain(list(expected)).to_json()["concepts"])


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        values = json.loads(old.read("model.json"))
        change(values)
        new.writestr("model.json", json.dumps(values))
        new.writestr("arrays.safetensors", old.read("arrays.safetensors"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda values: values.update(format=99), "newer"),
        (lambda values: values["config"].update(backbone="os:system"), "backbone 'os:system', which is not installed"),
        (lambda values: values["tasks"][0]["scorer"]["concepts"].pop(), "damaged"),
        (lambda values: values.pop("tasks"), "damaged"),
    ],
)
def test_unusable_model_files(change, cause, fitted, cli):
    fitted("rule").save("good.gcbm")
    rewritten("good.gcbm", "bad.gcbm", change)
    assert cause in cli.error("explain", "bad.gcbm")


def test_cut_flipped_and_missing_model_files(fitted, cli, tmp_path):
    fitted("rule").save("good.gcbm")
    content = (tmp_path / "good.gcbm").read_bytes()
    for damaged in (content[:-40], content[:500] + bytes([content[500] ^ 1]) + content[501:], b""):
        (tmp_path / "bad.gcbm").write_bytes(damaged)
        assert "damaged" in cli.error("explain", "bad.gcbm")
    assert "no model file" in cli.error("explain", "nowhere.gcbm")


def test_a_full_disk_leaves_the_earlier_model_whole(fitted, tmp_path, monkeypatch):
    fitted("rule").save("out/m.gcbm")
    before, other = (tmp_path / "out/m.gcbm").read_bytes(), fitted("forest")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(GCBMError, match="No space left"):
        other.save("out/m.gcbm")
    assert [file.read_bytes() for file in (tmp_path / "out").iterdir()] == [before]


@pytest.mark.parametrize("preset", ["gcbm", "rule"])
def test_the_estimator_and_the_command_line_agree(preset, cli, assay):
    cli("train", "--dataset", assay, "--preset", preset, *TINY, "--seed", 3, "--out", "m.gcbm")
    cli("predict", "m.gcbm", "--dataset", assay, "--out", "p.csv")
    model = GCBMClassifier(preset, height=2, concepts=8, epochs=3, seed=3).fit(SMILES, LABELS)
    assert [float(row["p_toxic"]) for row in read_csv("p.csv")] == pytest.approx(
        model.predict_proba(SMILES)[:, 1], abs=1e-9
    )
    refitted = clone(load_model("m.gcbm")).fit(SMILES, LABELS)
    assert np.array_equal(refitted.predict_proba(SMILES), model.predict_proba(SMILES))


def test_scikit_learn_tools():
    y = np.array([10] * 30 + [9] * 30)
    small = GCBMClassifier("rule", height=1)
    assert cross_val_score(small, as_graphs(SMILES), y, cv=2, scoring="roc_auc").min() > 0.95
    search = GridSearchCV(small, {"max_concepts": [1, 3]}, cv=2).fit(pd.DataFrame({"smiles": SMILES}), y)
    search.best_estimator_.save("m.gcbm")
    assert load_model("m.gcbm").predict(SMILES).tolist() == y.tolist()
    pipeline = make_pipeline(
        ConceptTransformer(height=1, max_concepts=3).set_output(transform="pandas"), LogisticRegression()
    )
    assert clone(pipeline).fit(SMILES, y).score(SMILES, y) == 1
    assert pipeline.fit(SMILES, y)[-1].feature_names_in_[0].startswith("c1 ")


def test_probabilities_follow_classes_whose_text_order_differs():
    model = GCBMClassifier("rule", height=1).fit(SMILES, ["10"] * 30 + ["9"] * 30)
    assert model.classes_.tolist() == ["10", "9"] and model.predict_proba(SMILES[:1]).argmax() == 0


def test_every_graph_library_gives_the_same_graphs_and_is_left_unchanged():
    dgl, pyg = import_dgl(), pytest.importorskip("torch_geometric.data")
    graphs, as_dgl, as_pyg = random_graphs(0, labels="012", edge_labels="01"), [], []
    for graph in graphs:
        nodes = torch.tensor([int(label) for _, label in graph.nodes(data="label")])
        edges = torch.tensor(
            [(a, b, int(label)) for a, b, label in graph.edges(data="label")], dtype=torch.long
        ).reshape(-1, 3)
        as_dgl.append(dgl.graph((edges[:, 0], edges[:, 1]), num_nodes=len(nodes)))
        as_dgl[-1].ndata["label"], as_dgl[-1].edata["label"] = nodes, edges[:, 2]
        as_pyg.append(pyg.Data(x=torch.eye(3)[nodes], edge_index=edges[:, :2].T, edge_attr=torch.eye(2)[edges[:, 2]]))
    before = repr(as_dgl + as_pyg)
    assert as_graphs(as_dgl).fingerprint == as_graphs(as_pyg).fingerprint == as_graphs(graphs).fingerprint
    assert repr(as_dgl + as_pyg) == before
    molecules = [Chem.AddHs(Chem.MolFromSmiles(text)) for text in SMILES]
    packed = [molecule.ToBinary() for molecule in molecules]
    assert as_graphs(molecules).fingerprint == as_graphs(SMILES).fingerprint
    assert [molecule.ToBinary() for molecule in molecules] == packed


def test_wrong_input_is_named(fitted):
    with pytest.raises(GCBMError, match=r"item 1 \(not a valid SMILES\)"):
        fitted("rule").predict(["CCO", "C1CC"])
    with pytest.raises(GCBMError, match="trained on molecules"):
        fitted("rule").predict(random_graphs(0))
    with pytest.raises(GCBMError, match="60 graphs, but got 2"):
        GCBMClassifier().fit(SMILES, [0, 1])


def test_several_tasks_make_one_model_equal_to_the_single_ones(cli):
    path, flags = INPUTS / "table-sparse-tasks/assay.csv", ["--preset", "rule", "--jobs", 1]
    both = ["--dataset", path, "--label", "NR-AR", "--label", "SR-p53", *flags]
    cli("train", *both, "--out", "m.gcbm")
    cli("predict", "m.gcbm", "--dataset", path, "--out", "p.csv")
    alone = GCBMClassifier("rule").fit(load_dataset(path, "SR-p53"))
    rows = read_csv("p.csv")
    assert [float(row["p_SR-p53_1"]) for row in rows] == pytest.approx(
        alone.predict_proba([row["smiles"] for row in rows])[:, 1], abs=1e-6
    )
    assert list(cli.json("run", *both, "--folds", 2)["tasks"]) == ["NR-AR", "SR-p53"]
    assert [task["task"] for task in cli.json("explain", "m.gcbm")["tasks"]] == ["NR-AR", "SR-p53"]
    assert "--task" in cli.error("explain", "m.gcbm", "--out", "r.html")


def test_predict_streams_in_order_over_workers_and_keeps_formulas_as_text(fitted, cli, tmp_path, monkeypatch):
    fitted("rule").save("m.gcbm")
    names = ["=cmd()", "@SUM(A1)", "-1.5", "+x", "\t=1"] * 12
    rows = [
        f"{name},{smiles if n % 7 else 'oops'},x" for n, (name, smiles) in enumerate(zip(names, SMILES, strict=True))
    ]
    (tmp_path / "in.csv").write_text("\n".join(["=name,smiles,prediction", *rows]))
    cli("predict", "m.gcbm", "--dataset", "in.csv", "--out", "whole.csv")
    monkeypatch.setattr(molecule_files, "PART_ROWS", 1)
    assert cli.json("predict", "m.gcbm", "--dataset", "in.csv", "--out", "parts.csv", "--jobs", 2)["errors"] == 9
    found = read_csv("parts.csv")
    assert found == read_csv("whole.csv")
    assert [row["'=name"] for row in found[:5]] == ["'=cmd()", "'@SUM(A1)", "-1.5", "'+x", "'\t=1"]
    assert {row["input_prediction"] for row in found} == {"x"}
    assert "--force" in cli.error("predict", "m.gcbm", "--dataset", "in.csv", "--out", "parts.csv")


def test_the_model_remembers_to_keep_the_largest_fragment(cli, assay):
    cli("train", "--dataset", assay, "--preset", "rule", "--largest-fragment", "--out", "m.gcbm")
    assert load_model("m.gcbm").predict(["CCCCCCCCO.C[N+](=O)[O-]"]).tolist() == ["safe"]
