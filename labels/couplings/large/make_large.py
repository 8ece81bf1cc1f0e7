"""Label the molecules of molecules.smi, twisted and thermal. Some are also packed against a copy.

    python labels/couplings/large/make_large.py FOLDER

Start it once for each core. Each molecule's labels go to a file of their own, so a stopped run continues.
Then join them:

    python labels/couplings/large/make_large.py FOLDER --join molecules.npz
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from ase_orbml.data.pairs import Pair, PairSet
from ase_orbml.labelling.dft.labels import label_pair, solve_monomer
from ase_orbml.labelling.generators.conformations import close_contact, random_conformation

# A dimer costs more than its monomer and says less: what it teaches is local, and small ones teach it too.
PAIRED_SHARE = 0.4
MOST_PAIRED_HEAVY_ATOMS = 30


def labelled(smiles: str, rng: np.random.Generator) -> PairSet:
    shape = random_conformation(smiles, rng)
    monomer = solve_monomer(*shape)
    pairs = []
    if rng.random() < PAIRED_SHARE and (monomer.numbers > 1).sum() <= MOST_PAIRED_HEAVY_ATOMS:
        pose = close_contact(shape, shape, rng)
        pairs.append(Pair(smiles, "train", 0, 0, *pose, label_pair(monomer, monomer, *pose)))
    return PairSet([monomer], pairs)


def label_all(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for k, smiles in enumerate(Path(__file__).with_name("molecules.smi").read_text().split()):
        try:
            (folder / f"{k:04}.taken").touch(exist_ok=False)
            labelled(smiles, np.random.default_rng(k)).write(folder / f"{k:04}.npz")
        except FileExistsError:
            continue
        except (ValueError, ArithmeticError) as error:
            print(f"left out {smiles}: {error}", flush=True)


def joined(folder: Path) -> PairSet:
    parts = [PairSet.read(path) for path in sorted(folder.glob("*.npz"))]
    pairs = [replace(pair, a=k, b=k) for k, part in enumerate(parts) for pair in part.pairs]
    return PairSet([part.monomers[0] for part in parts], pairs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--join", type=Path, metavar="FILE")
    args = parser.parse_args()
    if args.join:
        joined(args.folder).write(args.join)
    else:
        label_all(args.folder)
