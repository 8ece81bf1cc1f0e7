"""From a user's frames to the snapshots that a mobility is computed from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from tqdm import tqdm

from ase_orbml.environment.electrostatics import ELECTROSTATICS, Electrostatics
from ase_orbml.environment.embedded import EmbeddedBuilder
from ase_orbml.environment.potential import dipole_density
from ase_orbml.hamiltonian.options import HamiltonianOptions, names_atoms
from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.hamiltonian.sites import close_levels
from ase_orbml.hamiltonian.storage import HamiltonianFile
from ase_orbml.md.film.making import density
from ase_orbml.md.phonons import MOST_ATOMS
from ase_orbml.md.thermal import FilmRun, thermal_frames, thermal_supercell, whole_crystal
from ase_orbml.output import PathLike
from ase_orbml.structure.molecules import frame_bonds, whole_molecules
from ase_orbml.structure.periodic import connect
from ase_orbml.structure.topology import Species
from ase_orbml.structure.voids import empty_slabs
from ase_orbml.transport.mobility.disorder import Sample, Snapshot
from ase_orbml.transport.mobility.film.landscape import dipolar_covariance
from ase_orbml.transport.mobility.film.levels import Levels, film_levels, has_levels
from ase_orbml.transport.mobility.tensor import check_periodic
from ase_orbml.transport.order import FEWEST_IN_A_FILM, is_crystal, opened, primitive_cell, vacuum_axes
from ase_orbml.transport.superexchange import BridgedBuilder
from ase_orbml.transport.vibronic.modes import molecule_spectrum
from ase_orbml.transport.vibronic.response import HarmonicCrystal, surroundings_shift
from ase_orbml.transport.vibronic.spectrum import Spectrum

Draw = Callable[[float], Sample]
MakeBuilder = Callable[..., EmbeddedBuilder]

# eV. A film's disorder is wide enough to bring a molecule's levels within this of its first into play.
_CLOSE_LEVELS = 0.2


class Treatment(NamedTuple):
    """What to do with a lone frame. See `charge_mobility`, whose arguments these are."""

    material: str | None
    static: bool
    temperature: float
    seed: int
    checkpoint: PathLike | None
    progress: bool


@dataclass(frozen=True)
class Material:
    """What the first frame tells. The others, and any dynamics, wait until they are drawn.

    Attributes:
        options: those of the Hamiltonians.
        draw: gives the snapshots at a temperature. source: where their disorder comes from, in words.
        given: the first frame's Hamiltonian, as it was given.
        n_sites: of a snapshot.
        species: (molecules,) of the snapshots, as indices into `formulas` and into the bond `graphs`.
        packing: the first frame's sites, whole. A file without atoms gives neither these nor the graphs.
        examples, uncertainties: of each species, one molecule and the relative error of its couplings.
        resting: for a crystal that is given thermal motion, the Hamiltonian of the cell that is repeated.
            Any other material has the same snapshots at every temperature.
        notes: on how the frames were taken.
        density: of the first frame in g/cm³, if it has one.
        dipolar: a film's `dipolar_covariance`.
        levels: gives a film's for each carrier, if it has any.
    """

    options: HamiltonianOptions
    draw: Draw
    source: str
    given: Hamiltonian
    n_sites: int
    species: np.ndarray
    formulas: list[str]
    graphs: list[Species] = field(default_factory=list)
    packing: list[Atoms] = field(default_factory=list)
    dielectric: float | None = None
    is_crystal: bool = False
    examples: list[Atoms] = field(default_factory=list)
    uncertainties: list[float] = field(default_factory=list)
    resting: Hamiltonian | None = None
    notes: list[str] = field(default_factory=list)
    density: float | None = None
    dipolar: float = 0.0
    levels: Callable[[], dict[str, Levels]] = dict

    @property
    def is_film(self) -> bool:
        return not self.is_crystal and len(self.species) >= FEWEST_IN_A_FILM

    def check_atoms(self, theory: str) -> None:
        if not self.packing:
            raise ValueError(f"{theory} needs the molecules' atoms, and the file holds none: write it again")

    @cached_property
    def spectra(self) -> list[Spectrum]:
        return [molecule_spectrum(own, self.options) for own in self.examples]


def from_frames(frames: Iterable[Atoms], make_builder: MakeBuilder, how: Treatment) -> Material:
    """A lone frame is shaken, unless it is to be `static`. `make_builder` also takes other options."""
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
    alone = len(head) == 1
    crystalline = how.material == "crystal" if how.material else alone and is_crystal(first, builder.topology)
    is_film = not crystalline and builder.topology.n_molecules >= FEWEST_IN_A_FILM
    if is_film and builder.options.orbitals == "auto":
        count = close_levels(first, builder.topology, builder.options, _CLOSE_LEVELS)
        if count * builder.topology.n_molecules > builder.n_sites:
            builder = make_builder(first, orbitals=count)
    bridged = BridgedBuilder(builder)
    given = bridged.build(first)
    packing = whole_molecules(first, builder.topology)
    openings = (
        f"Vacuum divides the cell along {'abc'[k]}, so it is open there." for k in np.flatnonzero(vacuum)
    )
    material = Material(
        options=builder.options,
        draw=_given_samples(later, bridged, how),
        source="the given frame" if alone else "the given frames",
        given=given,
        packing=packing,
        is_crystal=crystalline,
        notes=[*filter(None, [empty_slabs(first)]), *bridged.notes, *openings],
        **_of_sites(builder, packing),
    )
    if alone and crystalline and not how.static and not names_atoms(builder.options):
        return _shaken(material, first, make_builder, how)
    if is_film and first.pbc.all():
        material = replace(material, density=density(first), dipolar=_dipolar(first, builder))
    if is_film and has_levels(first, builder):
        material = replace(material, levels=partial(_levels, first, builder, material, make_builder))
    return _shaken_film(material, first, bridged, how) if is_film and alone and not how.static else material


def _dipolar(frame: Atoms, builder: EmbeddedBuilder) -> float:
    if not isinstance(frozen := builder.terms.get(ELECTROSTATICS), Electrostatics):
        return 0.0
    return dipolar_covariance(dipole_density(frozen.medium, frame), builder.dielectric or 1)


def _levels(
    frame: Atoms, builder: EmbeddedBuilder, material: Material, make_builder: MakeBuilder
) -> dict[str, Levels]:
    levels = {}
    for carrier in ("hole", "electron"):
        others = {"carrier": carrier, "orbitals": "auto", "offsets": None}
        own = builder if carrier == builder.carrier else make_builder(frame, **others)
        h = material.given if own is builder else own.build(frame)
        levels[carrier] = film_levels(frame, own, h, material.examples)
    return levels


def _shaken_film(material: Material, frame: Atoms, bridged: BridgedBuilder, how: Treatment) -> Material:
    """A film that the force field cannot move stays as it is."""
    try:
        run = FilmRun(frame, how.temperature, how.seed)
    except ValueError as error:
        note = f"All disorder counts as frozen, which is too slow, since the film cannot be moved: {error}."
        return replace(material, notes=[*material.notes, note])

    def draw(temperature: float) -> Sample:
        return _given_samples(run.frames(how.checkpoint, how.progress), bridged, how)(temperature)

    source = f"force-field dynamics of the film at {how.temperature:g} K"
    return replace(material, draw=draw, source=source)


def _of_sites(builder: EmbeddedBuilder, packing: list[Atoms]) -> dict[str, Any]:
    """The fields of a `Material` that describe its snapshots' sites."""
    groups = builder.topology.groups
    return {
        "n_sites": builder.n_sites,
        "species": builder.topology.species_of_molecule,
        "formulas": [group.species.formula for group in groups],
        "graphs": [group.species for group in groups],
        "examples": [packing[group.molecules[0]] for group in groups],
        "dielectric": builder.dielectric,
        "uncertainties": builder.uncertainties,
    }


