"""A user's concept, in any of its forms, as one truth value per node."""

from typing import Any

import numpy as np

from gcbm_toolkit import registry
from gcbm_toolkit.concepts.extraction import Extraction
from gcbm_toolkit.concepts.groups import GROUPS
from gcbm_toolkit.core.concepts import Concept
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.data.convert import as_graphs
from gcbm_toolkit.errors import ConfigError, DataError, unknown


def as_mask(name: str, concept: Any, sizes: np.ndarray, graphs: Any, molecules: Any) -> np.ndarray:
    """From a mask, one mask per graph, a function of a graph, or a SMARTS or functional group's name."""
    if isinstance(concept, str) or callable(concept):
        source = molecules if molecules is not None and isinstance(concept, str) else graphs
        if source is None:
            raise ConfigError(f"The concept {name!r} needs the graphs; pass `graphs`, or `molecules` for a SMARTS.")
        concept = smarts_mask(concept, as_graphs(source)) if isinstance(concept, str) else [concept(g) for g in source]
    parts = [_array(part) for part in concept] if isinstance(concept, list | tuple) else [_array(concept)]
    mask = np.concatenate([part.ravel() for part in parts])
    if len(mask) == len(sizes) != sizes.sum():
        mask = np.repeat(mask, sizes)
    if len(mask) != sizes.sum() or not np.isin(mask, (0, 1)).all():
        raise DataError(
            f"The concept {name!r} must be true or false at each of {sizes.sum()} nodes; it has {len(mask)} values."
        )
    return mask.astype(bool)


def _array(values: Any) -> np.ndarray:
    return np.asarray(values.cpu() if hasattr(values, "cpu") else values)


def smarts_mask(text: str, graphs: GraphSet) -> np.ndarray:
    from rdkit import Chem, rdBase

    from gcbm_toolkit.data.as_molecules import as_molecule

    with rdBase.BlockLogs():
        query = Chem.MolFromSmarts(GROUPS.get(text, text))
    if query is None or not query.GetNumAtoms():
        raise ConfigError(f"{text!r} is no valid SMARTS. {unknown('functional group', text, GROUPS)}")
    mask = np.zeros(graphs.n_nodes, dtype=bool)
    for index in range(len(graphs)):
        if (molecule := as_molecule(graphs, index)) is None:
            raise DataError("A SMARTS needs molecules, or graphs whose labels are named as elements and bonds.")
        for match in molecule.GetSubstructMatches(query, maxMatches=100_000):
            mask[graphs.offsets[index] + np.array(match)] = True
    return mask


def extractor_masks(
    graphs: Any, extractor: str = "wl-subtree", most: int = 10, height: int = 2, **options: Any
) -> dict[str, np.ndarray]:
    """An extractor's most evenly spread concepts, by description, as masks of the nodes that anchor them."""
    graphs = as_graphs(graphs)
    extraction = Extraction([registry.extractors.get(extractor)(**options)], height)
    table = extraction.table(graphs)
    if not len(table.keys):
        raise DataError(f"The extractor {extractor!r} finds nothing in these graphs.")
    columns = np.argsort(np.abs(table.support() - len(graphs) / 2), kind="stable")[:most]
    concepts = [
        Concept(int(table.keys[c]), table.families[table.family_codes[c]], int(table.levels[c])) for c in columns
    ]
    anchored = extraction.anchored(graphs, concepts).toarray() > 0
    described = extraction.described(graphs, table, concepts)
    return {f"{index + 1}. {concept.description}": anchored[:, index] for index, concept in enumerate(described)}
