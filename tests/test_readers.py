import csv
import gzip
import io
import json
import shutil
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import networkx as nx
import numpy as np
import openpyxl
import pytest
from conftest import INPUTS, LABELS, SMILES, random_graphs
from rdkit import Chem

from gcbm_toolkit import GCBMError, as_graphs, load_dataset
from gcbm_toolkit.data import molecule_files
from gcbm_toolkit.data.cells import decimal_mark, measurement

TOY = INPUTS / "tu-signed-classes/TOY"


def identities(graphs):
    return as_graphs(graphs).identities().tolist()


def written(tmp_path, text, name="data.csv", **options):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return load_dataset(tmp_path / name, **options)


@pytest.mark.parametrize("seed", range(40))
def test_a_table_reads_the_same_however_it_was_saved(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(molecule_files, "PART_ROWS", 7)
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    chosen, delimiter, mark = random.permutation(60)[:20], pick(",", ";", "\t", "|"), pick(".", ",")
    values = random.uniform(1, 20, 20).round(2)
    header = ["Name", pick("SMILES", " smiles ", "Canonical_Smiles", "Structure"), "IC50 (µM)"]
    rows = [
        [f'é, "x"; {n}', pick("", " ") + SMILES[n], f"{v:.2f}".replace(".", mark)]
        for n, v in zip(chosen, values, strict=True)
    ]
    order = random.permutation(3)
    table = [[row[place] for place in order] for row in [header, *rows]]
    table.insert(5, pick([], ["", "", ""]))
    table = pick([], [["Assay of 3 May"], []], [["Exported SMILES and values", "", ""]]) + table
    path = tmp_path / pick("a.csv", "A.TSV", "a.txt.gz", "a.xlsx")
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        book.active.append(["Notes on another sheet"])
        sheet = book.create_sheet("data")
        for row in table:
            sheet.append(row)
        book.save(path)
    else:
        text = io.StringIO()
        quoting = pick(csv.QUOTE_ALL, csv.QUOTE_MINIMAL)
        csv.writer(text, delimiter=delimiter, lineterminator=pick("\n", "\r\n", "\r"), quoting=quoting).writerows(table)
        content = text.getvalue().encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    data = load_dataset(path, label="ic50 (µM)", threshold="<10")
    assert identities(data) == identities([SMILES[n] for n in chosen])
    assert (data.labels == "positive").tolist() == (values < 10).tolist()
    assert data.ids == [f'é, "x"; {n}' for n in chosen] and not data.skipped


@pytest.mark.parametrize("seed", range(10))
def test_tu_files_in_any_order_give_the_same_graphs(seed, tmp_path):
    random, graphs = np.random.default_rng(seed), random_graphs(seed, labels="123", edge_labels="01")
    nodes = [(g, node) for g, graph in enumerate(graphs) for node in graph]
    nodes = [nodes[index] for index in random.permutation(len(nodes))]
    number = {node: index for index, node in enumerate(nodes, 1)}
    arcs = [
        (*random.permutation([number[g, a], number[g, b]]), label)
        for g, graph in enumerate(graphs)
        for a, b, label in graph.edges(data="label")
        for _ in range(random.integers(1, 4))
    ]
    arcs, gap = [arcs[index] for index in random.permutation(len(arcs))], [", ", ",", " ", "\t"][seed % 4]
    files = {
        "A": [f"{a}{gap}{b}" for a, b, _ in arcs],
        "edge_labels": [label for *_, label in arcs],
        "graph_indicator": [g + 1 for g, _ in nodes],
        "node_labels": [graphs[g].nodes[node]["label"] + ".0" * (seed % 2) for g, node in nodes],
        "graph_labels": [f"{g % 2 * 7}{gap}{-(g % 3)}" for g in range(len(graphs))],
    }
    for part, lines in files.items():
        (tmp_path / f"X_{part}.txt").write_text(
            "\r\n".join(map(str, lines)) + "\n\n", encoding=["utf-8", "utf-8-sig", "utf-16"][seed % 3]
        )
    data = load_dataset(tmp_path, label="label_2")
    assert identities(data) == identities(graphs)
    assert data.labels.tolist() == [str(-(g % 3)) for g in range(len(graphs))]


@pytest.mark.parametrize("seed", range(6))
def test_sdf_round_trip(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(molecule_files, "PART_ROWS", 4)
    random, text = np.random.default_rng(seed), ""
    chosen = random.permutation(60)[:10]
    for n in chosen:
        molecule = Chem.AddHs(Chem.MolFromSmiles(SMILES[n])) if n % 2 else Chem.MolFromSmiles(SMILES[n])
        block = Chem.MolToMolBlock(molecule, forceV3000=bool(n % 3 == 0))
        text += "\n" * random.integers(2) + f"{block}>  <IC50>  (1)\n{'>10000' if n >= 30 else 5}\n\n$$$$\n"
    (tmp_path / "a.sdf.gz").write_bytes(gzip.compress(text.replace("\n", ["\n", "\r\n"][seed % 2]).encode()))
    data = load_dataset(tmp_path / "a.sdf.gz", threshold="<100")
    assert identities(data) == identities([SMILES[n] for n in chosen])
    assert (data.labels == "positive").tolist() == (chosen < 30).tolist()


@pytest.mark.parametrize("form", ["graphml", "links", "lines", "wrapped"])
def test_graph_files(form, tmp_path):
    graphs, path = random_graphs(0), tmp_path / "graphs.json"
    for index, graph in enumerate(graphs):
        graph.graph["class"] = index % 2
    items = [nx.node_link_data(graph, edges="links" if form == "links" else "edges") for graph in graphs]
    path.write_text(
        {"lines": "\n".join(map(json.dumps, items)), "wrapped": json.dumps({"graphs": items})}.get(
            form, json.dumps(items)
        )
    )
    if form == "graphml":
        (path := tmp_path / "folder").mkdir()
        for index, graph in enumerate(graphs):
            nx.write_graphml(graph, path / f"{index:02}.graphml")
    data = load_dataset(path)
    assert identities(data) == identities(graphs) and data.labels.tolist() == ["0", "1"] * 6


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "1,500", "2"], [1.5, 1.5, 2]),
        (["1,500", "0.25", "> 10,000"], [1500, 0.25, 10000]),
        (["1.234,5", "1.000"], [1234.5, 1000]),
        (["1 200", "1e-3", "6.500"], [1200, 0.001, 6.5]),
    ],
)
def test_numbers(cells, values):
    assert [measurement(cell, decimal_mark(cells, "")).value for cell in cells] == values


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ('smiles,v\nCCO,"1,500"\nCCN,20\n', {"threshold": "<100"}, "decimals or thousands"),
        ("smiles;v\nCCO;10.000\nCCN;20\n", {"threshold": "<100"}, "decimals or thousands"),
        ("smiles;v\nCCO;1,5\nCCN;2.5\n", {"threshold": "<2"}, "mixes decimal"),
        ("smiles,value,units\nCCO,1,nM\nCCN,2,uM\n", {"threshold": "<2"}, "mixes the units"),
        ("smiles,v\nCCO,1\n", {"threshold": "1000"}, "comparison"),
        ('smiles,name,label\nCCO,"a,1\nCCN,b,0\nCCC,c,1\n', {}, "line 2: a quote"),
        ("smiles,parent_smiles,label\nCCO,CCO,1\n", {}, "--smiles-column"),
        ("smiles,label\nCCO,1\n", {"label": "lable"}, "Did you mean 'label'"),
        ("smiles,label\nCCO,a\nCCN,b\n", {"positive": "c"}, "Unknown class"),
        ("smiles,label\n", {}, "no rows"),
        ("", {}, "empty"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(text, options, cause, tmp_path):
    with pytest.raises(GCBMError, match=cause):
        written(tmp_path, text, **options)


@pytest.mark.parametrize(
    ("cells", "classes", "positive"),
    [
        (["+", "-", "n/a"], ["+", "-"], "+"),
        (["none", "mild", ""], ["mild", "none"], None),
        (["None", "1", "0.0"], ["0", "1"], "1"),
        (["Binder", "non-binder", "#N/A"], ["Binder", "non-binder"], "Binder"),
        (["TRUE", "false", "NULL"], ["false", "TRUE"], "TRUE"),
    ],
)
def test_class_spellings(cells, classes, positive, tmp_path):
    data = written(tmp_path, "smiles,label\n" + "".join(f"CCO,{cell}\n" for cell in cells))
    task = data.tasks[0]
    assert task.classes == classes and len(data.skipped) == 1
    assert positive in (None, task.classes[task.positive])


def test_positive_singles_one_class_out():
    assert load_dataset(INPUTS / "table-rare-class/assay.csv", positive="LOW").tasks[0].counts() == {
        "not low": 17,
        "low": 16,
    }


def test_headerless_and_headed_files(tmp_path):
    rows = [f"{smiles} {label}\n" for smiles, label in zip(SMILES, LABELS, strict=True)]
    assert written(tmp_path, "".join(rows).replace(" ", ",")).labels.tolist() == LABELS
    assert written(tmp_path, "SMILES label\n" + "".join(rows), "a.smi").labels.tolist() == LABELS
    assert len(written(tmp_path, "My list\nsmiles\n" + "\n".join(SMILES))) == 60


@pytest.mark.parametrize("seed", range(30))
def test_damaged_files_load_or_give_a_clear_error(seed, tmp_path):
    random = np.random.default_rng(seed)
    names = [
        "chembl-export/activities.csv",
        "sdf-drawn-hydrogens/assay.sdf",
        "networkx-named-nodes/graphs.json",
        "tu-renamed-zip/TOY (1).zip",
    ]
    for source in [INPUTS / name for name in names] + [TOY / "TOY_A.txt", TOY / "TOY_graph_labels.txt"]:
        content = bytearray(source.read_bytes())
        for _ in range(3):
            start = random.integers(len(content))
            content[start : start + random.integers(12)] = (
                random.choice(list(b',"\n 0-x\xff'), 2).astype(np.uint8).tobytes()
            )
        folder = shutil.copytree(source.parent, tmp_path / source.name)
        (folder / source.name).write_bytes(content)
        try:
            data = load_dataset(folder if source.parent == TOY else folder / source.name)
        except GCBMError as error:
            assert source.name in str(error) or "TOY" in str(error).upper()
        else:
            assert len(data.graphs) == len(data.ids) > 0


@pytest.mark.parametrize(
    ("variable", "file"),
    [
        ("GCBM_MAX_UNPACKED", "tu-renamed-zip/TOY (1).zip"),
        ("GCBM_MAX_FIELD", "table-cxsmiles/assay.csv"),
        ("GCBM_MAX_NODES", "tu-signed-classes/TOY"),
        ("GCBM_MAX_NODES", "networkx-named-nodes/graphs.json"),
    ],
)
def test_limits(variable, file, monkeypatch):
    monkeypatch.setenv(variable, "5")
    with pytest.raises(GCBMError, match=f"limit.*{variable}"):
        load_dataset(INPUTS / file)


def test_oversized_gzip_and_molecules(tmp_path, monkeypatch):
    assert "GCBM_MAX_ATOMS" in written(tmp_path, f"smiles\nCCO\n{'C' * 3000}\n").skipped[0][1]
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"smiles\n" + b"CCO\n" * 10_000))
    monkeypatch.setenv("GCBM_MAX_UNPACKED", "1000")
    with pytest.raises(GCBMError, match="unpacked bytes"):
        load_dataset(tmp_path / "a.csv.gz")


