"""Molecules to graphs of their heavy atoms."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from rdkit import Chem, rdBase

from gcbm_toolkit.core.arrays import offsets_of
from gcbm_toolkit.core.atoms import BONDS, Atom
from gcbm_toolkit.core.dataset import Parsed
from gcbm_toolkit.core.graphs import GraphSet, Labels
from gcbm_toolkit.core.limits import MOLECULE_ATOMS
from gcbm_toolkit.data.cells import is_missing

_CXSMILES = re.compile(r"\S+\s+\|[^|]*\|")
_ATOM_TOKEN = re.compile(r"\[[^\]]*\]|Cl|Br|[A-Za-z*]")
# In the order of BONDS, whose last entry is every other kind.
_BOND_ORDERS = {
    Chem.BondType.SINGLE: 1.0,
    Chem.BondType.DOUBLE: 2.0,
    Chem.BondType.TRIPLE: 3.0,
    Chem.BondType.AROMATIC: 1.5,
}


class Unusable(Exception):
    """Why one structure can't be used."""


def from_smiles(text: str) -> Any:
    text = text.strip()
    # "NA" and "nan" are missing values, but "[Na]" and "NO" are molecules.
    if is_missing(text):
        raise Unusable("no structure")
    if not text.isascii():
        raise Unusable("the SMILES holds a character that is not ASCII")
    if len(text.split()) > 1 and not _CXSMILES.fullmatch(text):
        raise Unusable("a space inside the SMILES")
    if len(text) > 200:
        _check_size(len(_ATOM_TOKEN.findall(text.split()[0])))
    return _sanitised(Chem.MolFromSmiles(text, sanitize=False), "not a valid SMILES")


def from_molblock(text: str) -> Any:
    # Titles may be in any script, but RDKit counts columns in bytes.
    block = text.encode("ascii", "replace").decode()
    molecule = Chem.MolFromMolBlock(block, sanitize=False, removeHs=False, strictParsing=False)
    return _sanitised(molecule, "not a valid mol block")


def from_object(item: Any) -> Any:
    """From a SMILES or an RDKit molecule, which is left as it is."""
    if isinstance(item, str):
        return from_smiles(item)
    return _sanitised(Chem.Mol(item) if isinstance(item, Chem.Mol) else None, "no structure")


def _check_size(atoms: int) -> None:
    if atoms > 200 and atoms > MOLECULE_ATOMS.value:
        raise Unusable(MOLECULE_ATOMS.complaint("the structure"))


def _sanitised(molecule: Any, otherwise: str) -> Any:
    if molecule is None:
        raise Unusable(otherwise)
    _check_size(molecule.GetNumAtoms())
    if not molecule.GetNumHeavyAtoms():
        raise Unusable("no heavy atom")
    try:
        Chem.SanitizeMol(molecule)
        if molecule.GetNumHeavyAtoms() < molecule.GetNumAtoms():
            molecule = Chem.RemoveAllHs(molecule)
    except (ValueError, RuntimeError) as error:
        raise Unusable(f"impossible structure: {' '.join(str(error).split())}") from error
    return molecule


def largest_fragment(molecule: Any) -> Any:
    fragments = Chem.GetMolFrags(molecule, asMols=True)
    if len(fragments) == 1:
        return molecule
    return max(fragments, key=lambda fragment: (fragment.GetNumAtoms(), Chem.MolToSmiles(fragment)))


def _bonds(molecule: Any) -> tuple[np.ndarray, ...]:
    """Both ends and the order of each bond, perhaps once in each direction."""
    # One call for the whole matrix is eight times faster than asking bond by bond.
    orders = Chem.GetAdjacencyMatrix(molecule, useBO=True, force=True)
    ends = orders.nonzero()
    if len(ends[0]) == 2 * molecule.GetNumBonds():
        return (*ends, orders[ends])
    # The matrix leaves out one or both directions of dative and zero-order bonds.
    listed = [
        (b.GetBeginAtomIdx(), b.GetEndAtomIdx(), _BOND_ORDERS.get(b.GetBondType(), 0)) for b in molecule.GetBonds()
    ]
    return tuple(map(np.array, zip(*listed, strict=True)))


def parse_molecules(
    items: Sequence[Any],
    read: Callable[[Any], Any] = from_object,
    keep_largest: bool = False,
    faults: dict[int, str] | None = None,
) -> Parsed:
    """The graphs of the usable items, and by index why each other one isn't. `faults` are known already."""
    faults = dict(faults or {})
    code_of: dict[tuple, int] = {}
    codes: list[int] = []
    bonds: list[tuple[np.ndarray, ...]] = [(np.empty(0, dtype=np.int64),) * 3]
    sizes, packed = [], []
    with rdBase.BlockLogs():
        for index, item in enumerate(items):
            if index in faults:
                continue
            try:
                molecule = read(item)
            except Unusable as fault:
                faults[index] = str(fault)
                continue
            if keep_largest:
                molecule = largest_fragment(molecule)
            sizes.append(molecule.GetNumAtoms())
            for atom in map(molecule.GetAtomWithIdx, range(sizes[-1])):
                traits = (
                    atom.GetSymbol(),
                    atom.GetIsAromatic(),
                    atom.GetTotalNumHs(),
                    atom.GetFormalCharge(),
                    atom.IsInRing(),
                )
                codes.append(code_of.setdefault(traits, len(code_of)))
            bonds.append(_bonds(molecule))
            packed.append(molecule.ToBinary())
    firsts, seconds, orders = (np.concatenate(column) for column in zip(*bonds, strict=True))
    starts = np.repeat(offsets_of(sizes)[:-1], [len(each[0]) for each in bonds[1:]])
    kinds = np.select([orders == order for order in _BOND_ORDERS.values()], range(4), 4).astype(np.int32)
    atoms = [Atom(*traits) for traits in code_of]
    labels = Labels(
        np.array(codes, dtype=np.int32), tuple(atom.label for atom in atoms), {atom.label: atom.name for atom in atoms}
    )
    graphs = GraphSet.from_edges(sizes, firsts + starts, seconds + starts, labels, Labels(kinds, BONDS))
    return replace(graphs, kind="molecule", packed_molecules=tuple(packed)), faults
