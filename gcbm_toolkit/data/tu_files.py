"""The text files of one TU data set, in a folder or a zip."""

import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
import pandas as pd

from gcbm_toolkit.core.limits import FIELD_LENGTH
from gcbm_toolkit.data.text import encoding_of, open_zip, reading
from gcbm_toolkit.errors import DataError, listing

_INDICATOR = "_graph_indicator.txt"
_NAME_SECTION = re.compile(r"\s*(node|edge) labels\b", re.IGNORECASE)


class TUFiles:
    """Finds the files by their endings, whatever their prefix and folder."""

    def __init__(self, path: Path) -> None:
        openers: dict[str, Callable[[], IO[bytes]]]
        if path.is_dir():
            files = [file for depth in ("*", "*/*", "*/*/*") for file in path.glob(depth) if file.is_file()]
            openers = {file.relative_to(path).as_posix(): partial(_open_file, file) for file in files}
        else:
            archive = open_zip(path, path)
            openers = {name.replace("\\", "/"): partial(archive.open, name) for name in archive.namelist()}
        names = [PurePosixPath(name) for name in openers if not PurePosixPath(name).name.startswith(".")]
        indicators = sorted(name for name in names if name.name.lower().endswith(_INDICATOR))
        # PyG keeps a cleaned copy beside the raw one; a set at the top of a folder wins over those below.
        top = [name for name in indicators if len(name.parts) == min(len(other.parts) for other in indicators)]
        top = [name for name in top if name.parent.name != "raw_cleaned"] or top
        if len(top) != 1:
            found = f"several TU data sets: {listing(top)}. Name one" if top else f"no file named *{_INDICATOR}"
            raise DataError(f"{path} holds {found}.")
        self.prefix = top[0].name[: -len(_INDICATOR)]
        self._openers = {name.name.lower(): openers[str(name)] for name in names if name.parent == top[0].parent}

    def name(self, part: str) -> str:
        return f"{self.prefix}_{part}.txt"

    def has(self, part: str) -> bool:
        return self.name(part).lower() in self._openers

    def _text(self, name: str) -> IO[str]:
        with self._openers[name.lower()]() as file:
            head = file.read(1 << 16)
        encoding = "utf_8" if head.isascii() else encoding_of(head, name)
        return io.TextIOWrapper(self._openers[name.lower()](), encoding=encoding.replace("utf_8", "utf_8_sig"))

    def _lines(self, part: str) -> Iterator[tuple[int, str]]:
        with self._text(self.name(part)) as file:
            for number, line in enumerate(iter(lambda: file.readline(FIELD_LENGTH.value + 1), ""), 1):
                FIELD_LENGTH.check(len(line), f"{self.name(part)}, line {number},")
                if line.strip():
                    yield number, line.strip()

    def line_of(self, part: str, row: int) -> str:
        """The file and line of a row of `table`, for messages."""
        return f"{self.name(part)}, line {next(islice(self._lines(part), int(row), None))[0]}"

    def table(self, part: str, dtype: type, columns: int | None = None) -> np.ndarray:
        """A file's non-blank lines as rows of `dtype`."""
        if not self.has(part):
            raise DataError(f"The TU data set has no {self.name(part)}.")
        with reading(self.name(part)):
            first = next(self._lines(part), (0, ""))[1]
            if not first:
                return np.empty((0, columns or 1), dtype=dtype)
            separator = "," if "," in first else ";" if ";" in first else r"\s+"
            try:
                with self._text(self.name(part)) as file:
                    # Parts keep the parser's 64-bit working copy of COLLAB's 24 million lines small.
                    parts = pd.read_csv(
                        file, sep=separator, header=None, skipinitialspace=True, na_filter=False, chunksize=1 << 20,
                        dtype=np.int64 if dtype is np.int32 else dtype,
                    )  # fmt: skip
                    table = np.concatenate([_narrowed(rows.to_numpy(), dtype) for rows in parts])
                if table.shape[1] != (columns or table.shape[1]) or (dtype is str and (table == "").any()):
                    raise ValueError("wrong number of values")
            except (ValueError, OverflowError, TypeError) as error:
                raise DataError(
                    self._first_fault(part, separator, dtype, columns) or f"{self.name(part)}: {error}"
                ) from error
        return table

    def _first_fault(self, part: str, separator: str, dtype: type, columns: int | None) -> str | None:
        for number, line in self._lines(part):
            values = [value for value in re.split(separator, line) if value.strip()]
            columns = columns or len(values)
            try:
                fine = len(values) == columns and (dtype is str or all(dtype(float(v)) == float(v) for v in values))
            except (ValueError, OverflowError):
                fine = False
            if not fine:
                what = "whole numbers" if dtype is np.int32 else "values"
                return f"{self.name(part)}, line {number}: expected {columns} {what}, found {line[:60]!r}."
        return None

    def label_names(self) -> dict[str, dict[str, str]]:
        """The maps from number to name that a README gives, under "node" and "edge"."""
        maps: dict[str, dict[str, str]] = {"node": {}, "edge": {}}
        for name in sorted(name for name in self._openers if "readme" in name):
            with reading(name), self._openers[name]() as file:
                lines = file.read(1 << 24).decode("utf-8", "replace").splitlines()
            current = None
            for line in lines:
                words = line.split()
                if section := _NAME_SECTION.match(line):
                    current = maps[section[1].lower()]
                elif current is not None and len(words) == 2 and any(word.isdigit() for word in words):
                    current.setdefault(*(words if words[0].isdigit() else words[::-1]))
                elif words and words != ["Component", "0:"]:
                    current = None
        return maps


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def _narrowed(rows: np.ndarray, dtype: type) -> np.ndarray:
    if dtype is np.int32 and np.abs(rows).max(initial=0) >= 2**31:
        raise OverflowError("an id is too large")
    return np.char.strip(rows.astype(str)) if dtype is str else rows.astype(dtype)
