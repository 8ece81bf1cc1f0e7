"""Small training molecules: known ones with some elements swapped, at force-field geometries."""

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdDistGeom, rdForceFieldHelpers

from ase_orbml.structure.bonding.drawn import atomic_numbers

# Atoms. A larger molecule embeds only from random coordinates.
_MOST_FROM_DISTANCES = 120
# (SMARTS of one atom, the elements that may replace it)
_SWAPS = [
    (Chem.MolFromSmarts(pattern), elements)
    for pattern, elements in [
        ("[F,Cl,Br,I]", [9, 17, 35, 35]),
        ("[CH3,OH,NH2]", [9, 17, 17, 35, 35]),
        ("[OX2,o,OX1&$(O=[#6,#15])]", [16, 16, 16, 34]),
        ("[SX2,s,SX1]", [34]),
        ("[CX4]", [14, 14, 32]),
        ("[CX4;H0,H1]", [14, 32]),
        ("[NX3;+0]", [5, 15]),
        ("[CX4;H1]", [5, 15]),
        ("[cH]", [7]),
    ]
]


def swap_element(smiles: str, rng: np.random.Generator) -> str:
    """`smiles` with one atom replaced by another element that fits its bonds, if it has such an atom."""
    molecule = Chem.MolFromSmiles(smiles)
    for k in rng.permutation(len(_SWAPS)):
        pattern, elements = _SWAPS[k]
        if matches := molecule.GetSubstructMatches(pattern):
            atom = molecule.GetAtomWithIdx(matches[rng.integers(len(matches))][0])
            atom.SetAtomicNum(int(rng.choice(elements)))
            atom.SetNoImplicit(False)
            atom.SetNumExplicitHs(0)
            Chem.SanitizeMol(molecule)
            break
    return Chem.MolToSmiles(molecule)


def embed(molecule: Chem.Mol, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """(numbers, positions) of one random conformer, relaxed by MMFF94 or else UFF. Hydrogens come last."""
    molecule = Chem.AddHs(molecule)
    with rdBase.BlockLogs():
        seed = int(rng.integers(2**31))
        is_large = molecule.GetNumAtoms() > _MOST_FROM_DISTANCES
        if rdDistGeom.EmbedMolecule(molecule, maxAttempts=5, randomSeed=seed, useRandomCoords=is_large) < 0:
            raise ValueError(f"no conformer was found for {Chem.MolToSmiles(molecule)}")
        if rdForceFieldHelpers.MMFFHasAllMoleculeParams(molecule):
            rdForceFieldHelpers.MMFFOptimizeMolecule(molecule, maxIters=120)
        else:
            rdForceFieldHelpers.UFFOptimizeMolecule(molecule, maxIters=120)
    numbers = atomic_numbers(molecule)
    return numbers, molecule.GetConformer().GetPositions()
