"""Open a user's file as bytes or lines: gzipped or not, in whatever encoding, within the limits."""

import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from gcbm_toolkit.core.limits import FIELD_LENGTH, UNPACKED_BYTES
from gcbm_toolkit.errors import DataError

_BLOCK = 1 << 20
# Statistics can't tell code pages apart on a few words, so the first that fits wins; others need --encoding.
_NARROW = ["utf_8", "cp1252", "latin_1"]
_WIDE = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]


def suffix_of(path: Path) -> str:
    """The lower-case suffix, looking through .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn the ways in which a file can be unreadable into an error that names it."""
    try:
        yield
    except UnicodeError as error:
        raise DataError(f"{name} is not text in the expected encoding ({error}). Pass --encoding NAME.") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
        raise DataError(f"Can't read {name}: {getattr(error, 'strerror', None) or error}.") from error


def _open_bytes(path: Path) -> Any:
    with open(path, "rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if zipped else open(path, "rb")


def _blocks(path: Path) -> Iterator[bytes]:
    with reading(path), _open_bytes(path) as file:
        while block := file.read(_BLOCK):
            if isinstance(file, gzip.GzipFile):
                UNPACKED_BYTES.check(file.tell(), str(path))
            yield block


def read_bytes(path: Path) -> bytes:
    return b"".join(_blocks(path))


def open_zip(source: Path | IO[bytes], name: object) -> zipfile.ZipFile:
    """Open an archive whose size is within the limit. Members are only ever read, never extracted."""
    with reading(name):
        archive = zipfile.ZipFile(source)
    # zipfile stops each member at its declared size, so that size can be trusted.
    UNPACKED_BYTES.check(sum(member.file_size for member in archive.infolist()), str(name))
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise DataError(f"{name} is encrypted. Unpack it with its password first.")
    return archive


def encoding_of(sample: bytes, name: object) -> str:
    from charset_normalizer import from_bytes

    wide = sample.count(0) > len(sample) // 10
    matches = from_bytes(sample, cp_isolation=_WIDE if wide else _NARROW, threshold=10.0)
    if (best := matches.best()) is None:
        raise DataError(f"{name} is not text in a usual encoding. If it is text, pass --encoding NAME.")
    fitting = {name for match in matches for name in match.could_be_from_charset}
    return next((name for name in _NARROW if name in fitting), best.encoding)


def _telling_sample(path: Path) -> bytes:
    """The first block that is not plain ASCII, since nothing else says anything about the encoding."""
    for block in _blocks(path):
        if b"\0" in block:
            return block
        if not block.isascii():
            # Whole lines only, so that no character is cut in two.
            lines = block.split(b"\n")
            whole = lines if len(block) < _BLOCK else lines[:-1]
            return b"\n".join(line for line in whole if not line.isascii()) or block
        if b"\n" not in block and b"\r" not in block and len(block) > FIELD_LENGTH.value:
            break
    return b""


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    sample = b"" if encoding else _telling_sample(path)
    encoding = encoding or (encoding_of(sample, path) if sample else "utf_8")
    with reading(path), _open_bytes(path) as file:
        try:
            text = io.TextIOWrapper(file, encoding=encoding, newline="")
        except LookupError as error:
            raise DataError(f"Unknown encoding {encoding!r}. Examples: utf-8, cp1250, shift_jis.") from error
        yield text


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """Each line with its ending, without byte order marks."""
    longest = FIELD_LENGTH.value
    with open_text(path, encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(longest + 1), ""), 1):
            if len(line) > longest:
                raise DataError(f"{FIELD_LENGTH.complaint(f'{path}, line {number},')}.")
            if "\0" in line:
                raise DataError(f"{path}, line {number}, holds binary data. Is the file of the kind its name says?")
            yield line.lstrip("\ufeff").rstrip("\x1a")
