"""What Hamiltonian files of earlier formats lack, made up from what they hold.

Format 1 has no atoms, and its options only among the settings. Format 2 has no options of the environment
but `charges`, and no calibration.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ase_orbml.hamiltonian.options import HamiltonianOptions, molecule_offsets
from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.hamiltonian.series import group_means, site_kinds

# Stands for the path of a user's model, which format 2 did not keep.
UNNAMED_MODEL = "(not recorded)"
_OF_THE_SITES = ("orbitals", "cutoff", "scale", "molecules", "select", "cut", "normalize_hydrogens")
# Every file tells these rightly. For the others, an earlier format's Hamiltonians have to speak.
ALWAYS_RECORDED = ("carrier", "electrostatics")


def earlier_options(
    version: int, stored: Mapping[str, Any], carrier: str, electrostatics: bool
) -> HamiltonianOptions:
    """`stored` is the settings of format 1, or the options of format 2."""
    if version == 1 and not all(name in stored for name in ALWAYS_RECORDED):
        # These are not the command's settings but a caller's, whose words may mean anything.
        stored = {}
    known = {name: stored[name] for name in _OF_THE_SITES if stored.get(name) is not None}
    # "refuse" wrote a file only if no sites were bonded.
    known["bonded"] = "omit" if stored.get("bonded") == "omit" else "couple"
    if version == 2:
        known["charges"] = stored.get("charges")
        known["model"] = UNNAMED_MODEL if stored.get("model") else None
    # As the command wrote them.
    polarization = "none" if version == 1 else "induced"
    return HamiltonianOptions(
        **known, carrier=carrier, electrostatics=electrostatics, polarization=polarization
    )


def revised_without_atoms(
    h: Hamiltonian, shift: np.ndarray, formulas: Sequence[str], options: HamiltonianOptions
) -> tuple[Hamiltonian, np.ndarray]:
    """A stored Hamiltonian and its shift, as near to those of `options` as they get without atoms.

    A formula counts as a species, and its mean energy stands in for those of its conformers.
    """
    own = h.site_energies - shift
    if not options.vibrations:
        own = group_means(site_kinds(h.molecule, np.unique(formulas, return_inverse=True)[1]), own)
    shift = options.electrostatics * shift
    offsets = molecule_offsets(formulas, options.offsets)[h.molecule]
    return replace(h, site_energies=own + shift + offsets), shift
