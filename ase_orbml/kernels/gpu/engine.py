"""Drives the Triton kernels over one trajectory: a step is one CUDA graph, which the host does not await."""

import gc
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ase_orbml.kernels.engine import Signatures
from ase_orbml.kernels.faults import raise_fault
from ase_orbml.kernels.gpu import buffers, gradients, neighbours, orbitals, pairs
from ase_orbml.kernels.gpu.buffers import Arena
from ase_orbml.kernels.system import ArrayOrTensor, Box, Sparse, System, Weights

FIRST_CAPACITY = 32
# Warps that share the pairs. A prime, so that none meets only the sites' unused rows.
PAIR_PROGRAMS = 40009
MOST_UNCHECKED = 8
_CAPTURING = threading.Lock()


@dataclass(eq=False)
class _Result:
    """A copy of one call's buffers. `status` is on its way to the host until `ready` has happened.

    `box_before` and `tracked_before`, with the arena's "phases_before", are what a refusal goes back to.
    `tracked_before` is None once the signatures have been replaced.
    """

    arena: Arena
    status: Tensor
    ready: Any
    listed: bool
    box: Box
    box_before: Box
    tracked_before: int | None
    reported: bool = False


class _Step:
    """The fixed buffers of `build` or of `couplings`, and the graph that fills them."""

    def __init__(self, arena: Arena, work: list[buffers.Work]) -> None:
        self.arena = arena
        self.work = work
        self.positions = arena["positions"]
        self.lattice = arena["lattice"]
        self.status = arena["status"]
        self.pairs = arena["pairs"]
        self.shifts = arena["shifts"]
        self.n_listed = 0
        self.uploaded: Box | None = None
        self.graph: torch.cuda.CUDAGraph | None = None

    def upload(self, box: Box) -> None:
        """Copy what the buffers do not hold yet."""
        lattice = box.lattice
        if self.uploaded is None or self.uploaded.lattice is not lattice:
            rows = [lattice.basis, lattice.to_cell, np.tile(lattice.periodic, (3, 1))]
            self.lattice[1:4].copy_(torch.as_tensor(np.array(rows, float)))
        if self.uploaded is not box:
            self.lattice[0].copy_(torch.as_tensor(box.cell))
        self.uploaded = box


