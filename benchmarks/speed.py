"""Time and memory, each beside its peer in the same run. Run it while nothing else does.

Usage: speed.py [PART ...], of: start training extraction collab transformer predict scaling step hiv stages
Memory is the peak of the summed proportional set sizes of a process and its workers.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from common import DATA, dataset, folds_of, show

from gcbm_toolkit import GCBMClassifier
from gcbm_toolkit.core.config import resolve
from gcbm_toolkit.core.isolation import isolated
from gcbm_toolkit.model.labelling import label_concepts
from gcbm_toolkit.model.scorers import extraction_for

HERE = Path(__file__).parent
GCBM = [sys.executable, "-m", "gcbm_toolkit"]
Rows = list[list[str]]


class Timed(NamedTuple):
    seconds: float
    gigabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def process(*command: object) -> Timed:
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        child = psutil.Popen(list(map(str, command)), stdout=output, stderr=subprocess.DEVNULL, cwd=HERE)
        while True:
            with contextlib.suppress(psutil.TimeoutExpired):
                if code := child.wait(0.5):
                    raise RuntimeError(f"{command} exited with {code}")
                break
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in [child, *child.children(recursive=True)]))
        seconds = time.perf_counter() - started
        print(f"{seconds:.1f} s: {' '.join(map(str, command[1:]))}", file=sys.stderr)
        output.seek(0)
        return Timed(seconds, peak / 1e9, output.read())


def alone(function: Callable, *arguments: object) -> Timed:
    """Run a function of this file in a process of its own."""
    return process(sys.executable, "-c", f"import speed; speed.{function.__name__}(*{arguments!r})")


def seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """The best of some runs."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return min(times)


def start() -> Rows:
    helping = seconds(lambda: subprocess.run([*GCBM, "--help"], capture_output=True, check=True), 5)
    rule = process(*GCBM, "run", "--preset", "rule", "--dataset", "DHFR")
    glove = process(*GCBM, "run", "--backbone", "gcn", "--embedder", "glove", "--json")
    auc = json.loads(glove.output)["metrics"]["roc_auc"]["mean"]
    return [
        ["--help", f"{helping:.2f} s", "", ""],
        ["run --preset rule, DHFR", str(rule), "", ""],
        ["run --backbone gcn --embedder glove", f"{glove}, ROC-AUC {auc:.3f}", "", ""],
    ]


def training() -> Rows:
    rows = []
    for name, epochs, peers in [
        ("DHFR", 50, ["dgl"]),
        ("IMDB-MULTI", 50, ["dgl"]),
        ("PROTEINS", 10, ["dgl", "pyg"]),
        ("COLLAB", 2, ["dgl"]),
    ]:
        ours = process(*GCBM, "run", "--preset", "gcbm", "--dataset", name, "--epochs", epochs, "--patience", 0)
        for library in peers:
            peer = process(sys.executable, "peer_training.py", library, name, epochs)
            rows.append(
                [
                    f"Ten folds of gcbm, {name}, {epochs} epochs",
                    str(ours),
                    f"{library}: {peer}",
                    f"{peer.seconds / ours.seconds:.1f}x",
                ]
            )
    return rows


def extraction() -> Rows:
    import networkx as nx
    from grakel import WeisfeilerLehman

    graphs, peers = dataset("NCI1").graphs, []
    for graph in graphs:
        peers.append(nx.from_scipy_sparse_array(graph.adjacency()))
        nx.set_node_attributes(peers[-1], dict(enumerate(graph.node_labels.codes.tolist())), "label")
    for_grakel = [[{node: list(graph[node]) for node in graph}, dict(graph.nodes(data="label"))] for graph in peers]
    ours = seconds(lambda: extraction_for(resolve({"preset": "gcbm"})).table(graphs), 5)
    times = {
        "GraKeL": seconds(lambda: WeisfeilerLehman(n_iter=4).fit(for_grakel), 2),
        "NetworkX": seconds(
            lambda: [nx.weisfeiler_lehman_subgraph_hashes(g, node_attr="label", iterations=4) for g in peers], 2
        ),
    }
    return [
        ["WL counts to height 4, NCI1", f"{ours:.3f} s", f"{name}: {t:.2f} s", f"{t / ours:.0f}x"]
        for name, t in times.items()
    ]


def label_one_fold(name: str, preset: str) -> None:
    data, config = dataset(name), resolve({"preset": preset})
    rows = folds_of(data, "stratified", 10, 0)[0].train
    with isolated(config.uses_torch_embedder):
        label_concepts(config, data.graphs, extraction_for(config).table(data.graphs), rows, data.tasks[0].y[rows])


def collab() -> Rows:
    folds = DATA / "splits" / "COLLAB_degree_splits.json.gz"
    rule = process(*GCBM, "run", "--preset", "rule", "--dataset", "COLLAB", "--split", folds, "--json")
    accuracy = json.loads(rule.output)["metrics"]["accuracy"]["mean"]
    return [
        ["COLLAB: read, extract and select", str(alone(label_one_fold, "COLLAB", "gcbm")), "", ""],
        ["COLLAB, rule, Errica's ten folds", f"{rule}, accuracy {accuracy:.1%}", "GIN, published: 75.6%", ""],
    ]


def transformer() -> Rows:
    return [
        [f"Transformer labels for one fold, {name}", str(alone(label_one_fold, name, "gcbm-e")), "", ""]
        for name in ("COLLAB", "DBLP_v1")
    ]


def smiles_file(path: Path, rows: int) -> Path:
    path.write_text("\n".join(["smiles", *islice(cycle(dataset("Benzene").column("smiles")), rows)]) + "\n")
    return path


