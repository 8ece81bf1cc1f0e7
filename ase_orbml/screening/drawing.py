"""A structural formula as SVG."""

from contextlib import suppress
from typing import Any

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem.Draw import rdMolDraw2D

from ase_orbml.calculators.formulas import parse_smiles
from ase_orbml.md.conformers import lowest_conformer

# The time to lay a molecule out grows with the cube of its size, and a larger one is illegible anyway.
MOST_HEAVY_ATOMS = 250


def draw(smiles: str) -> str:
    with rdBase.BlockLogs(), suppress(ValueError):
        if " " in smiles:
            # What follows a space is an extension, which may put the user's own labels on atoms.
            smiles = Chem.MolToSmiles(parse_smiles(smiles))
        if (molecule := Chem.MolFromSmiles(smiles)) is not None:
            if molecule.GetNumHeavyAtoms() > MOST_HEAVY_ATOMS:
                return "<small>too large to draw</small>"
            return _svg(_laid_out(molecule, smiles))
    return ""


def _laid_out(molecule: Chem.Mol, smiles: str) -> Chem.Mol:
    """A cage has no flat layout with even bonds, so it is shown as a view of its 3D shape."""
    size = molecule.GetNumAtoms()
    molecule = rdMolDraw2D.PrepareMolForDrawing(molecule, addChiralHs=False)
    longest = (Chem.Get3DDistanceMatrix(molecule) * Chem.GetAdjacencyMatrix(molecule)).max()
    if longest > 6 and molecule.GetRingInfo().NumRings() > 10:
        positions = lowest_conformer(smiles, 1)[0].positions[:size]
        positions -= positions.mean(0)
        molecule.GetConformer().SetPositions(positions @ np.linalg.svd(positions)[2].T * (1, 1, 0))
    return molecule


def _svg(molecule: Chem.Mol) -> str:
    canvas = rdMolDraw2D.MolDraw2DSVG(280, 150 if molecule.GetNumAtoms() < 40 else 220)
    options: Any = canvas.drawOptions()
    options.fixedBondLength = 22
    # The front and the back of a cage coincide, and are no fault.
    options.flagCloseContactsDist = -1
    options.updateAtomPalette({9: (0, 0.55, 0.55), 16: (0.65, 0.5, 0)})
    canvas.DrawMolecule(molecule)
    canvas.FinishDrawing()
    text = canvas.GetDrawingText()
    return text[text.index("<svg") :]
