"""Every setting of a fit, and how defaults, preset, file, flags and `--set` combine."""

import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from gcbm_toolkit import registry
from gcbm_toolkit.core.contracts import Options
from gcbm_toolkit.core.presets import DEFAULT_PRESET, PRESETS
from gcbm_toolkit.errors import ConfigError, unknown


class NetworkConfig(Options):
    width: int = Field(default=64, ge=1)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    fold: Literal["auto", "always", "never"] = "auto"
    engine: Literal["auto", "dgl", "torch"] = "auto"


class TrainConfig(Options):
    scheme: Literal["joint", "sequential", "independent"] = "joint"
    supervision: Literal["graph", "node"] = "graph"
    batch_size: int = Field(default=256, ge=1)
    min_batches: int = Field(default=1, ge=1)
    thinned_copies: int = Field(default=3, ge=0)
    lr: float = Field(default=0.01, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    lambda_c: float = Field(default=0.015, ge=0)
    lambda_r: float = Field(default=0.001, ge=0)
    clip: float = Field(default=2.0, gt=0)
    schedule: Literal["plateau", "one-cycle"] = "plateau"
    lr_factor: float = Field(default=0.5, gt=0, lt=1)
    lr_patience: int = Field(default=20, ge=0)
    lr_cooldown: int = Field(default=0, ge=0)
    average: float = Field(default=0.9, ge=0, lt=1)
    validation: float = Field(default=0.1, gt=0, lt=1)


class RuleConfig(Options):
    # The inverse strength of the penalty; 0 has it chosen inside the training graphs.
    c: float = Field(default=0.0, ge=0)


class DecisionConfig(Options):
    class_weight: Literal["none", "balanced"] = "none"
    calibrate: bool = False
    threshold: Literal["mcc", "balanced_accuracy"] | float = 0.5
    validation: float = Field(default=0.2, gt=0, lt=1)

    @property
    def needs_validation(self) -> bool:
        return self.calibrate or isinstance(self.threshold, str)


class Config(Options):
    """docs/configuration.md describes each setting."""

    preset: str = DEFAULT_PRESET
    model: Literal["bottleneck", "gnn", "wl-svm", "forest"] = "bottleneck"
    backbone: str = "gin"
    extractors: list[str] = Field(default=["wl-subtree"], min_length=1)
    selector: str = "information-gain"
    embedder: str = "transformer"
    height: int = Field(default=4, ge=1, le=12)
    concepts: int = Field(default=64, ge=0)
    max_concepts: int = Field(default=0, ge=0)
    thresholds: bool = False
    epochs: int = Field(default=300, ge=1)
    patience: int = Field(default=30, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**32)
    network: NetworkConfig = NetworkConfig()
    train: TrainConfig = TrainConfig()
    rule: RuleConfig = RuleConfig()
    decision: DecisionConfig = DecisionConfig()
    # Each component's own options, by its name.
    options: dict[str, dict[str, Any]] = Field(default_factory=dict)

    @property
    def has_network(self) -> bool:
        return self.model in ("bottleneck", "gnn") and self.backbone != "exact"

    @property
    def uses_torch_embedder(self) -> bool:
        """Assumed of a plugin, for safety."""
        return self.embedder not in ("count", "onehot", "word2vec")

    def components(self) -> list[tuple[str, str]]:
        """The (kind, name) of each component that a fit uses."""
        used = [("backbone", self.backbone)] if self.model in ("bottleneck", "gnn") else []
        if self.model != "gnn":
            used += [("extractor", name) for name in self.extractors]
        if self.model == "bottleneck":
            used += [("selector", self.selector), ("embedder", self.embedder)]
        return used

    def build(self, kind: str, name: str) -> Any:
        return registry.REGISTRIES[kind].get(name)(**self.options.get(name, {}))

    def changed(self, changes: dict[str, Any]) -> "Config":
        """A copy with dotted or nested settings replaced."""
        return Config.checked(_merged(self.model_dump(), _nested(changes.items())))


def resolve(*layers: dict[str, Any], spare_options: bool = False) -> Config:
    """Lay settings over their preset, later layers winning, and check that the result can run.

    Keys may be dotted. A component's options go under its name or its kind: `glove.window`, `embedder.window`.
    Options for a component that is not in use are an error, unless `spare_options`.
    """
    preset = next((layer["preset"] for layer in reversed(layers) if "preset" in layer), DEFAULT_PRESET)
    if not isinstance(preset, str) or preset not in PRESETS:
        raise ConfigError(unknown("preset", str(preset), PRESETS))
    pairs = [pair for layer in layers for pair in _flattened(layer)]
    own = [(key, value) for key, value in pairs if not _option_owner(key)]
    own = [("extractors", _listed(value)) if key in ("extractor", "extractors") else (key, value) for key, value in own]
    config = Config.checked(_merged(PRESETS[preset], _nested(own)))

    for kind, name in [("backbone", config.backbone), ("selector", config.selector), ("embedder", config.embedder)]:
        if name not in registry.REGISTRIES[kind].names():
            registry.REGISTRIES[kind].get(name)
    options = _component_options(config, pairs, spare_options)
    config = config.model_copy(update={"options": options, "extractors": list(dict.fromkeys(config.extractors))})
    _check_combination(config)
    return config


def _component_options(config: Config, pairs: list[tuple[str, Any]], spare_options: bool) -> dict[str, dict[str, Any]]:
    """The checked options of each component in use."""
    used = config.components()
    options = {name: dict(config.options.get(name, {})) for _, name in used}
    for key, value in pairs:
        if owner := _option_owner(key):
            names = [name for kind, name in used if owner in (kind, name)]
            if len(names) > 1:
                raise ConfigError(f"{key} could be meant for {' or '.join(names)}. Put the name before the dot.")
            # A saved config lists the options of its components, and a flag may have replaced one of those.
            if not names and not spare_options and not key.startswith("options."):
                raise ConfigError(f"{key} sets an option of {owner!r}, which this configuration doesn't use.")
            for name in names:
                options[name][key.removeprefix("options.").partition(".")[2]] = value
    for kind, name in used:
        # Building a backbone's class imports torch, which a run's main process otherwise never needs.
        if kind != "backbone" or options[name] or name not in registry.backbones.builtin:
            declared = registry.REGISTRIES[kind].get(name).Options
            options[name] = declared.checked(options[name], name).model_dump(mode="json")
    return options


def _check_combination(config: Config) -> None:
    threshold = config.decision.threshold
    if isinstance(threshold, float) and not 0 < threshold < 1:
        raise ConfigError(f"decision.threshold must lie between 0 and 1, not {threshold}.")
    if config.model == "gnn" and config.backbone == "exact":
        raise ConfigError("The plain GNN needs a network, and the backbone 'exact' is none. Try --backbone gin.")
    if config.model != "bottleneck":
        return
    if not config.concepts and not config.max_concepts:
        raise ConfigError("There is no budget for concepts. Give --concepts or --max-concepts a value above 0.")
    if config.has_network and config.train.supervision == "node":
        if not registry.embedders.get(config.embedder).counts_only:
            raise ConfigError(
                f"A network supervised per node counts occurrences, so it can't give the scores of the embedder "
                f"{config.embedder!r}. Use --embedder count, or --set train.supervision=graph."
            )
        if config.train.scheme == "joint":
            raise ConfigError(
                "Whole-number counts pass no gradient, so per-node supervision can't be trained jointly. "
                "Use train.scheme=independent or sequential, or --set train.supervision=graph."
            )


def _option_owner(key: str) -> str | None:
    """The component name or kind that a dotted key gives an option to, if any."""
    section, dot, _ = key.removeprefix("options.").partition(".")
    if not dot or section in ("network", "train", "rule", "decision"):
        return None
    known = [*registry.REGISTRIES, *(name for entry in registry.REGISTRIES.values() for name in entry.names())]
    if section not in known and not key.startswith("options."):
        raise ConfigError(unknown("section", section, ["network", "train", "rule", "decision", *known]))
    return section


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _flattened(settings: dict[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    pairs = []
    for key, value in settings.items():
        # Below section and key, a mapping is an option's value.
        if isinstance(value, dict) and "." not in f"{prefix}{key}".removeprefix("options."):
            pairs += _flattened(value, f"{prefix}{key}.")
        else:
            pairs.append((f"{prefix}{key}", value))
    return pairs


def _nested(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in pairs:
        for part in reversed(key.split(".")):
            value = {part: value}
        settings = _merged(settings, value)
    return settings


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both else value
    return merged


def parse_value(text: str) -> Any:
    """A TOML value if the text is one, otherwise the text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        inside = text.strip().removeprefix("[").removesuffix("]")
        return [item.strip() for item in inside.split(",")] if inside != text.strip() else text.strip()


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--set takes section.key=value, such as train.lr=0.01, not {assignment!r}.")
        settings[key.strip()] = parse_value(text)
    return settings


def read_config(path: str | Path) -> dict[str, Any]:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        settings = json.loads(text) if str(path).endswith(".json") else tomllib.loads(text)
        return dict(settings)
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(f"Can't read the config file {path}: {error}") from error


def to_toml(config: Config) -> str:
    import tomlkit

    return tomlkit.dumps(config.model_dump(mode="json", exclude_none=True))
