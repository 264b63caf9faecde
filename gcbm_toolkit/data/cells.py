"""What the text in one cell means."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from gcbm_toolkit.errors import DataError

_MISSING = {
    "", "na", "n/a", "n.a.", "n.a", "#n/a", "<na>", "nan", "null", "nil", "none", "nd", "n.d.", "n/d", "nt", "n.t.",
    "-", "--", "---", "–", "—", "?", ".", "\\n", "missing", "not tested", "untested", "not determined",
    "not available", "#value!", "#div/0!", "#ref!", "#name?", "#num!", "#null!",
}  # fmt: skip
_MEASUREMENT = re.compile(r"(<=|>=|<<|>>|<|>|=|~)?\s*([+-]?[\d.,][\d.,' ]*(?:[eE][+-]?\d+)?)")
_WHOLE = re.compile(r"-?\d+\.0*")
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+"


class Measurement(NamedTuple):
    """A value, or with a relation such as ">" a bound on it."""

    relation: str
    value: float


def tidy(cell: str) -> str:
    """Without padding, and with look-alike characters in their plain form."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell)
        for fancy, plain in (("−", "-"), ("≤", "<="), ("≥", ">="), ("’", "'"), ("\u200b", ""), ("\ufeff", "")):
            cell = cell.replace(fancy, plain)
    return " ".join(cell.split())


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def decimal_mark(cells: Iterable[str], where: str, comma_locale: bool = False) -> str:
    """Whether a column writes 1.5 or 1,5. Refuses one in which every mark could also group thousands."""
    marks, doubtful = set(), None
    for cell in cells:
        match = _MEASUREMENT.fullmatch(cell)
        digits = match[2] if match else ""
        if "," in digits and "." in digits:
            marks.add("," if digits.rfind(",") > digits.rfind(".") else ".")
        elif digits.count(",") > 1 or digits.count(".") > 1:
            marks.add("." if "," in digits else ",")
        elif "," in digits and re.fullmatch(_GROUPED.format(","), digits):
            doubtful = cell
        elif "," in digits:
            marks.add(",")
        elif "." in digits and not re.fullmatch(_GROUPED.format(r"\."), digits):
            marks.add(".")
        elif "." in digits and comma_locale:
            doubtful = cell
    if len(marks) > 1:
        raise DataError(f"{where} mixes decimal points and decimal commas. Make it use one, or pass --decimal.")
    if doubtful and not marks:
        raise DataError(f"{where}: {doubtful!r} may hold decimals or thousands. Pass --decimal ',' or --decimal '.'")
    return marks.pop() if marks else "."


def measurement(cell: str, decimal: str = ".") -> Measurement | None:
    match = _MEASUREMENT.fullmatch(cell)
    if not match:
        return None
    whole, mark, rest = match[2].strip().partition(decimal)
    grouping = "[,' ]" if decimal == "." else "[.' ]"
    if re.fullmatch(_GROUPED.format(grouping), whole):
        whole = re.sub(grouping, "", whole)
    try:
        value = float(whole + ("." if mark else "") + rest) if not re.search(grouping, whole) else None
    except ValueError:
        return None
    relation = {None: "=", "~": "=", "<<": "<", ">>": ">"}.get(match[1], match[1])
    return None if value is None else Measurement(relation, value)


def plain_label(value: object) -> str:
    """A node or edge label as text, the same for 1, 1.0 and "1.0"."""
    text = str(value).strip()
    return text.partition(".")[0] if _WHOLE.fullmatch(text) else text
