from collections import Counter
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from conftest import SMILES, random_graphs, shuffled
from rdkit import Chem

from gcbm_toolkit import GraphSet, as_graphs
from gcbm_toolkit.concepts.extraction import Extraction
from gcbm_toolkit.concepts.groups import GROUPS
from gcbm_toolkit.concepts.motifs import Motif
from gcbm_toolkit.concepts.wl import WLSubtree, encoding
from gcbm_toolkit.core.arrays import tally
from gcbm_toolkit.core.concepts import Concept

EVERYTHING = Extraction(
    [WLSubtree(min_height=0, edge_labels=True, labellings=["label", "coarse", "degree", "any"]), Motif()], 3
)


def same_partition(first, second):
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def tree(graph, node, height, edges):
    if height == 0:
        return graph.nodes[node]["label"]
    around = sorted(
        (graph[node][other]["label"] if edges else "", tree(graph, other, height - 1, edges)) for other in graph[node]
    )
    return tree(graph, node, height - 1, edges), tuple(around)


def all_concepts(table):
    return [
        Concept(int(key), table.families[code], 0) for key, code in zip(table.keys, table.family_codes, strict=True)
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("edges", [False, True])
def test_subtree_keys_partition_nodes_as_the_unfolded_trees_do(seed, edges):
    graphs = random_graphs(seed, 25, labels="ab")
    for found in WLSubtree(min_height=0, edge_labels=edges).extract(as_graphs(graphs), 4):
        trees = [tree(graph, node, found.level, edges) for graph in graphs for node in graph]
        assert same_partition(found.keys.tolist(), trees)


def test_figure_2_encoding():
    graph = nx.Graph([(0, 1), (0, 2), (1, 2), (2, 3)])
    nx.set_node_attributes(graph, {0: 1, 1: 2, 2: 3, 3: 3}, "label")
    graphs = as_graphs([graph])
    assert encoding(graphs, graphs.node_labels, 0, 1) == "1,23"
    assert encoding(graphs, graphs.node_labels, 0, 2) == "1,(2,13)(3,123)"


def test_keys_ignore_node_order_and_the_other_graphs():
    graphs = random_graphs(1, density=0.4)
    together = EVERYTHING.table(as_graphs(graphs))
    for index, graph in enumerate(graphs):
        alone, expected = EVERYTHING.table(as_graphs([shuffled(graph)])), together.rows(np.array([index]))
        assert alone.keys.tolist() == expected.keys.tolist()
        assert (alone.counts != expected.counts).nnz == 0


def test_chunking_changes_no_count(monkeypatch):
    graphs = as_graphs(SMILES)
    whole, chunks = EVERYTHING.table(graphs), GraphSet.chunks
    monkeypatch.setattr(GraphSet, "chunks", lambda self: chunks(self, most_nodes=40))
    assert (EVERYTHING.table(graphs).counts != whole.counts).nnz == 0
    assert np.array_equal(EVERYTHING.counts(graphs, all_concepts(whole)), whole.counts.toarray())


def occurrences(graph, shape):
    return list(
        Extraction([Motif(shapes=[shape], labellings=["label"], max_degree=12)], 4).occurrences(as_graphs([graph]))
    )


@pytest.mark.parametrize("seed", range(6))
def test_motifs_are_those_that_networkx_finds(seed):
    graph = max(random_graphs(seed, labels="ab", density=0.4), key=len)

    def found(shape):
        return Counter(frozenset(f.members(i).tolist()) for f in occurrences(graph, shape) for i in range(len(f.keys)))

    paths = (path for ends in combinations(graph, 2) for path in nx.all_simple_paths(graph, *ends, cutoff=4))
    assert found("path") == Counter(map(frozenset, paths))
    assert found("ring") == Counter(frozenset(ring) for ring in nx.chordless_cycles(graph, 7) if len(ring) > 3)
    assert found("clique") == Counter(frozenset(c) for c in nx.enumerate_all_cliques(graph) if len(c) in (3, 4))


@pytest.mark.parametrize("shape", ["path", "ring", "clique", "ring-system"])
def test_motif_keys_are_equal_just_for_isomorphic_occurrences(shape):
    graph = nx.disjoint_union_all(random_graphs(3, 40, labels="ab", density=0.45, most=8))
    for found in occurrences(graph, shape):
        parts = []
        for index in range(min(len(found.keys), 45)):
            nodes = found.members(index).tolist()
            parts.append(graph.edge_subgraph(nx.utils.pairwise(nodes)) if shape == "path" else graph.subgraph(nodes))
        for first, second in combinations(range(len(parts)), 2):
            alike = nx.is_isomorphic(parts[first], parts[second], node_match=dict.__eq__, edge_match=dict.__eq__)
            assert alike == (found.keys[first] == found.keys[second])


def test_stars_and_fused_rings_by_hand():
    graphs = as_graphs(["CC(C)(C)O", "c1ccc2ccccc2c1", "c1ccccc1-c1ccccc1"])
    extraction = Extraction([Motif(shapes=["star", "ring-system"], labellings=["coarse"])], 2)
    table = extraction.table(graphs)
    named = dict(
        zip(
            (c.description for c in extraction.described(graphs, table, all_concepts(table))),
            table.counts.toarray().T.tolist(),
            strict=True,
        )
    )
    assert named["C next to 3 or more C"] == [1, 0, 0]
    assert named["c next to 3 or more c"] == [0, 2, 2]
    assert [counts for name, counts in named.items() if name.startswith("ring system")] == [[0, 1, 0]]


def test_hubs_bound_the_work_on_dense_graphs():
    table = Extraction([Motif()], 4).table(as_graphs([nx.complete_graph(300)]))
    assert all(family.startswith("star") for family in table.families)


def test_atom_labels_tell_benzene_from_cyclohexane():
    table = Extraction([WLSubtree()], 1).table(as_graphs(["c1ccccc1", "C1CCCCC1", "C1=CC=CC=C1"]))
    benzene, cyclohexane, kekule = table.counts.toarray().tolist()
    assert benzene == kekule != cyclohexane


def test_every_smarts_matches_exactly_the_molecules_with_the_concept():
    smiles = [*SMILES[::4], "C1CC1", "CCCCCCC", "C[Se]C", "[Na+].[Cl-]", "C12C3C4C1C5C2C3C45"]
    graphs, molecules = as_graphs(smiles), [Chem.MolFromSmiles(text) for text in smiles]
    table = EVERYTHING.table(graphs)
    concepts = EVERYTHING.with_smarts(graphs, table, all_concepts(table))
    written = [(c.smarts, held) for c, held in zip(concepts, table.counts.toarray().T > 0, strict=True) if c.smarts]
    assert len(written) > 0.97 * len(concepts)
    assert any(smarts.startswith("[$(") for smarts, _ in written), "a ring and a chain share some subtree"
    for smarts, held in written:
        query = Chem.MolFromSmarts(smarts)
        assert [molecule.HasSubstructMatch(query) for molecule in molecules] == held.tolist(), smarts


def test_cover_equals_the_members_of_each_occurrence():
    graphs = as_graphs(SMILES[:8])
    for found in EVERYTHING.occurrences(graphs):
        cover = found.cover(np.arange(len(found.keys)), np.arange(len(found.keys)), len(found.keys)).toarray()
        assert all(set(np.flatnonzero(column)) == set(found.members(i)) for i, column in enumerate(cover.T))


def test_functional_groups_on_aspirin():
    aspirin = Chem.MolFromSmiles("CC(=O)Oc1ccccc1C(=O)O")
    found = {name for name, smarts in GROUPS.items() if aspirin.HasSubstructMatch(Chem.MolFromSmarts(smarts))}
    assert found == {"carbonyl", "carboxylic acid", "ester", "hydrogen-bond donor"}


def test_skeleton_height_caps_molecules_only():
    extraction = Extraction([WLSubtree(labellings=["any"], skeleton_height=1)], 3)
    assert extraction.table(as_graphs(["CCO"])).families == ("wl/any/1",)
    assert len(extraction.table(as_graphs([nx.path_graph(3)])).families) == 3


@pytest.mark.parametrize("shape", [(1, 1), (7, 8), (2**15 - 1, 2**16 - 1), (2**15, 2**16 - 1), (3, 2**31 - 1)])
@pytest.mark.parametrize("pairs", [0, 200])
def test_tally_counts_pairs_up_to_the_last_cell(shape, pairs):
    random = np.random.default_rng(0)
    rows, columns = (random.choice([0, size // 2, size - 1], pairs) for size in shape)
    counts = tally(rows, columns, shape)
    counts.check_format()
    assert dict(counts.todok()) == Counter(zip(rows.tolist(), columns.tolist(), strict=True))


@pytest.mark.parametrize("rows", [[2, 3, 4], [3], [4, 3, 2], [0, 2, 3], [1, 1], [5, 6, 7]])
def test_taking_graphs_equals_converting_just_those(rows):
    graphs = random_graphs(0, 6) + random_graphs(1, 2, density=0)
    taken, expected = as_graphs(graphs)[rows], as_graphs([graphs[row] for row in rows])
    assert np.array_equal(taken.indptr, expected.indptr) and np.array_equal(taken.indices, expected.indices)
    assert np.array_equal(taken.identities(), expected.identities())
