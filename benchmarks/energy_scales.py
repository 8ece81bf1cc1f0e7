"""Three scales of a hole's energy, for a donor and an acceptor and against films' measured onsets.

    python benchmarks/energy_scales.py MEASURED.csv

The table has the columns `smiles` and `ionization_energy`, in eV. The last line compares DFT with DFT.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from ase_orbml import CouplingCalculator, OrbitalCalculator
from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.data.pairs import PairSet
from ase_orbml.md.conformers import lowest_conformer

LABELS = Path(__file__).parents[1] / "labels"
# With methyl groups for side chains.
PM6_UNIT = (
    "Cc1sc(cc1F)-c1c2ccsc2c(-c2cc(F)c(C)s2)c2cc(sc12)-c1ccc(s1)-c1sc(-c2cccs2)c2C(=O)c3c(C)sc(C)c3C(=O)c12"
)
Y6 = (
    "Cc1c(/C=C2\\C(=O)c3cc(F)c(F)cc3C2=C(C#N)C#N)sc2c1sc1c3c4nsnc4c4c5sc6c(C)c(/C=C7\\C(=O)c8cc(F)c(F)cc8"
    "C7=C(C#N)C#N)sc6c5n(C)c4c3n(C)c21"
)

rows = [row for row in csv.DictReader(Path(sys.argv[1]).read_text().splitlines()) if row["ionization_energy"]]
measured = np.array([float(row["ionization_energy"]) for row in rows])
smiles = [PM6_UNIT, Y6, *(row["smiles"] for row in rows)]
shapes = [lowest_conformer(own, 3)[0] for own in smiles]
levels = OrbitalCalculator()
relaxed = levels.predict_relaxed(smiles)
pair = CouplingCalculator(orbitals=1)
scales = {
    "site energy": -np.array([pair.get_orbitals(atoms).energies[0] for atoms in shapes]),
    "-HOMO, same shape": -levels.predict(shapes)["homo"],
    "-HOMO, relaxed": -relaxed["homo"],
    "ionisation energy": relaxed["ionization_energy"],
}
for name, energies in scales.items():
    excess = energies[2:] - measured
    print(
        f"{name:18} PM6 unit {energies[0]:.2f}, Y6 {energies[1]:.2f}; less {len(measured)} films' onsets "
        f"{excess.mean():+.2f} ± {excess.std(ddof=1):.2f}"
    )

devices = MoleculeSet.read(LABELS / "orbitals" / "devices.npz")
b3lyp = {
    atoms.positions[:2].astype(np.float32).tobytes(): own
    for atoms, own in zip(devices, devices.labels("b3lyp"))
}
differences = [
    monomer.energies[2:4] - b3lyp[shape]
    for monomer in PairSet.read(LABELS / "couplings" / "packed" / "molecules.npz").monomers
    if (shape := monomer.positions[:2].astype(np.float32).tobytes()) in b3lyp
]
print(f"LC-BLYP less B3LYP in {len(differences)} geometries, HOMO and LUMO:", end=" ")
print(np.mean(differences, 0).round(2), "±", np.std(differences, 0).round(2))
