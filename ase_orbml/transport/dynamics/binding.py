"""The reorganisation energy that a force field and the site energies imply, and how to match it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from scipy.optimize import minimize

from ase_orbml.hamiltonian.builder import HamiltonianBuilder
from ase_orbml.hamiltonian.sites import GAIN_LIMITS
from ase_orbml.kernels.cpu.engine import CpuEngine
from ase_orbml.kernels.system import Box, Part, System, Weights, make_lattice
from ase_orbml.md.force_field import ForceField
from ase_orbml.structure.molecules import whole_positions
from ase_orbml.structure.periodic import reduced_lattice
from ase_orbml.structure.topology import Group, Topology
from ase_orbml.transport.reorganization import predicted_reorganization

# The energy and gradient of flat coordinates.
Surface = Callable[[np.ndarray], tuple[float, np.ndarray]]
_ROUNDS = 5
# Of the reorganisation energy.
_CLOSE_ENOUGH = 0.02
_MOST_MISSED = 0.2
# Å. Off the neutral minimum, so that a degenerate level splits.
_NUDGE = 2e-3
# Å. The optimiser's first step is one unit long, and must break no bond.
_UNIT = 0.1
_RESTING_FORCE = 5e-4  # eV/Å
# eV of strain. A line search that overshoots so far may have broken a bond, and there is no orbital then.
_TORN = 2.0


class Binding(NamedTuple):
    """For one species, in eV. `gain` on the site energy about `rest` turns `unscaled` into `matched`."""

    formula: str
    unscaled: float
    target: float
    matched: float
    gain: float
    rest: float


def find_bindings(atoms: Atoms, force_field: Any, builder: HamiltonianBuilder, target: Any) -> list[Binding]:
    """Relax one molecule of each species with and without the charge.

    target: λ in eV, or one for each formula. What it leaves out is predicted.
    """
    system = builder._unscaled
    predicted = predicted_reorganization((part.group.species for part in system.parts), builder.carrier)[0]
    formulas = [part.group.species.formula for part in system.parts]
    given = target if isinstance(target, Mapping) else dict.fromkeys(formulas if target else (), target)
    if unknown := set(given) - set(formulas):
        raise ValueError(f"a reorganization energy names {unknown.pop()!r}, but the sites are {formulas}")
    return [
        _bind(formula, *_surfaces(atoms, force_field, system, part), float(given.get(formula, own)))
        for formula, part, own in zip(formulas, system.parts, predicted)
    ]


def check_matched(bindings: list[Binding]) -> None:
    for own in bindings:
        if abs(own.matched - own.target) > _MOST_MISSED * own.target:
            raise ValueError(
                f"{own.formula} cannot be given a reorganisation energy of {own.target:.2f} eV: scaling its "
                f"vibrations gives {own.matched:.2f}, and {own.unscaled:.2f} without. Its levels may cross "
                "as it relaxes. Give a reorganization energy nearer to those, or use orbml mobility"
            )


def apply_bindings(bindings: list[Binding], builder: HamiltonianBuilder) -> None:
    builder.scale_vibrations([own.gain for own in bindings], [own.rest for own in bindings])


def _bind(formula: str, neutral: Surface, level: Surface, start: np.ndarray, target: float) -> Binding:
    relaxed = _minimum(neutral, start)
    rest, resting = level(relaxed)[0], neutral(relaxed)[0]
    nudged = relaxed + np.random.default_rng(0).normal(0, _NUDGE, len(relaxed))

    def reorganization(gain: float) -> float:
        def charged(x: np.ndarray) -> tuple[float, np.ndarray]:
            energy, slope = neutral(x)
            added, its_slope = level(x) if energy < resting + _TORN else (rest, 0)
            return energy + gain * added, slope + gain * its_slope

        # The neutral energies cancel in the sum of the two relaxation energies.
        return gain * (rest - level(_minimum(charged, nudged))[0])

    gain = 1.0
    unscaled = matched = reorganization(gain)
    for _ in range(_ROUNDS):
        if abs(matched - target) > _CLOSE_ENOUGH * target:
            gain = float(np.clip(gain * np.sqrt(target / max(matched, 1e-6)), *GAIN_LIMITS))
            matched = reorganization(gain)
    return Binding(formula, unscaled, target, matched, gain, rest)


def _minimum(surface: Surface, start: np.ndarray) -> np.ndarray:
    def in_small_units(steps: np.ndarray) -> tuple[float, np.ndarray]:
        energy, slope = surface(start + _UNIT * steps)
        return energy, _UNIT * slope

    options = {"maxiter": 600, "maxcor": 40, "gtol": _UNIT * _RESTING_FORCE, "ftol": 0}
    return start + _UNIT * minimize(in_small_units, 0 * start, jac=True, method="L-BFGS-B", options=options).x


def _surfaces(
    atoms: Atoms, force_field: Any, system: System, part: Part
) -> tuple[Surface, Surface, np.ndarray]:
    """The neutral energy and the site energy of the species' first molecule, and its flat coordinates.

    `ForceField` gets the molecule alone. Another calculator gets the whole frame, whose rest stays put.
    """
    species = part.group.species
    group = Group(species, part.group.atoms[:1], np.zeros(1, np.int64), part.group.fixed_lengths[:1])
    if isinstance(force_field, ForceField):
        lattice = reduced_lattice(atoms.cell.array, atoms.pbc)
        frame = Atoms(species.numbers, whole_positions(group, atoms.positions, lattice)[0])
        group = replace(group, atoms=np.arange(len(frame))[None], fixed_lengths=np.zeros((1, len(frame))))
        force_field = ForceField(platform="Reference")
    else:
        frame = atoms.copy()
        frame.set_constraint()
    free = group.atoms[0][frame.numbers[group.atoms[0]] == species.numbers]
    unbonded = np.zeros((0, 2), np.int64)
    topology = Topology(frame.numbers, frame.pbc, (group,), unbonded, unbonded)
    box = Box(frame.cell.array, make_lattice(frame.cell.array, frame.pbc))
    engine = CpuEngine(
        System((replace(part, group=group, n_orbitals=1),), system.table, system.cutoff, topology), box
    )

    def neutral(x: np.ndarray) -> tuple[float, np.ndarray]:
        frame.positions[free] = x.reshape(-1, 3)
        return force_field.get_potential_energy(frame), -force_field.get_forces(frame)[free].ravel()

    def level(x: np.ndarray) -> tuple[float, np.ndarray]:
        frame.positions[free] = x.reshape(-1, 3)
        h = engine.build(frame.positions, box)()
        weights = Weights(np.zeros(len(h.couplings)), [np.full((1, 1, 1), float(part.template.direction))])
        return float(h.site_energies[0]), engine.gradient(weights, False)[free].ravel()

    return neutral, level, frame.positions[free].ravel()
