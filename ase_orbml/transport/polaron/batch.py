"""Trajectories that take their steps together, as the replicas of one builder.

The forces between molecules change slowly and cost most, so they act at every second step, twice as strongly:
the multiple time steps of Tuckerman, Berne and Martyna. The surroundings' energies are extrapolated between.
"""

from collections.abc import Sequence
from copy import copy

import numpy as np
from scipy.sparse import csr_array

from ase_orbml.devices import torch_device
from ase_orbml.transport.dynamics.adiabatic import diagonalize
from ase_orbml.transport.dynamics.surfaces import HoppingCarrier
from ase_orbml.transport.polaron.nuclei import Nuclei
from ase_orbml.transport.polaron.plan import Plan

# Steps between the sums over unbonded atoms.
SLOW_STEPS = 2


class Batch:
    """Surface hopping of one carrier in each of the `nuclei`, from a thermal state."""

    def __init__(self, plan: Plan, nuclei: Sequence[Nuclei]) -> None:
        self.nuclei = nuclei
        self.builder = copy(plan.builder)
        self._time_step = plan.schedule.time_step
        # Steps since the last of those sums, and its electrostatic energies.
        self._lag = 0
        self._summed = np.zeros((len(nuclei), self.builder.topology.n_molecules))
        self.carriers = [
            HoppingCarrier(h, "thermal", own.temperature, own.rng) for h, own in zip(self._build(), nuclei)
        ]
        self._renew_background()
        self._trend = np.zeros_like(self._summed)
        self._feel()

    def step(self) -> None:
        for own in self.nuclei:
            own.kick()
            own.drift()
        self._lag = (self._lag + 1) % SLOW_STEPS
        hamiltonians = self._build()
        regions = [carrier.next_region(self._time_step) for carrier in self.carriers]
        surfaces = diagonalize(hamiltonians, regions, torch_device(self.builder.device))
        changes = self.builder.basis_change()
        for carrier, h, change, solved in zip(self.carriers, hamiltonians, changes, surfaces):
            carrier.step(self._time_step, h, basis_change=change, surfaces=solved)
        self._renew_background()
        self._feel()
        for own in self.nuclei:
            own.kick()
        self._hop()
        for carrier, own in zip(self.carriers, self.nuclei):
            carrier.decohere(self._time_step, own.rng)

    def _build(self) -> list:
        positions = np.array([own.atoms.positions for own in self.nuclei])
        if not self._lag:
            return self.builder.build(positions)
        with self.builder.holding_electrostatics(self._summed + self._lag * self._trend):
            return self.builder.build(positions)

    def _renew_background(self) -> None:
        """The forces that a hop leaves as they are: the force field's, and those of the surroundings."""
        weight = 0 if self._lag else SLOW_STEPS
        self._background = np.array([own.own_forces(weight) for own in self.nuclei])
        if weight and self.builder.options.electrostatics:
            energies, forces = self.builder.sum_electrostatics([carrier.felt for carrier in self.carriers])
            self._trend = (energies - self._summed) / SLOW_STEPS
            self._summed = energies
            self._background += weight * forces

    def _feel(self) -> None:
        pulls = self._forces([carrier.density() for carrier in self.carriers])
        for own, forces in zip(self.nuclei, self._background + pulls):
            own.feel(forces)

    def _forces(self, densities: list[csr_array]) -> np.ndarray:
        """Without those of the surroundings."""
        with self.builder.holding_electrostatics(self._summed):
            return self.builder.forces(densities, diabatic=True)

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
        directions = self._forces(densities)
        for carrier, own, target, direction in zip(self.carriers, self.nuclei, targets, directions):
            if target is not None:
                own.momenta = carrier.hop(target, own.slowed(direction), own.momenta, own.atoms.get_masses())
        if any(carrier.active == target for carrier, target in zip(self.carriers, targets)):
            self._feel()
