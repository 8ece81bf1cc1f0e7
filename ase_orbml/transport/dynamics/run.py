"""A charge carrier inside an ASE molecular dynamics run."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from ase import Atoms, units
from ase.calculators.calculator import Calculator, all_changes
from ase.md.md import MolecularDynamics

from ase_orbml.arrays import to_host
from ase_orbml.devices import torch_device
from ase_orbml.hamiltonian.builder import HamiltonianBuilder
from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.hamiltonian.series import image_shifts
from ase_orbml.kernels.cpu.threads import meanwhile
from ase_orbml.md.calculator import OpenMMCalculator
from ase_orbml.tables import Table, Tabulated
from ase_orbml.transport.dynamics.carrier import Carrier
from ase_orbml.transport.dynamics.checkpoint import (
    builder_arrays,
    read_checkpoint,
    restore_builder,
    write_checkpoint,
)
from ase_orbml.transport.dynamics.integrator import IntegratorState
from ase_orbml.transport.dynamics.watch import Watch

RECORDED = ("time", "energy", "msd_tensor", "ipr", "populations")
_STEPS_BETWEEN_CHECKS = 50
_GEOMETRY = ("positions", "cell")


class ChargeDynamics(Tabulated):
    """Moves a carrier at every step of an ASE MD run, with a fresh Hamiltonian each time.

    Args:
        md: any ASE molecular dynamics object. The carrier moves whenever that runs.
        builder: for the atoms of `md`. The run owns it: build no other frames with it.
        start: the number of a molecule, "ground", or one amplitude per site.
        ehrenfest: if true, the atoms feel the carrier: their calculator is wrapped in an
            `EhrenfestCalculator`.
        interval: steps between the entries of `history`.

    Attributes:
        carrier: the present `Carrier`.
        steps: how many it has taken.

    Raises:
        ValueError: if an option is out of range, if the atoms already feel a carrier, or if `ehrenfest`
            finds no force field.

    Warns:
        MeanFieldWarning: once, when the carrier has heated past the thermal energy or has filled the cell.

    Examples:
        >>> from ase.calculators.lj import LennardJones
        >>> from ase.md.verlet import VelocityVerlet
        >>> from ase_orbml.md import naphthalene_crystal
        >>> atoms = naphthalene_crystal()
        >>> atoms.calc = LennardJones(epsilon=0)  # No forces; use a force field here.
        >>> md = VelocityVerlet(atoms, 0.5 * units.fs)
        >>> charge = ChargeDynamics(md, HamiltonianBuilder(atoms), start=0, interval=2)
        >>> _ = md.run(4)
        >>> charge.history["time"].round(6).tolist(), charge.history["populations"].shape
        ([0.0, 1.0, 2.0], (3, 2))
    """

    _STORED_AS = "ChargeDynamics"

    def __init__(
        self,
        md: MolecularDynamics,
        builder: HamiltonianBuilder,
        *,
        start: Any = 0,
        ehrenfest: bool = False,
        interval: int = 10,
    ) -> None:
        if not isinstance(md, MolecularDynamics):
            raise ValueError(f"md must be an ASE molecular dynamics object, not {type(md).__name__}")
        if not isinstance(interval, int | np.integer) or interval < 1:
            raise ValueError(f"interval must be a positive number of steps, not {interval!r}")
        if isinstance(md.atoms.calc, EhrenfestCalculator):
            raise ValueError("these atoms already feel a carrier: set atoms.calc to the plain force field")
        if ehrenfest and md.atoms.calc is None:
            raise ValueError("Ehrenfest dynamics needs a force field: set atoms.calc first")
        self.md = md
        self.builder = builder
        self.ehrenfest = ehrenfest
        self.interval = int(interval)
        self._integrator = IntegratorState(md)
        self.carrier: Any = self._first_carrier(self._build(md.atoms), start)
        self.steps = 0
        self._md_steps = md.nsteps
        self._settled = self._built
        self._trial: Any = None
        self._basis_change: Any = None
        self._records: dict[str, list[Any]] = {name: [] for name in RECORDED}
        self._record()
        if ehrenfest:
            md.atoms.calc = EhrenfestCalculator(md.atoms.calc, self)
        # First in line, so that the user's observers see the carrier of the same step.
        md.insert_observer(self._finish_step, 0)

    @property
    def history(self) -> dict[str, np.ndarray]:
        """The r records so far, by name.

        `time` (fs), `energy` (eV), `msd` (Å²) and `ipr` are (r,). `msd_tensor` is (r, 3, 3), and
        `populations` (r, n_molecules).
        """
        history = {name: np.array(values) for name, values in self._records.items()}
        return {**history, "msd": history["msd_tensor"].trace(axis1=1, axis2=2)}

    def table(self) -> Table:
        """Up to eleven evenly spaced records: the time, the energy, the MSD and the IPR."""
        history = self.history
        rows = np.unique(np.linspace(0, len(history["time"]) - 1, 11).round().astype(int))
        names = {"time (fs)": "time", "energy (eV)": "energy", "MSD (Å²)": "msd", "IPR": "ipr"}
        title = f"{self._kind} dynamics of the {self.carrier.hamiltonian.carrier}"
        return Table(title, {label: history[name][rows] for label, name in names.items()})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the atoms, the integrator's and the builder's state, the carrier and the history.

        Args:
            path: an npz file. It is replaced in one step, so a kill leaves the old checkpoint or the new one.

        Raises:
            ValueError: if the atoms were moved outside the MD run.
            OSError: if the file cannot be written.
        """
        atoms = self.md.atoms
        if _moved(self._settled, atoms):
            raise ValueError("the atoms were moved outside the MD run, so they no longer fit the carrier")
        self._catch_up(atoms)
        arrays = {
            "numbers": atoms.numbers,
            "positions": atoms.positions,
            "momenta": atoms.get_momenta(),
            "masses": atoms.get_masses(),
            "cell": atoms.cell.array,
            "carrier": self.carrier.hamiltonian.carrier,
            **builder_arrays(self.builder),
            "clock": self.carrier.time,
            "steps": self.steps,
            "ehrenfest": self.ehrenfest,
            "interval": self.interval,
            "dynamics": self._STORED_AS,
        }
        write_checkpoint(path, {**arrays, **self._own_arrays(), **self._integrator.arrays(), **self._records})

    @classmethod
    def restore(
        cls, path: str | os.PathLike[str], md: MolecularDynamics, builder: HamiltonianBuilder
    ) -> Self:
        """Continue a saved run.

        Args:
            path: a checkpoint from `save`.
            md: a new integrator of the same atoms, with the plain force field. Its atoms get the saved
                positions, momenta and cell. One of the saved class and time step also gets the thermostat,
                the barostat and the step count, and with the same seed the random numbers.
            builder: a new one, with the saved run's options. It gets the saved calibration, so any frame of
                those atoms will do to make it.

        Returns:
            The run, attached to `md`, with its saved `ehrenfest`, `interval` and history.

        Raises:
            ValueError: if the file is no checkpoint, is damaged or newer, or belongs to other atoms, or to
                a builder of other options, terms or model.
            OSError: if the file cannot be read.
        """
        saved = read_checkpoint(path)
        if (stored := str(saved.get("dynamics", "ChargeDynamics"))) != cls._STORED_AS:
            raise ValueError(f"checkpoint {path} is of another kind of run: use {stored}.restore")
        atoms = md.atoms
        if not (
            np.array_equal(saved["numbers"], atoms.numbers)
            and np.allclose(saved["masses"], atoms.get_masses())
        ):
            raise ValueError(f"checkpoint {path} belongs to other atoms, or to other masses")
        try:
            restore_builder(builder, saved)
        except ValueError as error:
            raise ValueError(f"cannot restore the checkpoint {path}: {error}") from error
        # Made before the atoms move, to see what the integrator has copied from them.
        integrator = IntegratorState(md)
        atoms.set_cell(saved["cell"], apply_constraint=False)
        atoms.set_positions(saved["positions"], apply_constraint=False)
        atoms.set_momenta(saved["momenta"], apply_constraint=False)
        run = cls._from_saved(md, builder, saved)
        run.carrier.restore(saved, builder.basis_change())
        run.steps = int(saved["steps"])
        run._records = {name: list(saved[name]) for name in RECORDED}
        integrator.restore(saved)
        run._integrator = integrator
        run._md_steps = md.nsteps
        return run

    def carrier_at(self, atoms: Atoms) -> Any:
        """The carrier that belongs to a geometry, without taking the step.

        An integrator asks for forces before its step is over, and may ask more than once.

        Args:
            atoms: the run's atoms, where they were at the last step or one step on.

        Returns:
            The present carrier if they have not moved, or else that of one time step later.
        """
        if not _moved(self._settled, atoms):
            self._catch_up(atoms)
            return self.carrier
        return self._advanced(atoms, self.md.dt / units.fs)

    @classmethod
    def _from_saved(
        cls, md: MolecularDynamics, builder: HamiltonianBuilder, saved: Mapping[str, Any]
    ) -> Self:
        return cls(md, builder, ehrenfest=bool(saved["ehrenfest"]), interval=int(saved["interval"]))

    @property
    def _kind(self) -> str:
        return "Ehrenfest" if self.ehrenfest else "Classical-path"

    def _first_carrier(self, hamiltonian: Hamiltonian, start: Any) -> Any:
        carrier = Carrier(hamiltonian, start=start)
        self._watch = Watch(carrier)
        return carrier

    def _own_arrays(self) -> dict[str, Any]:
        return self.carrier.arrays()

    def _felt(self, carrier: Any, atoms: Atoms) -> tuple[float, np.ndarray]:
        """The energy and the forces that the carrier of the last build adds."""
        return carrier.energy, to_host(self.builder.forces(carrier.felt, diabatic=True))

    def _after_step(self) -> None:
        if self.steps % _STEPS_BETWEEN_CHECKS == 0:
            self._watch.warn_once(self.carrier, self.md.atoms.get_temperature())

    def _advanced(self, atoms: Atoms, time: float) -> Any:
        if self._trial is None or self._trial.time != self.carrier.time + time or _moved(self._built, atoms):
            hamiltonian = self._build(atoms)
            change = self.builder.basis_change()
            self._basis_change = change if self._basis_change is None else change @ self._basis_change
            self._trial = self.carrier.copy()
            self._trial.step(time, hamiltonian, basis_change=self._basis_change)
        return self._trial

    def _catch_up(self, atoms: Atoms) -> None:
        """Bring the builder back to the carrier's geometry, after a trial step that was not taken."""
        if self._trial is not None:
            self._keep(self._advanced(atoms, 0))

    def _keep(self, carrier: Any) -> None:
        self.carrier = carrier
        self._settled = self._built
        self._trial = self._basis_change = None

    def _finish_step(self) -> None:
        taken = self.md.nsteps - self._md_steps
        self._md_steps = self.md.nsteps
        if taken > 0:
            self._keep(self._advanced(self.md.atoms, self.md.dt / units.fs))
            self.steps += 1
            self._after_step()
            if self.steps % self.interval == 0:
                self._record()

    def _record(self) -> None:
        for name, values in self._records.items():
            values.append(getattr(self.carrier, name))

    def _build(self, atoms: Atoms) -> Hamiltonian:
        positions: Any = atoms.get_positions()
        built = positions, atoms.cell.array.copy()
        if self.builder.device != "cpu":
            positions = torch.tensor(positions, device=torch_device(self.builder.device))
        hamiltonian = self.builder.build(positions, cell=built[1])
        self._built = built
        return hamiltonian


