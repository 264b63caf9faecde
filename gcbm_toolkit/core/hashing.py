"""The fixed 64-bit hashes behind concept keys. Saved models depend on every constant here."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

KEY_VERSION = 1


def text_key(text: str) -> int:
    digest = blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8, person=b"gcbm-key-1").digest()
    return int.from_bytes(digest, "little")


def text_keys(texts: Iterable[str]) -> np.ndarray:
    return np.array([text_key(text) for text in texts], dtype=np.uint64)


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's output function: a bijection whose sums make good multiset hashes."""
    mixed = values + np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def combine(first: np.ndarray, second: np.ndarray | int) -> np.ndarray:
    """Hash ordered pairs."""
    return mix(first * np.uint64(0xD1342543DE82EF95) + np.asarray(second, dtype=np.uint64))


def segment_sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Sum consecutive runs of `values`, which may be empty, modulo 2**64."""
    sums = np.zeros(len(offsets) - 1, dtype=np.uint64)
    filled = np.flatnonzero(offsets[1:] > offsets[:-1])
    if len(filled):
        sums[filled] = np.add.reduceat(values, offsets[filled])
    return sums


def fingerprint(*parts: object) -> str:
    """A digest of arrays and plain values, for telling whether a stored result still applies."""
    digest = blake2b(digest_size=16)
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(repr(part).encode("utf-8", "surrogatepass"))
        digest.update(b"|")
    return digest.hexdigest()
