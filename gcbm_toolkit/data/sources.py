"""From a data set's name to its file: built in, in $GCBM_DATA_DIR, in the cache, or downloaded."""

import csv
import logging
import os
import re
import zipfile
from pathlib import Path

from gcbm_toolkit.core.files import atomic_path, cache_folder, csv_text, write_text
from gcbm_toolkit.core.limits import UNPACKED_BYTES
from gcbm_toolkit.errors import DataError, unknown

log = logging.getLogger(__name__)

BUILTIN = "CHEMBL2321810"
TU_URL = "https://www.chrsmrrs.com/graphkerneldatasets"
# Only for suggestions: any other TUDataset name is downloaded just the same.
_WELL_KNOWN = ("MUTAG", "PTC_MR", "BZR", "COX2", "DHFR", "PROTEINS", "IMDB-BINARY", "IMDB-MULTI", "COLLAB", "NCI1")


def locate(source: str | Path) -> Path:
    path, name = Path(source).expanduser(), str(source)
    if name == BUILTIN:
        return _builtin()
    if name and path.exists():
        return path
    if not re.fullmatch(r"\w[\w+-]*", name):
        nearby = [file.name for file in path.parent.glob("*")] if path.parent.is_dir() else []
        from difflib import get_close_matches

        hint = "".join(f" Did you mean {match!r}?" for match in get_close_matches(path.name, nearby, n=1))
        raise DataError(f"There is no file or folder {name!r}.{hint}")
    roots = [Path(root) for root in (os.environ.get("GCBM_DATA_DIR"), cache_folder()) if root]
    folders = [folder for root in roots for folder in (root, root / "tu")]
    for candidate in (folder / file for folder in folders for file in (f"{name}.zip", name)):
        if candidate.exists():
            return candidate
    at_hand = [file.stem for folder in folders for file in sorted(folder.glob("*.zip"))]
    return _download(name, list(dict.fromkeys([BUILTIN, *at_hand, *_WELL_KNOWN])))


def _download(name: str, known: list[str]) -> Path:
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    url = f"{os.environ.get('GCBM_TU_URL', TU_URL).rstrip('/')}/{name}.zip"
    target = cache_folder() / "tu" / f"{name}.zip"
    remedy = "Download it elsewhere and pass its path, or put it in $GCBM_DATA_DIR."
    log.info(f"Downloading {url}")
    with atomic_path(target) as scratch, open(scratch, "wb") as file:
        try:
            with urlopen(url, timeout=30) as response:
                while block := response.read(1 << 20):
                    file.write(block)
                    UNPACKED_BYTES.check(file.tell(), url)
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError) and error.code == 404:
                raise DataError(unknown("data set", name, known)) from error
            hint = "" if name in known else f" {unknown('data set', name, known)}"
            cause = getattr(error, "reason", error)
            raise DataError(f"Can't download {url} ({cause}). Are you offline? {remedy}{hint}") from error
        file.flush()
        if not zipfile.is_zipfile(scratch):
            raise DataError(f"The download of {url} is cut short or is no zip archive. {remedy}")
    return target


def _builtin() -> Path:
    """A series of 1,017 compounds that ships with RDKit. An activity of 6.5 splits it about evenly."""
    from rdkit import RDConfig

    folder = Path(RDConfig.RDContribDir) / "FreeWilson" / "data"
    try:
        structures = [line.split() for line in (folder / f"{BUILTIN}.smi").read_text().splitlines() if line.strip()]
        activity = dict(csv.reader((folder / f"{BUILTIN}_act.csv").read_text().splitlines()))
    except OSError as error:
        raise DataError(f"This RDKit build doesn't ship {BUILTIN} ({error}). Pass --dataset.") from error
    rows = [[name, smiles, "active" if float(activity[name]) >= 6.5 else "inactive"] for smiles, name in structures]
    target = cache_folder() / "builtin" / f"{BUILTIN}.csv"
    write_text(target, csv_text([["id", "smiles", "label"], *rows]))
    return target
