"""Delimited text and spreadsheets as numbered rows, and where their header and structures are."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rdkit import Chem, rdBase

from gcbm_toolkit.core.dataset import ReadOptions, find_column
from gcbm_toolkit.core.limits import FIELD_LENGTH
from gcbm_toolkit.data.cells import is_missing, tidy
from gcbm_toolkit.data.text import open_zip, read_bytes, read_lines
from gcbm_toolkit.errors import DataError, listing, unknown

Row = tuple[int, list[str]]
_SAMPLE_ROWS = 100
_DELIMITERS = ",\t;| "
SMILES_NAME = re.compile(r"smiles|^smi$|^smile$", re.IGNORECASE)


@dataclass
class Table:
    columns: list[str]
    structure: int
    rows: Iterator[Row]
    comma_locale: bool = False


def delimited_table(path: Path, options: ReadOptions) -> Table:
    lines = read_lines(path, options.encoding)
    head = list(islice(lines, 4 * _SAMPLE_ROWS))
    csv.field_size_limit(max(FIELD_LENGTH.value, csv.field_size_limit()))
    delimiter = max(_DELIMITERS, key=lambda candidate: _plausibility(head, candidate))
    table = _locate(_split(chain(head, lines), delimiter, path), path, options)
    table.comma_locale = delimiter == ";"
    return table


def _plausibility(lines: list[str], delimiter: str) -> tuple[float, int]:
    """The right delimiter leaves a column of structures, and rows of one length."""
    try:
        rows = [cells for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if any(cells)]
    except csv.Error:
        return (-1, 0)
    rows = rows[:_SAMPLE_ROWS]
    width, even = (Counter(map(len, rows)).most_common(1) or [(0, 0)])[0]
    structures = max(_structure_shares(rows), default=0)
    # Splitting on spaces makes a column of structures out of anything that starts with one.
    return (round(structures, 1) - (0.15 if delimiter == " " else 0), even if width > 1 else len(rows) // 2)


def _split(lines: Iterable[str], delimiter: str, path: Path) -> Iterator[Row]:
    pending: list[str] = []

    def recorded() -> Iterator[str]:
        for line in lines:
            pending.append(line)
            yield line

    number = 1
    try:
        for cells in csv.reader(recorded(), delimiter=delimiter, skipinitialspace=True):
            if len(pending) > 1:
                # A stray quote swallows the lines after it, which only the strict parser notices.
                next(csv.reader(pending, delimiter=delimiter, skipinitialspace=True, strict=True))
            if any(cell.strip() for cell in cells):
                yield number, cells
            number += len(pending)
            pending.clear()
    except csv.Error as error:
        raise DataError(f"{path}, line {number}: a quote is not closed, or a field is too long ({error}).") from error


def spreadsheet_table(path: Path, options: ReadOptions) -> Table:
    from openpyxl import load_workbook

    content = io.BytesIO(read_bytes(path))
    open_zip(content, path)
    try:
        book = load_workbook(content, read_only=True, data_only=True)
    except Exception as error:  # openpyxl lets its XML parser's and its own errors through.
        raise DataError(f"{path} is not a readable xlsx workbook: {error}") from error
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if options.sheet and options.sheet not in sheets:
        raise DataError(unknown("sheet", options.sheet, sheets))
    tables, faults = {}, []
    for title in [options.sheet] if options.sheet else [t for t in sheets if sheets[t].sheet_state == "visible"]:
        try:
            tables[title] = _locate(_sheet_rows(sheets[title], path), f"{path}, sheet {title!r}", options)
        except DataError as fault:
            faults.append(str(fault))
    if len(tables) > 1:
        raise DataError(f"{path} has structures on several sheets: {listing(tables)}. Choose one with --sheet.")
    if not tables:
        raise DataError(" ".join(faults) or f"{path} has no visible sheet.")
    return next(iter(tables.values()))


def _sheet_rows(sheet: Any, path: Path) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some writers state a smaller size than they fill.
    try:
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = ["" if value is None else str(value) for value in values]
            FIELD_LENGTH.check(max(map(len, cells), default=0), f"{path}, line {number},")
            if any(cell.strip() for cell in cells):
                yield number, cells
    except SyntaxError as error:
        raise DataError(f"{path} is damaged: {error}") from error


def _is_structure(cell: str) -> bool:
    words = cell.split()
    if not words or len(cell) > 5000 or not words[0].isascii() or (words[1:] and not words[1].startswith("|")):
        return False
    with rdBase.BlockLogs():
        return Chem.MolFromSmiles(words[0], sanitize=False) is not None


def _structure_shares(rows: list[list[str]]) -> list[float]:
    """For each column, the share of filled cells that are SMILES, if some are too long to be so by chance."""
    shares = []
    for place in range(min(max(map(len, rows), default=0), 500)):
        cells = [row[place] for row in rows if place < len(row) and not is_missing(row[place])]
        valid = [cell.strip() for cell in cells if _is_structure(cell)]
        telling = any(len(cell) > 2 for cell in valid) and len(cells) * 4 >= len(rows)
        shares.append(len(valid) / len(cells) if telling else 0.0)
    return shares


def _locate(rows: Iterator[Row], name: object, options: ReadOptions) -> Table:
    """Find the header among any title rows, and the column of structures."""
    head = list(islice(rows, _SAMPLE_ROWS))
    if not head:
        raise DataError(f"{name} is empty.")
    sample = [cells for _, cells in head]
    shares = _structure_shares(sample)
    first_data = len(sample)
    if max(shares) > 0.25:
        best = shares.index(max(shares))
        first_data = next(i for i, cells in enumerate(sample) if best < len(cells) and _is_structure(cells[best]))

    def names_structures(cell: str) -> bool:
        given = options.smiles_column
        return tidy(cell).casefold() == tidy(given).casefold() if given else bool(SMILES_NAME.search(tidy(cell)))

    def likeness(index: int) -> tuple[bool, int, int]:
        filled = [cell for cell in sample[index] if cell.strip()]
        named = [len(cell) for cell in filled if names_structures(cell)]
        return (bool(named) and (len(filled) > 1 or len(named) * len(shares) == 1), len(filled), -min(named, default=0))

    header = max(range(first_data), key=likeness, default=-1)
    width = Counter(map(len, sample)).most_common(1)[0][0]
    titles = [tidy(cell) for cell in sample[header]] if header >= 0 else [""] * width
    # A spreadsheet's unused columns trail along as empty cells.
    while header >= 0 and not titles[-1]:
        titles.pop()
    columns = _distinct([title or f"column_{place}" for place, title in enumerate(titles, 1)])
    body = head[header + 1 :]
    shares = _structure_shares([cells for _, cells in body]) + [0.0] * len(columns)
    return Table(columns, _structure_column(columns, shares, name, options), chain(body, rows))


def _structure_column(columns: list[str], shares: list[float], name: object, options: ReadOptions) -> int:
    if options.smiles_column:
        return columns.index(find_column(options.smiles_column, columns))
    named = [place for place, column in enumerate(columns) if SMILES_NAME.search(column)]
    filled = [place for place in range(len(columns)) if shares[place] >= 0.7]
    candidates = [place for place in named if shares[place] > 0] or filled or named
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        found = listing(repr(columns[place]) for place in candidates)
        raise DataError(f"{name} has several columns of structures: {found}. Choose one with --smiles-column.")
    raise DataError(
        f"{name} has no column of SMILES. Its columns are {listing(map(repr, columns), 30)}. "
        "Add the structures, or name their column with --smiles-column."
    )


def _distinct(titles: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    columns = []
    for title in titles:
        seen[title] += 1
        columns.append(title if seen[title] == 1 else f"{title} ({seen[title]})")
    return columns
