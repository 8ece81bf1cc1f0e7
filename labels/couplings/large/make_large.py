"""Label a list of SMILES, twisted and thermal. Some are also packed against a copy.

    python labels/couplings/large/make_large.py molecules.smi FOLDER

Start it once for each core. Each molecule's labels go to a file of their own, so a stopped run continues.
`--join FILE` then gathers them. families.npz holds the first 205 or so of families.smi, and molecules.npz
the first 310 of molecules.smi. Lines 200 to 257 of those are in calibration.npz instead, beside common.smi,
all with `--paired 1 --split valid`.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from ase_orbml.data.pairs import Pair, PairSet
from ase_orbml.labelling.dft.labels import label_pair, solve_monomer
from ase_orbml.labelling.generators.conformations import close_contact, random_conformation

MOST_PAIRED_HEAVY_ATOMS = 30


def labelled(smiles: str, paired: float, rng: np.random.Generator) -> PairSet:
    shape = random_conformation(smiles, rng)
    monomer = solve_monomer(*shape)
    pairs = []
    if rng.random() < paired and (monomer.numbers > 1).sum() <= MOST_PAIRED_HEAVY_ATOMS:
        pose = close_contact(shape, shape, rng)
        pairs.append(Pair(smiles, "train", 0, 0, *pose, label_pair(monomer, monomer, *pose)))
    return PairSet([monomer], pairs)


def label_all(listed: Path, folder: Path, paired: float) -> None:
    folder.mkdir(exist_ok=True)
    for k, smiles in enumerate(listed.read_text().split()):
        try:
            (folder / f"{k:04}.taken").touch(exist_ok=False)
            labelled(smiles, paired, np.random.default_rng(k)).write(folder / f"{k:04}.npz")
        except FileExistsError:
            continue
        except (ValueError, ArithmeticError) as error:
            print(f"left out {smiles}: {error}", flush=True)


def joined(folder: Path, split: str) -> PairSet:
    parts = [PairSet.read(path) for path in sorted(folder.glob("*.npz"))]
    pairs = [replace(pair, a=k, b=k, split=split) for k, part in enumerate(parts) for pair in part.pairs]
    return PairSet([part.monomers[0] for part in parts], pairs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("smiles", type=Path)
    parser.add_argument("folder", type=Path)
    # A dimer costs more than its monomer and says less: it teaches what is local, as small ones do.
    parser.add_argument("--paired", type=float, default=0.4, help="the share that also get a dimer")
    parser.add_argument("--join", type=Path, metavar="FILE")
    parser.add_argument("--split", default="train", help="of the joined pairs")
    args = parser.parse_args()
    if args.join:
        joined(args.folder, args.split).write(args.join)
    else:
        label_all(args.smiles, args.folder, args.paired)
