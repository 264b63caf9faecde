import runpy

import numpy as np
import pytest
from conftest import INPUTS, LABELS, ROOT, SMILES
from rdkit import Chem

from gcbm_toolkit import GCBMClassifier, GCBMError, load_dataset, load_model
from gcbm_toolkit.explain.intervene import weight_change

BOTTLENECKS = ["gcbm-e", "gcbm", "faithful", "rule"]


@pytest.mark.parametrize("preset", BOTTLENECKS)
def test_contributions_and_bias_add_up_to_the_logits(preset, fitted, cli, assay):
    fitted(preset).save("m.gcbm")
    document, chances = cli.json("explain", "m.gcbm", "--dataset", assay), fitted(preset).predict_proba(SMILES)
    weights = {concept["id"]: concept["weights"] for concept in document["concepts"]}
    for graph, smiles, chance in zip(document["graphs"], SMILES, chances[:, 1], strict=True):
        for name, logit in graph["logits"].items():
            assert graph["bias"][name] + sum(part[name] for part in graph["contributions"].values()) == pytest.approx(
                logit
            )
            assert all(
                part[name] == pytest.approx(weights[c][name] * graph["concepts"][c]["score"])
                for c, part in graph["contributions"].items()
            )
        assert 1 / (1 + np.exp(graph["logits"]["safe"] - graph["logits"]["toxic"])) == pytest.approx(chance)
        assert len(graph["node_scores"]) == Chem.MolFromSmiles(smiles).GetNumAtoms()


def test_node_scores_point_at_the_cause_and_add_up():
    explanation = GCBMClassifier("rule").fit(SMILES, LABELS).explain(["CCc1ccc(cc1)[N+](=O)[O-]", "CCO"])
    scores, bias = explanation.node_scores[0], explanation.task.rule.bias
    assert scores.argmax() >= 8 and scores[:7].max() < 0.1 * scores.max()
    assert scores.sum() + bias[1] - bias[0] == pytest.approx(explanation.logits[0, 1] - explanation.logits[0, 0])


def test_key_subgraphs_are_the_union_of_the_top_concepts(fitted):
    explanation = fitted("gcbm").explain(["O=[N+]([O-])CCCCCC", "CCCCO"])
    assert [np.flatnonzero(mask).tolist() for mask in explanation.key_subgraphs(2)] == [[0, 1, 2], []]


def test_frames_and_notebook_views_escape_names():
    model = GCBMClassifier("rule", height=1).fit(SMILES, ["<b>"] * 30 + ["x"] * 30)
    explanation = model.explain(SMILES[:2], ids=["<i>", "b"])
    assert "weight_<b>" in model.rule().to_frame() and set(explanation.to_frame()["graph"]) == {"<i>", "b"}
    assert "<b>" not in model.rule()._repr_html_() and "<i>" not in explanation._repr_html_()


def test_baselines_say_that_they_have_no_concepts(fitted):
    with pytest.raises(GCBMError, match="black-box"):
        fitted("forest").explain(SMILES)


def test_table_9():
    assert round(weight_change(0.51, 0.8426, 0.2), 4) == 0.4213
    assert round(weight_change(0.32, 0.7635, 0.2), 4) == 0.3405


@pytest.mark.parametrize("preset", BOTTLENECKS)
def test_true_and_given_scores_are_saved_with_the_model(preset, fitted, cli, assay):
    fitted(preset).save("m.gcbm")
    report = cli.json(
        "intervene", "m.gcbm", "--true-scores", "--score", "c2=0.25", "--dataset", assay, "--out", "n.gcbm"
    )
    before, after = fitted(preset).explain(SMILES), load_model("n.gcbm").explain(SMILES)
    assert np.array_equal(np.delete(after.scores, 1, axis=1), np.delete(before.true_scores, 1, axis=1))
    assert set(after.scores[:, 1]) == {0.25}
    right = [np.array(each.predictions) == LABELS for each in (before, after)]
    assert (report["corrections"], report["new_errors"]) == ((right[1] & ~right[0]).sum(), (right[0] & ~right[1]).sum())
    assert load_model("n.gcbm").edits_[0]["changes"] == report["changes"] and not load_model("m.gcbm").edits_


