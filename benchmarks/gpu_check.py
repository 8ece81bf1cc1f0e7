"""On a machine with a GPU: run the GPU's tests, then show where builds, forces and polarons spend their time.

    python benchmarks/gpu_check.py [FRAME...]

The frames are those of gpu_counts.py. `orbml bench --device cuda` gives the timings to quote.
"""

import cProfile
import pstats
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from ase import Atoms
from gpu_counts import frames
from torch.profiler import profile

from ase_orbml import HamiltonianBuilder, HamiltonianOptions
from ase_orbml.md import naphthalene_melt
from ase_orbml.md.thermal import whole_crystal
from ase_orbml.transport.polaron.batch import Batch
from ase_orbml.transport.polaron.nuclei import Nuclei
from ase_orbml.transport.polaron.plan import Schedule, make_plan

CALLS = 20


def show(name: str, frame: Atoms, device: str = "cuda") -> None:
    builder, on_cpu = HamiltonianBuilder(frame, device="cuda"), HamiltonianBuilder(frame)
    positions = torch.tensor(frame.positions, device=device)
    state = torch.full([builder.n_sites], builder.n_sites**-0.5, dtype=torch.float64, device=device)
    couplings = builder.build(positions).numpy().couplings - on_cpu.build(frame).couplings
    forces = builder.forces(state).cpu() - on_cpu.forces(state.cpu())
    print(f"\n{name}: off the CPU's by {abs(couplings).max():.0e} eV and {abs(forces).max():.0e} eV/Å")
    # The first frame may have outgrown the buffers.
    builder.build(positions).numpy()
    with profile() as profiled:
        for _ in range(CALLS):
            builder.build(positions)
            builder.forces(state).cpu()
    print(f"{CALLS} builds with forces:")
    print(profiled.key_averages().table(sort_by="self_device_time_total", row_limit=16))


def show_polarons(count: int = 16) -> None:
    melt = whole_crystal(naphthalene_melt(500))
    plan = make_plan(melt, HamiltonianOptions(electrostatics=True), None, Schedule(0, 0, 5, 6, 0), "cuda")
    batch = Batch(plan, [Nuclei(plan, melt.positions, 400, np.random.default_rng(k)) for k in range(count)])
    batch.step()
    with cProfile.Profile() as profiled:
        for _ in range(CALLS):
            batch.step()
    print(f"\n{CALLS} steps of {count} polarons in 500 naphthalenes:")
    pstats.Stats(profiled).sort_stats("cumtime").print_stats(30)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA GPU")
    tests = Path(__file__).parents[1] / "tests"
    status = subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", "gpu", tests]).returncode
    for named in frames(sys.argv[1:]):
        show(*named)
    show_polarons()
    sys.exit(status)
