"""The node and edge labels of molecules."""

from typing import NamedTuple

# Edge labels are SMARTS bond symbols; "~" stands for dative and other rare bonds.
BONDS = ("-", "=", "#", ":", "~")


class Atom(NamedTuple):
    symbol: str
    aromatic: bool
    hydrogens: int
    charge: int
    in_ring: bool

    @classmethod
    def parse(cls, label: str) -> "Atom":
        symbol, aromatic, hydrogens, charge, ring = label.split()
        return cls(symbol, aromatic == "aromatic", int(hydrogens[1:]), int(charge), ring == "ring")

    @property
    def label(self) -> str:
        aromatic = "aromatic" if self.aromatic else "aliphatic"
        return f"{self.symbol} {aromatic} H{self.hydrogens} {self.charge:+d} {'ring' if self.in_ring else 'chain'}"

    @property
    def element_name(self) -> str:
        return self.symbol.lower() if self.aromatic else self.symbol

    @property
    def element_query(self) -> str:
        if self.symbol in ("C", "N", "O", "S", "P", "F", "Cl", "Br", "I"):
            return self.element_name
        from rdkit.Chem import GetPeriodicTable

        return f"#{GetPeriodicTable().GetAtomicNumber(self.symbol)};{'a' if self.aromatic else 'A'}"

    @property
    def name(self) -> str:
        """As in a SMILES bracket, with ";R" on aliphatic ring atoms."""
        hydrogens = {0: "", 1: "H"}.get(self.hydrogens, f"H{self.hydrogens}")
        charge = {0: "", 1: "+", -1: "-"}.get(self.charge, f"{self.charge:+d}")
        return self.element_name + hydrogens + charge + (";R" if self.in_ring and not self.aromatic else "")

    @property
    def query(self) -> str:
        """The inside of a SMARTS bracket that matches exactly the atoms with this label."""
        return f"{self.element_query};H{self.hydrogens};{self.charge:+d};{'R' if self.in_ring else '!R'}"
