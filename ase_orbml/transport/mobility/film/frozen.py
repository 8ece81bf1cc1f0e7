"""What a film's frames say of the disorder that does not move."""

from collections.abc import Sequence

import numpy as np
from ase import units

from ase_orbml.hamiltonian.series import group_means
from ase_orbml.transport.mobility.disorder import Disorder, Snapshot
from ase_orbml.transport.mobility.film.landscape import Landscape
from ase_orbml.transport.mobility.master import free_energies

# Stretches of a trajectory whose disorder is averaged.
_MOST_STRETCHES = 16


def frozen_landscape(
    disorders: Sequence[Disorder], species: np.ndarray, shifts: np.ndarray, dipolar: float, temperature: float
) -> Landscape:
    """species: (molecules,). shifts: (species,) added to their energies. dipolar: as in `Landscape.of`."""
    longest = sorted(disorders, key=lambda own: -own.frames)[:_MOST_STRETCHES]
    # A short stretch holds more of the fast disorder.
    frames = [own.mean for own in longest if 2 * own.frames > longest[0].frames]
    return Landscape.mean(
        [Landscape.of(h, free_energies(h, temperature) + shifts[species], species, dipolar) for h in frames]
    )


def caged_reorganization(
    stretch: Sequence[Snapshot],
    species: np.ndarray,
    free: np.ndarray,
    on_springs: np.ndarray,
    temperature: float,
) -> np.ndarray:
    """(species,) what is left in a film of a `free` molecule's λ.

    A twist that the neighbours hold is frozen disorder, whose variance over kT the λ has lost. Strain also
    shifts levels through modes that never relaxed, so the λ of a molecule `on_springs` is the least.
    """
    firsts = np.unique(stretch[0].hamiltonian.molecule, return_index=True)[1]
    levels = np.array([(own.hamiltonian.site_energies - own.shift)[firsts] for own in stretch])
    halves = (half.mean(0) for half in np.array_split(levels, 2))
    early, late = (half - group_means(species, half) for half in halves)
    variances = np.bincount(species, early * late) / np.bincount(species)
    lost = variances.clip(0) / (units.kB * temperature)
    return np.minimum(np.maximum(free * on_springs / (on_springs + lost), on_springs), free)
