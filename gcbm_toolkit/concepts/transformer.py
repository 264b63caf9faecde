"""The paper's GCBM-E embedder: a small BERT trained from scratch on graph sentences."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import Field, model_validator

from gcbm_toolkit.concepts.embedders import cosines
from gcbm_toolkit.core import contracts
from gcbm_toolkit.core.sentences import Corpus

# Token numbers are vocabulary positions plus 3, which makes an unknown word (-1) token 2.
_PAD, _MASK, _FIRST_WORD = 0, 1, 3
_BATCH_TOKENS = 2048


class Transformer(contracts.Embedder):
    """Scores are cosines of contextual vectors: a graph's summed (Eq. 7), a concept's in the concept sentence."""

    class Options(contracts.Options):
        layers: int = Field(4, ge=1)
        heads: int = Field(4, ge=1)
        width: int = Field(64, ge=1)
        mask_rate: float = Field(0.15, gt=0, lt=1)
        epochs: int = Field(3, ge=1)
        lr: float = Field(0.002, gt=0)
        vocabulary: int = Field(2048, ge=1)
        max_length: int = Field(128, ge=2)

        @model_validator(mode="after")
        def _heads_divide_width(self) -> Any:
            if self.width % self.heads:
                raise ValueError("width must be a multiple of heads")
            return self

    def _bert(self, words: int) -> Any:
        from transformers import BertConfig, BertModel

        options = self.options
        config = BertConfig(
            vocab_size=words + _FIRST_WORD,
            hidden_size=options.width,
            num_hidden_layers=options.layers,
            num_attention_heads=options.heads,
            intermediate_size=2 * options.width,
            max_position_embeddings=options.max_length,
            # Three epochs don't overfit, and drawing dropout masks is a third of the time on a CPU.
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
            pad_token_id=_PAD,
        )
        return BertModel(config, add_pooling_layer=False)

    def fit(self, corpus: Corpus, seed: int) -> None:
        import torch

        vocabulary = corpus.vocabulary(self.options.vocabulary)
        pieces, _ = self._pieces(corpus.all_sentences(vocabulary))
        # A sentence of unknown words has nothing to predict.
        batches = [tokens for _, tokens in _buckets([piece for piece in pieces if piece.max() >= _FIRST_WORD])]
        torch.manual_seed(seed)
        bert = self._bert(len(vocabulary)).train()
        words = bert.get_input_embeddings().weight
        bias = torch.zeros(len(words), requires_grad=True)
        optimiser = torch.optim.AdamW([*bert.parameters(), bias], lr=self.options.lr, fused=True)
        self.losses: list[float] = []
        for _ in range(self.options.epochs):
            for index in torch.randperm(len(batches)).tolist():
                tokens = batches[index]
                masked = (torch.rand(tokens.shape) < self.options.mask_rate) & (tokens >= _FIRST_WORD)
                if not masked.any():
                    continue
                states = bert(tokens.masked_fill(masked, _MASK), attention_mask=tokens != _PAD).last_hidden_state
                loss = torch.nn.functional.cross_entropy(states[masked] @ words.T + bias, tokens[masked])
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                self.losses.append(loss.item())
        weights = {f"bert.{name}": value.numpy() for name, value in bert.state_dict().items()}
        self.state = {"vocabulary": vocabulary, **weights}

    def scores(self, corpus: Corpus) -> np.ndarray:
        import torch

        vocabulary = self.state["vocabulary"]
        with torch.random.fork_rng(devices=[]):
            bert = self._bert(len(vocabulary)).eval()
        bert.load_state_dict({name: torch.tensor(self.state[f"bert.{name}"]) for name in bert.state_dict()})

        def contextual(pieces: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for places, tokens in _buckets(pieces):
                with torch.no_grad():
                    states = bert(tokens, attention_mask=tokens != _PAD).last_hidden_state
                yield places, (states * (tokens != _PAD)[..., None]).numpy()

        scores = np.zeros((len(corpus), len(corpus.concepts)))
        for level in corpus.levels:
            pieces, owners = self._pieces(corpus.sentences(level, vocabulary))
            # Sentences repeat, above all those made of unknown words.
            place_of: dict[bytes, int] = {}
            copies = [place_of.setdefault(piece.tobytes(), len(place_of)) for piece in pieces]
            sums = np.zeros((len(place_of), self.options.width))
            for places, states in contextual([np.frombuffer(text, dtype=np.int64) for text in place_of]):
                sums[places] = states.sum(axis=1)
            graph_vectors = np.zeros((len(corpus), self.options.width))
            np.add.at(graph_vectors, owners, sums[copies])
            pieces, _ = self._pieces([corpus.concept_sentence(level, vocabulary)])
            concept_vectors = np.concatenate([next(contextual([piece]))[1][0] for piece in pieces])
            scores[:, corpus.places(level)] = cosines(graph_vectors, concept_vectors)
        return scores

    def _pieces(self, sentences: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
        """Token arrays of at most `max_length`, and the sentence that each came from."""
        most = self.options.max_length
        cuts = [(owner, start) for owner, words in enumerate(sentences) for start in range(0, len(words), most)]
        pieces = [sentences[owner][start : start + most].astype(np.int64) + _FIRST_WORD for owner, start in cuts]
        return pieces, np.array([owner for owner, _ in cuts], dtype=np.int64)


def _buckets(pieces: list[np.ndarray]) -> Iterator[tuple[np.ndarray, Any]]:
    """Padded batches of pieces of like length, with their positions in `pieces`."""
    import torch

    order = np.argsort([-len(piece) for piece in pieces], kind="stable")
    while len(order):
        longest = len(pieces[order[0]])
        places, order = np.split(order, [max(1, _BATCH_TOKENS // longest)])
        tokens = np.full((len(places), longest), _PAD)
        for row, place in enumerate(places):
            tokens[row, : len(pieces[place])] = pieces[place]
        yield places, torch.from_numpy(tokens)
