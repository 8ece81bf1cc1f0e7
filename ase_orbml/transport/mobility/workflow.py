"""From a crystal, a film or a trajectory to its mobility, with nothing else to give."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from ase_orbml.hamiltonian.storage import HamiltonianFile, is_hamiltonian_file
from ase_orbml.structure.frames import parse_frames, read_frames
from ase_orbml.tables import Table
from ase_orbml.transport.mobility.hopping import DISCONNECTED
from ase_orbml.transport.mobility.material import Material, from_frames, from_old_file
from ase_orbml.transport.mobility.result import MobilityResult
from ase_orbml.transport.mobility.tensor import Mobility, check_range, check_reorganization
from ase_orbml.transport.mobility.theories import Theories, holds, why
from ase_orbml.transport.reorganization import predicted_reorganization

THEORIES = ("marcus", "jortner", "localization")
# fs. ħ / τ is 5 meV, a typical intermolecular vibration.
USUAL_FLUCTUATION_TIME = 132.0


def charge_mobility(
    source: str | os.PathLike[str] | Atoms | Iterable[Atoms],
    *,
    theory: str | None = None,
    temperature: float = 300.0,
    reorganization_energy: float | Mapping[str, float] | None = None,
    outer_reorganization_energy: float | None = None,
    fluctuation_time: float | None = None,
    static: bool = False,
    frames: str = ":",
    temperatures: Sequence[float] = (),
    fields: Sequence[float] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **options: Any,
) -> MobilityResult:
    """The mobility of one carrier, by the theory that holds for the material.

    A lone crystal is given thermal motion by `ForceField`. A film or a trajectory is used as it is.

    Args:
        source: a structure file, a Hamiltonian file, one periodic `Atoms`, or consecutive ones.
        theory: "marcus", "jortner" or "localization". With None, a `reorganization_energy` or a
            `fluctuation_time` selects its theory, and without either the material decides.
        temperature: in K. For a trajectory, give that of its run.
        reorganization_energy: the whole λ of a hop in eV, or one for each formula. None predicts it.
        outer_reorganization_energy: the surroundings', in eV. None measures it, unless the whole λ is given.
        fluctuation_time: τ in fs. None takes it from the couplings' motion.
        static: give a crystal no thermal motion.
        frames: which of a file's to use, such as "100::10".
        temperatures, fields: in K and V/cm, at which to give the hopping mobility too.
        checkpoint: a file in which the thermal run keeps its progress. It is deleted at the end.
        progress: show progress bars.
        **options: those of `EmbeddedBuilder`, such as `carrier`. By default each chromophore is a site.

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
    if theory not in (None, *THEORIES):
        raise ValueError(f"theory must be one of {', '.join(THEORIES)}, not {theory!r}")
    _check_ranges(temperature, reorganization_energy, fluctuation_time)
    selected = [("marcus", reorganization_energy), ("localization", fluctuation_time)]
    asked = [theory] if theory else [name for name, value in selected if value is not None]
    progress_file = None if checkpoint is None else Path(checkpoint)
    run = {"static": static, "temperature": temperature, "checkpoint": progress_file, "progress": progress}
    material = _read(source, frames, options, run)

    hops = asked != ["localization"] or len(temperatures) + len(fields) > 0
    energies, doubts = _reorganization_energies(material, reorganization_energy) if hops else ([], [])
    if outer_reorganization_energy is None and isinstance(reorganization_energy, int | float):
        outer_reorganization_energy = 0.0
    inner = np.array(energies)[material.species] if hops else None
    theories = Theories(material, temperature, inner, outer_reorganization_energy)
    times = {"as given": fluctuation_time, "from the couplings' motion": material.sample.fluctuation_time}
    time_source, time = next(((name, own) for name, own in times.items() if own), ("", None))

    found, reasons = _run(theories, asked, time or USUAL_FLUCTUATION_TIME)
    if time is None and any(own.participation for own in found):
        time, time_source = USUAL_FLUCTUATION_TIME, "a usual value, as the frames cannot time the couplings"
    best = next(filter(holds, found), found[0])
    reasons = [why(best)] * (holds(best) and DISCONNECTED not in best.notes) + reasons
    weights = [own.frames for own in theories.disorders]

    def averaged(name: str) -> float:
        return float(np.average([getattr(own, name) for own in theories.disorders], weights=weights))

    result = MobilityResult(
        theories={own.theory: own for own in found},
        recommended=best.theory,
        holds=holds(best),
        reasons=[*reasons, *(note for own in found for note in own.notes), *doubts],
        reorganization_energies=list(zip(material.formulas, energies)),
        outer_reorganization_energy=averaged("outer"),
        fluctuation_time=time,
        time_source=time_source,
        frozen_disorder=averaged("frozen"),
        fast_disorder=averaged("fast"),
        source=material.source,
        frames=sum(weights),
        relative_error=theories.relative_error(best, theory == "jortner"),
        finite_size_factor=theories.finite_size_factor() if best.mean > 0 else None,
        dielectric=material.dielectric,
        scan=_scan(theories, theory == "jortner", temperatures, fields),
        given=material.given,
        is_crystal=material.is_crystal,
        packing=material.packing,
        snapshots=[snapshot.hamiltonian for snapshot in material.sample.snapshots],
    )
    if progress_file:
        progress_file.unlink(missing_ok=True)
    return result


