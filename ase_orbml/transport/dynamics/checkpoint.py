"""The checkpoint of a charge dynamics run: NumPy arrays and a format number, never code.

Format 2 adds the integrator's state to the arrays of format 1, format 3 surface hopping, format 4 the
builder's options and calibration, and format 5 the electrostatics that surface hopping holds.
"""

import os
import warnings
from collections.abc import Mapping
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ase_orbml.hamiltonian.builder import HamiltonianBuilder
from ase_orbml.hamiltonian.options import HamiltonianOptions, check_model, difference
from ase_orbml.output import replacing

FORMAT = 5
FORMAT_KEY = "orbml_checkpoint"
_ZIP_MARK = b"PK"
_CALIBRATION = "calibration."


def write_checkpoint(path: str | os.PathLike[str], arrays: Mapping[str, Any]) -> None:
    columns: dict[str, Any] = {FORMAT_KEY: FORMAT, **arrays}
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **columns)


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    arrays = {}
    with open(path, "rb") as stream:
        if stream.read(len(_ZIP_MARK)) == _ZIP_MARK:
            try:
                with np.lib.npyio.NpzFile(stream) as file:
                    arrays = dict(file) if FORMAT_KEY in file.files else {}
            except (BadZipFile, EOFError, RuntimeError, ValueError) as error:
                raise ValueError(f"checkpoint {path} is truncated or damaged: {error}") from error
    if not arrays:
        raise ValueError(f"{path} is not a charge dynamics checkpoint")
    if (version := int(arrays[FORMAT_KEY])) > FORMAT:
        raise ValueError(f"checkpoint {path} has the newer format {version}: upgrade ase_orbml")
    return arrays


def builder_arrays(builder: HamiltonianBuilder) -> dict[str, Any]:
    calibration = {_CALIBRATION + name: array for name, array in builder.calibration().items()}
    return {"options": builder.options.to_json(), "signatures": builder.signatures(), **calibration}


def restore_builder(builder: HamiltonianBuilder, saved: Mapping[str, np.ndarray]) -> None:
    """Make it build as the saved run's builder did, or refuse it. Before format 4, only its sites tell."""
    is_described = "options" in saved
    # The calibration may yet change the number of sites.
    if saved["carrier"] != builder.carrier or not (is_described or len(saved["state"]) == builder.n_sites):
        raise ValueError(
            f"it has {len(saved['state'])} {saved['carrier']} sites, "
            f"but the builder has {builder.n_sites} {builder.carrier} sites"
        )
    if is_described:
        options = HamiltonianOptions.from_json(str(saved["options"]))
        if other := difference(options, builder.options, options):
            raise ValueError(f"it was made with {other}: give the builder the saved run's options")
        names = (name for name in saved if name.startswith(_CALIBRATION))
        calibration = {name.removeprefix(_CALIBRATION): saved[name] for name in names}
        check_model(options, str(calibration["model"]), builder.options)
        builder.calibrate(calibration)
        if calibration["model"] != builder.calibration()["model"]:
            warnings.warn(
                "the checkpoint was made with another release's coupling model, so its energies will jump: "
                "to avoid that, give the builder that release's weights as model=",
                stacklevel=3,
            )
    builder.restore(saved["signatures"])
