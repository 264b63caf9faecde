"""Functional groups by name. A key is the hash of a name, so a pattern here must never change."""

from functools import cache
from typing import Any

from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.core.occurrences import Occurrences, Wanted

FAMILY = "group"
GROUPS = {
    "acetal": "[CX4]([OX2H0])[OX2H0]",
    "acyl halide": "[F,Cl,Br,I][CX3]=O",
    "alcohol": "[OX2H][CX4]",
    "aldehyde": "O=[CX3H1][#6]",
    "alkene": "[CX3]=[CX3]",
    "alkyl halide": "[Cl,Br,I][CX4]",
    "alkyne": "[CX2]#[CX2]",
    "amide": "O=[CX3][NX3]",
    "amidine": "[NX2]=[CX3][NX3]",
    "ammonium": "[NX4+]",
    "aromatic amine": "[NX3H2]c",
    "aromatic nitro": "[N+](=O)([O-])c",
    "aryl halide": "[F,Cl,Br,I]c",
    "azide": "[N-]=[N+]=N",
    "aziridine": "N1CC1",
    "azo": "[NX2]=[NX2]",
    "carbamate": "O=C([OX2])[NX3]",
    "carbonyl": "O=[CX3]",
    "carboxylic acid": "O=[CX3][OH,O-]",
    "disulfide": "[SX2][SX2]",
    "epoxide": "O1CC1",
    "ester": "O=[CX3][OX2][#6]",
    "ether": "[OX2]([CX4,c])[CX4,c]",
    "guanidine": "N=C(N)N",
    "halogen": "[F,Cl,Br,I]",
    "hydrazine": "[NX3][NX3]",
    "hydrogen-bond donor": "[#7,#8;!H0]",
    "hydroxylamine": "[OX2][NX3]",
    "imine": "[NX2]=[CX3]",
    "isocyanate or isothiocyanate": "[O,S]=C=N",
    "ketone": "O=[CX3]([#6])[#6]",
    "metal or metalloid": "[!#0;!#1;!#6;!#7;!#8;!#9;!#15;!#16;!#17;!#35;!#53;!#2;!#10;!#18;!#36;!#54;!#86]",
    "Michael acceptor": "O=[CX3]C=C",
    "N-oxide": "[O-][#7+;!$([#7]=O)]",
    "nitrile": "[NX1]#[CX2]",
    "nitro": "[N+](=O)[O-]",
    "nitrosamine": "O=[NX2][NX3]",
    "nitroso": "O=[NX2]",
    "peroxide": "[OX2][OX2]",
    "phenol": "[OX2H]c",
    "phenyl": "[cH0]1[cH][cH][cH][cH][cH]1",
    "phosphoryl": "[PX4]=O",
    "primary amine": "[NX3H2;!$(NC=[O,S,N])][#6]",
    "secondary amine": "[NX3H1;!$(NC=[O,S,N])]([#6])[#6]",
    "sulfonamide": "[SX4](=O)(=O)N",
    "sulfonic acid or ester": "[SX4](=O)(=O)O",
    "sulfonyl": "[SX4](=O)=O",
    "tertiary amine": "[NX3H0;!$(NC=[O,S,N])]([#6])([#6])[#6]",
    "thiocarbonyl": "[SX1]=[#6]",
    "thioether": "[SX2]([#6])[#6]",
    "thiol": "[SX2H]",
    "trifluoromethyl": "FC(F)F",
    "urea": "O=C([NX3])[NX3]",
}


@cache
def _queries() -> dict[str, Any]:
    from rdkit import Chem

    return {name: Chem.MolFromSmarts(smarts) for name, smarts in GROUPS.items()}


def functional_groups(graphs: GraphSet, level: int, wanted: Wanted | None) -> Occurrences:
    queries = [
        (name, query)
        for name, query in _queries().items()
        if wanted is None or Occurrences.key_of(FAMILY, name) in wanted.keys
    ]
    found = (
        (name, index, atoms)
        for index, molecule in enumerate(map(graphs.molecule, range(len(graphs))))
        for name, query in queries
        for atoms in molecule.GetSubstructMatches(query)
    )
    return Occurrences.named(graphs, FAMILY, level, found, GROUPS)