def _check_ranges(temperature: float, reorganization_energy: Any, fluctuation_time: float | None) -> None:
    """Before minutes are spent on the dynamics."""
    check_range("temperature", temperature, 1, 5000, "K")
    given = reorganization_energy
    for value in [] if given is None else given.values() if isinstance(given, Mapping) else [given]:
        check_reorganization(value)
    if fluctuation_time is not None:
        check_range("fluctuation time", fluctuation_time, 2, 1e6, "fs")


def _read(source: Any, frames: str, options: dict[str, Any], run: dict[str, Any]) -> Material:
    if not isinstance(source, str | os.PathLike):
        return from_frames([source] if isinstance(source, Atoms) else source, options, **run)
    if not is_hamiltonian_file(source):
        return from_frames(read_frames(source, frames=frames), options, **run)
    with HamiltonianFile(source) as file:
        rows = range(len(file))[parse_frames(frames)]
        stored = file.builder_options(options)
        if not file.has_atoms:
            if options.get("electrostatics") and not file.electrostatics:
                raise ValueError(f"{source} was written without --electrostatics, and holds no atoms")
            return from_old_file(file, rows, options)
        return from_frames(map(file.atoms, rows), stored, **run)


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


def _run(
    theories: Theories, asked: Sequence[str], fluctuation_time: float
) -> tuple[list[Mobility], list[str]]:
    """The theories that were asked for; or hopping and, if that does not hold, transient localisation."""
    found = [
        theories.localization(fluctuation_time)
        if name == "localization"
        else theories.hopping(name == "jortner")
        for name in asked or ["marcus"]
    ]
    if asked or holds(found[0]):
        return found, []
    disorder = max(theories.disorders, key=lambda own: own.frames)
    if disorder.frames == 1 or disorder.frozen > max(disorder.fast, 0.025):
        return found, ["Transient localisation needs disorder that moves, and this is frozen or absent."]
    try:
        return [*found, theories.localization(fluctuation_time)], []
    except ValueError as error:
        return found, [f"Transient localisation cannot be run: {error}."]


def _scan(
    theories: Theories, quantum: bool, temperatures: Sequence[float], fields: Sequence[float]
) -> Table | None:
    if not len(temperatures) + len(fields):
        return None
    points = list(product(list(temperatures) or [theories.temperature], list(fields) or [0.0]))
    found = [theories.hopping(quantum, *point) for point in points]
    columns = dict(zip(("temperature (K)", "field (V/cm)"), np.array(points, float).T))
    columns["mean mobility (cm²/Vs)"] = np.array([own.mean for own in found])
    columns["holds"] = np.array([holds(own) for own in found])
    return Table(f"{found[0].theory}, with the disorder of {theories.temperature:g} K", columns)
