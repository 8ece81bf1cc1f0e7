"""A supercell that has room for a crystal's polaron."""

import numpy as np
from ase import units

from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.md.force_field import repeats_needed
from ase_orbml.structure.periodic import cell_heights

# The cell's width in coherence lengths: the distance that the band carries a charge before the site energies'
# thermal noise, of variance λkT, has scrambled its phase.
_COHERENCE_LENGTHS = 5.5
# In hops. Between two layers, a step up and a step down would end at the same place.
_FEWEST_HOPS = 2.9
# Å. Along an axis of a shorter coherence length, states do not mix.
_UNCOUPLED = 1.0


def polaron_supercell(h: Hamiltonian, reorganization: float, temperature: float, size: int) -> np.ndarray:
    """(3,) repeats of the cell of `h`, with at least `size` molecules. The units are eV and K."""
    steps = np.square(h.vectors @ np.linalg.inv(h.cell))
    strengths = 2 * np.square(h.couplings) / len(h.centers)
    band = strengths @ steps + 1e-12
    coherence = np.sqrt(band / (reorganization * units.kB * temperature))
    hop = np.sqrt(strengths @ steps**2 / band)
    mixes = coherence * cell_heights(h.cell) > _UNCOUPLED
    wanted = np.maximum(_COHERENCE_LENGTHS * coherence, _FEWEST_HOPS * hop * mixes)
    repeats = np.maximum(np.ceil(wanted).astype(int), repeats_needed(h.cell))
    while repeats.prod(dtype=float) * (h.molecule.max() + 1) < size:
        # Thermal motion opens the weaker directions, so they get more than their share.
        repeats[(coherence**0.7 / repeats).argmax()] += 1
    return repeats
