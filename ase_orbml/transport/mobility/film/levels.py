"""A film's ionisation energies and electron affinities, against the vacuum level."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ase import Atoms

from ase_orbml.environment.electrostatics import ELECTROSTATICS, Electrostatics
from ase_orbml.environment.embedded import EmbeddedBuilder
from ase_orbml.environment.ewald import COULOMB
from ase_orbml.environment.potential import inner_potential
from ase_orbml.hamiltonian.options import HamiltonianOptions
from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.md.phonons import MoleculeTerms
from ase_orbml.structure.periodic import minimum_image, reduced_lattice
from ase_orbml.structure.topology import Species
from ase_orbml.transport.mobility.rates import CLASSICAL_SHARE, VIBRATION
from ase_orbml.transport.reorganization import species_properties

# eV, by which predicted ionisation energies lie under those measured in the gas phase. Affinities need none.
GAS_CORRECTION = 0.27
# Å, below the surface, from which photoelectrons come.
_DEPTH = 7.0
# Å. Sites that an atom bridges are further apart.
_LONGEST_BOND = 2.0


@dataclass(frozen=True)
class Levels:
    """Each (species,), of one carrier, in eV.

    Attributes:
        peaks: the mean vertical ionisation energy or electron affinity in the bulk.
        widths: the standard deviation of those in one snapshot, so with the thermal motion.
        onsets: where the tangent to a photoemission peak, or an inverse one, meets the baseline.
        depths: how far a relaxed carrier lies below one on the commonest species.
    """

    peaks: np.ndarray
    widths: np.ndarray
    onsets: np.ndarray
    depths: np.ndarray


def gas_shifts(
    graphs: Sequence[Species], examples: Sequence[Atoms], options: HamiltonianOptions
) -> tuple[np.ndarray, np.ndarray]:
    """(species,) each: what turns a site energy into a vertical one against the vacuum, and the predicted λ.

    The coupling model knows how a level follows the conformer. The relaxed molecule's is better predicted.
    """
    table = species_properties(graphs)
    is_hole = options.carrier == "hole"
    vertical = table["ionization_energy"] + GAS_CORRECTION if is_hole else -table["electron_affinity"]
    relaxed = [_relaxed_level(own, options) for own in examples]
    return vertical - relaxed, table[f"{options.carrier}_reorganization"]


def has_levels(frame: Atoms, builder: EmbeddedBuilder) -> bool:
    """A conjugated chain that is cut into units has none: a unit's ionisation energy is not the chain's."""
    ends = frame.positions[builder.topology.bonded_atoms]
    links = minimum_image(ends[:, 1] - ends[:, 0], reduced_lattice(frame.cell.array, frame.pbc))
    is_cut = (np.linalg.norm(links, axis=1) < _LONGEST_BOND).any()
    return bool(frame.pbc.all() and builder.options.polarization == "induced" and not is_cut)


def film_levels(frame: Atoms, builder: EmbeddedBuilder, h: Hamiltonian, examples: Sequence[Atoms]) -> Levels:
    """Of a frame that is periodic along all axes, and its `h` among induced dipoles."""
    graphs = [group.species for group in builder.topology.groups]
    shifts, inner = gas_shifts(graphs, examples, builder.options)
    frozen = builder.terms[ELECTROSTATICS]
    assert isinstance(frozen, Electrostatics) and builder.dielectric
    charge = 1 if h.carrier == "hole" else -1
    species = builder.topology.species_of_molecule
    lowest = np.minimum.reduceat(h.site_energies, np.unique(h.molecule, return_index=True)[1])
    counts = np.bincount(species)
    means = np.bincount(species, lowest) / counts
    squares = np.bincount(species, (lowest - means[species]) ** 2)
    variances = np.where(counts > 2, squares / np.maximum(counts - 1, 1), squares.sum() / len(species))
    vertical = means + shifts + charge * inner_potential(frozen.medium, frame)

    # Near the surface, the carrier misses the polarisation of a half-space: it feels its image.
    dielectric = builder.dielectric
    surface = COULOMB * (dielectric - 1) / (4 * dielectric * (dielectric + 1) * _DEPTH)
    # The snapshot holds the soft motion, and the stretches' zero-point motion broadens a peak further.
    stretches = (1 - CLASSICAL_SHARE) * inner / 2 * VIBRATION
    onsets = vertical + surface - 2 * np.sqrt(variances + stretches)
    relaxed = vertical - inner / 2
    return Levels(charge * vertical, np.sqrt(variances), charge * onsets, relaxed[counts.argmax()] - relaxed)


def _relaxed_level(molecule: Atoms, options: HamiltonianOptions) -> float:
    relaxed = Atoms(molecule.numbers, MoleculeTerms.of(molecule).minimum(molecule.positions))
    builder = EmbeddedBuilder(
        relaxed, carrier=options.carrier, model=options.model, electrostatics=False, vibrations=False
    )
    return float(builder.build(relaxed).site_energies.min())
