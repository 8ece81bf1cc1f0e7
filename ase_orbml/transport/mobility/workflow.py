"""From a crystal, a film or a trajectory to its mobility, with nothing else to give."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.geometry import complete_cell

from ase_orbml.environment.embedded import EmbeddedBuilder
from ase_orbml.environment.terms import SiteTerm
from ase_orbml.hamiltonian.continuing import job_options
from ase_orbml.hamiltonian.options import FOR_MOBILITIES, HamiltonianOptions, chosen_options
from ase_orbml.hamiltonian.storage import HamiltonianFile, is_hamiltonian_file
from ase_orbml.output import run_scope
from ase_orbml.structure.frames import parse_frames, read_frames
from ase_orbml.tables import Table
from ase_orbml.transport.distinct import distinct_couplings
from ase_orbml.transport.mobility import localization
from ase_orbml.transport.mobility.film.bulk import TIME_OF_FLIGHT
from ase_orbml.transport.mobility.film.summary import Film
from ase_orbml.transport.mobility.hopping import DISCONNECTED, check_conditions
from ase_orbml.transport.mobility.kubo import KUBO, species_shares
from ase_orbml.transport.mobility.master import check_field_size
from ase_orbml.transport.mobility.material import Material, Treatment, from_frames, from_stored
from ase_orbml.transport.mobility.rates import GOLDEN_RULE, JORTNER, MARCUS
from ase_orbml.transport.mobility.result import MobilityResult
from ase_orbml.transport.mobility.tensor import Mobility, check_range, check_reorganization
from ase_orbml.transport.mobility.theories import Theories, holds, why
from ase_orbml.transport.reorganization import predicted_reorganization

THEORIES = {
    "kubo": KUBO,
    "golden-rule": GOLDEN_RULE,
    "marcus": MARCUS,
    "jortner": JORTNER,
    "localization": localization.LOCALIZATION,
}
MATERIALS = ("crystal", "film")
# eV. Molecules whose mean energies differ by less are taken for a crystal's.
_ORDERED = 0.025
# V/cm, evenly spaced in their square roots.
_USUAL_FIELDS = (0.0, 9e4, 3.6e5, 8.1e5)
# Half-widths of a normal distribution over its standard deviation: its mean size, and its 90% interval.
_MEAN_SIZE, _NINETY = 0.798, 1.645


class _Reorganization(NamedTuple):
    """Each species' inner λ and its relative error, and doubts about those that are predicted."""

    energies: list[float]
    errors: list[float]
    doubts: list[str]