class GpuEngine:
    """An `Engine` on one GPU, "cuda:N", or with the device "cpu" in Triton's interpreter."""

    def __init__(self, system: System, box: Box, device: str) -> None:
        self.system = system
        self.box = box
        self.device = device
        self._on_gpu = device != "cpu"
        uploads = [buffers.upload_species(*own, device) for own in zip(system.parts, system.sites)]
        self._species = [t for t, _ in uploads]
        self._blocks = [blocks for _, blocks in uploads]
        self.sites = [t.site_of for t in self._species]
        self._model = buffers.upload_model(system, device)
        self._fixed, self._n_floats = buffers.upload_sites(system, device)
        self._phases = Arena(buffers.phase_shapes(self._species), device)
        self._signatures = [self._phases[f"signatures {k}"] for k in range(len(uploads))]
        self._earlier = [self._phases[f"earlier {k}"] for k in range(len(uploads))]
        # Only the forces of several orbitals a molecule need the signatures of the last build.
        self._mixes = any(part.n_orbitals > 1 for part in system.parts)
        self._built_phases = self._phases
        self._tracked = 0
        self._capacity = FIRST_CAPACITY
        self._steps: dict[bool, _Step] = {}
        self._unchecked: deque[_Result] = deque()
        self._last: _Result | None = None
        # The call that the box and the signatures come from, for as long as it can be taken back.
        self._newest: _Result | None = None

    def __reduce__(self) -> tuple:
        return _revive, (self.system, self.box, self.device, self.signatures)

    @property
    def signatures(self) -> Signatures | None:
        return [own.cpu().numpy().copy() for own in self._signatures] if self._tracked else None

    @property
    def earlier(self) -> Signatures | None:
        return [own.cpu().numpy().copy() for own in self._earlier] if self._tracked > 1 else None

    def restore(self, signatures: Signatures | None) -> None:
        self._tracked = int(signatures is not None)
        for result in self._unchecked:
            result.tracked_before = None
        for k, own in enumerate(self._signatures):
            own.copy_(torch.tensor(0 if signatures is None else signatures[k]))

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        before = self._newest
        try:
            yield
        except BaseException:
            if self._newest is not None and self._newest is not before:
                self._take_back(self._newest)
                self._last = None
            raise

    def build(self, positions: ArrayOrTensor, box: Box) -> Callable[[], Sparse]:
        self._check_finished()
        step = self._step(False, len(positions), len(self.system.molecule) * self._capacity)
        result = self._last = self._run(step, False, positions, box)
        if self._mixes:
            self._built_phases = self._phases.clone()

        def finish() -> Sparse:
            arena = self._checked(result)
            names = "energies", "centers", "molecule", "pairs", "shifts", "vectors", "couplings"
            return Sparse._make([*(arena[name] for name in names), arena["lattice"][0]])

        return finish

    def couplings(
        self,
        positions: ArrayOrTensor,
        box: Box,
        pairs: ArrayOrTensor,
        wait: bool = True,
        shifts: ArrayOrTensor | None = None,
    ) -> ArrayOrTensor:
        self._check_finished()
        count = len(pairs)
        step = self._step(True, len(positions), count)
        step.pairs[:count].copy_(torch.as_tensor(pairs))
        if shifts is None:
            step.shifts[:count, 0] = neighbours.NEAREST.value
        else:
            step.shifts[:count].copy_(torch.as_tensor(shifts))
        if count < step.n_listed:
            step.shifts[count:].zero_()
            step.pairs[count:].zero_()
        step.n_listed = count
        result = self._run(step, True, positions, box)
        if wait:
            return self._checked(result)["couplings"][:count].cpu().numpy()
        return result.arena["couplings"][:count]

    def geometry(self) -> tuple[np.ndarray, list[np.ndarray]]:
        centers = self._last_build()["centers"].cpu().numpy()
        return centers, [work.local.cpu().numpy() for work in self._steps[False].work]

    def pairs(self) -> Tensor:
        return self._last_build()["pairs"]

    def solution(self) -> tuple[np.ndarray, np.ndarray, Signatures]:
        arena = self._last_build()
        signatures = [self._built_phases[f"signatures {k}"].cpu().numpy() for k in range(len(self._species))]
        return arena["energies"].cpu().numpy(), arena["couplings"].cpu().numpy(), signatures

    def gradient(self, weights: Weights, diabatic: bool) -> Tensor:
        arena = self._last_build()
        sites, rows = self._views(arena)
        on_records = torch.zeros_like(sites.records)
        on_frame = torch.zeros_like(arena["positions"])
        on_pairs, *on_levels = (
            torch.as_tensor(own, dtype=torch.float64, device=self.device).contiguous()
            for own in (weights.pairs, *weights.levels)
        )
        with self._current():
            grid = (min(PAIR_PROGRAMS, len(on_pairs)),)
            gradients.pull_pairs[grid](
                self._model, sites, rows, on_pairs, on_records, len(on_pairs), num_warps=1
            )
            by_part = zip(self._species, self._steps[False].work, self._blocks, on_levels)
            for k, (t, work, blocks, own) in enumerate(by_part):
                scratch = on_records.new_zeros(len(t.atoms), 3 * t.n + t.n_orbitals * t.size)
                if weights.atoms is not None:
                    scratch[:, : 3 * t.n] = torch.as_tensor(weights.atoms[k]).flatten(1)
                inputs = t, work, sites.starts, on_records, own, scratch, on_frame, bool(diabatic)
                gradients.pull_orbitals[(len(t.atoms),)](
                    *inputs, blocks["N"], blocks["S"], num_warps=_warps(blocks)
                )
        return on_frame

    def _current(self) -> AbstractContextManager:
        return torch.cuda.device(self.device) if self._on_gpu else nullcontext()

    def _last_build(self) -> Arena:
        if self._last is None:
            raise ValueError(
                "a GPU builder that was copied, or that refused a frame, keeps its signs but not its last "
                "frame: call build first"
            )
        return self._checked(self._last)

    def _arena(self, n_atoms: int, n_rows: int) -> Arena:
        n_sites = len(self.system.molecule)
        shapes = buffers.frame_shapes(n_atoms, n_sites, self._n_floats, len(self._phases.buffer), n_rows)
        arena = Arena(shapes, self.device)
        arena["molecule"].copy_(self._fixed[0])
        return arena

    def _step(self, listed: bool, n_atoms: int, n_rows: int) -> _Step:
        step = self._steps.get(listed)
        if step is None or len(step.pairs) < n_rows:
            work = [buffers.make_work(t) for t in self._species] if step is None else step.work
            rows = 1024 * (n_rows * 9 // 8192 + 1) if listed else n_rows
            step = self._steps[listed] = _Step(self._arena(n_atoms, rows), work)
        return step

    def _run(self, step: _Step, listed: bool, positions: ArrayOrTensor, box: Box) -> _Result:
        with self._current():
            step.positions.copy_(torch.as_tensor(positions))
            step.upload(box)
            if step.graph is not None:
                step.graph.replay()
            else:
                self._launch(step, listed)
                if self._on_gpu and self.system.topology is not None:
                    step.graph = torch.cuda.CUDAGraph()
                    capture = torch.cuda.graph(
                        step.graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"
                    )
                    with undisturbed(), capture:
                        self._launch(step, listed)
            status = torch.empty(8, dtype=torch.int64, pin_memory=self._on_gpu).copy_(
                step.status, non_blocking=True
            )
            arena = step.arena.clone()
            ready = torch.cuda.current_stream().record_event() if self._on_gpu else None
        result = self._newest = _Result(arena, status, ready, listed, box, self.box, self._tracked)
        self.box = box
        self._tracked += 1
        self._unchecked.append(result)
        return result

    def _views(self, arena: Arena) -> tuple[buffers.Sites, buffers.Rows]:
        sites = buffers.Sites(*self._fixed, *(arena[name] for name in buffers.Sites._fields[4:]))
        return sites, buffers.Rows(*(arena[name] for name in buffers.Rows._fields))

    def _launch(self, step: _Step, listed: bool) -> None:
        step.arena["phases_before"].copy_(self._phases.buffer)
        lattice = buffers.Lattice(*step.lattice)
        sites = self._views(step.arena)[0]
        neighbours.begin[(1,)](lattice, step.status, num_warps=1)
        for t, *own, blocks in zip(self._species, step.work, self._signatures, self._earlier, self._blocks):
            inputs = t, *own, step.positions, lattice, sites, step.status
            orbitals.find_orbitals[(len(t.atoms),)](*inputs, **blocks, num_warps=_warps(blocks))
        self._launch_pairs(step.arena, listed)

    def _launch_pairs(self, arena: Arena, listed: bool) -> None:
        sites, rows = self._views(arena)
        n = len(sites.radii)
        count = len(rows.pairs)
        status = arena["status"]
        inputs = sites, buffers.Lattice(*arena["lattice"]), rows, status, n
        if listed:
            neighbours.place_pairs[(-(-count // neighbours.BLOCK.value),)](*inputs, count, self.system.cutoff)
        else:
            neighbours.list_neighbours[(n,)](*inputs, count // n, self.system.cutoff)
        grid = (min(PAIR_PROGRAMS, count),)
        pairs.sum_pairs[grid](self._model, sites, rows, status, n, count, not listed, num_warps=1)

    def _check_finished(self) -> None:
        """Raise the faults of earlier calls whose results nobody has read."""
        while self._unchecked:
            result = self._unchecked[0]
            if (
                len(self._unchecked) <= MOST_UNCHECKED
                and result.ready is not None
                and not result.ready.query()
            ):
                return
            if not self._unchecked.popleft().reported:
                self._checked(result)

    def _take_back(self, result: _Result) -> None:
        """Forget a refused call, which is found out late: later calls may have gone on from it."""
        result.reported = True
        previous = None
        for before, after in pairwise([None, *self._unchecked]):
            if after is result:
                previous = before
            elif after is not None and after.box_before is result.box:
                after.box_before = result.box_before
        if self._newest is not result:
            return
        self.box = result.box_before
        if result.tracked_before is not None:
            self._phases.buffer.copy_(result.arena["phases_before"])
            self._tracked = result.tracked_before
        self._newest = None if previous is None or previous.reported else previous

    def _checked(self, result: _Result) -> Arena:
        """Wait for the result. If its rows overflowed, redo them from its orbitals in a larger buffer."""
        if result.ready is not None:
            result.ready.synchronize()
        unsound, most, clash, bad_pair = result.status.tolist()[:4]
        arena = result.arena
        n = len(self.system.molecule)
        result.reported = True
        if bad_pair or unsound or clash:
            self._take_back(result)
        if bad_pair:
            sites = arena["pairs"][bad_pair - 1].tolist()
            raise ValueError(f"pair {bad_pair - 1} is {sites}, and the sites are 0 to {n - 1}")
        if unsound or clash:
            clashing = None if unsound else np.array(divmod(clash - 1, n))
            raise_fault(self.system, arena["positions"], arena["lattice"][0], clashing)
        if result.listed or most * n <= arena.places["pairs"][1][0]:
            return arena
        self._capacity = max(self._capacity, 16 * (most * 5 // 64 + 1))
        result.arena = self._arena(len(arena["positions"]), n * self._capacity)
        shared = arena.places["pairs"][2].start
        result.arena.buffer[:shared] = arena.buffer[:shared]
        with self._current():
            self._launch_pairs(result.arena, False)
        result.status = result.arena["status"].cpu()
        return self._checked(result)


@contextmanager
def undisturbed() -> Iterator[None]:
    """A process captures one graph at a time. A collection in the middle could free another, and spoil it."""
    with _CAPTURING:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def _warps(blocks: dict[str, int]) -> int:
    """One warp needs no barriers, and is the fastest for as long as the matrix fits its registers."""
    return 1 if blocks["S"] <= 64 else 8


def _revive(system: System, box: Box, device: str, signatures: Signatures | None) -> GpuEngine:
    engine = GpuEngine(system, box, device)
    engine.restore(signatures)
    return engine
