"""Label the linkages of linkages.csv with relaxed scans. It takes 45 minutes on one core, and resumes.

python labels/torsions/scan.py

The two mapped atoms of a SMILES are the ends of the bond. Geometries and "energies" are GFN2-xTB's, so
they are model-labelled. Rows of the level "dft" also get LC-BLYP/DZ* energies at every third angle.
"""

import csv
from pathlib import Path

import numpy as np
from ase.units import Hartree
from rdkit import Chem
from tqdm import tqdm

from ase_orbml.labelling.dft.kohn_sham import DZ_LONG_RANGE, LC_BLYP, KohnSham
from ase_orbml.labelling.scans import xtb_scan
from ase_orbml.md.conformers import lowest_conformer
from ase_orbml.output import replacing, run_scope
from ase_orbml.progress import Progress, fingerprint

FOLDER = Path(__file__).parent
# eV. No film holds a twist that costs more.
HIGHEST = 0.5


def scan(smiles):
    molecule = lowest_conformer(smiles, 4)[0]
    bond = tuple(atom.GetIdx() for atom in Chem.MolFromSmiles(smiles).GetAtoms() if atom.GetAtomMapNum())
    energies, geometries = xtb_scan(molecule, bond)
    return {
        "numbers": molecule.numbers.astype(np.int8),
        "positions": geometries.swapaxes(0, 1).astype(np.float32),
        "n_atoms": [len(molecule)],
        "bond": [bond],
        "energies": [energies - energies.min()],
    }


def with_dft(scanned, level):
    energies = scanned["energies"][0]
    raised = np.full(len(energies), np.nan)
    # Where the second half of a scan mirrors the first, it is not computed again.
    mirrored = abs(energies - energies[::-1]).max() < 0.003
    for step in range(0, len(energies), 3):
        if mirrored and step > len(energies) // 2:
            raised[step] = raised[-1 - step]
        elif level == "dft" and energies[step] < HIGHEST:
            geometry = scanned["numbers"].astype(int), scanned["positions"][:, step].astype(float)
            raised[step] = KohnSham(*geometry, DZ_LONG_RANGE, "cpu").total_energy(LC_BLYP) * Hartree
    return scanned | {"dft": [raised]}


def kept(piece, compute, *arguments):
    if piece not in saved:
        saved.write(piece, compute(*arguments))
    return saved.read(piece)


with run_scope(), open(FOLDER / "linkages.csv", encoding="utf-8") as file:
    rows = list(csv.DictReader(file))
    saved = Progress(FOLDER / "scans.progress")
    scans = [kept(fingerprint(row["smiles"]), scan, row["smiles"]) for row in tqdm(rows, disable=None)]
    scans = [
        kept(fingerprint(row["smiles"], row["level"]), with_dft, own, row["level"])
        for row, own in zip(tqdm(rows, disable=None), scans)
    ]
    arrays = {name: np.concatenate([own[name] for own in scans]) for name in scans[0]}
    arrays |= {name: [row[name] for row in rows] for name in rows[0]}
    with replacing(FOLDER / "scans.npz") as partial, partial.open("wb") as output:
        np.savez_compressed(output, **arrays)
