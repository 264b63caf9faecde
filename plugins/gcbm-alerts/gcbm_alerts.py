"""Your own structural alerts as concepts.

In a config file:

    extractors = ["alerts", "wl-subtree"]
    [alerts.patterns]
    "nitro" = "[N+](=O)[O-]"

The patterns are options, so a saved model carries them.
"""

from collections.abc import Iterator

from pydantic import Field, field_validator
from rdkit import Chem, rdBase

import gcbm_toolkit as gcbm

EXAMPLES = {
    "nitro": "[N+](=O)[O-]",
    "aromatic amine": "c[NX3H2]",
    "alkyl halide": "[CX4][Cl,Br,I]",
    "three-membered heterocycle": "C1[O,N]C1",
}


class Alerts(gcbm.Extractor):
    needs_molecules = True

    class Options(gcbm.Options):
        patterns: dict[str, str] = Field(EXAMPLES, min_length=1)

        @field_validator("patterns")
        @classmethod
        def _parse(cls, patterns: dict[str, str]) -> dict[str, str]:
            with rdBase.BlockLogs():
                if broken := [
                    name for name, smarts in patterns.items() if not smarts or not Chem.MolFromSmarts(smarts)
                ]:
                    raise ValueError(f"the SMARTS of {broken[0]!r} is not valid")
            return patterns

    def extract(self, graphs: gcbm.GraphSet, height: int, wanted: object = None) -> Iterator[gcbm.Occurrences]:
        queries = {name: Chem.MolFromSmarts(smarts) for name, smarts in self.options.patterns.items()}
        found = (
            (name, index, atoms)
            for index, molecule in enumerate(map(graphs.molecule, range(len(graphs))))
            for name, query in queries.items()
            for atoms in molecule.GetSubstructMatches(query)
        )
        yield gcbm.Occurrences.named(graphs, "alert", height, found, self.options.patterns)
