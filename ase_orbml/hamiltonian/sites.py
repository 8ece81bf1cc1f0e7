"""Decide, once for a builder, which orbitals of which molecules are its sites."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import median_high

import numpy as np
from ase import Atoms

from ase_orbml.hamiltonian.options import HamiltonianOptions
from ase_orbml.kernels.engines import survey_levels
from ase_orbml.kernels.system import Part, System
from ase_orbml.models.coupling.model import MOST_ORBITALS, CouplingModel, choose_orbitals, load_model, voters
from ase_orbml.structure.molecules import whole_positions
from ase_orbml.structure.periodic import reduced_lattice
from ase_orbml.structure.topology import Group, Topology

# The upper limit keeps the spectrum within the kernels' bound.
GAIN_LIMITS = (0.25, 2.0)


def make_system(
    frame: Atoms, topology: Topology, model: CouplingModel, options: HamiltonianOptions
) -> System:
    """The couplings come out with the carrier's sign: a hole's are -V."""
    carrier = options.carrier
    lattice = reduced_lattice(frame.cell.array, topology.pbc)
    parts = []
    for group in topology.groups:
        label = f"molecule {group.molecules[0]} ({group.species.formula})"
        template = model.template(group.species, carrier, label)
        group = replace(
            group,
            atoms=np.array(group.atoms, np.int64, order="C"),
            fixed_lengths=np.array(np.broadcast_to(group.fixed_lengths, group.atoms.shape), float, order="C"),
        )
        copies = _voting_copies(group, frame, lattice)
        parts.append(Part(template, group, *choose_orbitals(template, copies, options.orbitals, label)))
    factor = np.float32(options.scale * parts[0].template.direction)
    through_bonds = options.bonded == "couple" and len(topology.bonded)
    bonded_table = factor * model.bonded_table(carrier) if through_bonds else None
    return System(tuple(parts), factor * model.table(carrier), options.cutoff, topology, bonded_table)


def close_levels(frame: Atoms, topology: Topology, options: HamiltonianOptions, window: float) -> int:
    """The most levels that a species' typical molecule has within `window` eV of its first."""
    lattice = reduced_lattice(frame.cell.array, topology.pbc)
    model = load_model(options.model)
    counts = []
    for group in topology.groups:
        template = model.template(group.species, options.carrier, group.species.formula)
        copies = _voting_copies(group, frame, lattice)
        counts.append(median_high(survey_levels(template, copies, (window,))[1][:, 0].tolist()))
    return min(max(counts), MOST_ORBITALS)


def first_copies(frame: Atoms, topology: Topology) -> list[np.ndarray]:
    """For each species, the (n, 3) positions of its first molecule, made whole."""
    lattice = reduced_lattice(frame.cell.array, topology.pbc)
    return [whole_positions(_copies(own, slice(1)), frame.positions, lattice)[0] for own in topology.groups]


def _voting_copies(group: Group, frame: Atoms, lattice: np.ndarray) -> np.ndarray:
    """(copies, n, 3) the whole molecules that decide a species' levels."""
    sample = _copies(group, voters(len(group.atoms)))
    return np.ascontiguousarray(whole_positions(sample, frame.positions, lattice))


def _copies(group: Group, some: slice) -> Group:
    lengths = np.broadcast_to(group.fixed_lengths, group.atoms.shape)
    return replace(group, atoms=group.atoms[some], fixed_lengths=lengths[some])


def site_calibration(system: System) -> dict[str, np.ndarray]:
    """What the first frame decided, and the atoms of the sites that it holds for."""
    return {
        "site_atoms": np.concatenate([part.group.atoms.ravel() for part in system.parts]),
        "fixed_lengths": np.concatenate([part.group.fixed_lengths.ravel() for part in system.parts]),
        "orbitals": np.array([part.n_orbitals for part in system.parts]),
        "guesses": np.array([part.guess for part in system.parts]),
    }


def with_calibration(system: System, stored: Mapping[str, np.ndarray]) -> System:
    if not np.array_equal(stored["site_atoms"], site_calibration(system)["site_atoms"]):
        raise ValueError("it was made for other sites: the frame's atoms or bonds differ")
    ends = np.cumsum([part.group.atoms.size for part in system.parts])
    by_part = np.split(stored["fixed_lengths"], ends[:-1]), stored["orbitals"], stored["guesses"]
    parts = []
    for part, lengths, count, guess in zip(system.parts, *by_part):
        group = replace(part.group, fixed_lengths=np.array(lengths, float).reshape(part.group.atoms.shape))
        parts.append(Part(part.template, group, int(count), float(guess)))
    assert system.topology is not None
    topology = replace(system.topology, groups=tuple(part.group for part in parts))
    return replace(system, parts=tuple(parts), topology=topology)


def with_gains(system: System, gains: np.ndarray, rests: np.ndarray) -> System:
    """Scaling a molecule's whole matrix scales its levels, and leaves its orbitals as they are."""
    if gains.shape != (len(system.parts),) or rests.shape != gains.shape or not np.isfinite(rests).all():
        raise ValueError(f"give one gain and one finite energy for each of the {len(system.parts)} species")
    if not ((GAIN_LIMITS[0] <= gains) & (gains <= GAIN_LIMITS[1])).all():
        raise ValueError("the gains must be from {} to {}, not {}".format(*GAIN_LIMITS, gains))
    parts = []
    for part, gain, rest in zip(system.parts, gains.astype(np.float32), rests):
        own = part.template
        level = own.direction * rest
        shift = float(level + float(gain) * (own.shift - level))
        template = own._replace(
            onsite=gain * own.onsite, charges=gain * own.charges, hopping=gain * own.hopping, shift=shift
        )
        parts.append(replace(part, template=template, guess=float(gain) * part.guess))
    return replace(system, parts=tuple(parts))
