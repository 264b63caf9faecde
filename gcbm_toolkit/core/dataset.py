"""Rows as a reader finds them, and the data set made from them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.errors import DataError, unknown

Parsed = tuple[GraphSet, dict[int, str]]


def already_parsed(graphs: GraphSet, faults: dict[int, str]) -> Parsed:
    """With `functools.partial`, the `parse` of a reader that has built its graphs already."""
    return graphs, dict(faults)


@dataclass(frozen=True)
class ReadOptions:
    """How to read a data set. docs/data.md describes each field."""

    labels: tuple[str, ...] = ()
    smiles_column: str | None = None
    threshold: str | None = None
    positive: str | None = None
    largest_fragment: bool = False
    node_label: str | None = None
    node_names: dict[str, str] = field(default_factory=dict)
    bin_attributes: tuple[float, ...] = ()
    reader: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None


@dataclass
class Records:
    """Consecutive rows of a file.

    `parse()` returns the graphs of the usable rows and, by row index, why each other row is not. It is put
    off, and must be picklable, so that workers can do it.
    """

    columns: list[str]
    cells: list[list[str]]
    # Each row's number, counted in `unit`s, for messages.
    places: list[int]
    parse: Callable[[], Parsed]
    unit: str = "line"
    # Columns that can't be labels, such as the structure.
    reserved: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    # What to say if labels are needed and there are none.
    no_labels: str = "no column holds classes; name one with --label"
    # True for TU sets, whose whole-number labels are classes however many there are.
    benchmark: bool = False
    # True where the file's style is that of a decimal-comma locale, in which 10.000 may be ten thousand.
    comma_locale: bool = False


@dataclass(frozen=True, eq=False)
class Task:
    """One thing to predict. `y` indexes `classes`; -1 means untested."""

    name: str
    classes: list[str]
    y: np.ndarray
    # With two classes, the index of the one that metrics and node scores point towards.
    positive: int = 1

    def take(self, rows: np.ndarray) -> "Task":
        return replace(self, y=self.y[rows])

    def counts(self) -> dict[str, int]:
        sizes = np.bincount(self.y[self.y >= 0], minlength=len(self.classes))
        return dict(zip(self.classes, sizes.tolist(), strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    name: str
    graphs: GraphSet
    tasks: list[Task]
    ids: list[str]
    # Each graph's position among the file's rows, its cells there, and its place, such as "line 7".
    rows: np.ndarray
    columns: dict[str, list[str]] = field(default_factory=dict)
    places: list[str] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    options: ReadOptions = field(default_factory=ReadOptions)
    no_labels: str = "it has no labels"

    def __len__(self) -> int:
        return len(self.graphs)

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, {self.graphs!r}, tasks={[task.name for task in self.tasks]})"

    @property
    def labels(self) -> np.ndarray | None:
        """Class names, one per graph; with several tasks, a column each, and None where untested."""
        if not self.tasks:
            return None
        if len(self.tasks) == 1:
            return np.array(self.tasks[0].classes)[self.tasks[0].y]
        return np.stack([np.array([*task.classes, None], dtype=object)[task.y] for task in self.tasks], axis=1)

    def column(self, name: str) -> list[str]:
        return self.columns[find_column(name, list(self.columns))]

    def take(self, rows: np.ndarray) -> "Dataset":
        return replace(
            self,
            graphs=self.graphs[rows],
            tasks=[task.take(rows) for task in self.tasks],
            ids=[self.ids[row] for row in rows],
            rows=self.rows[rows],
            columns={name: [cells[row] for row in rows] for name, cells in self.columns.items()},
            places=[self.places[row] for row in rows] if self.places else [],
        )

    def require_classes(self) -> None:
        """Refuse data that no classifier can be fitted on."""
        if not self.tasks:
            raise DataError(f"Can't train on {self.name}: {self.no_labels}.")
        for task in self.tasks:
            present = [name for name, size in task.counts().items() if size]
            if len(present) < 2:
                found = f"only one class, {present[0]!r}" if present else "no class"
                skipped = f" after skipping {len(self.skipped)} rows" if self.skipped else ""
                raise DataError(f"{self.name}: {task.name!r} has {found}{skipped}. Training needs two.")


def find_column(name: str, columns: list[str]) -> str:
    """The column of that name, forgiving letter case and padding where that is unambiguous."""
    if name in columns:
        return name
    alike = [column for column in columns if column.casefold() == name.strip().casefold()]
    if len(alike) != 1:
        raise DataError(unknown("column", name, columns))
    return alike[0]