@run_scope()
def charge_mobility(
    source: str | os.PathLike[str] | Atoms | Iterable[Atoms],
    options: HamiltonianOptions | None = None,
    *,
    theory: str | None = None,
    temperature: float = 300.0,
    reorganization_energy: float | Mapping[str, float] | None = None,
    outer_reorganization_energy: float | None = None,
    fluctuation_time: float | None = None,
    material: str | None = None,
    static: bool = False,
    frames: str = ":",
    temperatures: Sequence[float] = (),
    fields: Sequence[float] = (),
    trends: bool = False,
    carrier_density: float | None = None,
    seed: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
    device: str = "cpu",
    terms: Iterable[SiteTerm] = (),
    **keywords: Any,
) -> MobilityResult:
    """The mobility of one carrier, with its errors.

    A lone frame is given the thermal motion of `ForceField`, and a trajectory is used as it is. A film's
    mobility is that of its bulk.

    Args:
        source: a structure file, a Hamiltonian file, one periodic `Atoms`, or consecutive ones.
        options: of the Hamiltonians. None makes each chromophore a site, among induced dipoles and without
            `vibrations`. A Hamiltonian file gives its own sites, couplings, charges and offsets.
        theory: "kubo", "golden-rule", "marcus", "jortner" or "localization". None is the first for a crystal
            that moves, the second for a film, and the third for a `static` crystal.
        temperature: in K. For a trajectory, give that of its run.
        reorganization_energy: the inner λ of a hop in eV, or one for each formula. None predicts it.
        outer_reorganization_energy: the surroundings', in eV. None measures it.
        fluctuation_time: τ in fs. None takes it from the couplings' motion.
        material: "crystal" or "film". None tells them apart by the order of a lone frame.
        static: give a lone frame no thermal motion.
        frames: which of a file's to use, such as "100::10".
        temperatures, fields: in K and V/cm, at which to give the mobility too. A crystal gets each
            temperature's own motion. Only hopping takes fields.
        trends: without those two, take 50 K either side, and for a film the usual fields of a device.
        carrier_density: in a film, per cm³. None is 1e14, as in time of flight, and 0 a lone carrier.
        seed: of the thermal motion and the disorder.
        checkpoint: a folder in which molecular dynamics keeps its progress. It is deleted at the end.
        progress: show progress bars.
        device, terms: as for `EmbeddedBuilder`.
        **keywords: fields of `HamiltonianOptions`, such as `carrier`.

    Returns:
        The tensors, and what is needed to judge them.

    Raises:
        ValueError: an option is bad, the frames are open or are refused, or the theory that was asked for
            cannot be run on them.

    Examples:
        >>> from ase_orbml.md import naphthalene_crystal
        >>> result = charge_mobility(naphthalene_crystal(), static=True)
        >>> result.recommended, result.mobility.along("b") > result.mobility.along("a")
        ('Marcus hopping', True)
    """
    for name, value, known in (("theory", theory, THEORIES), ("material", material, MATERIALS)):
        if value not in (None, *known):
            raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}")
    for point in product([temperature, *temperatures], [0.0, *fields]):
        check_conditions(*point, outer_reorganization_energy or 0.0)
    _check_ranges(reorganization_energy, fluctuation_time)
    if carrier_density:
        check_range("carrier density", carrier_density, 1e10, 1e21, "per cm³")
    if not (isinstance(seed, Integral) and 0 <= seed < 2**30):
        raise ValueError(f"the seed must be a whole number from 0 to 2³⁰, not {seed!r}")
    how = Treatment(material, static, temperature, int(seed), checkpoint, progress)

    with ExitStack() as files:
        matter = _read(source, frames, options, keywords, device, tuple(terms), how, files)
        # All that can be refused is, before minutes are spent on the frames.
        needs_inner = theory != "localization" or any(fields)
        inner = _reorganization(matter, reorganization_energy) if needs_inner else _Reorganization([], [], [])
        if theory in ("kubo", "localization"):
            localization.check_size(matter.n_sites, KUBO if theory == "kubo" else localization.LOCALIZATION)
        if any(fields):
            check_field_size(len(matter.species))
        if carrier_density and not (matter.is_film and theory not in ("kubo", "localization")):
            raise ValueError("a carrier density needs a film and a theory of hopping: leave it out")
        sample = matter.draw(temperature)

    filling = TIME_OF_FLIGHT if carrier_density is None else carrier_density
    given = outer_reorganization_energy, fluctuation_time, how.seed, filling
    theories = Theories(matter, sample, temperature, inner.energies, *given)
    if matter.is_film:
        # Only a predicted λ has an error.
        theories = theories.caged([error > 0 for error in inner.errors])
    needed = _hopping_theory(theories) if carrier_density else None
    mobility, remarks = _run(theories, THEORIES[theory] if theory else needed)
    because = [why(mobility)] * (holds(mobility) and DISCONNECTED not in mobility.notes)
    times = {"as given": fluctuation_time, "from the couplings' motion": sample.fluctuation_time}
    times["a usual value, as the frames cannot time the couplings"] = mobility.participation and theories.time
    time_source, time = next(((name, own) for name, own in times.items() if own), ("", None))
    weights = [own.frames for own in theories.disorders]
    error = theories.statistical_error(mobility)
    is_bulk = theories.is_bulk(mobility)
    if trends and not len(temperatures) + len(fields):
        temperatures = [temperature + step for step in (-50, 0, 50) if 100 <= temperature <= 1000]
        fields = _USUAL_FIELDS * is_bulk
    points = list(product(list(temperatures) or [temperature], list(fields) or [0.0]))
    of_the_cell = theories.of_the_cell(mobility.theory).mean if is_bulk and mobility.mean > 0 else None

    def averaged(name: str) -> float:
        return float(np.average([getattr(own, name) for own in theories.disorders], weights=weights))

    def of_carrier(errors: Sequence[float], width: float) -> float | None:
        if is_bulk:
            shares = theories.bulk(mobility.theory).presence(temperature)
        else:
            shares = species_shares(theories.longest[1].mean, matter.species, temperature)
        return float(shares @ errors / width) if errors else None

    return MobilityResult(
        theories={mobility.theory: mobility},
        recommended=mobility.theory,
        holds=holds(mobility),
        reasons=[*because, *remarks, *mobility.notes, *inner.doubts, *matter.notes],
        reorganization_energies=list(zip(matter.formulas, theories.inner)),
        outer_reorganization_energy=averaged("outer"),
        split=_split(theories) if mobility.theory == KUBO else [],
        fluctuation_time=time,
        time_source=time_source,
        frozen_disorder=averaged("frozen"),
        fast_disorder=averaged("fast"),
        source=matter.source,
        frames=sum(weights),
        relative_error=error.size if error else None,
        error_samples=error.samples if error else 0,
        coupling_error=of_carrier(matter.uncertainties, _MEAN_SIZE),
        reorganization_error=of_carrier(inner.errors, _NINETY),
        sensitivities=theories.sensitivities(mobility),
        finite_size_factor=None if of_the_cell is None else of_the_cell / mobility.mean,
        film=_film(theories, mobility) if is_bulk else None,
        dielectric=matter.dielectric,
        scan=_scan(theories, mobility, points) if len(temperatures) + len(fields) else None,
        pairs=_pairs(theories),
        seed=how.seed,
        options=matter.options,
        given=matter.given,
        is_crystal=matter.is_crystal,
        packing=matter.packing,
        snapshots=[snapshot.hamiltonian for snapshot in sample.snapshots],
    )


