"""From an assay table to a report to a corrected model. Usage: python assay_to_report.py [FOLDER]"""

import sys
from pathlib import Path

import pandas as pd
from rdkit import RDConfig
from sklearn.model_selection import train_test_split

from gcbm_toolkit import GCBMClassifier, load_dataset, load_model


def write_assay_table(path: Path) -> None:
    """A real series that ships with RDKit stands in for your own table."""
    source = Path(RDConfig.RDContribDir) / "FreeWilson" / "data"
    structures = pd.read_csv(source / "CHEMBL2321810.smi", sep=r"\s+", names=["smiles", "Name"])
    structures.merge(pd.read_csv(source / "CHEMBL2321810_act.csv")).to_csv(path, index=False)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_assay_table(folder / "assay.csv")
    data = load_dataset(folder / "assay.csv", label="Act", threshold=">=6.5")
    known, new = (data.take(rows) for rows in train_test_split(range(len(data)), test_size=0.3, random_state=0))

    model = GCBMClassifier(preset="rule", max_concepts=32).fit(known)
    print(model.rule().text(8), model.explain(new).text(most_graphs=1), sep="\n\n")
    print(f"\nAccuracy on new compounds: {model.score(new.graphs, new.labels):.3f}")
    model.report(folder / "report.html", new)

    # Suppose that the report shows the strongest concept to be an artefact of this series.
    artefact = model.rule().to_json()[0]["id"]
    model.intervene(data, ban=[artefact]).save(folder / "corrected.gcbm")
    edit = load_model(folder / "corrected.gcbm").edits_[-1]
    print(*edit["changes"], edit["report"], sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "assay_example"))
