"""What only the Triton engine has to do: on a GPU, or else in Triton's interpreter.

The interpreter is slow, so the molecules are tiny.
"""

import gc

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import molecule
from reference_path import assert_same
from samples import moved

from ase_orbml import CouplingCalculator, HamiltonianBuilder

tl = pytest.importorskip("triton.language")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def test_a_full_buffer_grows_before_it_is_read_even_after_later_steps(monkeypatch):
    monkeypatch.setattr("ase_orbml.kernels.gpu.engine.FIRST_CAPACITY", 1)
    frame = molecule("H2O", cell=[3.2, 3.7, 9], pbc=True)
    options = dict(cutoff=3.5, normalize_hydrogens=True)
    builder, on_cpu = (
        HamiltonianBuilder(frame, device="cuda", **options),
        HamiltonianBuilder(frame, **options),
    )
    cells = [frame.cell * factor for factor in (1.0, 1.04)]
    results = [
        builder.build(torch.tensor(frame.positions, device=DEVICE), cell=torch.tensor(c, device=DEVICE))
        for c in cells
    ]
    for h, cell in zip(results, cells):
        assert h.couplings.device.type == DEVICE
        assert_same(h, on_cpu.build(frame.positions, cell=cell))
    assert len(results[0].numpy().pairs) > 1
    np.testing.assert_allclose(builder.forces([1.0]), on_cpu.forces([1.0]), atol=1e-4)


@pytest.mark.filterwarnings("ignore::ase_orbml.models.coupling.model.UnfamiliarMoleculeWarning")
def test_matrices_too_large_for_registers_give_the_same(monkeypatch):
    if DEVICE == "cuda":
        a = molecule("C60")
    else:
        a = molecule("H2O")
        monkeypatch.setattr("ase_orbml.kernels.gpu.eigen.LARGEST_IN_REGISTERS", tl.constexpr(0))
        monkeypatch.setattr("ase_orbml.kernels.gpu.eigen.TILE", tl.constexpr(128))
    b = moved(a, [np.ptp(a.positions[:, 0]) + 3, 0.5, 0.3])
    value, expected = (CouplingCalculator(device=device).get_coupling(a, b) for device in ("cuda", "cpu"))
    assert abs(expected) > 0.005 and value == pytest.approx(expected, abs=1e-5)


def test_a_broken_frame_raises_when_it_is_read_or_at_the_next_call():
    frame = Atoms("OH2", [(0, 0, 0), (0.96, 0, 0), (-0.24, 0.93, 0)])
    builder, broken = (
        HamiltonianBuilder(frame, device="cuda"),
        torch.tensor(frame.positions * 3, device=DEVICE),
    )
    h = builder.build(broken)
    with pytest.raises(ValueError, match="molecule 0.*is broken"):
        h.to_dense()
    builder.build(broken)
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    with pytest.raises(ValueError, match="molecule 0.*is broken"):
        builder.build(frame)


@pytest.mark.parametrize("read", [[], [0, 1], [1, 0]])
def test_bad_cells_are_forgotten_in_whatever_order_they_are_found_out(read, monkeypatch):
    frame = molecule("H2", cell=[9, 9, 9], pbc=True)
    builder = HamiltonianBuilder(frame, device="cuda")
    positions = torch.tensor(frame.positions, device=DEVICE)
    with monkeypatch.context() as busy:
        busy.setattr("ase_orbml.kernels.gpu.engine.GpuEngine._check_finished", lambda engine: None)
        results = [builder.build(3 * positions, cell=[length] * 3) for length in (7, 8)]
    for k in read:
        with pytest.raises(ValueError, match="broken"):
            results[k].to_dense()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    for _ in range(2 - len(read)):
        with pytest.raises(ValueError, match="broken"):
            builder.build(positions)
    np.testing.assert_array_equal(builder.build(positions).numpy().cell, frame.cell)


def test_a_capture_keeps_out_other_captures_and_the_garbage_collector():
    from ase_orbml.kernels.gpu.engine import _CAPTURING, undisturbed

    with pytest.raises(KeyError), undisturbed():
        assert _CAPTURING.locked() and not gc.isenabled()
        raise KeyError
    assert gc.isenabled() and not _CAPTURING.locked()
