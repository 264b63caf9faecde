"""Latent semantic analysis: words that occur in the same graphs get like vectors."""

import numpy as np
from pydantic import Field
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.utils.extmath import randomized_svd

import gcbm_toolkit as gcbm


class LSA(gcbm.StaticEmbedder):
    class Options(gcbm.StaticEmbedder.StaticOptions):
        dimensions: int = Field(64, ge=1)

    def word_vectors(self, corpus: gcbm.Corpus, vocabulary: np.ndarray, seed: int) -> np.ndarray:
        counts = corpus.table.counts[:, np.searchsorted(corpus.table.keys, vocabulary)]
        weighted = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
        _, strengths, directions = randomized_svd(
            weighted, min(self.options.dimensions, *counts.shape), random_state=seed
        )
        return directions.T * strengths
