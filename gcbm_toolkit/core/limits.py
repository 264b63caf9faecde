"""Bounds on input, far above real use. Each can be raised by an environment variable."""

import os
from typing import NamedTuple

from gcbm_toolkit.errors import ConfigError, DataError


class Limit(NamedTuple):
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, str(self.default))
        if not text.isdigit():
            raise ConfigError(f"{self.variable} must be a whole number, not {text!r}.")
        return int(text)

    def complaint(self, subject: str) -> str:
        return f"{subject} is past the limit of {self.value:,} {self.unit} (set {self.variable} to raise it)"

    def check(self, amount: int, subject: str) -> None:
        if amount > self.value:
            raise DataError(f"{self.complaint(subject)}.")


GRAPH_NODES = Limit("GCBM_MAX_NODES", 1_000_000, "nodes in a graph")
MOLECULE_ATOMS = Limit("GCBM_MAX_ATOMS", 2_000, "atoms in a molecule")
FIELD_LENGTH = Limit("GCBM_MAX_FIELD", 1_000_000, "characters in a field or line")
UNPACKED_BYTES = Limit("GCBM_MAX_UNPACKED", 4_000_000_000, "unpacked bytes")
