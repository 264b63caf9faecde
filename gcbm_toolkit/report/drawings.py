"""Molecules, graphs and concepts as SVG."""

import re
from typing import Any, NamedTuple

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdDepictor
from rdkit.Chem.Draw import rdMolDraw2D

from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.core.occurrences import Pattern
from gcbm_toolkit.data.as_molecules import ELEMENTS, as_molecule, bond_type
from gcbm_toolkit.report.templating import render

MOST_NODES = 300
_HIGHLIGHT = (1.0, 0.78, 0.35)
_ATOM_NAME = re.compile(r"([A-Za-z][a-z]?)(H\d*)?([+-]\d*)?(;R)?")


class Drawing(NamedTuple):
    """The picture, and where each node is in it."""

    svg: str
    positions: list[list[float]]


def draw_graph(
    graphs: GraphSet, index: int, highlight: list[int] | None = None, size: tuple[int, int] = (420, 300)
) -> Drawing:
    graph = graphs[index]
    if graph.n_nodes > MOST_NODES:
        return Drawing(render("graph.svg", size=size, note=f"{graph.n_nodes} nodes: too many to draw"), [])
    if molecule := as_molecule(graph, 0):
        return _with_rdkit(molecule, highlight or [], size)
    arcs = np.stack([graph.arc_sources(), graph.indices], axis=1)
    names = [graph.node_labels.name(node) for node in range(graph.n_nodes)]
    return _as_nodes(names, arcs[arcs[:, 0] < arcs[:, 1]].tolist(), highlight or [], size)


def draw_pattern(pattern: Pattern, size: tuple[int, int] = (260, 180)) -> str:
    """A concept's example, with the root marked. The atom A stands for any."""
    root = [0] if pattern.rooted else []
    chemical = set(pattern.nodes) <= ELEMENTS and all(bond_type(name) for _, _, name in pattern.edges)
    if not pattern.queries and not chemical:
        return _as_nodes(pattern.nodes, [[first, second] for first, second, _ in pattern.edges], root, size).svg
    molecule = Chem.RWMol()
    in_aromatic_bond = {
        node for *ends, name in pattern.edges if bond_type(name) == Chem.BondType.AROMATIC for node in ends
    }
    for node, name in enumerate(pattern.nodes):
        # An aromatic atom keeps its lower-case name where no bond shows that it is aromatic.
        molecule.AddAtom(
            _atom(name, spell_out=not pattern.edges or (name[0].islower() and node not in in_aromatic_bond))
        )
    for first, second, name in pattern.edges:
        molecule.AddBond(first, second, bond_type(name) or Chem.BondType.SINGLE)
    molecule.UpdatePropertyCache(strict=False)
    Chem.FastFindRings(molecule)
    return _with_rdkit(molecule, root, size, kekulise=False).svg


def _atom(name: str, spell_out: bool) -> Any:
    match = _ATOM_NAME.fullmatch(name)
    if not match or match[1].capitalize() not in ELEMENTS:
        atom = Chem.Atom(0)
        atom.SetProp("atomLabel", "A")
        return atom
    atom = Chem.Atom(match[1].capitalize())
    atom.SetNoImplicit(True)
    atom.SetNumExplicitHs(int(match[2][1:] or 1) if match[2] else 0)
    atom.SetFormalCharge(int(match[3] + "1" * (len(match[3]) == 1)) if match[3] else 0)
    if spell_out:
        atom.SetProp("atomLabel", name.removesuffix(";R"))
    return atom


def _with_rdkit(molecule: Any, highlight: list[int], size: tuple[int, int], kekulise: bool = True) -> Drawing:
    drawer = rdMolDraw2D.MolDraw2DSVG(*size)
    options = drawer.drawOptions()
    options.clearBackground, options.prepareMolsBeforeDrawing, options.padding = False, False, 0.08
    options.fixedBondLength = 32
    # RDKit's sulfur and fluorine are too pale for a projector.
    options.updateAtomPalette({16: (0.65, 0.5, 0.0), 9: (0.0, 0.55, 0.55), 17: (0.0, 0.55, 0.0)})
    options.setHighlightColour(_HIGHLIGHT)
    with rdBase.BlockLogs():
        if kekulise:
            Chem.KekulizeIfPossible(molecule)
        rdDepictor.Compute2DCoords(molecule)
        drawer.DrawMolecule(molecule, highlightAtoms=highlight)
    drawer.FinishDrawing()
    points = [drawer.GetDrawCoords(atom) for atom in range(molecule.GetNumAtoms())]
    text = drawer.GetDrawingText()
    body = re.sub(r" class='[^']*'", "", text[text.index("<!-- END OF HEADER -->") + 22 :])
    head = f"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {size[0]} {size[1]}' role='img'>"
    return Drawing(head + body, [[round(point.x, 1), round(point.y, 1)] for point in points])


def _layout(n_nodes: int, edges: list[list[int]]) -> np.ndarray:
    """RDKit's layout suits sparse graphs whatever they stand for; springs suit dense ones."""
    if len(edges) <= 1.2 * n_nodes and np.bincount(np.ravel(edges).astype(int), minlength=1).max() <= 6:
        skeleton = Chem.RWMol()
        for _ in range(n_nodes):
            skeleton.AddAtom(Chem.Atom(0))
        for first, second in edges:
            skeleton.AddBond(first, second, Chem.BondType.SINGLE)
        skeleton.UpdatePropertyCache(strict=False)
        rdDepictor.Compute2DCoords(skeleton)
        return skeleton.GetConformer().GetPositions()[:, :2]
    import networkx as nx

    graph = nx.empty_graph(n_nodes)
    graph.add_edges_from(edges)
    return np.array(list(nx.spring_layout(graph, seed=0, iterations=40).values()))


def _as_nodes(names: list[str], edges: list[list[int]], highlight: list[int], size: tuple[int, int]) -> Drawing:
    points = _layout(len(names), edges)
    points -= (points.max(axis=0) + points.min(axis=0)) / 2
    scale = min(((np.array(size) - 44) / np.maximum(np.ptp(points, axis=0), 1e-9)).min(), 120)
    positions = (points * scale + np.array(size) / 2).round(1).tolist()
    radius = round(float(np.clip(0.25 * np.sqrt(size[0] * size[1] / len(names)) - 3, 4, 11)), 1)
    # Past a few thousand lines the picture is solid ink anyway.
    shown = edges[:: 1 + len(edges) // 3000]
    path = "".join("M{} {}L{} {}".format(*positions[first], *positions[second]) for first, second in shown)
    nodes = [
        (*position, name, node in highlight) for node, (position, name) in enumerate(zip(positions, names, strict=True))
    ]
    return Drawing(render("graph.svg", size=size, path=path, nodes=nodes, radius=radius), positions)
