"""What follows from a molecule's bond graph alone: the levels and charge properties of its relaxed form."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from ase import Atoms
from rdkit import Chem, rdBase

from ase_orbml.calculators.formulas import checked_formula, parse_smiles
from ase_orbml.models.conjugation.endless import endless_graph
from ase_orbml.models.conjugation.graph import BondGraph
from ase_orbml.models.conjugation.model import OFFERED_PROPERTIES, Relaxed
from ase_orbml.structure import checks
from ase_orbml.structure.bonding.drawn import atomic_numbers
from ase_orbml.structure.formats.repeat_units import is_repeat_unit

Molecule = str | Chem.Mol | Atoms


def bond_graph(molecule: Molecule, elements: Collection[int], label: str = "the molecule") -> BondGraph:
    """The checked graph of a SMILES, an RDKit molecule or a geometry. A repeat unit gives its chain's."""
    if isinstance(molecule, Atoms):
        checks.check_frame(molecule, label, max_atoms=checks.MAX_MOLECULE_ATOMS)
        checks.check_elements(molecule.numbers, elements, label)
        positions, bonds, _ = checks.lone_molecule(molecule, label)
    elif not isinstance(molecule, str | Chem.Mol):
        kind = type(molecule).__name__
        raise ValueError(f"{label} must be a SMILES, an RDKit molecule or an ase.Atoms, not {kind}")
    try:
        if isinstance(molecule, Atoms):
            return BondGraph.from_geometry(molecule.numbers, positions, np.column_stack([bonds.i, bonds.j]))
        with rdBase.BlockLogs():
            if isinstance(molecule, str):
                formula = parse_smiles(molecule.strip())
            else:
                formula = checked_formula(molecule)
        return formula_graph(formula, elements)
    except ValueError as error:
        raise ValueError(str(error) if label == "the molecule" else f"{label}: {error}") from error


def formula_graph(formula: Chem.Mol, elements: Collection[int]) -> BondGraph:
    """`bond_graph` of a formula that was parsed or checked."""
    numbers = atomic_numbers(formula)
    checks.check_elements(numbers[numbers > 0], elements, "the molecule")
    return endless_graph(formula) if is_repeat_unit(formula) else BondGraph.from_molecule(formula)


def property_table(properties: Relaxed) -> dict[str, np.ndarray]:
    """Each property, its `_uncertainty`, and the molecules' `unfamiliar` motifs as text."""
    values, widths, motifs = properties
    table = dict(zip(OFFERED_PROPERTIES, values.T))
    table |= {f"{name}_uncertainty": column for name, column in zip(OFFERED_PROPERTIES, widths.T)}
    return table | {"unfamiliar": first_motifs(motifs)}


def first_motifs(motifs: Iterable[Sequence[str]]) -> np.ndarray:
    """(m,) each molecule's most telling motif, or ""."""
    return np.array([found[0] if found else "" for found in motifs])
