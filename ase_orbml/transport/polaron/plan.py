"""What all trajectories of an ensemble share, worked out once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from ase import Atoms

from ase_orbml import __version__
from ase_orbml.environment.embedded import EmbeddedBuilder
from ase_orbml.environment.terms import SiteTerm
from ase_orbml.hamiltonian.options import HamiltonianOptions, model_digest
from ase_orbml.md.force_field import ForceField
from ase_orbml.progress import fingerprint
from ase_orbml.transport.dynamics.binding import Binding, apply_bindings, check_matched, find_bindings
from ase_orbml.transport.mobility.tensor import check_range

# fs between a trajectory's records.
RECORDING = 10.0
# fs. The first is for bonds to hydrogen, and the second for the carrier's phases.
_LONGEST_REAL_STEP, _LONGEST_STEP = 1.5, 8.0


class Schedule(NamedTuple):
    """Times are in fs. `slowing` divides the frequencies of the molecules' own vibrations."""

    warming: float
    duration: float
    time_step: float
    slowing: float
    seed: int

    @property
    def steps(self) -> int:
        return round(self.duration / self.time_step)

    def check(self) -> None:
        check_range("slowing", self.slowing, 1, 20, "times")
        longest = min(_LONGEST_REAL_STEP * self.slowing, _LONGEST_STEP)
        check_range(f"time step for a slowing of {self.slowing:g}", self.time_step, 0.01, longest, "fs")
        check_range("duration", self.duration, 6 * RECORDING, 1e6, "fs")
        check_range("warming", self.warming, 0, 1e6, "fs")


@dataclass(frozen=True)
class Plan:
    """Each trajectory copies the `builder`, whose vibrations are scaled by the `bindings`."""

    supercell: Atoms
    builder: EmbeddedBuilder
    bindings: list[Binding]
    schedule: Schedule
    job: str


def make_plan(
    supercell: Atoms,
    options: HamiltonianOptions,
    reorganization_energy: float | None,
    schedule: Schedule,
    device: str = "cpu",
    terms: tuple[SiteTerm, ...] = (),
) -> Plan:
    """Its `job` names all that decides a trajectory. Where the model lies and where it runs do not."""
    hamiltonian = options.replace(model=None).plain(), model_digest(options)
    frame = supercell.numbers, supercell.get_masses(), supercell.positions, supercell.cell.array
    states = {term.name: term.state() for term in terms}
    job = fingerprint(__version__, frame, hamiltonian, states, reorganization_energy, schedule)
    with one_thread():
        builder = EmbeddedBuilder(supercell, options, device=device, terms=terms)
        bindings = find_bindings(supercell, ForceField(), builder, reorganization_energy)
    check_matched(bindings)
    apply_bindings(bindings, builder)
    return Plan(supercell, builder, bindings, schedule, job)


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums in another order would send a trajectory another way. The ensemble fills the cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
