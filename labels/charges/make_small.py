"""Label small molecules with the potential of B3LYP/def2-SVP, at GFN2-xTB geometries. This made small.npz.

    python labels/charges/make_small.py molecules.smi -o small.npz

Each line holds a SMILES and its split.
"""

import argparse
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.units import Bohr, Hartree
from rdkit import Chem

from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.environment.potential import unit_potentials
from ase_orbml.labelling.dft.kohn_sham import B3LYP, SVP, KohnSham
from ase_orbml.labelling.generators.variation import embed
from ase_orbml.labelling.xtb import label_xtb
from ase_orbml.training.charges.targets import points_around

POINTS_PER_ATOM, RELAX_STEPS = 24, 15


def potential(numbers: np.ndarray, positions: np.ndarray, points: np.ndarray) -> np.ndarray:
    system = KohnSham(numbers, positions, SVP, "cpu")
    occupied = system.converge(B3LYP)[1][:, : numbers.sum() // 2]
    integrals = system.mol.intor("int1e_grids", grids=points / Bohr, hermi=1)
    electrons = np.einsum("pij,ij->p", integrals, 2 * occupied @ occupied.T)
    return unit_potentials(positions, points) @ numbers - Hartree * electrons


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("smiles", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    rows, molecules, samples, charges = [], [], [], []
    for k, (smiles, split) in enumerate(map(str.split, args.smiles.read_text().splitlines())):
        rng = np.random.default_rng(k)
        try:
            numbers, positions = embed(Chem.MolFromSmiles(smiles), rng)
            xtb = label_xtb(numbers, positions, relax_steps=RELAX_STEPS)
            points = points_around(numbers, xtb.positions, POINTS_PER_ATOM, rng).astype(np.float16)
            volts = potential(numbers, xtb.positions, points.astype(float))
        except (ValueError, ArithmeticError) as error:
            print(f"left out {smiles}: {error}")
            continue
        rows.append((smiles, split))
        molecules.append(Atoms(numbers, xtb.positions))
        samples.append(np.column_stack([points, volts]).reshape(len(numbers), -1, 4).astype(np.float16))
        charges.append(xtb.local_levels[:, 0].astype(np.float16))
    columns = dict(zip(("smiles", "split"), zip(*rows)))
    per_atom = {"potential": np.concatenate(samples), "charge_gfn2": np.concatenate(charges)}
    MoleculeSet.from_atoms(molecules, columns, atom_columns=per_atom, basis="def2-svp").write(args.output)


if __name__ == "__main__":
    main()
