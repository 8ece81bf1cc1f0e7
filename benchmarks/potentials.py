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
        missed, size = np.linalg.norm([error, error + samples[:, 3]], axis=1) / np.linalg.norm(samples[:, 3])
        errors.append((missed, np.sqrt(np.mean(error**2)), np.log(size)))
    if errors:
        shares, volts, logs = np.transpose(errors)
        percents = 100 * np.array([shares.mean(), np.median(shares), np.sqrt(np.mean(logs**2))])
        rows.append((name, len(data), *percents, 1e3 * volts.mean()))
names = "molecules", "rows", "mean error (%)", "median (%)", "of its size (%)", "RMS error (mV)"
print(Table(f"Rows of the split {split}", dict(zip(names, zip(*rows)))))

dipoles = np.array([derived_charges(atoms.numbers, frame_bonds(atoms)) @ atoms.positions for atoms in large])
size, error = (
    DEBYE * np.linalg.norm(v, axis=1).mean()
    for v in (large.columns["dipole"], dipoles - large.columns["dipole"])
)
print(f"The large molecules' dipoles are {error:.2f} D off, of {size:.2f}.")
