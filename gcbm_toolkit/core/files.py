"""Writing files safely."""

import csv
import io
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gcbm_toolkit.errors import GCBMError

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?|[+-]")


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("GCBM_CACHE_DIR") or user_cache_path("gcbm-toolkit"))


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only once it is whole and on disk."""
    path = Path(path)
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with open(scratch, "rb+") as file:
                os.fsync(file.fileno())
            os.replace(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise GCBMError(f"Can't write {path}: {error.strerror or error}. Nothing was replaced.") from error


@contextmanager
def atomic_text(path: str | Path) -> Iterator[IO[str]]:
    with atomic_path(path) as scratch, open(scratch, "w", encoding="utf-8", errors="replace", newline="") as file:
        yield file


def write_text(path: str | Path, text: str) -> None:
    with atomic_text(path) as file:
        file.write(text)


def spreadsheet_safe(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") and not _PLAIN_NUMBER.fullmatch(cell.strip()):
        return f"'{cell}"
    return cell


def csv_text(rows: list[list]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([spreadsheet_safe(cell) for cell in row] for row in rows)
    return text.getvalue()
