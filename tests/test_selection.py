import networkx as nx
import numpy as np
import pytest
from conftest import LABELS, SMILES
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics import mutual_info_score

from gcbm_toolkit import ConceptTransformer, GCBMClassifier, as_graphs, load_dataset
from gcbm_toolkit.concepts.embedders import OneHot, StaticEmbedder
from gcbm_toolkit.concepts.extraction import Extraction
from gcbm_toolkit.concepts.residual import Residual, forward_selection
from gcbm_toolkit.concepts.selectors import InformationGain, information_gain
from gcbm_toolkit.concepts.teacher import ridge_paths
from gcbm_toolkit.concepts.transformer import Transformer
from gcbm_toolkit.concepts.wl import WLSubtree
from gcbm_toolkit.concepts.word_vectors import GloVe, cooccurrence
from gcbm_toolkit.core.arrays import softmax
from gcbm_toolkit.core.calibration import has_rare_class
from gcbm_toolkit.core.concepts import Concept
from gcbm_toolkit.core.sentences import Corpus
from gcbm_toolkit.model.rule import fit_rule


def counts_and_classes(seed, rows=60, columns=25):
    random = np.random.default_rng(seed)
    return random.poisson(0.6, (rows, columns)).astype(np.int32), random.integers(0, 3, rows)


@pytest.mark.parametrize("seed", range(3))
def test_information_gain_is_mutual_information(seed):
    counts, classes = counts_and_classes(seed)
    expected = [mutual_info_score(column, classes) / np.log(2) for column in counts.T]
    assert information_gain(sparse.csc_array(counts), classes) == pytest.approx(expected)


def test_ties_go_to_the_earlier_column():
    counts = sparse.csc_array(np.array([[1, 1, 0, 1], [1, 1, 0, 1], [1, 0, 1, 0], [1, 0, 1, 0]]))
    assert InformationGain().select(counts, np.array([0, 0, 1, 1]), 3, 0).tolist() == [1, 2, 3]


@pytest.mark.parametrize("columns", [8, 200])
def test_ridge_paths_equal_scikit_learn(columns):
    counts, classes = counts_and_classes(0, columns=columns)
    held = np.arange(60) % 3 != 0
    weights = np.column_stack([held, np.ones(60), held * np.where(classes, 3.0, 0.4)])
    fits = ridge_paths(
        sparse.csr_array(counts.astype(np.float32)), np.tile(classes[:, None], 3), weights, np.array([1.0, 30.0])
    )
    for fit, penalty in zip(fits, (1.0, 30.0), strict=True):
        for column, own in zip(fit.T, weights.T, strict=True):
            assert column == pytest.approx(Ridge(penalty).fit(counts, classes, own).predict(counts), abs=2e-3)


@pytest.mark.parametrize(
    ("sizes", "rare"),
    [
        ([900, 100], True),
        ([900, 99], False),
        ([850, 150], False),
        ([860, 140], True),
        ([900, 0, 900, 150], True),
        ([500, 500], False),
    ],
)
def test_a_class_is_rare_by_its_share_and_number(sizes, rare):
    assert has_rare_class(np.repeat(np.arange(len(sizes)), sizes)) is rare


@pytest.mark.parametrize("base_rates", [[0, -3.5], [0, 0, -3.8]])
def test_a_rule_for_a_rare_class_recovers_the_true_chances(base_rates):
    """The teacher weighs that class up, which must not show in the probabilities."""
    random = np.random.default_rng(0)
    counts = (random.random((8000, 60)) < 0.2).astype(np.int32)
    logits = np.tile(np.array(base_rates, dtype=float), (8000, 1))
    logits[:, -1] += counts[:, :30] @ np.tile([0.9, -0.7], 15)
    classes = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert has_rare_class(classes)
    columns, soft = Residual(short_rule=0).select(sparse.csc_array(counts), classes, 40, 0)
    rule = fit_rule(counts[:, columns], classes, np.ones(len(base_rates)), soft_classes=soft)
    ours, true = softmax(rule.logits(counts[:, columns]))[:, -1], softmax(logits)[:, -1]
    assert set(range(30)) <= set(columns)
    assert ours.mean() == pytest.approx(true.mean(), rel=0.1) and np.corrcoef(ours, true)[0, 1] > 0.95


