"""Readers for files of molecules. They yield parts, so that a file of any length can be streamed."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

from gcbm_toolkit.core.contracts import Reader
from gcbm_toolkit.core.dataset import ReadOptions, Records
from gcbm_toolkit.data.cells import tidy
from gcbm_toolkit.data.molecules import from_molblock, from_smiles, parse_molecules
from gcbm_toolkit.data.tables import SMILES_NAME, Table, delimited_table, spreadsheet_table
from gcbm_toolkit.data.text import read_lines, suffix_of

PART_ROWS = 2000
_SMI_LINE = re.compile(r"(\S+(?:\s+\|[^|]*\|)?)\s*(.*)", re.DOTALL)
_SDF_FIELD = re.compile(r">[^<]*<(.*)>")


class TableReader(Reader):
    """CSV, TSV and xlsx with a column of SMILES, ChEMBL's and PubChem's exports included."""

    suffixes = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm")

    def read(self, path: Path, options: ReadOptions) -> Iterator[Records]:
        read = spreadsheet_table if suffix_of(path) in (".xlsx", ".xlsm") else delimited_table
        return _table_records(read(path, options), options)


class SmiReader(Reader):
    """A SMILES and an optional name on each line or, under a header, a table."""

    suffixes = (".smi", ".smiles", ".cxsmiles", ".ism")

    def read(self, path: Path, options: ReadOptions) -> Iterator[Records]:
        lines = ((number, line.strip()) for number, line in enumerate(read_lines(path, options.encoding), 1))
        filled = ((number, line) for number, line in lines if line)
        head = list(islice(filled, 1))
        if head and any(SMILES_NAME.search(word) for word in head[0][1].lstrip("#").split()[:1]):
            return _table_records(delimited_table(path, options), options)
        rows = (
            (number, list(match.groups()))
            for number, line in chain(head, filled)
            if not line.startswith("#") and (match := _SMI_LINE.fullmatch(line))
        )
        return _table_records(Table(["smiles", "name"], 0, rows), options)


def _table_records(table: Table, options: ReadOptions) -> Iterator[Records]:
    width, rows = len(table.columns), table.rows
    if table.columns[0] == "PUBCHEM_RESULT_TAG":
        rows = (row for row in rows if not row[1][0].startswith("RESULT_"))
    while part := list(islice(rows, PART_ROWS)):
        faults = {
            index: f"{len(cells)} fields under a header of {width}; is a separator unquoted?"
            for index, (_, cells) in enumerate(part)
            if any(cell.strip() for cell in cells[width:])
        }
        cells = [cells[:width] + [""] * (width - len(cells)) for _, cells in part]
        structures = [row[table.structure] for row in cells]
        yield Records(
            table.columns,
            cells,
            [number for number, _ in part],
            partial(parse_molecules, structures, from_smiles, options.largest_fragment, faults),
            reserved=(table.columns[table.structure],),
            comma_locale=table.comma_locale,
        )


class SDFReader(Reader):
    """V2000 and V3000 records. RDKit gets one mol block at a time, since its suppliers lose or shift records."""

    suffixes = (".sdf", ".sd", ".mol")

    def read(self, path: Path, options: ReadOptions) -> Iterator[Records]:
        # Any record may bring a new field, so the columns take a pass of their own.
        columns = list({name: None for lines in _sdf_records(path, options) for name in _sdf_parts(lines)[1]})
        records = enumerate(map(_sdf_parts, _sdf_records(path, options)), 1)
        while part := list(islice(records, PART_ROWS)):
            blocks = [block for _, (block, _, _) in part]
            faults = {index: fault for index, (_, (_, _, fault)) in enumerate(part) if fault}
            yield Records(
                columns,
                [[fields.get(column, "") for column in columns] for _, (_, fields, _) in part],
                [number for number, _ in part],
                partial(parse_molecules, blocks, from_molblock, options.largest_fragment, faults),
                unit="record",
            )


def _sdf_records(path: Path, options: ReadOptions) -> Iterator[list[str]]:
    lines: list[str] = []
    for line in chain(read_lines(path, options.encoding), ["$$$$"]):
        if line.strip() != "$$$$":
            lines.append(line.rstrip())
            continue
        if any(lines):
            yield lines
        lines = []


def _sdf_parts(lines: list[str]) -> tuple[str, dict[str, str], str | None]:
    """A record's mol block, its title and fields, and what is wrong with it."""
    ends = [index for index, line in enumerate(lines) if line.split() == ["M", "END"]]
    if len(ends) != 1:
        return ("", {"title": lines[0]}, "two structures with no $$$$ between them" if ends else "no M  END line")
    # Editors add and strip blank lines, so the header is counted back from the line of counts.
    counts = next((i for i, line in enumerate(lines[: ends[0]]) if line.upper().endswith(("V2000", "V3000"))), 3)
    header = [""] * 3 + lines[:counts]
    fields: dict[str, list[str]] = {}
    value = None
    for line in lines[ends[0] + 1 :]:
        # A value such as ">10000" also starts with ">", but holds no <name>.
        if match := _SDF_FIELD.match(line):
            value = fields.setdefault(tidy(match[1]), [])
        elif line and value is not None:
            value.append(line)
    block = "\n".join(["", header[-2], "", *lines[counts : ends[0] + 1], ""])
    return (block, {"title": header[-3].strip(), **{name: "\n".join(text) for name, text in fields.items()}}, None)