def morgan_forest(smiles: str, model: str) -> None:
    """The peer of `predict`, as a chemist would write it, with both cores for the forest."""
    import joblib
    import pandas as pd
    from rdkit import Chem
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    forest, generator = joblib.load(model), GetMorganGenerator(radius=2, fpSize=2048)
    for part in pd.read_csv(smiles, chunksize=10_000):
        counts = np.array([generator.GetCountFingerprintAsNumPy(Chem.MolFromSmiles(text)) for text in part["smiles"]])
        part.assign(p=forest.predict_proba(counts)[:, 1]).to_csv(f"{smiles}.out", mode="a")


def predict() -> Rows:
    import joblib
    from sklearn.ensemble import RandomForestClassifier

    from gcbm_toolkit.model.baselines import morgan_counts

    with tempfile.TemporaryDirectory() as name:
        folder, ames = Path(name), dataset("Ames")
        GCBMClassifier("rule").fit(ames).save(folder / "rule.gcbm")
        joblib.dump(
            RandomForestClassifier(200, n_jobs=-1).fit(morgan_counts(ames.graphs), ames.labels), folder / "forest"
        )
        tenth, million = (
            process(
                *GCBM,
                "predict",
                folder / "rule.gcbm",
                "--dataset",
                smiles_file(folder / f"{n}.csv", n),
                "--out",
                folder / f"{n}.out",
            )
            for n in (100_000, 1_000_000)
        )
        peer = alone(morgan_forest, str(folder / "100000.csv"), str(folder / "forest"))
    return [
        [
            "predict with rule, 100,000 SMILES",
            str(tenth),
            f"Morgan and forest: {peer}",
            f"{peer.seconds / tenth.seconds:.2f}x",
        ],
        [
            "predict with rule, 1,000,000 SMILES",
            str(million),
            "",
            f"{million.seconds / tenth.seconds:.1f} times as long",
        ],
    ]


def scaling() -> Rows:
    data, rows = dataset("HIV"), []
    order = np.random.default_rng(0).permutation(len(data))
    for preset, settings in (("rule", {}), ("gcbm", {"epochs": 3})):
        model = GCBMClassifier(preset, **settings).fit(data.take(order[:200]))
        small, large = (seconds(lambda n=n, model=model: model.fit(data.take(order[:n]))) for n in (1000, 10_000))
        rows.append(
            [
                f"fit {preset} on 1,000 and 10,000 HIV molecules",
                f"{small:.1f} s, {large:.1f} s",
                "",
                f"{large / small:.1f} times as long",
            ]
        )
    return rows


def step() -> Rows:
    """How much of a training step is dense matrix products, by torch's profiler on one thread."""
    import torch

    rows = []
    for name in ("DHFR", "PROTEINS"):
        few, many = (GCBMClassifier("gcbm", epochs=epochs, patience=0) for epochs in (2, 12))
        few.fit(dataset(name))
        times = [seconds(lambda model=model, name=name: model.fit(dataset(name))) for model in (few, many)]
        with torch.profiler.profile() as profile:
            few.fit(dataset(name))
        products = (
            sum(e.self_cpu_time_total for e in profile.key_averages() if e.key in ("aten::mm", "aten::addmm")) / 2e3
        )
        epoch = 100 * (times[1] - times[0])
        rows.append(
            [
                f"One epoch of gcbm, {name}",
                f"{epoch:.0f} ms",
                f"its dense products: {products:.0f} ms",
                f"{epoch / products:.1f} times as long",
            ]
        )
    return rows


def hiv_rule() -> None:
    from gcbm_toolkit.experiments.crossval import cross_validate
    from gcbm_toolkit.experiments.jobs import Runner

    data = dataset("HIV")
    with Runner() as runner:
        outcome = cross_validate(data, resolve({"preset": "rule"}), folds_of(data, "scaffold-80-10", 1, 0), runner)
    print(outcome.fold_metrics()[0]["roc_auc"])


def hiv() -> Rows:
    timed = alone(hiv_rule)
    return [["HIV, rule, scaffold split", f"{timed}, ROC-AUC {float(timed.output):.3f}", "", ""]]


def stages() -> Rows:
    """The paper's Table 6: extraction, information gain and the Transformer, on all graphs."""
    published = {
        "MUTAG": "4.4, 0.7, 7.3",
        "COX2": "5.0, 1.2, 10.5",
        "DHFR": "6.5, 1.2, 15.6",
        "IMDB-MULTI": "7.5, 1.2, 22.1",
    }
    return [
        [f"Extract, select, Transformer: {name}", _stages_of(name), f"published: {times} s", ""]
        for name, times in published.items()
    ]


def _stages_of(name: str) -> str:
    data, configs = dataset(name), [resolve({"preset": preset}) for preset in ("gcbm", "gcbm-e")]
    table, rows = extraction_for(configs[0]).table(data.graphs), np.arange(len(data))
    import transformers.models.bert.modeling_bert  # noqa: F401  Importing is not one of the stages.

    with isolated(True):
        times = [
            seconds(lambda c=config: label_concepts(c, data.graphs, table, rows, data.tasks[0].y)) for config in configs
        ]
    extracting = seconds(lambda: extraction_for(configs[0]).table(data.graphs))
    return f"{extracting:.3f}, {times[0]:.2f}, {times[1] - times[0]:.1f} s"


if __name__ == "__main__":
    parts = {
        p.__name__: p for p in (start, training, extraction, collab, transformer, predict, scaling, step, hiv, stages)
    }
    for part in sys.argv[1:] or parts:
        show(part, ["", "ours", "peer", "ratio"], parts[part]())
