"""The state of an unfinished training run: its tensors and its counters."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ase_orbml.progress import Progress, fingerprint

_PIECE = "state"
_COUNTERS = "(counters)"


class Checkpoint:
    """`run` identifies the data and options, so that one run never continues another. No folder, no file."""

    def __init__(self, folder: Path | None, run: str) -> None:
        self.path = folder
        self._saved = Progress(folder, fingerprint(run))

    def save(self, tensors: Mapping[str, Tensor], counters: dict[str, Any]) -> None:
        if self.path is not None:
            arrays = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
            self._saved.write(_PIECE, {**arrays, _COUNTERS: json.dumps(counters)})

    def restore(self, tensors: Mapping[str, Tensor], counters: dict[str, Any]) -> None:
        """Overwrite both in place with what was saved, if anything was."""
        if self._saved.of_other_jobs():
            raise ValueError(
                f"{self.path} belongs to a run with other data or options: repeat that run's "
                "command, or delete the folder to start again"
            )
        if _PIECE not in self._saved:
            return
        arrays = self._saved.read(_PIECE)
        with torch.no_grad():
            for name, tensor in tensors.items():
                tensor.copy_(torch.tensor(arrays[name]))
        counters.update(json.loads(arrays[_COUNTERS].item()))
