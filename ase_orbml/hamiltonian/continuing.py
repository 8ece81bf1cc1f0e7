"""Going on from a Hamiltonian file: with more frames, or with another job on the same ones."""

import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from ase_orbml.hamiltonian.migration import ALWAYS_RECORDED
from ase_orbml.hamiltonian.options import (
    ENVIRONMENT,
    HamiltonianOptions,
    check_model,
    chosen_options,
    difference,
)
from ase_orbml.hamiltonian.storage import HamiltonianFile

if TYPE_CHECKING:
    from ase_orbml.hamiltonian.builder import HamiltonianBuilder


def take_over(file: HamiltonianFile, builder: "HamiltonianBuilder", settings: Mapping[str, Any]) -> None:
    """Give the builder the file's calibration, if it and the `settings` are those of the file's run."""
    calibration = file.calibration()
    if other := difference(file.options, builder.options, file.options if calibration else ALWAYS_RECORDED):
        raise ValueError(f"it was written with {other}")
    for name in sorted({*settings, *file.settings}):
        # An option that only one side spells out is at its default there.
        is_comparable = name not in file.options or (name in settings and name in file.settings)
        if is_comparable and settings.get(name) != file.settings.get(name):
            raise ValueError(
                f"it was written with {name}={file.settings.get(name)!r}, not {settings.get(name)!r}"
            )
    if calibration:
        check_model(file.options, str(calibration["model"]), builder.options)
        builder.calibrate(calibration)


def job_options(
    file: HamiltonianFile, given: Mapping[str, Any], defaults: Mapping[str, Any], terms: Collection[str]
) -> HamiltonianOptions:
    """The options of a job on the file's frames, from those that the user has `given` and its `defaults`.

    The file decides the sites and their couplings, and gives its charges and offsets. How the environment is
    treated is the job's choice. `terms` names the user's own.
    """
    given = {name: value for name, value in given.items() if value is not None}
    of_sites = [name for name in file.options if name not in ENVIRONMENT]
    kept = {name: file.options[name] for name in (*of_sites, "offsets")}
    unchanged = chosen_options(None, kept, defaults)
    if given.get("electrostatics", defaults.get("electrostatics")):
        kept["charges"] = file.options.charges
    options = chosen_options(None, kept | given, defaults)
    for name in of_sites:
        if other := difference(unchanged, options, [name]):
            raise ValueError(f"--{name.replace('_', '-')} cannot change {file.path}, which has {other}")
    if given.get("electrostatics") and not (file.has_atoms or file.electrostatics):
        raise ValueError(f"{file.path} was written without --electrostatics, and holds no atoms")

    calibration = file.calibration()
    for name in map(str, calibration.get("added_terms", ())):
        if name not in terms:
            raise ValueError(f"{file.path} was written with the term {name!r}: give it again as terms=")
    if file.options.model:
        _check_own_model(file, str(calibration.get("model", "")), options)
    return options


def _check_own_model(file: HamiltonianFile, digest: str, options: HamiltonianOptions) -> None:
    if options.model == file.options.model and not os.path.isfile(options.model):
        raise ValueError(f"{file.path} was written with a model of your own: name it with --model")
    try:
        check_model(file.options, digest, options)
    except ValueError as error:
        raise ValueError(f"cannot use {file.path}: {error}") from None
