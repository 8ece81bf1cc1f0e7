"""Label the through-bond couplings of two small units, at random torsions.

    python labels/couplings/extension/make_links.py links.npz 100

Repeat the command to continue a run that was stopped, or with a larger number to add rows.
"""

import sys
from pathlib import Path

import numpy as np
from ase import Atoms
from rdkit import Chem
from tqdm import tqdm

from ase_orbml.data.pairs import Pair, PairSet
from ase_orbml.labelling.dft.labels import solve_monomer
from ase_orbml.labelling.dft.links import label_link
from ase_orbml.labelling.generators.ring_systems import distort
from ase_orbml.labelling.xtb import label_xtb
from ase_orbml.md.conformers import lowest_conformer
from ase_orbml.structure.molecules import find_topology, whole_molecules

# Each is joined at its first atom.
RARER = """c1sccc1C c1cc(C)cs1 c1ccco1 c1ccc[nH]1 c1ccc[se]1 c1nccs1 c1cncs1 c1ccsc1 c1ccccn1 c1cnccn1
c1cccc2nsnc12 c1cc2sccc2s1 C=C C=Cc1ccco1 C#C n1cccc1 c1nnco1 c1ccc(F)cc1 C1=CC(=O)NC1=O c1sccc1F"""
UNITS = ["c1cccs1"] * 5 + ["c1ccccc1"] * 2 + RARER.split()
# The atoms between the units, and how often they occur. Those of the last join the sites, one each.
LINKS = {"": 0.82, "C": 0.08, "CC": 0.1}
CLOSEST_CONTACT = 1.9


def draw(rng: np.random.Generator) -> tuple[str, Atoms, list[list[int]]]:
    """The SMILES, a twisted thermal geometry, and the heavy atoms of its two sites."""
    first, second = rng.choice(UNITS, 2)
    second = first if rng.random() < 0.3 else second
    link = rng.choice(list(LINKS), p=list(LINKS.values()))
    # Ring closure 9 is the bond from the first unit's first atom.
    smiles = f"{first[0]}9{first[1:]}.{(link + second)[0]}9{(link + second)[1:]}"
    start = Chem.MolFromSmiles(first, sanitize=False).GetNumAtoms()
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    atoms = lowest_conformer(smiles, 1)[0]
    atoms.positions = label_xtb(atoms.numbers, atoms.positions, relax_steps=8).positions
    steps = Chem.GetDistanceMatrix(molecule)
    while True:
        twisted = atoms.copy()
        turning = steps[0] < steps[start]
        part = twisted[turning]
        angle = rng.choice([rng.uniform(0, 360), rng.normal(0, 20) + rng.choice([0, 180])])
        part.rotate(angle, atoms.positions[start] - atoms.positions[0], center=atoms.positions[0])
        twisted.positions[turning] = part.positions
        if twisted.get_all_distances()[steps > 3].min(initial=9) > CLOSEST_CONTACT:
            break
    twisted.positions = distort(atoms.numbers, twisted.positions, rng.uniform(50, 400), rng)
    sites = [range(start + (link == "CC")), range(start + bool(link), molecule.GetNumHeavyAtoms())]
    return Chem.MolToSmiles(Chem.MolFromSmiles(smiles)), twisted, [list(site) for site in sites]


def main(path: Path, count: int) -> None:
    labels = PairSet.read(path) if path.exists() else PairSet([], [])
    for k in tqdm(range(len(labels.pairs), count)):
        smiles, atoms, sites = draw(np.random.default_rng([2, k]))
        capped = whole_molecules(atoms, find_topology(atoms, cut=sites, normalize_hydrogens=False))
        a, b = (solve_monomer(site.numbers, site.positions) for site in capped)
        label = label_link(atoms.numbers, atoms.positions, a, b)
        labels.monomers.extend([a, b])
        labels.pairs.append(Pair(f"{smiles}/{k}", "train", 2 * k, 2 * k + 1, np.eye(3), np.zeros(3), label))
        labels.write(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
