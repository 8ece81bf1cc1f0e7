"""Choose the path that evaluates a system.

The CPU's kernels take half a minute to compile, once. Until they have been, the first few small jobs of a
process run on the reference path, so that a newcomer need not wait for a first result.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ase_orbml.devices import torch_device
from ase_orbml.jit import is_compiled
from ase_orbml.kernels import torch_engine
from ase_orbml.kernels.common.plans import plan_for
from ase_orbml.kernels.cpu import survey
from ase_orbml.kernels.cpu.engine import CpuEngine
from ase_orbml.kernels.cpu.orbitals import find_orbitals
from ase_orbml.kernels.engine import Engine
from ase_orbml.kernels.gpu.engine import GpuEngine
from ase_orbml.kernels.system import ArrayOrTensor, Box, Sparse, System, Template, Weights

# A small job has no more sites and atoms than this.
SMALL_SITES = 16
SMALL_ATOMS = 800
# Calls on the reference path. They take a few seconds in all, and after that compiling pays.
PATIENCE = 40


class StarterEngine(torch_engine.ReferenceEngine):
    """Counts its calls against the process's PATIENCE."""

    calls = 0

    def build(self, positions: ArrayOrTensor, box: Box) -> Callable[[], Sparse]:
        StarterEngine.calls += 1
        return super().build(positions, box)

    def couplings(
        self,
        positions: ArrayOrTensor,
        box: Box,
        pairs: ArrayOrTensor,
        wait: bool = True,
        shifts: ArrayOrTensor | None = None,
    ) -> np.ndarray:
        StarterEngine.calls += 1
        return super().couplings(positions, box, pairs, wait, shifts)

    def compiled(self) -> CpuEngine:
        """An engine that goes on where this one is."""
        engine = CpuEngine(self.system, self.box)
        if self._last is not None:
            engine.restore(self._last.signatures)
            engine.build(self._last.positions, self._last.box)
        engine.box = self.box
        engine.signatures = self.signatures
        engine.earlier = self.earlier
        return engine


def make_engine(system: System, box: Box, device: str) -> Engine:
    """`device` comes from `resolve_device`. Pass an engine through `matured` before each later call."""
    if device == "cpu":
        atoms = sum(part.group.atoms.size for part in system.parts)
        is_small = len(system.molecule) <= SMALL_SITES and atoms <= SMALL_ATOMS
        return StarterEngine(system, box) if is_small and _is_too_early() else CpuEngine(system, box)
    return GpuEngine(system, box, torch_device(device))


def build_all(
    engines: Sequence[Engine], positions: Sequence[ArrayOrTensor], boxes: Sequence[Box]
) -> list[Callable[[], Sparse]]:
    """`build` for each of a system's replicas. A GPU takes them as one batch."""
    on_gpu = [engine for engine in engines if isinstance(engine, GpuEngine)]
    if on_gpu:
        return on_gpu[0].build_with(on_gpu, positions, boxes)
    return [engine.build(own, box) for engine, own, box in zip(engines, positions, boxes)]


def all_gradients(engines: Sequence[Engine], weights: Sequence[Weights], diabatic: bool) -> ArrayOrTensor:
    """(replicas, atoms, 3): `gradient` for the engines of one `build_all`."""
    if isinstance(engines[0], GpuEngine):
        return engines[0].gradients(weights, diabatic)
    return np.array([engine.gradient(own, diabatic) for engine, own in zip(engines, weights)])


def matured(engine: Engine) -> Engine:
    """`engine`, or its compiled successor once that is due."""
    return engine.compiled() if isinstance(engine, StarterEngine) and not _is_too_early() else engine


def survey_levels(
    template: Template, copies: np.ndarray, windows: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """`torch_engine.survey`, on the kernels if they are at hand. It is too small to compile them for."""
    if not is_compiled(find_orbitals):
        return torch_engine.survey(template, copies, windows)
    return survey.survey(template, plan_for(template), copies, np.array(windows))


def _is_too_early() -> bool:
    return StarterEngine.calls < PATIENCE and not is_compiled(find_orbitals)
