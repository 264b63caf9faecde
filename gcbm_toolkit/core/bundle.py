"""Plain values with named arrays: the form of all that is saved. Reading one runs no code."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from gcbm_toolkit.core.files import atomic_path
from gcbm_toolkit.core.limits import UNPACKED_BYTES

VALUES_NAME, ARRAYS_NAME = "model.json", "arrays.safetensors"


@dataclass
class Bundle:
    values: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def save(self, path: str | Path, compress: bool = False) -> None:
        """Write a zip of JSON and safetensors, atomically. Equal bundles give equal bytes."""
        arrays = {name: np.array(array, order="C") for name, array in self.arrays.items()}
        members = {VALUES_NAME: json.dumps(self.values, indent=1).encode(), ARRAYS_NAME: safetensors.numpy.save(arrays)}
        with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
            for name, content in members.items():
                archive.writestr(
                    zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
                )

    @classmethod
    def load(cls, path: str | Path) -> "Bundle":
        with zipfile.ZipFile(path) as archive:
            UNPACKED_BYTES.check(sum(member.file_size for member in archive.infolist()), str(path))
            return cls(json.loads(archive.read(VALUES_NAME)), safetensors.numpy.load(archive.read(ARRAYS_NAME)))


def prefixed(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}
