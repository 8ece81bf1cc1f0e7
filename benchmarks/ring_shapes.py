"""The largest ring torsion of relaxed molecules, by the force field and by GFN2-xTB.

python benchmarks/ring_shapes.py
"""

import numpy as np
from ase import Atoms
from ase.optimize import BFGS
from rdkit import Chem
from rdkit.Chem import AllChem
from tblite.ase import TBLite

from ase_orbml.md import ForceField

MOLECULES = {
    "thianthrene": "c1ccc2Sc3ccccc3Sc2c1",
    "N-methylphenothiazine": "c1ccc2N(C)c3ccccc3Sc2c1",
    "phenothiazine": "c1ccc2Nc3ccccc3Sc2c1",
    "phenoxathiin": "c1ccc2Oc3ccccc3Sc2c1",
    "cyclooctatetraene": "C1=CC=CC=CC=C1",
    "dibenzo[a,e]cyclooctene": "C1=Cc2ccccc2C=Cc2ccccc12",
    "azepine": "C1=CC=CNC=C1",
    "heptalene": "C1=CC=C2C=CC=CC=C2C=C1",
    "dibenzotropone": "O=C1c2ccccc2C=Cc2ccccc12",
    "azulene": "c1ccc2cccc2cc1",
    "pentalene": "C1=CC2=CC=CC2=C1",
    "biphenylene": "c1ccc2c(c1)c1ccccc12",
    "tropone": "O=C1C=CC=CC=C1",
    "dibenzodioxin": "c1ccc2Oc3ccccc3Oc2c1",
    "thioxanthone": "O=C1c2ccccc2Sc2ccccc12",
}


def largest_torsion(smiles, calculator):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(molecule, randomSeed=1)
    AllChem.MMFFOptimizeMolecule(molecule, maxIters=1000)
    atoms = Atoms(
        [atom.GetAtomicNum() for atom in molecule.GetAtoms()], molecule.GetConformer().GetPositions()
    )
    # A flat start would stay on its saddle.
    centred = atoms.positions - atoms.positions.mean(0)
    longest, _, normal = np.linalg.svd(centred)[2]
    atoms.positions += 0.2 * np.outer(abs(centred @ longest), normal)
    atoms.rattle(0.02, seed=0)
    atoms.calc = calculator
    BFGS(atoms, logfile=None).run(fmax=0.001, steps=600)
    rings = molecule.GetRingInfo().AtomRings()
    torsions = atoms.get_dihedrals([np.roll(ring, k)[:4] for ring in rings for k in range(len(ring))])
    return abs((torsions + 180) % 360 - 180).max()


if __name__ == "__main__":
    for name, smiles in MOLECULES.items():
        calculators = ForceField(platform="Reference"), TBLite(verbosity=0)
        print(f"{name:24}", *(f"{largest_torsion(smiles, own):5.0f}" for own in calculators))
