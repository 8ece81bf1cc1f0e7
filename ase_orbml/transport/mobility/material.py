"""From a user's frames to the snapshots that a mobility is computed from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from ase import Atoms
from tqdm import tqdm

from ase_orbml.environment.embedded import EmbeddedBuilder
from ase_orbml.hamiltonian.options import HamiltonianOptions, names_atoms
from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.hamiltonian.storage import HamiltonianFile
from ase_orbml.md.thermal import thermal_frames, thermal_supercell, whole_crystal
from ase_orbml.output import PathLike
from ase_orbml.structure.molecules import whole_molecules
from ase_orbml.structure.topology import Species
from ase_orbml.transport.mobility.disorder import Sample, Snapshot
from ase_orbml.transport.mobility.order import is_crystal, opened, vacuum_axes
from ase_orbml.transport.mobility.tensor import check_periodic


class Treatment(NamedTuple):
    """What to do with a lone frame. See `charge_mobility`, whose arguments these are."""

    material: str | None
    static: bool
    temperature: float
    checkpoint: PathLike | None
    progress: bool


@dataclass(frozen=True)
class Material:
    """What the first frame tells. The others, and any dynamics, wait until `sample` is read.

    Attributes:
        options: those of the Hamiltonians.
        draw: gives the snapshots. source: where their disorder comes from, in words.
        given: the first frame's Hamiltonian, as it was given.
        n_sites: of a snapshot.
        species: (molecules,) of the snapshots, as indices into `formulas` and into the bond `graphs`.
        packing: the first frame's sites, whole. A file without atoms gives neither these nor the graphs.
        notes: on how the frames were taken.
    """

    options: HamiltonianOptions
    draw: Callable[[], Sample]
    source: str
    given: Hamiltonian
    n_sites: int
    species: np.ndarray
    formulas: list[str]
    graphs: list[Species] = field(default_factory=list)
    packing: list[Atoms] = field(default_factory=list)
    dielectric: float | None = None
    is_crystal: bool = False
    notes: list[str] = field(default_factory=list)

    @cached_property
    def sample(self) -> Sample:
        return self.draw()


def from_frames(
    frames: Iterable[Atoms], make_builder: Callable[[Atoms], EmbeddedBuilder], how: Treatment
) -> Material:
    """A lone crystal is shaken, unless it is to be `static`."""
    frames = iter(frames)
    head = list(islice(frames, 2))
    if not head:
        raise ValueError("there are no frames")
    check_periodic(head[0])
    # However much vacuum a layer was given, it is the same layer.
    vacuum = vacuum_axes(head[0])
    first = opened(head[0], vacuum)
    later: Iterable[Atoms] = (opened(frame, vacuum) for frame in chain(head, frames))
    builder = make_builder(first)
    given = builder.build(first).numpy()
    packing = whole_molecules(first, builder.topology)
    alone = len(head) == 1
    crystalline = how.material == "crystal" if how.material else alone and is_crystal(first, builder.topology)
    source = "the given frame" if alone else "the given frames"
    if alone and crystalline and not how.static and not names_atoms(builder.options):
        with _advising():
            crystal = whole_crystal(first)
            repeats = thermal_supercell(crystal)
        builder = make_builder(crystal.repeat(repeats.tolist()))
        later = _shaken(crystal, repeats, how)
        source = f"force-field dynamics of {builder.topology.n_molecules} molecules at {how.temperature:g} K"

    def snapshot(frame: Atoms) -> Snapshot:
        h = builder.build(frame).numpy()
        shift = 0 * h.site_energies if builder.last_shift is None else builder.last_shift
        return Snapshot(h, shift, 1000 * frame.info.get("time_ps", np.nan))

    kinds = [group.species for group in builder.topology.groups]
    return Material(
        options=builder.options,
        draw=lambda: Sample.of(_counted(later, how.progress), snapshot),
        source=source,
        given=given,
        n_sites=builder.n_sites,
        species=builder.topology.species_of_molecule,
        formulas=[kind.formula for kind in kinds],
        graphs=kinds,
        packing=packing,
        dielectric=builder.dielectric,
        is_crystal=crystalline,
        notes=[
            f"Vacuum divides the cell along {'abc'[k]}, so it is open there." for k in np.flatnonzero(vacuum)
        ],
    )


def from_stored(file: HamiltonianFile, rows: range, options: HamiltonianOptions) -> Material:
    """The Hamiltonians themselves, for want of atoms."""
    if not rows:
        raise ValueError("there are no frames")
    formulas, species = np.unique(file.formulas, return_inverse=True)
    times = 1000 * file.times
    given = file[rows[0]]
    return Material(
        options=options,
        draw=lambda: Sample.of(rows, lambda row: Snapshot(*file.revised(row, options), times[row])),
        source="a file without atoms, so it is unscreened and misses conformers: write the file again",
        given=given,
        n_sites=len(given.site_energies),
        species=species,
        formulas=formulas.tolist(),
    )


def _shaken(crystal: Atoms, repeats: np.ndarray, how: Treatment) -> Iterator[Atoms]:
    with _advising():
        frames = thermal_frames(crystal, repeats, how.temperature, how.checkpoint, how.progress)
    yield from frames


def _counted(frames: Iterable[Atoms], progress: bool) -> Iterator[Atoms]:
    """The bar starts with the first frame, after that of any dynamics."""
    frames = iter(frames)
    head = list(islice(frames, 1))
    yield from tqdm(chain(head, frames), "Hamiltonians", unit=" frames", disable=not progress)


@contextmanager
def _advising() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(
            f"cannot give the crystal thermal motion: {error}. Give a trajectory of your own, or --static"
        ) from error
