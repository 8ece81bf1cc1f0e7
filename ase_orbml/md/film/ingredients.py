"""A film's molecules, and how many of each it holds."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase import Atoms
from rdkit import Chem, rdBase

from ase_orbml.calculators.formulas import parse_smiles
from ase_orbml.md.conformers import lowest_conformer
from ase_orbml.md.parameters import LENNARD_JONES
from ase_orbml.structure.bonding.drawn import atomic_numbers
from ase_orbml.structure.checks import check_elements, check_frame
from ase_orbml.structure.formats.repeat_units import is_repeat_unit
from ase_orbml.structure.frames import read_frames
from ase_orbml.structure.molecules import find_topology, whole_molecules

Source = str | os.PathLike[str] | Atoms

# A default film has this many atoms, unless that would be too few molecules for their statistics.
USUAL_ATOMS, USUAL_MOLECULES = 10_000, 100
# It grows until it holds this many of its rarest species, or is this many times as large.
_FEWEST_OF_A_SPECIES, _MOST_GROWTH = 8, 2
MOST_ATOMS = 1_000_000


class Ingredient(NamedTuple):
    """conformers: whole molecules of one species, which the film's copies start from in turn."""

    name: str
    conformers: list[Atoms]

    @classmethod
    def of(cls, source: Source) -> "Ingredient":
        if isinstance(source, Atoms):
            name = source.get_chemical_formula()
            return cls(name, _molecules_of(source, name))
        name = os.fspath(source)
        if isinstance(source, os.PathLike) or os.path.isfile(name):
            return cls(Path(name).name, _molecules_of(next(read_frames(name, frames=0)), name))
        return cls(name, _conformers_of(name.strip()))

    @property
    def mass(self) -> float:
        return float(self.conformers[0].get_masses().sum())


def counts_of(
    ingredients: Sequence[Ingredient],
    weight_fractions: Sequence[float] | None,
    mole_fractions: Sequence[float] | None,
    molecules: int | None,
) -> np.ndarray:
    """(ingredients,) the whole numbers of molecules that come nearest to the fractions."""
    shares = _mole_shares(ingredients, weight_fractions, mole_fractions)
    sizes = np.array([len(own.conformers[0]) for own in ingredients])
    if molecules is None:
        usual = max(USUAL_ATOMS / (shares @ sizes), USUAL_MOLECULES)
        molecules = round(np.clip(_FEWEST_OF_A_SPECIES / shares.min(), usual, _MOST_GROWTH * usual))
    if not (isinstance(molecules, int | np.integer) and 0 < molecules * (shares @ sizes) <= MOST_ATOMS):
        raise ValueError(f"a film takes a whole number of molecules with up to {MOST_ATOMS:,} atoms in all")
    counts = np.floor(molecules * shares).astype(int)
    counts[np.argsort(counts - molecules * shares, kind="stable")[: molecules - counts.sum()]] += 1
    if not counts.all():
        raise ValueError(
            f"a film of {molecules} molecules would hold no {ingredients[int(shares.argmin())].name}: "
            f"ask for {np.ceil(1 / shares.min()):.0f} or more (--molecules)"
        )
    return counts


def _mole_shares(
    ingredients: Sequence[Ingredient], by_weight: Sequence[float] | None, by_mole: Sequence[float] | None
) -> np.ndarray:
    if len(ingredients) == 1 and by_weight is None and by_mole is None:
        return np.ones(1)
    if (by_weight is None) == (by_mole is None):
        raise ValueError("a blend needs its fractions either by weight (--weights) or by mole (--moles)")
    parts = np.array(by_mole if by_weight is None else by_weight, float)
    if parts.shape != (len(ingredients),) or not ((parts > 0) & (parts < np.inf)).all():
        raise ValueError(f"give one positive fraction for each of the {len(ingredients)} molecules")
    if by_weight is not None:
        parts /= [own.mass for own in ingredients]
    return parts / parts.sum()


def _molecules_of(frame: Atoms, name: str) -> list[Atoms]:
    check_frame(frame, name)
    check_elements(frame.numbers, LENNARD_JONES, name)
    topology = find_topology(frame)
    if len(topology.groups) > 1:
        formulas = ", ".join(group.species.formula for group in topology.groups)
        raise ValueError(f"{name} holds several species ({formulas}): give each as an input of its own")
    return [Atoms(own.numbers, own.positions) for own in whole_molecules(frame, topology)]


def _conformers_of(smiles: str) -> list[Atoms]:
    """Both mirror images, unless the SMILES says which it is."""
    try:
        with rdBase.BlockLogs():
            formula = parse_smiles(smiles)
    except ValueError as error:
        raise ValueError(f"{smiles!r} is no file, and as a SMILES it is refused: {error}") from error
    if is_repeat_unit(formula):
        raise ValueError(f"{smiles!r} is a repeat unit: write out an oligomer, with its ends")
    check_elements(atomic_numbers(formula), LENNARD_JONES, smiles)
    molecule = lowest_conformer(Chem.MolToSmiles(formula), 1)[0]
    return [molecule] if "@" in smiles else [molecule, Atoms(molecule.numbers, -molecule.positions)]
