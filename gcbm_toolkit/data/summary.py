"""What `inspect` says about a data set."""

from collections import defaultdict
from typing import Any

import numpy as np

from gcbm_toolkit.core.dataset import Dataset
from gcbm_toolkit.errors import listing


def summarise(dataset: Dataset) -> dict[str, Any]:
    graphs, tasks = dataset.graphs, dataset.tasks
    copies = _copies(dataset)
    conflicts = [rows for rows in copies if any(len(set(task.y[rows].tolist()) - {-1}) > 1 for task in tasks)]
    return {
        "name": dataset.name,
        "kind": graphs.kind,
        "graphs": len(graphs),
        "nodes": graphs.n_nodes,
        "edges": graphs.n_edges,
        "largest_graph": int(graphs.sizes.max()),
        "node_labels": len(np.unique(graphs.node_labels.codes)),
        "classes": list(dict.fromkeys(name for task in tasks for name in task.classes)),
        "tasks": {
            task.name: {
                "class_counts": task.counts(),
                "positive": task.classes[task.positive] if len(task.classes) == 2 else None,
                "untested": int((task.y < 0).sum()),
            }
            for task in tasks
        },
        "skipped": len(dataset.skipped),
        "skipped_rows": [{"where": place, "cause": cause} for place, cause in dataset.skipped],
        "duplicates": [[dataset.places[row] for row in rows] for rows in copies],
        "conflicts": [[dataset.places[row] for row in rows] for rows in conflicts],
        "salts": _several_fragments(dataset),
        "notes": dataset.notes,
    }


def cautions(summary: dict[str, Any]) -> list[str]:
    """What a chemist should know before trusting a figure."""
    said = []
    if summary["duplicates"]:
        groups = listing((" = ".join(places[:4]) for places in summary["duplicates"]), 4)
        said.append(
            f"{len(summary['duplicates'])} molecules have duplicates, stereoisomers included ({groups}); "
            f"{len(summary['conflicts'])} of them have conflicting labels. All are kept, and copies share a fold."
        )
    if summary["salts"]:
        said.append(f"{summary['salts']} molecules are salts or mixtures. --largest-fragment keeps their main part.")
    return said


def _copies(dataset: Dataset) -> list[list[int]]:
    """Groups of rows with the same molecule, whatever its stereochemistry."""
    graphs = dataset.graphs
    if graphs.kind != "molecule":
        return []
    from rdkit import Chem

    _, group, sizes = np.unique(graphs.identities(), return_inverse=True, return_counts=True)
    by_smiles = defaultdict(list)
    for row in np.flatnonzero(sizes[group] > 1).tolist():
        by_smiles[Chem.MolToSmiles(graphs.molecule(row), isomericSmiles=False)].append(row)
    return [rows for rows in by_smiles.values() if len(rows) > 1]


def _several_fragments(dataset: Dataset) -> int:
    graphs = dataset.graphs
    if graphs.kind != "molecule":
        return 0
    from scipy.sparse.csgraph import connected_components

    fragments = connected_components(graphs.adjacency(), directed=False)[1]
    first_nodes = np.unique(fragments, return_index=True)[1]
    return int((np.bincount(graphs.graph_of_node[first_nodes]) > 1).sum())
