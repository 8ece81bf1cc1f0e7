"""One trajectory's atoms, under slowed Langevin dynamics with `ForceField`'s terms."""

import numpy as np
import openmm
from ase import units

from ase_orbml.md.box import get_forces, new_context, set_box, set_positions
from ase_orbml.md.force_field import BONDED, NONBONDED, make_system
from ase_orbml.transport.polaron.plan import Plan
from ase_orbml.transport.polaron.slowing import Molecules, Pose

# Per fs, on the molecules' own vibrations alone. It takes away the heat that a hop leaves in them.
FRICTION = 0.01


class Nuclei:
    """They start with thermal momenta."""

    def __init__(
        self, plan: Plan, positions: np.ndarray, temperature: float, rng: np.random.Generator
    ) -> None:
        self.atoms = plan.supercell.copy()
        self.molecules = Molecules(self.atoms)
        self.atoms.positions = positions
        system, integrator = make_system(plan.supercell), openmm.VerletIntegrator(1e-3)
        self._context = new_context(system, integrator, None, force_field_threads(plan))
        self._rotation = set_box(self._context, self.atoms.cell.array)
        self.temperature = temperature
        self.rng = rng
        self.momenta = self._thermal_momenta()
        self._schedule = plan.schedule
        self._half_step = plan.schedule.time_step * units.fs / 2
        self._pose = Pose(self.molecules, positions)

    def slowed(self, vectors: np.ndarray) -> np.ndarray:
        return self._pose.slowed(vectors, self._schedule.slowing)

    def own_forces(self, weight: int) -> np.ndarray:
        """The force field's, with those between unbonded atoms `weight` times."""
        set_positions(self._context, self.atoms.positions, self._rotation)
        forces = get_forces(self._context, BONDED)
        if weight:
            forces += weight * get_forces(self._context, NONBONDED)
        return forces @ self._rotation

    def feel(self, forces: np.ndarray) -> None:
        self._forces = self.slowed(forces)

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


def force_field_threads(plan: Plan) -> int | None:
    """One on the CPU. None lets OpenMM take the GPU."""
    return 1 if plan.builder.device == "cpu" else None
