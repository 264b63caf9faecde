"""GloVe, Word2Vec and pretrained sentence encoders as embedders."""

from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import Field
from scipy import sparse

from gcbm_toolkit.concepts.embedders import StaticEmbedder
from gcbm_toolkit.core.sentences import Corpus
from gcbm_toolkit.errors import ConfigError


class GloVe(StaticEmbedder):
    """Pennington et al. 2014: weighted least squares on the logarithm of co-occurrence."""

    class Options(StaticEmbedder.StaticOptions):
        dimensions: int = Field(64, ge=1)
        window: int = Field(10, ge=1)
        epochs: int = Field(10, ge=1)
        x_max: float = Field(100.0, gt=0)
        alpha: float = Field(0.75, ge=0)
        lr: float = Field(0.1, gt=0)

    def word_vectors(self, corpus: Corpus, vocabulary: np.ndarray, seed: int) -> np.ndarray:
        pairs = cooccurrence(corpus.all_sentences(vocabulary), len(vocabulary), self.options.window)
        words, contexts = self.factorise(pairs, seed)
        return (words + contexts)[:, :-1]

    def factorise(self, pairs: sparse.coo_array, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Word and context vectors, each with its bias as the last column."""
        import torch

        options = self.options
        random = torch.Generator().manual_seed(seed)
        shape = (2, pairs.shape[0], options.dimensions + 1)
        tables = ((torch.rand(shape, generator=random) - 0.5) / options.dimensions).requires_grad_()
        rows, columns = torch.tensor(pairs.row).long(), torch.tensor(pairs.col).long()
        counts = torch.tensor(pairs.data, dtype=torch.float32)
        weights, targets = (counts / options.x_max).clamp(max=1) ** options.alpha, counts.log()
        optimiser = torch.optim.Adagrad([tables], lr=options.lr)
        for _ in range(options.epochs):
            for chosen in torch.randperm(len(counts), generator=random).chunk(max(8, len(counts) // 8192)):
                word, context = (tables[0].index_select(0, rows[chosen]), tables[1].index_select(0, columns[chosen]))
                fitted = (word[:, :-1] * context[:, :-1]).sum(dim=1) + word[:, -1] + context[:, -1]
                optimiser.zero_grad()
                (weights[chosen] * (fitted - targets[chosen]).square()).sum().backward()
                optimiser.step()
        return tables[0].detach().numpy(), tables[1].detach().numpy()


def cooccurrence(sentences: list[np.ndarray], size: int, window: int) -> sparse.coo_array:
    """Symmetric counts in which two words `d` apart add 1/d. Words outside the vocabulary (-1) add nothing."""
    words = np.concatenate(sentences)
    owners = np.repeat(np.arange(len(sentences)), [len(sentence) for sentence in sentences])
    total = sparse.csr_array((size, size))
    for distance in range(1, window + 1):
        left, right = words[:-distance], words[distance:]
        kept = (owners[:-distance] == owners[distance:]) & (left >= 0) & (right >= 0)
        total += sparse.csr_array((np.full(kept.sum(), 1 / distance), (left[kept], right[kept])), (size, size))
    return (total + total.T).tocoo()


class Word2Vec(StaticEmbedder):
    """Mikolov et al. 2013: gensim's skip-gram with negative sampling."""

    class Options(StaticEmbedder.StaticOptions):
        dimensions: int = Field(64, ge=1)
        window: int = Field(10, ge=1)
        epochs: int = Field(5, ge=1)

    def word_vectors(self, corpus: Corpus, vocabulary: np.ndarray, seed: int) -> np.ndarray:
        from gensim import models

        sentences = [[str(word) for word in sentence[sentence >= 0]] for sentence in corpus.all_sentences(vocabulary)]
        options = self.options
        # More than one worker would make the result depend on timing.
        model = models.Word2Vec(
            sentences, vector_size=options.dimensions, window=options.window, epochs=options.epochs,
            min_count=1, sg=1, workers=1, seed=seed,
        )  # fmt: skip
        return model.wv[[str(word) for word in range(len(vocabulary))]]


class Pretrained(StaticEmbedder):
    """A pretrained sentence encoder reads each word's description. A saved model keeps only the vectors."""

    class Options(StaticEmbedder.StaticOptions):
        model: str = "sentence-transformers/all-MiniLM-L6-v2"
        vocabulary: int = Field(1024, ge=1)

    def word_vectors(self, corpus: Corpus, vocabulary: np.ndarray, seed: int) -> np.ndarray:
        assert corpus.describe is not None
        vectors = np.stack([_encoded(self.options.model, text) for text in corpus.describe(vocabulary)])
        # All descriptions read alike to the encoder; only their differences tell concepts apart.
        return vectors - vectors.mean(axis=0)


@lru_cache(maxsize=20_000)
def _encoded(model: str, text: str) -> np.ndarray:
    # One text at a time: padding would make a vector depend on what earlier folds had cached.
    return _encoder(model).encode(text, show_progress_bar=False)


@lru_cache(maxsize=1)
def _encoder(name: str) -> Any:
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        return SentenceTransformer(name, device="cpu")
    except Exception as error:  # The hub's client raises many types.
        raise ConfigError(
            f"Can't load the sentence encoder {name!r}: {str(error).splitlines()[0]} "
            "Give a model's name or folder with --set sentence-transformer.model=NAME."
        ) from error
