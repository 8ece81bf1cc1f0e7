"""The model file: safetensors arrays and one JSON header. It holds data only, never code."""

import hashlib
import inspect
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ase_orbml.output import replacing

# Formats 2 to 5 give coupling models more weights (see coupling/growth.py), and format 6 several networks.
# Format 7 gives conjugation models a form that converges with a chain's length.
FORMAT = 7
WEIGHTS = Path(__file__).parent / "weights"


@dataclass(frozen=True)
class ModelFile:
    """`kind` names the network; `meta` holds its configuration, elements, levels of theory and provenance."""

    kind: str
    meta: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Replace `path` in one step, so that a kill leaves the old file or the new one."""
        arrays = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        header = json.dumps({"kind": self.kind, "meta": self.meta})
        metadata = {"orbml_format": str(FORMAT), "header": header, "sha256": _digest(header, arrays)}
        with replacing(path) as partial:
            partial.write_bytes(save(arrays, metadata))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "ModelFile":
        if not Path(path).is_file():
            raise ValueError(f"model file {path} does not exist")
        try:
            with safe_open(os.fspath(path), framework="numpy") as file:
                metadata = file.metadata() or {}
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, TypeError) as error:
            raise ValueError(f"model file {path} is damaged or is not a model file: {error}") from error
        version = metadata.get("orbml_format", "")
        if not version.isdecimal():
            raise ValueError(f"{path} is not an ase_orbml model file: it has no format number")
        if int(version) > FORMAT:
            raise ValueError(
                f"model file {path} has the newer format {version}, and this release reads up to {FORMAT}: "
                "upgrade ase_orbml"
            )
        if metadata.get("sha256") != _digest(metadata.get("header", ""), arrays):
            raise ValueError(f"model file {path} is damaged: its checksum does not match its contents")
        header = json.loads(metadata["header"])
        return cls(header["kind"], header["meta"], arrays)


def read_of_kind(path: str | os.PathLike[str], kind: str, called: str) -> ModelFile:
    """The file, unless it holds another kind of model than the one that users know as `called`."""
    file = ModelFile.read(path)
    if file.kind != kind:
        raise ValueError(f"{path} holds a model of kind {file.kind!r}, not {called}")
    return file


def spelled_out(network: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` and the network's other keyword defaults, so that a file outlives a change of those."""
    parameters = inspect.signature(network).parameters.values()
    return {**{p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}, **options}


def _digest(header: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
