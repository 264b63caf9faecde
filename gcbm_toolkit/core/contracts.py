"""What each kind of component must do. The backbone's contract needs torch and is in `nn.backbone`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError
from scipy import sparse

from gcbm_toolkit.core.dataset import ReadOptions, Records
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.core.occurrences import Occurrences, Wanted
from gcbm_toolkit.core.sentences import Corpus
from gcbm_toolkit.errors import ConfigError, unknown


class Options(BaseModel):
    """A group of settings that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, values: dict[str, Any], section: str = "") -> Any:
        """Validate, turning pydantic's complaint into one that names the option and the remedy."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            path = [part for part in fault["loc"] if isinstance(part, str)]
            name = ".".join(filter(None, [section, *path]))
            if fault["type"] != "extra_forbidden":
                raise ConfigError(f"Option {name} can't be {fault['input']!r}: {fault['msg']}.") from error
            owner: Any = cls
            for part in path[:-1]:
                owner = owner.model_fields[part].annotation
            prefix = name.removesuffix(path[-1])
            raise ConfigError(unknown("option", name, [prefix + key for key in owner.model_fields])) from error


class Component:
    """Anything chosen by name. Declare settings in a nested `Options`; read them from `self.options`."""

    Options: ClassVar[type[Any]] = Options

    def __init__(self, **options: Any) -> None:
        self.options: Any = self.Options.checked(options)


class Exact(Component):
    """The backbone that is no network: concepts are counted, not predicted."""


class Extractor(Component, ABC):
    """Finds substructures. It never sees classes, and a graph's result depends on that graph alone."""

    needs_molecules: ClassVar[bool] = False

    @abstractmethod
    def extract(self, graphs: GraphSet, height: int, wanted: Wanted | None = None) -> Iterable[Occurrences]:
        """Yield one `Occurrences` per family, at levels up to `height`."""


class Selection(NamedTuple):
    """Chosen columns, with class probabilities per graph that the rule should learn in place of the classes."""

    columns: np.ndarray
    soft_classes: np.ndarray | None = None


class Selector(Component, ABC):
    """Chooses the concepts."""

    # If true, rare columns are dropped, identical ones appear once as the simplest, and simpler ones come first.
    wants_distinct: ClassVar[bool] = False

    @abstractmethod
    def select(self, counts: sparse.csc_array, classes: np.ndarray, budget: int, seed: int) -> np.ndarray | Selection:
        """Return up to `budget` columns, best first. Break ties towards the earlier column."""


class Embedder(Component, ABC):
    """Turns a graph's sentences into one true score per concept."""

    # True where a score is `count_scores` of the concept's own count and nothing else.
    counts_only: ClassVar[bool] = False

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.state: dict[str, np.ndarray] = {}

    def fit(self, corpus: Corpus, seed: int) -> None:
        """Learn from the training graphs. Put all that `scores` needs into `self.state`, which is saved."""

    @abstractmethod
    def scores(self, corpus: Corpus) -> np.ndarray:
        """Return a finite array of graphs by concepts."""


class Reader(Component, ABC):
    """Reads a file into rows of structures and their columns."""

    suffixes: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def read(self, path: Path, options: ReadOptions) -> Iterator[Records]:
        """Yield the rows in order, in one or more parts that have the same columns."""