def test_forward_selection_equals_brute_force():
    counts, _ = counts_and_classes(1)
    random = np.random.default_rng(0)
    target, weights = random.normal(size=60), random.uniform(0.5, 1.5, 60)

    def loss(columns):
        fit = Ridge(2.0).fit(counts[:, columns], target, sample_weight=weights)
        return weights @ (fit.predict(counts[:, columns]) - target) ** 2 + 2.0 * fit.coef_ @ fit.coef_

    chosen = []
    for _ in range(6):
        chosen.append(min(set(range(25)) - set(chosen), key=lambda column: loss([*chosen, column])))
    assert (
        forward_selection(sparse.csc_array(counts.astype(np.float32)), target[:, None], weights, 6, 2.0).tolist()
        == chosen
    )


def test_residual_selector_finds_a_planted_conjunction_among_near_copies():
    random = np.random.default_rng(0)
    bits = random.random((1500, 40)) < 0.5
    classes = (bits[:, 3] & bits[:, 17] & ~bits[:, 30]).astype(int)
    near_copies = bits[:, [3] * 10] ^ (random.random((1500, 10)) < 0.05)
    counts = sparse.csc_array(np.hstack([near_copies, bits]).astype(np.int32))
    assert sorted(Residual().select(counts, classes, 32, 0).columns) == [13, 27, 40]


def test_identical_concepts_appear_once_as_the_simplest():
    model = GCBMClassifier("rule").fit(SMILES, LABELS)
    best = model.rule().to_json()[0]
    assert best["identical_concepts"] > 5
    assert best["description"] in ("nitro", "atom N+", "atom O-")
    assert best["support_by_class"] == {"safe": 0, "toxic": 30}


def test_budgets():
    def levels(**budget):
        return [c.level for c in ConceptTransformer("gcbm", height=3, **budget).fit(SMILES, LABELS).concepts_]

    assert sorted(levels(concepts=2)) == [1, 1, 2, 2, 3, 3]
    assert sorted(levels(max_concepts=4)) == [1, 1, 2, 3]
    few = np.bincount(levels(concepts=10_000))
    assert few[1] < few[2] < few[3], "levels are uneven when a height has fewer concepts than asked for"


def corpus_of(graphs, concepts=None, height=1):
    table = Extraction([WLSubtree()], height).table(as_graphs(graphs))
    own = [Concept(int(key), "", int(level)) for key, level in zip(table.keys, table.levels, strict=True)]
    return Corpus(table, concepts or own)


def test_one_hot_scores_are_equation_3_with_unseen_keys_in_the_norm():
    known = corpus_of([nx.path_graph(3)])
    assert sorted(OneHot().scores(known)[0]) == pytest.approx([1 / 5**0.5, 2 / 5**0.5])
    # A path of four has two ends, as before, and two inner nodes of a new kind.
    new = OneHot().scores(corpus_of([nx.path_graph(4), nx.complete_graph(5)], known.concepts))
    assert sorted(new[0]) == pytest.approx([0, 2 / 8**0.5])
    assert new[1].tolist() == [0, 0]


def test_static_embedder_with_one_hot_vectors_is_the_one_hot_embedder():
    class Identity(StaticEmbedder):
        def word_vectors(self, corpus, vocabulary, seed):
            return np.eye(len(vocabulary))

    training, embedder = corpus_of(SMILES[:20], height=2), Identity()
    embedder.fit(training, 0)
    new = corpus_of(SMILES[20:], training.concepts, height=2)
    assert embedder.scores(new) == pytest.approx(OneHot().scores(new))


def test_cooccurrence_by_hand():
    pairs = cooccurrence([np.array([0, 1, 2]), np.array([2, -1, 0])], 3, window=2).toarray()
    assert pairs.tolist() == [[0, 1, 1], [1, 0, 1], [1, 1, 0]]


def test_glove_fits_log_cooccurrence():
    corpus = corpus_of(SMILES * 10)
    vocabulary = corpus.vocabulary(100)
    pairs = cooccurrence(corpus.all_sentences(vocabulary), len(vocabulary), 10)
    words, contexts = GloVe(epochs=30).factorise(pairs, 0)
    fitted = (words[:, :-1] @ contexts[:, :-1].T + words[:, -1:] + contexts[:, -1])[pairs.row, pairs.col]
    assert np.corrcoef(fitted, np.log(pairs.data))[0, 1] > 0.95


def test_transformer_learns_and_handles_sentences_past_its_length():
    corpus, embedder = corpus_of(load_dataset("CHEMBL2321810").graphs[:400]), Transformer(max_length=24, epochs=6)
    embedder.fit(corpus, 0)
    assert np.mean(embedder.losses[-5:]) < 0.8 * embedder.losses[0]
    scores = embedder.scores(corpus)
    assert np.abs(scores).max() <= 1 and scores.std(axis=0).min() > 0
