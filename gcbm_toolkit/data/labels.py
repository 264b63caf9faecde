"""Find the label columns, and turn their cells into classes."""

import operator
import re
from collections import Counter

import numpy as np

from gcbm_toolkit.core.dataset import ReadOptions, Records, Task, find_column
from gcbm_toolkit.data.cells import Measurement, decimal_mark, is_missing, measurement, tidy
from gcbm_toolkit.errors import DataError, listing, unknown

_LABEL_NAMES = {"label", "labels", "class", "y", "target", "outcome", "graph_label", "pubchem_activity_outcome"}
_NOT_LABELS = re.compile(
    r"(^|[\W_])(id|[sc]id|name|title|file|cas|index|num|no|split|set|fold|units?|relation|qualifier|tag)$|^column_1$",
    re.IGNORECASE,
)
_NO_VERDICT = {"inconclusive", "unspecified", "undetermined", "unknown"}
_POSITIVE = {"active", "positive", "pos", "true", "yes", "y", "+", "toxic", "mutagen", "mutagenic", "hit"}
_NEGATION = re.compile(r"(in|un|non|not|no)[\s_-]*")
_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
MOST_CLASSES = 20


def label_columns(columns: dict[str, list[str]], reserved: tuple[str, ...], options: ReadOptions) -> list[str]:
    """The columns that the user named or, where there is no doubt, the one that holds the labels."""
    if options.labels:
        names = [name for text in options.labels for name in ([text] if text in columns else text.split(","))]
        return list(dict.fromkeys(find_column(name, list(columns)) for name in names))
    filled = {
        name: values
        for name, cells in columns.items()
        if name not in reserved and not _NOT_LABELS.search(name)
        if (values := [tidy(cell).casefold() for cell in cells if not is_missing(cell)])
    }
    numeric = [name for name, values in filled.items() if 2 * sum(map(_is_numeric, values)) > len(values)]
    few = [name for name, values in filled.items() if 1 < len(set(values)) <= _most_classes(len(values))]
    named = [name for name in filled if name.casefold() in _LABEL_NAMES]
    if options.threshold:
        candidates = [name for name in numeric if name not in few] or numeric
    else:
        candidates = named or few or (numeric if len(filled) == 1 else [])
    if len(candidates) > 1:
        raise DataError(
            f"Several columns could hold the labels: {listing(map(repr, candidates), 30)}. Choose with --label."
        )
    return candidates


def _is_numeric(cell: str) -> bool:
    return bool(measurement(cell) or measurement(cell, ","))


