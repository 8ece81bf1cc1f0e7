"""The spacing of a chain's top two levels, cut into rings, against LC-BLYP for the whole molecule.

    python benchmarks/chain_levels.py           # compare
    python benchmarks/chain_levels.py --label   # compute the DFT levels again

All of a chain's torsions are set to the same angle. Neither molecule is in training.
"""

import sys
from pathlib import Path

import numpy as np
from ase import Atoms
from rdkit import Chem
from rdkit.Chem import rdMolTransforms

from ase_orbml import HamiltonianBuilder
from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.md.conformers import lowest_conformer

LABELS = Path(__file__).parents[1] / "labels" / "couplings" / "extension" / "oligomers.npz"
CHAINS = {
    "quaterthiophene": "c1csc(c1)-c1ccc(s1)-c1ccc(s1)-c1cccs1",
    "terfuran": "c1coc(c1)-c1ccc(o1)-c1ccco1",
}
ANGLES = (0, 30, 45, 60, 75, 90)


def twisted(smiles):
    from ase_orbml.labelling.xtb import label_xtb

    start = lowest_conformer(smiles, 1)[0]
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    conformer = Chem.Conformer(len(start))
    conformer.SetPositions(label_xtb(start.numbers, start.positions, relax_steps=10).positions)
    for angle in ANGLES:
        molecule.RemoveAllConformers()
        molecule.AddConformer(conformer)
        for torsion in molecule.GetSubstructMatches(Chem.MolFromSmarts("[o,s]c-c[o,s]")):
            rdMolTransforms.SetDihedralDeg(molecule.GetConformer(), *torsion, 180 - angle)
        yield Atoms(start.numbers, molecule.GetConformer().GetPositions())


def label():
    from ase_orbml.labelling.dft.labels import solve_monomer

    frames = [atoms for smiles in CHAINS.values() for atoms in twisted(smiles)]
    names = np.array([f"{name}/{angle}" for name in CHAINS for angle in ANGLES])
    levels = np.array(
        [solve_monomer(atoms.numbers, atoms.positions).energies for atoms in frames], np.float32
    )
    columns = {"id": names, "split": np.full(len(names), "test"), "levels": levels}
    MoleculeSet.from_atoms(frames, columns, basis="dz*").write(LABELS)


def compare():
    data = MoleculeSet.read(LABELS)
    print("chain/torsion, then the model's and DFT's spacing in meV: for holes, and for electrons")
    for name, atoms, levels in zip(data.columns["id"], data, data.columns["levels"]):
        row = []
        for carrier, wanted in (("hole", levels[2] - levels[1]), ("electron", levels[4] - levels[3])):
            h = HamiltonianBuilder(atoms, cut="auto", carrier=carrier).build(atoms)
            row += [np.diff(np.linalg.eigvalsh(h.to_dense()))[0], wanted]
        print(f"{name:20}", *(f"{1e3 * value:6.0f}" for value in row))


if __name__ == "__main__":
    label() if "--label" in sys.argv else compare()
