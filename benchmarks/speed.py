"""Time and memory, each beside its peer in the same run. Run it while nothing else does.

Usage: speed.py [PART ...], of:
    start training heavy extraction collab transformer predict scaling step hiv table6 table7
Memory is the peak of the summed proportional set sizes of a process and its workers.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import psutil
from common import DATA, dataset, folds_of

from gcbm_toolkit import GCBMClassifier, import_dgl
from gcbm_toolkit.core.config import resolve
from gcbm_toolkit.core.dataset import Dataset
from gcbm_toolkit.core.isolation import isolated
from gcbm_toolkit.model.labelling import label_concepts
from gcbm_toolkit.model.scorers import extraction_for

HERE = Path(__file__).parent
GCBM = [sys.executable, "-m", "gcbm_toolkit"]
Row = list[str]
# Niu et al. 2026, Tables 6 and 7, in seconds on an RTX 3090 and a 16-core Xeon.
PAPERS_STAGES = {
    "MUTAG": "4.43, 0.68, 7.27",
    "COX2": "4.97, 1.20, 10.5",
    "DHFR": "6.49, 1.24, 15.6",
    "IMDB-MULTI": "7.54, 1.19, 22.1",
    "COLLAB": "16,841, 2,436, 39,721",
}
PAPERS_TRAINING = {"MUTAG": 177.6, "COX2": 337.38, "DHFR": 476.58, "IMDB-MULTI": 1353.61, "COLLAB": 96191.98}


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


def start() -> list[Row]:
    helping = seconds(lambda: subprocess.run([*GCBM, "--help"], capture_output=True, check=True), 5)
    rule = process(*GCBM, "run", "--preset", "rule", "--dataset", "DHFR")
    glove = process(*GCBM, "run", "--backbone", "gcn", "--embedder", "glove", "--json")
    auc = json.loads(glove.output)["metrics"]["roc_auc"]["mean"]
    return [
        ["--help", f"{helping:.2f} s", "", ""],
        ["run --preset rule, DHFR", str(rule), "", ""],
        ["run --backbone gcn --embedder glove", f"{glove}, ROC-AUC {auc:.3f}", "", ""],
    ]


def _training_rows(name: str, epochs: int, peers: list[str], stacks: tuple[int, ...] = (1,)) -> Iterator[Row]:
    command = [*GCBM, "run", "--preset", "gcbm", "--dataset", name, "--epochs", epochs, "--patience", 0]
    timings = {stack: process(*command, "--stack", stack) for stack in stacks}
    for library in peers:
        peer = process(sys.executable, "peer_training.py", library, name, epochs)
        for stack, ours in timings.items():
            title = f"Ten folds of gcbm, {name}, {epochs} epochs" + (f", --stack {stack}" if stack > 1 else "")
            yield [title, str(ours), f"{library}: {peer}", f"{peer.seconds / ours.seconds:.1f}x"]


def training() -> Iterator[Row]:
    """Sets that fold well."""
    for name in ("DHFR", "IMDB-MULTI"):
        yield from _training_rows(name, 50, ["dgl"], (1, 5))


def heavy() -> Iterator[Row]:
    """Sets that hardly fold."""
    yield from _training_rows("PROTEINS", 20, ["dgl", "pyg"], (1, 5))
    yield from _training_rows("COLLAB", 3, ["dgl"])
    yield from _training_rows("COLLAB", 1, ["pyg"])


def extraction() -> list[Row]:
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


def collab() -> list[Row]:
    folds = DATA / "splits" / "COLLAB_degree_splits.json.gz"
    rule = process(*GCBM, "run", "--preset", "rule", "--dataset", "COLLAB", "--split", folds, "--json")
    accuracy = json.loads(rule.output)["metrics"]["accuracy"]["mean"]
    return [
        ["COLLAB: read, extract and select", str(alone(label_one_fold, "COLLAB", "gcbm")), "", ""],
        ["COLLAB, rule, Errica's ten folds", f"{rule}, accuracy {accuracy:.1%}", "GIN, published: 75.6%", ""],
    ]


def transformer() -> list[Row]:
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


def predict() -> list[Row]:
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


def scaling() -> Iterator[Row]:
    data = dataset("HIV")
    order = np.random.default_rng(0).permutation(len(data))
    for preset, settings in (("rule", {}), ("gcbm", {"epochs": 5})):
        model = GCBMClassifier(preset, **settings).fit(data.take(order[:200]))
        small, large = (seconds(partial(model.fit, data.take(order[:n]))) for n in (2000, 20_000))
        times = f"{small:.1f} s, {large:.1f} s"
        yield [f"fit {preset} on 2,000 and 20,000 HIV molecules", times, "", f"{large / small:.1f} times as long"]


def _seconds_per_epoch(name: str, settings: dict[str, Any], epochs: int, clock: Callable = seconds) -> float:
    """A fit on nine tenths of a set, less the same fit with fewer epochs, so that preparation cancels out."""
    data = dataset(name)
    part = data.take(folds_of(data, "stratified", 10, 0)[0].train)
    few, many = (GCBMClassifier("gcbm", epochs=n, patience=0, settings=settings) for n in (1, 1 + epochs))
    few.fit(part)
    return (clock(lambda: many.fit(part)) - clock(lambda: few.fit(part))) / epochs


def _seconds_in_products(function: Callable[[], object]) -> float:
    """By torch's profiler: the dense products, and DGL's sparse ones."""
    import torch

    ops = import_dgl()._sparse_ops
    marked = torch.profiler.record_function("sparse")(ops._CAPI_DGLKernelSpMM)
    with mock.patch.object(ops, "_CAPI_DGLKernelSpMM", marked), torch.profiler.profile() as profile:
        function()
    kinds = ("aten::mm", "aten::addmm", "aten::bmm", "sparse")
    return sum(event.self_cpu_time_total for event in profile.key_averages() if event.key in kinds) / 1e6


def step() -> Iterator[Row]:
    for name in ("DHFR", "PROTEINS"):
        epoch, products = (_seconds_per_epoch(name, {}, 20, clock) for clock in (seconds, _seconds_in_products))
        peer = f"its matrix products: {1000 * products:.0f} ms"
        yield [f"One epoch of gcbm, {name}", f"{1000 * epoch:.0f} ms", peer, f"{epoch / products:.1f} times as long"]


def hiv_rule() -> None:
    from gcbm_toolkit.experiments.crossval import cross_validate
    from gcbm_toolkit.experiments.jobs import Runner

    data = dataset("HIV")
    with Runner() as runner:
        outcome = cross_validate(data, resolve({"preset": "rule"}), folds_of(data, "scaffold-80-10", 1, 0), runner)
    print(outcome.fold_metrics()[0]["roc_auc"])


def hiv() -> list[Row]:
    timed = alone(hiv_rule)
    return [["HIV, rule, scaffold split", f"{timed}, ROC-AUC {float(timed.output):.3f}", "", ""]]


def table6() -> Iterator[Row]:
    """Extraction, information gain and the Transformer, on all graphs and one core."""
    import transformers.models.bert.modeling_bert  # noqa: F401  Importing is not one of the stages.

    for name, published in PAPERS_STAGES.items():
        ours = ", ".join(f"{each:.3g}" for each in _stage_seconds(dataset(name)))
        yield [f"Extract, select, Transformer: {name}", f"{ours} s", f"published: {published} s", ""]


def _stage_seconds(data: Dataset) -> list[float]:
    extraction, rows = extraction_for(resolve({})), np.arange(len(data))
    label = partial(
        label_concepts, graphs=data.graphs, table=extraction.table(data.graphs), rows=rows, classes=data.tasks[0].y
    )
    with isolated(True):
        selecting, with_transformer = (
            seconds(partial(label, resolve({"preset": each}))) for each in ("gcbm", "gcbm-e")
        )
        return [seconds(lambda: extraction.table(data.graphs)), selecting, with_transformer - selecting]


def table7() -> Iterator[Row]:
    """An epoch at the paper's batch size, on one core. Its totals are taken to be for ten folds of 350 epochs."""
    for name, total in PAPERS_TRAINING.items():
        epoch = _seconds_per_epoch(name, {"train.batch_size": 64}, 3 if name == "COLLAB" else 20)
        yield [f"One epoch of gcbm at batch size 64, {name}", f"{epoch:.3g} s", f"published: {total / 3500:.3g} s", ""]


if __name__ == "__main__":
    every = (start, training, heavy, extraction, collab, transformer, predict, scaling, step, hiv, table6, table7)
    parts = {part.__name__: part for part in every}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"No such part: {', '.join(unknown)}\n{__doc__}")
    print("| | ours | peer | ratio |\n|---|---|---|---|")
    for name in sys.argv[1:] or parts:
        for row in parts[name]():
            print(f"| {' | '.join(row)} |", flush=True)
