"""Trajectories that take their steps together, as the replicas of one builder."""

from collections.abc import Sequence
from copy import copy

import numpy as np
from ase import units
from scipy.sparse import csr_array

from ase_orbml.md.force_field import ForceField
from ase_orbml.transport.dynamics.surfaces import HoppingCarrier
from ase_orbml.transport.polaron.plan import Plan
from ase_orbml.transport.polaron.slowing import Molecules, Pose

# Per fs, on the molecules' own vibrations alone. It takes away the heat that a hop leaves in them.
FRICTION = 0.01


class Nuclei:
    """One trajectory's atoms under slowed Langevin dynamics. They start with thermal momenta."""

    def __init__(
        self, plan: Plan, positions: np.ndarray, temperature: float, rng: np.random.Generator
    ) -> None:
        self.atoms = plan.supercell.copy()
        self.molecules = Molecules(self.atoms)
        self.atoms.positions = positions
        self.atoms.calc = ForceField(threads=force_field_threads(plan))
        self.temperature = temperature
        self.rng = rng
        self.momenta = self._thermal_momenta()
        self._schedule = plan.schedule
        self._half_step = plan.schedule.time_step * units.fs / 2
        self._pose = Pose(self.molecules, positions)

    def slowed(self, vectors: np.ndarray) -> np.ndarray:
        return self._pose.slowed(vectors, self._schedule.slowing)

    def feel(self, carrier_forces: np.ndarray) -> None:
        self._forces = self.slowed(self.atoms.get_forces() + carrier_forces)

    def kick(self) -> None:
        """Half a step of the forces that were last felt."""
        self.momenta = self.momenta + self._half_step * self._forces

    def drift(self) -> None:
        """A whole step, with the thermostat in its middle. A molecule turns too little in it to matter."""
        kept = np.exp(-FRICTION * self._schedule.time_step)
        bath = (kept - 1) * self.momenta + np.sqrt(1 - kept**2) * self._thermal_momenta()
        later = self.momenta + self._pose.internal(bath)
        self.atoms.positions += self._half_step * self.slowed(self.momenta + later) / self.molecules.masses
        self.momenta = later
        self._pose = Pose(self.molecules, self.atoms.positions)

    def _thermal_momenta(self) -> np.ndarray:
        spreads = np.sqrt(self.molecules.masses * units.kB * self.temperature)
        return spreads * self.rng.standard_normal((len(spreads), 3))


class Batch:
    """Surface hopping of one carrier in each of the `nuclei`, from a thermal state."""

    def __init__(self, plan: Plan, nuclei: Sequence[Nuclei]) -> None:
        self.nuclei = nuclei
        self.builder = copy(plan.builder)
        self._time_step = plan.schedule.time_step
        self.carriers = [
            HoppingCarrier(h, "thermal", own.temperature, own.rng) for h, own in zip(self._build(), nuclei)
        ]
        self._feel()

    def step(self) -> None:
        for own in self.nuclei:
            own.kick()
            own.drift()
        hamiltonians = self._build()
        for carrier, h, change in zip(self.carriers, hamiltonians, self.builder.basis_change()):
            carrier.step(self._time_step, h, basis_change=change)
        self._feel()
        for own in self.nuclei:
            own.kick()
        self._hop()
        for carrier, own in zip(self.carriers, self.nuclei):
            carrier.decohere(self._time_step, own.rng)

    def _build(self) -> list:
        return self.builder.build(np.array([own.atoms.positions for own in self.nuclei]))

    def _feel(self) -> None:
        forces = self.builder.forces([carrier.density() for carrier in self.carriers], diabatic=True)
        for own, pull in zip(self.nuclei, forces):
            own.feel(pull)

    def _hop(self) -> None:
        targets = [carrier.draw_target(own.rng) for carrier, own in zip(self.carriers, self.nuclei)]
        if all(target is None for target in targets):
            return
        nothing = csr_array((self.builder.n_sites,) * 2)
        densities = [
            nothing if target is None else carrier.density(target)
            for carrier, target in zip(self.carriers, targets)
        ]
        # The surroundings hardly turn the direction, and would double its cost.
        with self.builder.holding_electrostatics(np.zeros(self.builder.topology.n_molecules)):
            directions = self.builder.forces(densities, diabatic=True)
        for carrier, own, target, direction in zip(self.carriers, self.nuclei, targets, directions):
            if target is not None:
                own.momenta = carrier.hop(target, own.slowed(direction), own.momenta, own.atoms.get_masses())
        if any(carrier.active == target for carrier, target in zip(self.carriers, targets)):
            self._feel()


def force_field_threads(plan: Plan) -> int | None:
    """One on the CPU. None lets OpenMM take the GPU."""
    return 1 if plan.builder.device == "cpu" else None
