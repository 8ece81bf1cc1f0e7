"""A supercell that has room for a polaron."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms, units

from ase_orbml.hamiltonian.builder import HamiltonianBuilder
from ase_orbml.hamiltonian.options import ENVIRONMENT, HamiltonianOptions, names_atoms
from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.md.force_field import repeats_needed
from ase_orbml.structure.periodic import cell_heights
from ase_orbml.transport.order import FEWEST_IN_A_FILM, is_crystal
from ase_orbml.transport.reorganization import predicted_reorganization

MOST_ATOMS = 500_000
# The cell's width in coherence lengths: the distance that the band carries a charge before the site energies'
# thermal noise, of variance λkT, has scrambled its phase.
_COHERENCE_LENGTHS = 5.5
# In hops. Between two layers, a step up and a step down would end at the same place.
_FEWEST_HOPS = 2.9
# Å. Along an axis of a shorter coherence length, states do not mix.
_UNCOUPLED = 1.0


def choose_cell(
    frame: Atoms,
    options: HamiltonianOptions,
    reorganization: float | None,
    temperature: float,
    size: int,
    repeats: Sequence[int] | None,
) -> tuple[Hamiltonian, np.ndarray, bool]:
    """The frame's bare Hamiltonian, its (3,) repeats, and whether it is a film.

    Copies of a film hold no new disorder, so it is repeated only for the force field.
    """
    builder = HamiltonianBuilder(
        frame, **{name: options[name] for name in options if name not in ENVIRONMENT}
    )
    h = builder.build(frame)
    is_film = not is_crystal(frame, builder.topology) and builder.topology.n_molecules >= FEWEST_IN_A_FILM
    needed = repeats_needed(frame.cell.array)
    if repeats is not None:
        counts = np.array(repeats, int)
    elif is_film:
        counts = needed
    else:
        species = (group.species for group in builder.topology.groups)
        binding = reorganization or predicted_reorganization(species, builder.carrier)[0].min()
        counts = polaron_supercell(h, binding, temperature, min(size, MOST_ATOMS))
    if counts.shape != (3,) or counts.min() < 1 or counts.prod(dtype=float) * len(frame) > MOST_ATOMS:
        raise ValueError(
            f"a supercell of {counts} repeats cannot be run: give three positive repeats that make up to "
            f"{MOST_ATOMS:,} atoms"
        )
    if (counts < needed).any():
        raise ValueError(
            f"a supercell of {counts} repeats is narrower than twice the force field's cutoff: give at least "
            f"{np.maximum(counts, needed)}"
        )
    if counts.max() > 1 and names_atoms(options):
        raise ValueError(
            "numbers of atoms or molecules do not hold in a supercell: use formulas and patterns"
        )
    return h, counts, is_film


def polaron_supercell(h: Hamiltonian, reorganization: float, temperature: float, size: int) -> np.ndarray:
    """(3,) repeats of the cell of `h`, with at least `size` molecules. The units are eV and K."""
    steps = np.square(h.vectors @ np.linalg.inv(h.cell))
    strengths = 2 * np.square(h.couplings) / len(h.centers)
    band = strengths @ steps + 1e-12
    coherence = np.sqrt(band / (reorganization * units.kB * temperature))
    hop = np.sqrt(strengths @ steps**2 / band)
    mixes = coherence * cell_heights(h.cell) > _UNCOUPLED
    lengths = np.maximum(_COHERENCE_LENGTHS * coherence, _FEWEST_HOPS * hop * mixes)
    repeats = np.maximum(np.ceil(lengths).astype(int), repeats_needed(h.cell))
    while repeats.prod(dtype=float) * (h.molecule.max() + 1) < size:
        # Thermal motion opens the weaker directions, so they get more than their share.
        repeats[(coherence**0.7 / repeats).argmax()] += 1
    return repeats
