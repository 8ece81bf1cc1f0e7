"""The potential of the derived charges around molecules, against B3LYP/def2-SVP's.

python benchmarks/potentials.py [--split valid]
"""

import argparse
from pathlib import Path

import numpy as np

from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.environment import electrostatic_potential
from ase_orbml.environment.charges import derived_charges
from ase_orbml.structure.molecules import frame_bonds
from ase_orbml.tables import Table

LABELS = Path(__file__).parents[1] / "labels"
DEBYE = 4.8032

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--split", default="test")
split = parser.parse_args().split
large, small = (
    MoleculeSet.read(LABELS / name).split(split) for name in ("orbitals/devices.npz", "charges/small.npz")
)
sets = {
    "large": large,
    "of those, real materials": large.select(np.char.startswith(large.columns["id"], "film/")),
}
rows = []
for name, data in (sets | {"small": small}).items():
    errors = []
    for atoms, samples in zip(
        data, np.split(data.atom_columns["potential"].astype(float), data.starts[1:-1])
    ):
        samples = samples.reshape(-1, 4)
        error = electrostatic_potential(atoms, samples[:, :3]) - samples[:, 3]
        errors.append((np.linalg.norm(error) / np.linalg.norm(samples[:, 3]), np.sqrt(np.mean(error**2))))
    if errors:
        shares, volts = np.transpose(errors)
        rows.append((name, len(data), 100 * shares.mean(), 100 * np.median(shares), 1e3 * volts.mean()))
names = "molecules", "rows", "mean error (%)", "median (%)", "RMS error (mV)"
print(Table(f"Rows of the split {split}", dict(zip(names, zip(*rows)))))

dipoles = np.array([derived_charges(atoms.numbers, frame_bonds(atoms)) @ atoms.positions for atoms in large])
size, error = (
    DEBYE * np.linalg.norm(v, axis=1).mean()
    for v in (large.columns["dipole"], dipoles - large.columns["dipole"])
)
print(f"The large molecules' dipoles are {error:.2f} D off, of {size:.2f}.")
