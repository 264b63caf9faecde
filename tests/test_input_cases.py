"""Files as users bring them: every row of inputs/cases.tsv, and what its note asks for."""

import csv
import io
import json

import networkx as nx
import numpy as np
import pytest
from conftest import INPUTS, SHARED, needs_shared

from gcbm_toolkit import GCBMClassifier, as_graphs, load_dataset, load_model
from gcbm_toolkit.concepts.extraction import Extraction
from gcbm_toolkit.concepts.wl import WLSubtree

CASES = list(csv.DictReader((INPUTS / "cases.tsv").read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"].split("/")[0])
def test_case(cli, case):
    command = case["command"].split() + (["--jobs", "1"] if case["command"].startswith("run") else [])
    result = cli(*command, "--dataset", INPUTS / case["file"], "--json", code=0 if case["expect"] == "ok" else 2)
    assert case["must_mention"].lower() in result.stderr.replace(str(INPUTS / case["file"].split("/")[0]), "").lower()
    if case["expect"] == "ok":
        report = json.loads(result.stdout)
        report = report.get("dataset", report)
        assert all(report[key] == int(case[key]) for key in ("graphs", "nodes", "edges", "skipped"))
        assert {name.lower() for name in report["classes"]} == set(filter(None, case["classes"].lower().split(",")))


def load(name, **options):
    return load_dataset(INPUTS / name, **options)


def subtrees(dataset):
    table = Extraction([WLSubtree(edge_labels=True)], 3).table(dataset.graphs)
    return table.keys.tolist(), table.counts.toarray().tolist()


def is_ring(dataset):
    return [graph.n_nodes == graph.n_edges for graph in dataset.graphs]


def predictions(cli, name, training="chembl-export/activities.csv", *flags):
    label = ["--label", "Comment"] if training.startswith("chembl") else []
    cli(
        "train", "--dataset", INPUTS / training, *label, "--preset", "gcbm", "--epochs", 3, "--out", "m.gcbm", "--force"
    )
    return list(csv.DictReader(io.StringIO(cli("predict", "m.gcbm", "--dataset", INPUTS / name, *flags).stdout)))


def test_signed_classes_and_readme_names():
    data = load("tu-signed-classes/TOY")
    assert (data.labels == "1").tolist() == is_ring(data)
    assert data.graphs.node_labels.names == {"0": "C", "1": "N", "2": "O"}
    assert set(GCBMClassifier("rule").fit(data).predict(data)) == {"-1", "1"}
    assert load("tu-bare-nodes/TOY", node_names={"0": "Xe"}).graphs.node_labels.names == {"0": "Xe"}


def test_ids_from_zero_and_short_files_are_explained(cli):
    assert "line 1: found the id 0, but TU ids start at 1" in cli.error(
        "inspect", "--dataset", INPUTS / "tu-ids-from-zero/TOY"
    )
    assert "65 lines for 66 nodes" in cli.error("inspect", "--dataset", INPUTS / "tu-one-line-short/TOY")


@pytest.mark.parametrize("backbone", ["gin", "gcn"])
def test_bare_nodes_train(backbone):
    data = load("tu-bare-nodes/TOY")
    assert np.isfinite(GCBMClassifier("gcbm", backbone=backbone, epochs=3).fit(data).predict_proba(data)).all()


def test_twins_have_the_same_concepts(cli):
    assert subtrees(load("tu-untidy-adjacency/TOY")) == subtrees(load("tu-signed-classes/TOY"))
    assert subtrees(load("sdf-drawn-hydrogens/assay.sdf")) == subtrees(load("sdf-drawn-hydrogens/twin.csv"))
    drawn, twin = (predictions(cli, f"sdf-drawn-hydrogens/{name}") for name in ("assay.sdf", "twin.csv"))
    assert [row["p_Active"] for row in drawn] == [row["p_Active"] for row in twin]


def test_the_degree_fallback_is_saved_with_the_model():
    GCBMClassifier("rule").fit(load("tu-structure-only/TOY")).save("m.gcbm")
    labelled = nx.cycle_graph(5)
    nx.set_node_attributes(labelled, "C", "label")
    model = load_model("m.gcbm")
    assert np.array_equal(model.predict_proba([labelled]), model.predict_proba([nx.cycle_graph(5)]))


def test_skipping_shifts_no_label():
    data = load("tu-unused-graph-id/TOY")
    assert (data.labels == "1").tolist() == is_ring(data)
    records, twin = load("sdf-unusable-records/assay.sdf"), load("sdf-drawn-hydrogens/twin.csv")
    assert [place for place, _ in records.skipped] == ["record 11", "record 12", "record 13"]
    assert dict(zip(records.graphs.identities(), records.labels, strict=True)) == dict(
        zip(twin.graphs.identities(), twin.labels, strict=True)
    )


def test_a_regression_set_loads_for_prediction(cli):
    assert len(predictions(cli, "tu-real-valued-target/TOY", "tu-signed-classes/TOY")) == 12


def test_continuous_attributes_are_mentioned_or_binned():
    plain, binned = load("tu-renamed-zip/TOY (1).zip"), load("tu-renamed-zip/TOY (1).zip", bin_attributes=(0.5,))
    assert "attributes go unused" in plain.notes[0] and not binned.notes
    assert len(binned.graphs.node_labels.values) > len(plain.graphs.node_labels.values)


@pytest.mark.parametrize(
    ("name", "options", "lines"),
    [
        ("chembl-export/activities.csv", {"label": "Comment"}, [14, 15]),
        ("pubchem-export/AID_0_datatable.csv", {}, [18, 19, 20]),
        ("table-bad-structures/assay.csv", {}, [13, 14, 15, 16, 17, 18]),
        ("table-cxsmiles/assay.csv", {}, [17]),
        ("table-class-spellings/assay.tsv", {}, [14, 15, 16]),
        ("table-potency-values/assay.csv", {"threshold": "<1000"}, [11]),
    ],
)
def test_skipped_lines_and_the_positive_class(name, options, lines):
    data = load(name, **options)
    assert [place for place, _ in data.skipped] == [f"line {line}" for line in lines]
    assert data.tasks[0].y[0] == data.tasks[0].positive, "each file starts with an active compound"


def test_thresholds_respect_qualifiers():
    assert load("table-potency-values/assay.csv", threshold="<1000").tasks[0].counts() == {"negative": 5, "positive": 6}
    # ChEMBL keeps the qualifier in a column of its own: ">10000" may or may not be below 20000.
    chembl = load("chembl-export/activities.csv", label="Standard Value", threshold="<20000")
    assert sum("may or may not" in cause for _, cause in chembl.skipped) >= 6


def test_predict_returns_every_row_in_order(cli):
    rows = predictions(cli, "table-bad-structures/assay.csv")
    assert [bool(row["error"]) for row in rows] == [False] * 11 + [True] * 6 + [False]
    assert [bool(row["prediction"]) for row in rows] == [not row["error"] for row in rows]
    assert list(rows[0]) == ["smiles", "label", "prediction", "p_Active", "p_Not Active", "coverage", "error"]


def test_unseen_atoms_are_finite_and_flagged(cli):
    rows = predictions(cli, "smi-no-header/library.smi", "chembl-export/activities.csv", "--flag-unfamiliar")
    assert all(0 <= float(row["p_Active"]) <= 1 for row in rows)
    assert [(row["name"], row["coverage"], row["unfamiliar"]) for row in (rows[0], rows[6])] == [
        ("nitrobenzene", "1.0", "0"),
        ("new-1", "0.0", "1"),
    ]


def test_sparse_tasks(cli):
    message = cli.error("inspect", "--dataset", INPUTS / "table-sparse-tasks/assay.csv")
    assert "NR-AR" in message and "SR-p53" in message
    both = load("table-sparse-tasks/assay.csv", label=["NR-AR", "SR-p53"])
    assert [task.counts() for task in both.tasks] == [{"0": 5, "1": 4}, {"0": 4, "1": 4}]


def test_duplicates_conflicts_and_salts(cli):
    report = cli.json("inspect", "--dataset", INPUTS / "table-repeated-compounds/assay.csv")
    assert report["duplicates"] == [["line 2", "line 14"], ["line 3", "line 15"], ["line 16", "line 17"]]
    assert report["conflicts"] == report["duplicates"][1:]
    salts = ["inspect", "--dataset", INPUTS / "table-salts-and-atoms/assay.csv"]
    assert (cli.json(*salts)["salts"], cli.json(*salts, "--largest-fragment")["salts"]) == (6, 0)


def test_rare_class_loads_quietly_and_fits(cli):
    assert cli("inspect", "--dataset", INPUTS / "table-rare-class/assay.csv").stderr == ""
    assert len(predictions(cli, "table-rare-class/assay.csv", "table-rare-class/assay.csv")) == 33


def test_legacy_encoding_keeps_its_text():
    assert load("sdf-legacy-encoding/assay.sdf").column("dose")[0] == "10 µM"


def test_networkx_objects_equal_the_file_and_stay_unchanged():
    graphs = [
        nx.node_link_graph(item, edges="edges")
        for item in json.loads((INPUTS / "networkx-named-nodes/graphs.json").read_text())
    ]
    before = [nx.node_link_data(graph, edges="edges") for graph in graphs]
    assert as_graphs(graphs).fingerprint == load("networkx-named-nodes/graphs.json").graphs.fingerprint
    assert [nx.node_link_data(graph, edges="edges") for graph in graphs] == before


@needs_shared
@pytest.mark.parametrize(
    ("file", "label", "counts", "skipped"),
    [
        ("tu/MUTAG.zip", None, [63, 125], 0),
        ("tu/DHFR.zip", None, [295, 461], 0),
        ("tu/IMDB-MULTI.zip", None, [500, 500, 500], 0),
        ("tu/NCI1.zip", None, [2053, 2057], 0),
        ("tu/DBLP_v1.zip", None, [9530, 9926], 0),
        ("tu/PC-3_balanced.zip", None, [1350, 1350], 0),
        ("molecules/BBBP.csv", None, [479, 1560], 11),
        ("molecules/solubility.csv", None, [341, 367], 0),
        ("molecules/solubility.test.sdf", "SOL_classification", [102, 115, 40], 0),
    ],
)
def test_public_sets(file, label, counts, skipped):
    data = load_dataset(SHARED / file, label)
    assert (list(data.tasks[0].counts().values()), len(data.skipped)) == (counts, skipped)
