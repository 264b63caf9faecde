"""RDKit molecules for graphs that came without them, such as MUTAG, where the label names allow it."""

from typing import Any

from rdkit import Chem

from gcbm_toolkit.core.graphs import GraphSet

_BONDS = {
    **dict.fromkeys(("single", "1", "-"), Chem.BondType.SINGLE),
    **dict.fromkeys(("double", "2", "="), Chem.BondType.DOUBLE),
    **dict.fromkeys(("triple", "3", "#"), Chem.BondType.TRIPLE),
    **dict.fromkeys(("aromatic", "1.5", ":"), Chem.BondType.AROMATIC),
}
ELEMENTS = {Chem.GetPeriodicTable().GetElementSymbol(number) for number in range(1, 119)}


def bond_type(name: str) -> Any:
    return _BONDS.get(name.casefold())


def as_molecule(graphs: GraphSet, index: int) -> Any | None:
    """Graph `index` with its nodes as atoms, in order; None unless its labels are named as elements and bonds."""
    if graphs.kind == "molecule":
        return graphs.molecule(index)
    graph = graphs[index]
    symbols = [graph.node_labels.name(node) for node in range(graph.n_nodes)]
    edges = graph.edge_labels
    # A bare number is an index into an unknown map; only a map's names can be read as bonds.
    if (
        not edges
        or not set(symbols) <= ELEMENTS
        or any(value.isdigit() and value not in edges.names for value in edges.values)
    ):
        return None
    molecule = Chem.RWMol()
    for symbol in symbols:
        molecule.AddAtom(Chem.Atom(symbol))
    for arc, (first, second) in enumerate(zip(graph.arc_sources().tolist(), graph.indices.tolist(), strict=True)):
        if (bond := bond_type(edges.name(arc))) is None:
            return None
        if first < second:
            molecule.AddBond(first, second, bond)
    # These files drop charges, which a nitrogen with four bonds, as in a nitro group, must have.
    for atom in molecule.GetAtoms():
        if atom.GetSymbol() == "N" and sum(int(bond.GetBondTypeAsDouble()) for bond in atom.GetBonds()) == 4:
            atom.SetFormalCharge(1)
            for bond in atom.GetBonds():
                other = bond.GetOtherAtom(atom)
                if other.GetSymbol() == "O" and other.GetDegree() == 1 and bond.GetBondType() == Chem.BondType.SINGLE:
                    other.SetFormalCharge(-1)
    molecule.UpdatePropertyCache(strict=False)
    Chem.GetSymmSSSR(molecule)
    return molecule.GetMol()
