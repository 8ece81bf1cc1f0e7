"""The inner-sphere reorganisation energy of a molecule."""

import warnings
from collections.abc import Iterable

import numpy as np

from ase_orbml.calculators.relaxed import Molecule, bond_graph, property_table
from ase_orbml.models.conjugation.graph import BondGraph
from ase_orbml.models.conjugation.model import shipped_model
from ase_orbml.structure.topology import Species


def reorganization_energy(atoms: Molecule, carrier: str = "hole") -> float:
    """The reorganisation energy of one hop between two such molecules, in eV.

    It is the sum of the charged and the neutral molecule's relaxation energies, at LC-ωHPBE/def2-SVP with a
    tuned ω, in the gas phase. It follows from the bond graph, so every conformer gives the value that
    `orbml screen` does. `OrbitalCalculator.predict_relaxed` also gives its uncertainty.

    Args:
        atoms: one neutral closed-shell molecule, as an `Atoms`, a SMILES or an RDKit molecule.
        carrier: "hole" or "electron".

    Returns:
        The energy in eV.

    Raises:
        ValueError: the carrier is unknown, or the model cannot describe the molecule.

    Warns:
        UserWarning: the molecule has a motif that the training molecules lack.

    Examples:
        >>> round(reorganization_energy("c1ccc2cc3cc4cc5ccccc5cc4cc3cc2c1"), 1)
        0.1
    """
    if carrier not in ("hole", "electron"):
        raise ValueError(f'carrier must be "hole" or "electron", not {carrier!r}')
    model = shipped_model()
    table = property_table(model.properties([bond_graph(atoms, model.elements)]))
    if motif := table["unfamiliar"][0]:
        message = (
            f"the molecule has {motif}, which the model does not know: compute its reorganisation energy"
        )
        warnings.warn(message, stacklevel=2)
    return float(table[f"{carrier}_reorganization"][0])


def species_properties(species: Iterable[Species]) -> dict[str, np.ndarray]:
    """The shipped model's `property_table`."""
    graphs = [BondGraph.from_bonds(own.numbers, own.bonds) for own in species]
    return property_table(shipped_model().properties(graphs))


def predicted_reorganization(species: Iterable[Species], carrier: str) -> tuple[np.ndarray, ...]:
    """(m,) each: the species' energies and their 90% half-widths in eV, and an unknown motif or ""."""
    table = species_properties(species)
    name = f"{carrier}_reorganization"
    return table[name], table[f"{name}_uncertainty"], table["unfamiliar"]
