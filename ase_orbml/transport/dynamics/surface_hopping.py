"""Fewest-switches surface hopping of a carrier inside an ASE molecular dynamics run."""

import json
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from ase import Atoms, units
from ase.md.md import MolecularDynamics

from ase_orbml.arrays import to_host
from ase_orbml.hamiltonian.builder import HamiltonianBuilder
from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.md.force_field import ForceField
from ase_orbml.tables import Table
from ase_orbml.transport.dynamics.binding import Binding, apply_bindings, check_matched, find_bindings
from ase_orbml.transport.dynamics.integrator import keeps_no_momenta
from ase_orbml.transport.dynamics.run import ChargeDynamics, EhrenfestCalculator
from ase_orbml.transport.dynamics.surfaces import HoppingCarrier
from ase_orbml.transport.dynamics.surroundings import Surroundings, has_electrostatics, holding
from ase_orbml.transport.mobility.tensor import check_range, check_reorganization

_HELD = "surroundings."


class SurfaceHopping(ChargeDynamics):
    """A polaron: the atoms move on one adiabatic state of the carrier, and hop between such states.

    The results and checkpoints are those of `ChargeDynamics`. The energy is that of the active state, and the
    displacement that of the centre of the charge. The atoms' calculator is wrapped, as in that class.

    Args:
        md: any ASE molecular dynamics object, whose atoms have a force field of the neutral molecules.
        builder: for those atoms. The run owns it: build no other frames with it.
        temperature: of the first state, in K. The atoms' is up to `md`.
        seed: of the first state and the hops.
        start: "thermal", "ground", the number of a molecule, or one amplitude per site.
        reorganization_energy: what each molecule's relaxation energies are to add up to. "predicted" is the
            value of `reorganization_energy`; a number, or one for each formula, is in eV; "implied" leaves
            the builder as it is. None is "predicted" with a `ForceField`, and "implied" with any other.
        interval: steps between the entries of `history`.
        electrostatics_interval: fs between the sums of the surroundings' charges, whose energies and forces
            are held meanwhile. 0 sums them at every step.

    Attributes:
        carrier: the present `HoppingCarrier`.
        hops, frustrated: how many were made, and how many the atoms lacked the energy for.

    Raises:
        ValueError: if an option is out of range, the atoms have no force field or already feel a carrier,
            `md` is a Melchionna integrator, or the reorganisation energy cannot be reached.

    Examples:
        >>> from ase.md.verlet import VelocityVerlet
        >>> from ase_orbml.md import ForceField, naphthalene_crystal
        >>> atoms = naphthalene_crystal()
        >>> atoms.calc = ForceField()
        >>> md = VelocityVerlet(atoms, 0.5 * units.fs)
        >>> charge = SurfaceHopping(md, HamiltonianBuilder(atoms), temperature=300, seed=0, interval=2)
        >>> _ = md.run(4)
        >>> charge.history["time"].round(6).tolist()
        [0.0, 1.0, 2.0]
    """

    _STORED_AS = "SurfaceHopping"

    def __init__(
        self,
        md: MolecularDynamics,
        builder: HamiltonianBuilder,
        *,
        temperature: float = 300.0,
        seed: int | None = None,
        start: Any = "thermal",
        reorganization_energy: str | float | Mapping[str, float] | None = None,
        interval: int = 10,
        electrostatics_interval: float = 0.0,
    ) -> None:
        check_range("temperature", temperature, 1, 5000, "K")
        check_range("electrostatics interval", electrostatics_interval, 0, 20, "fs")
        force_field = getattr(getattr(md, "atoms", None), "calc", None)
        if isinstance(md, MolecularDynamics) and force_field is None:
            raise ValueError("surface hopping needs a force field: set atoms.calc first")
        if keeps_no_momenta(md):
            raise ValueError(
                f"{type(md).__name__} keeps no momenta that could pay for a hop: use VelocityVerlet, "
                "Langevin, Bussi or NoseHooverChainNVT"
            )
        self.temperature = temperature
        self.hops = 0
        self.frustrated = 0
        self._rng = np.random.default_rng(seed)
        self._bindings: list[Binding] = []
        self._surroundings: Surroundings | None = None
        target = _checked(reorganization_energy, force_field)
        self._matched = target != "implied" and force_field is not None
        if self._matched and not isinstance(force_field, EhrenfestCalculator):
            self._bindings = find_bindings(
                md.atoms, force_field, builder, None if target == "predicted" else target
            )
            check_matched(self._bindings)
            apply_bindings(self._bindings, builder)
        super().__init__(md, builder, start=start, ehrenfest=True, interval=interval)
        self.electrostatics_interval = electrostatics_interval
        self._renew_surroundings()

    def reorganization(self) -> Table:
        """Each species' reorganisation energy in eV: without scaling, as the target, and in use.

        With a force field of your own, the first call relaxes one molecule of each species.
        """
        if not self._bindings:
            self._bindings = find_bindings(self.md.atoms, self.md.atoms.calc.force_field, self.builder, None)
        formulas, unscaled, target, matched, _, _ = zip(*self._bindings)
        in_use = matched if self._matched else unscaled
        hint = "" if self._matched else '. reorganization_energy="predicted" would match them'
        columns = {"formula": formulas, "unscaled": unscaled, "target": target, "in use": in_use}
        return Table(f"Reorganisation energies (eV){hint}", columns)

    @classmethod
    def _from_saved(
        cls, md: MolecularDynamics, builder: HamiltonianBuilder, saved: Mapping[str, Any]
    ) -> Self:
        state = json.loads(str(saved["hopping"]))
        bindings = [Binding(*row) for row in state["bindings"]]
        if state["matched"]:
            apply_bindings(bindings, builder)
        options = {"temperature": state["temperature"], "interval": int(saved["interval"])}
        # Before format 5, every step had its own sum.
        options["electrostatics_interval"] = state.get("electrostatics_interval", 0)
        held = [saved[_HELD + name] for name in Surroundings._fields if _HELD + name in saved]
        surroundings = Surroundings(*held) if held else None
        with holding(builder, surroundings):
            run = cls(md, builder, reorganization_energy="implied", **options)
        run._surroundings = surroundings
        run._bindings, run._matched = bindings, state["matched"]
        run.hops, run.frustrated = state["hops"]
        run._rng.bit_generator.state = state["random"]
        return run

    @property
    def _kind(self) -> str:
        return "Surface-hopping"

    def _first_carrier(self, hamiltonian: Hamiltonian, start: Any) -> HoppingCarrier:
        return HoppingCarrier(hamiltonian, start, self.temperature, self._rng)

    def _own_arrays(self) -> dict[str, Any]:
        state = {
            "temperature": float(self.temperature),
            "bindings": self._bindings,
            "matched": self._matched,
            "hops": [self.hops, self.frustrated],
            "random": self._rng.bit_generator.state,
            "electrostatics_interval": float(self.electrostatics_interval),
        }
        held = {_HELD + name: array for name, array in zip(Surroundings._fields, self._surroundings or ())}
        return {**self.carrier.arrays(), **held, "hopping": json.dumps(state)}

    def _build(self, atoms: Atoms) -> Hamiltonian:
        with holding(self.builder, self._surroundings):
            return super()._build(atoms)

    def _felt(self, carrier: HoppingCarrier, atoms: Atoms) -> tuple[float, np.ndarray]:
        forces = self._forces(carrier.density())
        if self._surroundings is None:
            return carrier.energy, forces
        return carrier.energy - self._surroundings.work(atoms), forces + self._surroundings.forces

    def _forces(self, density: Any) -> np.ndarray:
        with holding(self.builder, self._surroundings):
            return to_host(self.builder.forces(density, diabatic=True))

    def _renew_surroundings(self) -> None:
        """If they are due. The next step is the first to feel them."""
        every = round(self.electrostatics_interval * units.fs / self.md.dt)
        builder: Any = self.builder
        if every < 2 or not has_electrostatics(builder):
            self._surroundings = None
        elif self.steps % every == 0:
            summed = builder.sum_electrostatics(self.carrier.felt)
            self._surroundings = Surroundings._make([*summed, self.md.atoms.get_positions()])

    def _after_step(self) -> None:
        if (target := self.carrier.draw_target(self._rng)) is not None:
            self._attempt(target)
        self.carrier.decohere(self.md.dt / units.fs, self._rng)
        self._renew_surroundings()

    def _attempt(self, target: int) -> None:
        carrier, atoms = self.carrier, self.md.atoms
        direction = self._forces(carrier.density(target))
        for constraint in atoms.constraints:
            getattr(constraint, "adjust_momenta", constraint.adjust_forces)(atoms, direction)
        atoms.set_momenta(carrier.hop(target, direction, atoms.get_momenta(), atoms.get_masses()))
        if carrier.active == target:
            self.hops += 1
            atoms.calc.reset()
        else:
            self.frustrated += 1
        self._integrator.take_momenta()


def _checked(target: Any, force_field: Any) -> Any:
    if target is None:
        return "predicted" if isinstance(force_field, ForceField) else "implied"
    if isinstance(target, str):
        if target not in ("predicted", "implied"):
            raise ValueError(f'reorganization_energy must be "predicted", "implied" or in eV, not {target!r}')
        return target
    for value in target.values() if isinstance(target, Mapping) else [target]:
        check_reorganization(value)
    return target