@pytest.mark.parametrize(("edit", "harmful"), [("--weight=c1=-50", True), ("--true-scores=c1", False)])
def test_a_harmful_edit_is_warned_of(edit, harmful, fitted, cli, assay):
    fitted("rule").save("m.gcbm")
    result = cli("intervene", "m.gcbm", edit, "--dataset", assay, "--out", "n.gcbm")
    assert ("more errors than it corrects" in result.stderr) == harmful


def test_setting_weights_and_what_if(fitted):
    model = fitted("rule")
    edited = model.intervene(weights={"c1": -9.0, "c2:safe": 0.5})
    weights = edited.model_.task().rule.weights
    assert weights[:, 0].tolist() == [9, -9] and weights[0, 1] == 0.5
    assert edited.predict(SMILES[:1]) != model.predict(SMILES[:1])
    assert model.explain(SMILES[:2]).what_if({"c1": [-50, 50]}).predictions == ["safe", "toxic"]
    with pytest.raises(GCBMError, match="no concept 'c999'"):
        model.intervene(weights={"c999": 1})


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GCBM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        data = load_dataset("CHEMBL2321810")
    return data, GCBMClassifier("rule", max_concepts=16, height=2).fit(data.take(np.arange(0, len(data), 2)))


def test_a_ban_removes_the_concept_refits_and_reports_on_new_graphs(series):
    data, model = series
    once = model.intervene(data, ban="c1")
    twice = once.intervene(data, ban="c2")
    assert not twice.model_.task().rule.weights[:, :2].any()
    report = once.edits_[0]["report"]
    assert report["seen_in_training"] == 0 and 450 < report["graphs"] <= 508
    assert report["accuracy_after"] > model.intervene(data, weights={"c1": 0}).edits_[0]["report"]["accuracy_after"]


def test_adjusting_gives_the_errors_the_papers_margin(series):
    data, model = series
    # Copies of one error land in both halves, so the mean over the fitting half is known.
    explanation = model.explain(data)
    row = next(
        r
        for r in range(len(data))
        if explanation.predictions[r] == "inactive" != data.labels[r] and explanation.scores[r].any()
    )
    concept = f"c{explanation.scores[row].argmax() + 1}"
    wrong = np.flatnonzero((explanation.scores == explanation.scores[row]).all(axis=1))[0]
    smiles = [data.column("smiles")[wrong] + ".[Xe]" * n for n in (1, 2, 3, 4)]
    start = model.explain(smiles)
    assert len({tuple(scores) for scores in start.scores}) == 1
    edited = model.intervene(smiles, ["active"] * 4, adjust=concept)
    logits = edited.explain(smiles).logits[0]
    assert logits[0] - logits[1] == pytest.approx(0.2)
    assert edited.edits_[0]["report"] == {
        "graphs": 2,
        "seen_in_training": 0,
        "corrections": 2,
        "new_errors": 0,
        "accuracy_before": 0,
        "accuracy_after": 1,
    }


def test_the_example_runs(tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples/assay_to_report.py"))["main"](tmp_path)
    assert "Banned" in capsys.readouterr().out and "<svg" in (tmp_path / "report.html").read_text()
    assert load_model(tmp_path / "corrected.gcbm").edits_[0]["report"]["accuracy_after"] > 0.7


def test_labels_of_another_assay_do_not_stop_an_explanation(fitted, cli):
    fitted("rule").save("m.gcbm")
    result = cli("explain", "m.gcbm", "--dataset", INPUTS / "table-rare-class/assay.csv")
    assert "labels go unused" in result.stderr and "28 more graphs" in result.stdout
