"""Write patterns as SMARTS, and check those against the real occurrences with RDKit."""

from collections.abc import Iterable
from itertools import count
from typing import Any

from gcbm_toolkit.core.occurrences import Occurrences, Pattern

MOST_ALTERNATIVES = 40
MOST_MATCHES = 100_000


def pattern_text(pattern: Pattern) -> str:
    """A SMILES-like text for people, starting at the root."""
    atoms = [name if name in ("Cl", "Br") or len(name) == 1 else f"[{name}]" for name in pattern.nodes]
    aromatic = [name[0].islower() for name in pattern.nodes]
    # As in SMILES, a single bond is written only between aromatic atoms.
    edges = [
        (first, second, bond if bond in "=#" or (bond == "-" and aromatic[first] and aromatic[second]) else "")
        for first, second, bond in pattern.edges
    ]
    return _write(atoms, edges)


def pattern_smarts(pattern: Pattern) -> str:
    return _write([f"[{query}]" for query in pattern.queries], pattern.edges)


def _write(atoms: list[str], edges: list[tuple[int, int, str]]) -> str:
    """Walk depth first from node 0; an edge back to an earlier node becomes a ring closure."""
    bonds: list[dict[int, str]] = [{} for _ in atoms]
    for first, second, bond in edges:
        bonds[first][second] = bonds[second][first] = bond
    tokens: list[str] = []
    token_of: dict[int, int] = {}
    ring_numbers = count(1)

    def visit(node: int) -> None:
        token_of[node] = len(tokens)
        tokens.append(atoms[node])
        for other in [other for other in bonds[node] if other in token_of]:
            number = next(ring_numbers)
            mark = str(number) if number < 10 else f"%{number}" if number < 100 else f"%({number})"
            tokens[token_of[other]] += mark
            tokens[token_of[node]] += bonds[node].pop(other) + mark
            del bonds[other][node]
        while bonds[node]:
            other = min(bonds[node], key=lambda option: (len(bonds[option]), atoms[option]))
            del bonds[other][node]
            opening = len(tokens)
            tokens.append(bonds[node].pop(other))
            visit(other)
            if bonds[node]:
                tokens[opening] = "(" + tokens[opening]
                tokens.append(")")

    visit(0)
    return "".join(tokens)


def checked_smarts(found: Occurrences, key: int, molecules: list[Any]) -> str | None:
    """A SMARTS that matches the molecules of `found` just where `key` occurs, or None.

    One WL subtree can stand for several subgraphs, a ring and a chain say. Each occurrence that the SMARTS
    so far misses therefore adds an alternative, and the result then matches the root atom alone.
    """
    from rdkit import Chem

    if key in found.smarts:
        return found.smarts[key]
    indices = (found.keys == key).nonzero()[0]
    owners = found.graph_indices()[indices]
    alternatives: dict[str, Any] = {}
    covered: dict[int, set[int]] = {}
    rooted = found.pattern(indices[0]).rooted
    expected: dict[int, set[int]] = {}
    for index, owner in zip(indices, owners.tolist(), strict=True):
        nodes = found.anchors[found.offsets[index]][None] if rooted else found.members(index)
        atoms = set((nodes - found.graphs.offsets[owner]).tolist())
        expected.setdefault(owner, set()).update(atoms)
        if owner not in covered:
            covered[owner] = _matched_atoms(molecules[owner], alternatives.values())
        if not atoms <= covered[owner]:
            smarts = pattern_smarts(found.pattern(index))
            query = Chem.MolFromSmarts(f"[$({smarts})]" if rooted else smarts)
            if query is None or len(alternatives) == (MOST_ALTERNATIVES if rooted else 1):
                return None
            alternatives[smarts] = query
            covered[owner] |= _matched_atoms(molecules[owner], [query])
    others = (molecule for owner, molecule in enumerate(molecules) if owner not in expected)
    if covered != expected or any(
        molecule.HasSubstructMatch(query) for molecule in others for query in alternatives.values()
    ):
        return None
    if len(alternatives) == 1:
        return next(iter(alternatives))
    return "[" + ",".join(f"$({smarts})" for smarts in alternatives) + "]"


def _matched_atoms(molecule: Any, queries: Iterable[Any]) -> set[int]:
    return {
        atom
        for query in queries
        for match in molecule.GetSubstructMatches(query, maxMatches=MOST_MATCHES)
        for atom in match
    }