def _shaken(material: Material, frame: Atoms, make_builder: MakeBuilder, how: Treatment) -> Material:
    with _advising():
        crystal, is_harmonic = _repeated_cell(frame, material.options)
        repeats = thermal_supercell(crystal)
    resting = material.given
    if len(crystal) < len(frame):
        resting = BridgedBuilder(make_builder(crystal)).build(crystal)
    supercell = crystal.repeat(repeats.tolist())
    builder = make_builder(supercell)
    samples = _harmonic_samples if is_harmonic else _dynamic_samples
    motion = "harmonic phonons" if is_harmonic else "force-field dynamics"
    return replace(
        material,
        draw=samples(crystal, repeats, BridgedBuilder(builder), how),
        source=f"{motion} of {builder.topology.n_molecules} molecules at {how.temperature:g} K",
        resting=resting,
        **_of_sites(builder, whole_molecules(supercell, builder.topology)),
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
        draw=lambda _: Sample.of(rows, lambda row: Snapshot(*file.revised(row, options), times[row])),
        source="a file without atoms, so it is unscreened and misses conformers: write the file again",
        given=given,
        n_sites=len(given.site_energies),
        species=species,
        formulas=formulas.tolist(),
    )


def _repeated_cell(frame: Atoms, options: HamiltonianOptions) -> tuple[Atoms, bool]:
    """The cell to shake, and whether phonons can do so. Endless chains and large cells need dynamics."""
    crystal = whole_crystal(frame)
    if connect(crystal.positions, frame_bonds(crystal))[2].any():
        return crystal, False
    # Names and charges may tell apart molecules that look alike.
    if options.select is None and options.charges is None:
        crystal = primitive_cell(crystal)
    return crystal, len(crystal) <= MOST_ATOMS


def _given_samples(frames: Iterable[Atoms], bridged: BridgedBuilder, how: Treatment) -> Draw:
    def snapshot(frame: Atoms) -> Snapshot:
        h = bridged.build(frame)
        return Snapshot(h, surroundings_shift(bridged.builder), 1000 * frame.info.get("time_ps", np.nan))

    return lambda _: Sample.of(_counted(frames, how), snapshot)


def _harmonic_samples(crystal: Atoms, repeats: np.ndarray, bridged: BridgedBuilder, how: Treatment) -> Draw:
    @cache
    def shaking() -> HarmonicCrystal:
        with _advising():
            return HarmonicCrystal(crystal, repeats, bridged)

    def draw(temperature: float) -> Sample:
        drawn = _counted(shaking().snapshots(temperature, how.seed), how)
        snapshots = [Snapshot(h, shift, np.nan) for h, shift in drawn]
        return Sample(snapshots, shaking().fluctuation_time(temperature, how.seed))

    return draw


def _dynamic_samples(crystal: Atoms, repeats: np.ndarray, bridged: BridgedBuilder, how: Treatment) -> Draw:
    def draw(temperature: float) -> Sample:
        checkpoint = how.checkpoint if temperature == how.temperature else None
        with _advising():
            frames = thermal_frames(crystal, repeats, temperature, how.seed, checkpoint, how.progress)
        return _given_samples(frames, bridged, how)(temperature)

    return draw


def _counted(frames: Iterable[Any], how: Treatment) -> Iterable[Any]:
    return tqdm(frames, "Hamiltonians", unit=" frames", disable=None if how.progress else True)


@contextmanager
def _advising() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(
            f"cannot give the crystal thermal motion: {error}. Give a trajectory of your own, or --static"
        ) from error
