"""Graph classifiers that show their reasoning."""

from importlib import import_module

__version__ = "0.1.0"

# Resolved on first use, so that importing the package costs nothing.
_HOMES = {
    "GCBMClassifier": "estimator",
    "ConceptTransformer": "estimator",
    "load_model": "estimator",
    "load_dataset": "data.load",
    "as_graphs": "data.convert",
    "score_concepts": "explain.gcse",
    "extractor_masks": "explain.masks",
    "probe_model": "explain.probe",
    "register": "registry",
    "GCBMError": "errors",
    "GraphSet": "core.graphs",
    "Occurrences": "core.occurrences",
    "Options": "core.contracts",
    "Extractor": "core.contracts",
    "Selector": "core.contracts",
    "Embedder": "core.contracts",
    "Reader": "core.contracts",
    "Records": "core.dataset",
    "Corpus": "core.sentences",
    "StaticEmbedder": "concepts.embedders",
    "Backbone": "nn.backbone",
    "Hop": "nn.batch",
    "Dense": "nn.backbone",
    "RowNorm": "nn.backbone",
    "import_dgl": "nn.engine",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