def _check_ranges(reorganization_energy: Any, fluctuation_time: float | None) -> None:
    given = reorganization_energy
    for value in [] if given is None else given.values() if isinstance(given, Mapping) else [given]:
        check_reorganization(value)
    if fluctuation_time is not None:
        check_range("fluctuation time", fluctuation_time, 2, 1e6, "fs")


def _read(
    source: Any,
    frames: str,
    options: HamiltonianOptions | None,
    keywords: Mapping[str, Any],
    device: str,
    terms: Sequence[SiteTerm],
    how: Treatment,
    files: ExitStack,
) -> Material:
    is_path = isinstance(source, str | os.PathLike)
    if is_path and is_hamiltonian_file(source):
        file = files.enter_context(HamiltonianFile(source))
        rows = range(len(file))[parse_frames(frames)]
        given = {**(options or {}), **keywords}
        options = job_options(file, given, {} if options else FOR_MOBILITIES, [term.name for term in terms])
        if not file.has_atoms:
            return from_stored(file, rows, options)
        source = map(file.atoms, rows)
    else:
        options = chosen_options(options, keywords, FOR_MOBILITIES)
        source = read_frames(source, frames=frames) if is_path else source
    series = [source] if isinstance(source, Atoms) else source
    make_builder = partial(EmbeddedBuilder, options=options, device=device, terms=terms)
    return from_frames(series, make_builder, how)


def _reorganization(material: Material, given: Any) -> _Reorganization:
    if given is not None and not isinstance(given, Mapping):
        given = dict.fromkeys(material.formulas, given)
    given = given or {}
    if unknown := set(given) - set(material.formulas):
        raise ValueError(
            f"a reorganization energy names {unknown.pop()!r}, but the sites are {material.formulas}"
        )
    if set(given) == set(material.formulas):
        energies = [float(given[formula]) for formula in material.formulas]
        return _Reorganization(energies, [0.0] * len(energies), [])
    if not material.graphs:
        raise ValueError(
            "the file holds no atoms to find λ from: write it again, or give --reorganization-energy"
        )
    predicted, widths, motifs = predicted_reorganization(material.graphs, material.given.carrier)
    doubts = [
        f"{formula} has {motif}, which the model of λ does not know: compute its λ."
        for formula, motif in zip(material.formulas, motifs)
        if motif and formula not in given
    ]
    energies = [float(given.get(formula, own)) for formula, own in zip(material.formulas, predicted)]
    errors = [own * (formula not in given) for formula, own in zip(material.formulas, widths / predicted)]
    return _Reorganization(energies, errors, doubts)