class EhrenfestCalculator(Calculator):
    """A force field of the neutral molecules, plus the carrier's energy and force.

    `ChargeDynamics(md, builder, ehrenfest=True)` and `SurfaceHopping` make one and give it to the atoms. It
    has no stress.

    Args:
        force_field: any ASE calculator with an energy and forces.
        dynamics: the run whose carrier the atoms feel.
    """

    implemented_properties = ["energy", "free_energy", "forces"]

    def __init__(self, force_field: Any, dynamics: ChargeDynamics) -> None:
        super().__init__()
        self.force_field = force_field
        self.dynamics = dynamics
        self._time = np.nan

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        """What has changed since the last result. The carrier moves on even where the atoms stand still.

        Args:
            atoms: the present ones.
            tol: the largest difference that is no change.
        """
        if self.atoms is None or self._time < self.dynamics.carrier.time:
            return list(all_changes)
        is_here = all(np.array_equal(getattr(atoms, name), getattr(self.atoms, name)) for name in _GEOMETRY)
        # ASE's own comparison would take a tenth of the carrier's time.
        return self.force_field.check_state(atoms, tol) if is_here else list(_GEOMETRY)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        """Put the energy (eV) and the (n_atoms, 3) forces (eV/Å) into `results`. ASE calls this.

        Args:
            atoms: the geometry.
            properties: ignored, as all are computed.
            system_changes: ignored.
        """
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        # Other force fields may not be safe in a second thread.
        is_ours = isinstance(self.force_field, OpenMMCalculator)
        with meanwhile(partial(self.force_field.get_forces, self.atoms)) if is_ours else nullcontext():
            carrier = self.dynamics.carrier_at(self.atoms)
            energy, forces = self.dynamics._felt(carrier, self.atoms)
        forces = forces + self.force_field.get_forces(self.atoms)
        energy = energy + self.force_field.get_potential_energy(self.atoms)
        self.results = {"energy": energy, "free_energy": energy, "forces": forces}
        self._time = carrier.time


def _moved(geometry: tuple[np.ndarray, np.ndarray], atoms: Atoms) -> bool:
    """Wrapping atoms into the cell is no motion."""
    positions, cell = geometry
    if not np.array_equal(cell, atoms.cell.array):
        return True
    steps = atoms.positions - positions
    return bool(abs(steps - image_shifts(steps, cell, atoms.pbc) @ cell).max() > 1e-10)
