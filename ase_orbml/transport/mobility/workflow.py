"""From a crystal, a film or a trajectory to its mobility, with nothing else to give."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from ase import Atoms

from ase_orbml.environment.embedded import EmbeddedBuilder
from ase_orbml.environment.terms import SiteTerm
from ase_orbml.hamiltonian.continuing import job_options
from ase_orbml.hamiltonian.options import FOR_MOBILITIES, HamiltonianOptions, chosen_options
from ase_orbml.hamiltonian.storage import HamiltonianFile, is_hamiltonian_file
from ase_orbml.output import run_scope
from ase_orbml.structure.frames import parse_frames, read_frames
from ase_orbml.tables import Table
from ase_orbml.transport.mobility import localization
from ase_orbml.transport.mobility.hopping import DISCONNECTED, check_conditions
from ase_orbml.transport.mobility.master import check_field_size
from ase_orbml.transport.mobility.material import Material, Treatment, from_frames, from_stored
from ase_orbml.transport.mobility.result import MobilityResult
from ase_orbml.transport.mobility.tensor import Mobility, check_range, check_reorganization
from ase_orbml.transport.mobility.theories import Theories, holds, why
from ase_orbml.transport.reorganization import predicted_reorganization

THEORIES = ("marcus", "jortner", "localization")
MATERIALS = ("crystal", "film")
# fs. ħ / τ is 5 meV, a typical intermolecular vibration.
USUAL_FLUCTUATION_TIME = 132.0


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
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
    device: str = "cpu",
    terms: Iterable[SiteTerm] = (),
    **keywords: Any,
) -> MobilityResult:
    """The mobility of one carrier, by the theory that holds for the material.

    A lone crystal is given thermal motion by `ForceField`. A film or a trajectory is used as it is.

    Args:
        source: a structure file, a Hamiltonian file, one periodic `Atoms`, or consecutive ones.
        options: of the Hamiltonians. None makes each chromophore a site, among induced dipoles and without
            `vibrations`. A Hamiltonian file gives its own sites, couplings, charges and offsets.
        theory: "marcus", "jortner" or "localization". With None, the material decides.
        temperature: in K. For a trajectory, give that of its run.
        reorganization_energy: the whole λ of a hop in eV, or one for each formula. None predicts it.
        outer_reorganization_energy: the surroundings', in eV. None measures it, unless the whole λ is given.
        fluctuation_time: τ in fs. None takes it from the couplings' motion.
        material: "crystal" or "film". None tells them apart by the order of a lone frame.
        static: give a crystal no thermal motion.
        frames: which of a file's to use, such as "100::10".
        temperatures, fields: in K and V/cm, at which to give the hopping mobility too.
        checkpoint: a folder in which the thermal run keeps its progress. It is deleted at the end.
        progress: show progress bars.
        device, terms: as for `EmbeddedBuilder`.
        **keywords: fields of `HamiltonianOptions`, such as `carrier`.

    Returns:
        The tensors, and what is needed to judge them.

    Raises:
        ValueError: an option is bad, the frames are open or are refused, or the theory that was asked for
            cannot be run on them.

    Example:
        >>> from ase_orbml.md import naphthalene_crystal
        >>> result = charge_mobility(naphthalene_crystal(), static=True)
        >>> result.recommended, result.mobility.along("b") > result.mobility.along("a")
        ('Marcus hopping', True)
    """
    for name, value, known in (("theory", theory, THEORIES), ("material", material, MATERIALS)):
        if value not in (None, *known):
            raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}")
    points = list(product(list(temperatures) or [temperature], list(fields) or [0.0]))
    scans = len(temperatures) + len(fields) > 0
    for point in [(temperature, 0.0), *points]:
        check_conditions(*point, outer_reorganization_energy or 0.0)
    _check_ranges(reorganization_energy, fluctuation_time)
    how = Treatment(material, static, temperature, checkpoint, progress)

    with ExitStack() as files:
        matter = _read(source, frames, options, keywords, device, tuple(terms), how, files)
        # All that can be refused is, before minutes are spent on the frames.
        hops = theory != "localization" or scans
        energies, doubts = _reorganization_energies(matter, reorganization_energy) if hops else ([], [])
        if theory == "localization":
            localization.check_size(matter.n_sites)
        if any(fields):
            check_field_size(len(matter.species))
        sample = matter.sample

    if outer_reorganization_energy is None and not isinstance(reorganization_energy, Mapping | None):
        outer_reorganization_energy = 0.0
    inner = np.array(energies)[matter.species] if hops else None
    theories = Theories(matter, temperature, inner, outer_reorganization_energy)
    times = {"as given": fluctuation_time, "from the couplings' motion": sample.fluctuation_time}
    time_source, time = next(((name, own) for name, own in times.items() if own), ("", None))

    found, reasons = _run(theories, theory, time or USUAL_FLUCTUATION_TIME)
    if time is None and any(own.participation for own in found):
        time, time_source = USUAL_FLUCTUATION_TIME, "a usual value, as the frames cannot time the couplings"
    best = next(filter(holds, found), found[0])
    reasons = [why(best)] * (holds(best) and DISCONNECTED not in best.notes) + reasons
    weights = [own.frames for own in theories.disorders]

    def averaged(name: str) -> float:
        return float(np.average([getattr(own, name) for own in theories.disorders], weights=weights))

    return MobilityResult(
        theories={own.theory: own for own in found},
        recommended=best.theory,
        holds=holds(best),
        reasons=[*reasons, *(note for own in found for note in own.notes), *doubts, *matter.notes],
        reorganization_energies=list(zip(matter.formulas, energies)),
        outer_reorganization_energy=averaged("outer"),
        fluctuation_time=time,
        time_source=time_source,
        frozen_disorder=averaged("frozen"),
        fast_disorder=averaged("fast"),
        source=matter.source,
        frames=sum(weights),
        relative_error=theories.relative_error(best, theory == "jortner"),
        finite_size_factor=theories.finite_size_factor() if best.mean > 0 else None,
        dielectric=matter.dielectric,
        scan=_scan(theories, theory == "jortner", points) if scans else None,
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


def _reorganization_energies(material: Material, given: Any) -> tuple[list[float], list[str]]:
    """One for each species, and doubts about those that are predicted."""
    if given is not None and not isinstance(given, Mapping):
        return [float(given)] * len(material.formulas), []
    given = given or {}
    if unknown := set(given) - set(material.formulas):
        raise ValueError(
            f"a reorganization energy names {unknown.pop()!r}, but the sites are {material.formulas}"
        )
    if set(given) == set(material.formulas):
        return [float(given[formula]) for formula in material.formulas], []
    if not material.graphs:
        raise ValueError(
            "the file holds no atoms to find λ from: write it again, or give --reorganization-energy"
        )
    predicted, motifs = predicted_reorganization(material.graphs, material.given.carrier)
    doubts = [
        f"{formula} has {motif}, which the model of λ does not know: compute its λ."
        for formula, motif in zip(material.formulas, motifs)
        if motif and formula not in given
    ]
    return [float(given.get(formula, own)) for formula, own in zip(material.formulas, predicted)], doubts


def _run(theories: Theories, asked: str | None, fluctuation_time: float) -> tuple[list[Mobility], list[str]]:
    """The theory that was asked for; or hopping and, if that does not hold, transient localisation."""
    if asked == "localization":
        return [theories.localization(fluctuation_time)], []
    found = [theories.hopping(asked == "jortner", theories.temperature)]
    if asked or holds(found[0]):
        return found, []
    disorder = max(theories.disorders, key=lambda own: own.frames)
    if disorder.frames == 1 or disorder.frozen > max(disorder.fast, 0.025):
        return found, ["Transient localisation needs disorder that moves, and this is frozen or absent."]
    try:
        return [*found, theories.localization(fluctuation_time)], []
    except ValueError as error:
        return found, [f"Transient localisation cannot be run: {error}."]


def _scan(theories: Theories, quantum: bool, points: Sequence[tuple[float, float]]) -> Table:
    found = [theories.hopping(quantum, *point) for point in points]
    columns = dict(zip(("temperature (K)", "field (V/cm)"), np.array(points, float).T))
    columns["mean mobility (cm²/Vs)"] = np.array([own.mean for own in found])
    columns["holds"] = np.array([holds(own) for own in found])
    return Table(f"{found[0].theory}, with the disorder of {theories.temperature:g} K", columns)