def _run(theories: Theories, asked: str | None) -> tuple[Mobility, list[str]]:
    """By the theory that was asked for, or else by the default; and remarks on the choice."""
    if asked:
        return _named(theories, asked, theories.temperature), []
    hops = _hopping_theory(theories)
    disorder = theories.longest[1]
    moves = disorder.frames > 1 and (theories.material.is_crystal or len(theories.stretches) == 1)
    if not (moves and (theories.material.is_crystal or disorder.frozen <= _ORDERED)):
        hopping = _named(theories, hops, theories.temperature)
        if holds(hopping):
            return hopping, []
        if not moves or disorder.frozen > disorder.fast:
            return hopping, ["Polaron Kubo theory needs disorder that moves, and this is frozen or absent."]
    try:
        if theories.kubo.is_too_deep and holds(hopping := _named(theories, hops, theories.temperature)):
            return hopping, ["Slow vibrations trap it too deeply for the lattices of Kubo theory."]
        return _named(theories, KUBO, theories.temperature), []
    except ValueError as error:
        return _named(theories, hops, theories.temperature), [f"Polaron Kubo theory cannot be run: {error}."]


def _hopping_theory(theories: Theories) -> str:
    """The golden rule needs the molecules' modes, and in a crystal the width that its motion gives them."""
    material = theories.material
    moves = len(theories.sample.snapshots) > 1
    return GOLDEN_RULE if material.packing and (material.is_film or moves) else MARCUS


def _named(theories: Theories, name: str, temperature: float) -> Mobility:
    """With the directions of the given cell, which need not be the one that was shaken."""
    material = theories.material
    mobility = theories.at(name, temperature)
    return mobility if material.resting is None else replace(mobility, cell=material.given.cell)


def _scan(theories: Theories, mobility: Mobility, points: Sequence[tuple[float, float]]) -> Table:
    temperatures, fields = np.array(points, float).T
    if fields.any():
        hops = _hopping_theory(theories) if mobility.coupling_ratio is None else mobility.theory
        found = [theories.hopping(hops, *point) for point in points]
    else:
        others = set(temperatures) - {theories.temperature}
        by_temperature = {own: _named(theories, mobility.theory, float(own)) for own in sorted(others)}
        found = [by_temperature.get(own, mobility) for own in temperatures]
    columns = {
        "temperature (K)": temperatures,
        "field (V/cm)": fields,
        "mean mobility (cm²/Vs)": np.array([own.mean for own in found]),
        "valid": np.array([holds(own) for own in found]),
    }
    motion = f"the disorder of {theories.temperature:g} K"
    if not (fields.any() or mobility.is_isotropic):
        values = [own.directions() for own in found]
        names = (name for name in ("highest", "a", "b", "c*") if name in values[0])
        columns |= {name: np.array([own[name] for own in values]) for name in names}
        if theories.material.resting is not None:
            motion = "each temperature's own motion"
        elif mobility.theory == KUBO:
            motion += ", scaled to each temperature"
    return Table(f"{found[0].theory[0].upper()}{found[0].theory[1:]}, with {motion}", columns)


def _film(theories: Theories, mobility: Mobility) -> Film:
    material, bulk = theories.material, theories.bulk(mobility.theory)
    return Film(
        formulas=material.formulas,
        counts=bulk.landscape.counts,
        density=material.density,
        disorders=bulk.deviations,
        correlation=bulk.landscape.correlation,
        disorder_slope=bulk.disorder_slope(theories.temperature),
        carrier_density=bulk.carrier_density,
        lattice=len(bulk.lattice.scores),
        levels=material.levels(),
    )


def _split(theories: Theories) -> list[dict[str, Any]]:
    dressed = theories.kubo.dressed
    rows = zip(theories.material.formulas, theories.inner, *(own.tolist() for own in dressed[:3]))
    outer = theories.longest[1].outer
    return [
        dict(formula=formula, inner=inner, fast=inner - slow, slow=slow, outer=outer)
        | dict(narrowing=narrowing, site_disorder=deviation)
        for formula, inner, deviation, narrowing, slow in rows
    ]


def _pairs(theories: Theories) -> Table | None:
    """Of a crystal that was given as one frame."""
    material = theories.material
    if material.resting is None:
        is_still = material.is_crystal and len(theories.sample.snapshots) == 1
        return distinct_couplings(material.given) if is_still else None
    table = distinct_couplings(material.resting, (own.hamiltonian for own in theories.stretches[0]))
    columns = dict(table.columns)
    del columns["mean (meV)"]
    columns["σ (meV)"] = columns.pop("spread (meV)")
    shaken, given = (complete_cell(h.cell) for h in (material.resting, material.given))
    columns["vector (a b c)"] = (columns["vector (a b c)"] @ shaken @ np.linalg.inv(given)).round(2) + 0.0
    return Table(table.title, columns)