def zip_toy(path, prefix="TOY/"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for file in TOY.iterdir():
            archive.writestr(prefix + file.name, file.read_bytes())


def test_an_archive_writes_nothing(tmp_path):
    zip_toy(tmp_path / "in" / "a.zip", "../")
    assert len(load_dataset(tmp_path / "in" / "a.zip")) == 12
    assert [file.name for file in tmp_path.rglob("*") if file.is_file()] == ["a.zip"]


def test_names_are_found_locally_or_downloaded_atomically(tmp_path, monkeypatch):
    zip_toy(tmp_path / "site/TOY.zip")
    (tmp_path / "site/CUT.zip").write_bytes((tmp_path / "site/TOY.zip").read_bytes()[:300])
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("GCBM_TU_URL", f"http://127.0.0.1:{server.server_port}")
    try:
        assert len(load_dataset("TOY")) == 12
        with pytest.raises(GCBMError, match="Did you mean 'MUTAG'"):
            load_dataset("MUTGA")
        with pytest.raises(GCBMError, match="cut short"):
            load_dataset("CUT")
    finally:
        server.shutdown()
        server.server_close()
    assert [file.name for file in (tmp_path / "cache/tu").iterdir()] == ["TOY.zip"]
    assert len(load_dataset("TOY")) == 12, "the second time it comes from the cache"
    with pytest.raises(GCBMError, match="offline"):
        load_dataset("MUTAG")
    zip_toy(tmp_path / "mine/tu/MUTAG.zip")
    monkeypatch.setenv("GCBM_DATA_DIR", str(tmp_path / "mine"))
    assert len(load_dataset("MUTAG")) == 12


@pytest.mark.parametrize("smiles", [*SMILES[::6], "N->[Pt](<-N)(Cl)Cl", "C~C", "[Re]$[Re]", "C#N.[Na+]", "c1cc[nH]c1"])
def test_molecular_graphs_have_rdkits_bonds(smiles):
    graph, symbols = as_graphs([smiles]), {"SINGLE": "-", "DOUBLE": "=", "TRIPLE": "#", "AROMATIC": ":"}
    arcs = zip(graph.arc_sources().tolist(), graph.indices.tolist(), strict=True)
    assert {frozenset(ends): graph.edge_labels.value(arc) for arc, ends in enumerate(arcs)} == {
        frozenset((bond.GetBeginAtomIdx(), bond.GetEndAtomIdx())): symbols.get(str(bond.GetBondType()), "~")
        for bond in Chem.MolFromSmiles(smiles).GetBonds()
    }


@pytest.mark.parametrize("name", ["冲骏捆钙", "Тоду", "µ", "👨‍🔧 ✅"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
def test_unicode_is_never_taken_for_a_code_page(name, encoding, tmp_path):
    (tmp_path / "a.csv").write_text(f"smiles,name\nCCO,{name}\n", encoding=encoding)
    assert load_dataset(tmp_path / "a.csv").column("name") == [name]


def test_a_stray_word_among_the_classes_is_pointed_out(tmp_path):
    data = written(tmp_path, "smiles,label\nCCO,1\nCCN,1\nCCC,0\nCCF,0\nCCS,see note\n")
    assert "'see note' occurs only once" in data.notes[0]
