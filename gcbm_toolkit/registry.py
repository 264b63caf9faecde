"""Components by name. Listing imports nothing; a component is imported when it is chosen."""

import runpy
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from gcbm_toolkit.errors import PluginError, unknown


class Registry:
    """The built-in, installed and locally registered components of one kind."""

    def __init__(self, kind: str, builtin: dict[str, str]) -> None:
        self.kind = kind
        self.builtin = {name: f"gcbm_toolkit.{target}" for name, target in builtin.items()}
        self.local: dict[str, type] = {}

    @cached_property
    def _targets(self) -> dict[str, set[str]]:
        from importlib.metadata import entry_points

        targets = {name: {target} for name, target in self.builtin.items()}
        for point in entry_points(group=f"gcbm_toolkit.{self.kind}s"):
            targets.setdefault(point.name, set()).add(point.value)
        return targets

    def names(self) -> list[str]:
        return sorted({*self._targets, *self.local})

    def add(self, name: str, component: type) -> None:
        # Running a plugin file or a notebook cell again redefines its own class, which is no clash.
        earlier = self.local.get(name, component)
        if name in self._targets or _target_of(earlier) != _target_of(component):
            raise PluginError(f"The {self.kind} name {name!r} is already taken. Register under another name.")
        self.local[name] = component

    def get(self, name: str) -> Any:
        if name in self.local:
            return self.local[name]
        if name not in self._targets:
            raise PluginError(
                f"{unknown(self.kind, name, self.names())} "
                "If it is a plugin, install its package or pass --plugin FILE.py."
            )
        target, *rivals = sorted(self._targets[name])
        if rivals:
            raise PluginError(
                f"The {self.kind} name {name!r} is claimed twice, by {target} and {rivals[0]}. Uninstall one."
            )
        module, _, attribute = target.partition(":")
        try:
            return getattr(import_module(module), attribute)
        except Exception as error:
            raise PluginError(f"The {self.kind} {name!r} ({target}) failed to load: {error!r}") from error


def _target_of(component: type) -> str:
    return f"{component.__module__}:{component.__qualname__}"


backbones = Registry(
    "backbone",
    {
        "gin": "nn.backbones:GIN",
        "gcn": "nn.backbones:GCN",
        "sage": "nn.backbones:SAGE",
        "exact": "core.contracts:Exact",
    },
)
extractors = Registry("extractor", {"wl-subtree": "concepts.wl:WLSubtree", "motif": "concepts.motifs:Motif"})
selectors = Registry(
    "selector",
    {
        "information-gain": "concepts.selectors:InformationGain",
        "random": "concepts.selectors:Random",
        "residual": "concepts.residual:Residual",
    },
)
embedders = Registry(
    "embedder",
    {
        "count": "concepts.embedders:Count",
        "onehot": "concepts.embedders:OneHot",
        "transformer": "concepts.transformer:Transformer",
        "glove": "concepts.word_vectors:GloVe",
        "word2vec": "concepts.word_vectors:Word2Vec",
        "sentence-transformer": "concepts.word_vectors:Pretrained",
    },
)
readers = Registry(
    "reader",
    {
        "tu": "data.tu:TUReader",
        "table": "data.molecule_files:TableReader",
        "smi": "data.molecule_files:SmiReader",
        "sdf": "data.molecule_files:SDFReader",
        "graphml": "data.graph_files:GraphMLReader",
        "node-link": "data.graph_files:NodeLinkReader",
    },
)
REGISTRIES = {registry.kind: registry for registry in (backbones, extractors, selectors, embedders, readers)}


def register(kind: str, name: str) -> Callable[[type], type]:
    """A class decorator that makes a component available by name, with no packaging."""
    if kind not in REGISTRIES:
        raise PluginError(unknown("kind of component", kind, REGISTRIES))

    def add(component: type) -> type:
        REGISTRIES[kind].add(name, component)
        return component

    return add


def load_plugin_file(path: str | Path) -> None:
    """Run a Python file for the sake of its `register` calls."""
    try:
        runpy.run_path(str(path), run_name=f"gcbm_plugin_{Path(path).stem}")
    except PluginError:
        raise
    except Exception as error:
        raise PluginError(f"The plugin file {path} failed to load: {error!r}") from error


def local_components() -> dict[str, dict[str, type]]:
    """What `register` added in this process, for handing to workers."""
    return {kind: dict(registry.local) for kind, registry in REGISTRIES.items()}


def adopt(components: dict[str, dict[str, type]]) -> None:
    """Take over another process's `local_components()`."""
    for kind, classes in components.items():
        REGISTRIES[kind].local.update(classes)