def _most_classes(n_labels: int) -> int:
    return min(MOST_CLASSES, max(3, n_labels // 2))


def make_task(
    name: str, columns: dict[str, list[str]], source: Records, options: ReadOptions
) -> tuple[Task, dict[int, str]]:
    """The task in one column, and by row why a row has no class."""
    cells = [tidy(cell) for cell in columns[name]]
    spellings = {cell.casefold() for cell in cells}
    faults = {}
    for row, cell in enumerate(cells):
        if cell.casefold() in _NO_VERDICT or (is_missing(cell) and not _is_class(cell, spellings)):
            faults[row] = f"{name} is {cell!r}, which is no verdict" if cell else f"{name} is blank"
    known = {row: cell for row, cell in enumerate(cells) if row not in faults}
    decimal = options.decimal or decimal_mark(dict.fromkeys(known.values()), f"Column {name!r}", source.comma_locale)
    if options.threshold:
        verdicts = _thresholded(name, known, columns, decimal, options.threshold, faults)
        classes, positive = ["negative", "positive"], 1
    else:
        verdicts = _named_classes(name, known, decimal, source.benchmark)
        classes = sorted(set(verdicts.values()), key=class_order)
        if options.positive is not None:
            chosen = _find_class(options.positive, classes)
            if len(classes) > 2:
                verdicts = {row: chosen if value == chosen else f"not {chosen}" for row, value in verdicts.items()}
                classes = [f"not {chosen}", chosen]
            positive = classes.index(chosen)
        else:
            positive = positive_class(classes)
    y, index_of = np.full(len(cells), -1), {value: index for index, value in enumerate(classes)}
    y[list(verdicts)] = [index_of[value] for value in verdicts.values()]
    return Task(name, classes, y, positive), faults


def _is_class(cell: str, spellings: set[str]) -> bool:
    """A minus beside a plus, and "none" beside grades such as "mild", are verdicts and not gaps."""
    if cell == "-":
        return "+" in spellings
    graded = not any(_is_numeric(other) or other in _POSITIVE for other in spellings)
    return cell.casefold() == "none" and graded


def class_order(name: str) -> tuple[float, str]:
    number = measurement(name)
    return (number.value if number else np.inf, name.casefold())


def positive_class(classes: list[str]) -> int:
    """The class that the other one negates, or that has a usual name for a hit; failing that, the last."""
    folded = [name.casefold() for name in classes]
    for index, name in enumerate(folded):
        if name in _POSITIVE or any(
            _NEGATION.fullmatch(other.removesuffix(name)) for other in folded if other != name and other.endswith(name)
        ):
            return index
    return len(classes) - 1


def _find_class(name: str, classes: list[str]) -> str:
    number = measurement(name)
    for candidate in classes:
        if candidate.casefold() == tidy(name).casefold() or (number and measurement(candidate) == number):
            return candidate
    raise DataError(unknown("class", name, classes))


def _named_classes(name: str, known: dict[int, str], decimal: str, benchmark: bool) -> dict[int, str]:
    """Merge the spellings of each class under its commonest one."""
    uses = Counter(known.values())
    numbers = {cell: number for cell in uses if (number := measurement(cell, decimal))}
    usual: dict[str, str] = {}
    merged = {}
    for cell, _ in uses.most_common():
        number = numbers.get(cell)
        shown = str(int(number.value)) if number and number.relation == "=" and number.value.is_integer() else cell
        merged[cell] = usual.setdefault(shown.casefold(), shown)
    too_many = len(usual) > _most_classes(len(known)) and not benchmark
    if 2 * len(numbers) > len(uses):
        inexact = any(number.relation != "=" or not number.value.is_integer() for number in numbers.values())
        if too_many or (inexact and len(usual) > 2):
            raise DataError(
                f"Column {name!r} holds measured values ({listing(uses, 4)}), not classes. "
                "Say what counts as positive, such as --threshold '<1000'."
            )
    elif len(usual) > max(MOST_CLASSES, len(known) // 2):
        raise DataError(
            f"Column {name!r} has {len(usual)} different values in {len(known)} rows, so it holds no classes."
        )
    return {row: merged[cell] for row, cell in known.items()}


def _thresholded(
    name: str,
    known: dict[int, str],
    columns: dict[str, list[str]],
    decimal: str,
    threshold: str,
    faults: dict[int, str],
) -> dict[int, str]:
    rule = measurement(tidy(threshold))
    if rule is None or rule.relation not in _COMPARE:
        raise DataError(f"--threshold takes a comparison and a number, such as '<1000' or '>=6.5', not {threshold!r}.")
    units = _companion(name, columns, ("units", "unit"))
    if units and len(found := {tidy(units[row]) for row in known if not is_missing(units[row])}) > 1:
        raise DataError(f"Column {name!r} mixes the units {listing(sorted(found))}. Convert them to one first.")
    relations = _companion(name, columns, ("relation", "qualifier", "operator"))
    verdicts = {}
    for row, cell in known.items():
        if relations and cell[:1] not in "<>=~" and not is_missing(relations[row]):
            cell = tidy(relations[row]).strip("'\"") + cell
        value = measurement(cell, decimal)
        verdict = value and _decide(value, rule)
        if verdict is None:
            faults[row] = f"{name} is {cell!r}, which " + (
                f"may or may not be {threshold}" if value else "is no number"
            )
        else:
            verdicts[row] = "positive" if verdict else "negative"
    return verdicts


def _companion(name: str, columns: dict[str, list[str]], words: tuple[str, ...]) -> list[str] | None:
    """The column that qualifies a column of values, as ChEMBL's "Standard Relation" does "Standard Value"."""
    stem = re.sub(r"[\W_]|value$", "", name.casefold())
    # pChEMBL values have a scale of their own, so a bare "Units" column says nothing about them.
    stems = (stem,) if stem.startswith("p") else (stem, "")
    by_name = {re.sub(r"[\W_]", "", other.casefold()): cells for other, cells in columns.items()}
    return next((by_name[start + word] for start in stems for word in words if start + word in by_name), None)


def _decide(value: Measurement, rule: Measurement) -> bool | None:
    """Whether every number that a measurement allows passes the rule; None if only some do."""
    ends = {
        "=": (value.value, value.value),
        "<": (-np.inf, np.nextafter(value.value, -np.inf)),
        "<=": (-np.inf, value.value),
        ">": (np.nextafter(value.value, np.inf), np.inf),
        ">=": (value.value, np.inf),
    }[value.relation]
    low, high = (bool(_COMPARE[rule.relation](end, rule.value)) for end in ends)
    return low if low == high else None
