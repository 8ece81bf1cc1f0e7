"""Surface hopping against what it must reproduce.

python benchmarks/surface_hopping.py marcus           # a weakly coupled Holstein dimer's rate
python benchmarks/surface_hopping.py chain            # a Holstein ring, doubled and with half the step
python benchmarks/surface_hopping.py thermal CRYSTAL  # a hole's energy above its thermal mean, over 1 ps
python benchmarks/surface_hopping.py speed            # a step against the force field's
"""

import sys
import time
from pathlib import Path

import numpy as np
from ase import units
from ase.md.verlet import VelocityVerlet
from scipy.special import softmax

from ase_orbml import HamiltonianBuilder
from ase_orbml.md import ForceField, OPLSCalculator, naphthalene_crystal
from ase_orbml.md.box import get_positions
from ase_orbml.md.thermal import start_run, whole_crystal
from ase_orbml.structure.frames import read_frame
from ase_orbml.transport import SurfaceHopping
from ase_orbml.transport.constants import HBAR

sys.path[:0] = [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/dynamics")]
from holstein import KT, Holstein, model_run, ring_mobility  # noqa: E402


def marcus(reorganization=0.2, step=1.0, events=100):
    print("driving force (eV), coupling (meV), rate over Marcus's")
    for force, coupling in ((0.0, 0.012), (0.1, 0.007), (0.2, 0.006), (0.3, 0.007)):
        expected = coupling**2 / HBAR * np.sqrt(np.pi / (reorganization * KT))
        expected *= np.exp(-((reorganization - force) ** 2) / (4 * reorganization * KT))
        waited = 0.0
        for seed in range(events):
            # The acceptor lies out of reach until the donor has relaxed around the charge.
            model = Holstein(2, coupling, reorganization, offsets=np.array([0.0, 2.0]))
            run = model_run(model, step, seed)
            for _ in range(100):
                next(run)
            while model.offsets[1] > -force:
                model.offsets = np.maximum(model.offsets - [0, 0.8], [0, -force])
                carrier = next(run)
            donor = carrier.felt[0] ** 2 > 0.5
            while donor or -np.diff(carrier.hamiltonian.site_energies)[0] < reorganization + force - 0.03:
                waited += step * donor
                carrier = next(run)
                donor = carrier.felt[0] ** 2 > 0.5
        print(f"{force} {1e3 * coupling:g} {events / waited / expected:.2f} ± {events**-0.5:.0%}", flush=True)


def chain(duration=500_000):
    print("sites, step (fs), mobility (cm²/Vs)")
    for sites, step in ((24, 2.0), (48, 2.0), (96, 2.0), (24, 1.0)):
        print(sites, step, "{:.2f} ± {:.2f}".format(*ring_mobility(sites, step, duration, 20)), flush=True)


def thermal(path, repeats=(6, 5, 2)):
    atoms = whole_crystal(read_frame(path)).repeat(repeats)
    builder = HamiltonianBuilder(atoms)
    context, rotation = start_run(atoms, 300)
    context.getIntegrator().step(500)
    atoms.positions = get_positions(context) @ rotation
    atoms.set_momenta(
        np.random.default_rng(0).normal(size=(len(atoms), 3)) * np.sqrt(KT * atoms.get_masses())[:, None]
    )
    atoms.calc = ForceField()
    md = VelocityVerlet(atoms, units.fs)
    charge = SurfaceHopping(md, builder, seed=0)
    excess, totals = [], []
    for _ in md.irun(1000):
        levels = charge.carrier.surfaces.energies
        excess.append(charge.carrier.energy - softmax(-levels / KT) @ levels)
        totals.append(atoms.get_total_energy())
    print(charge, charge.reorganization(), sep="\n")
    print(f"{charge.hops} hops, {charge.frustrated} frustrated; mean IPR {charge.history['ipr'].mean():.1f}")
    print("meV above the thermal mean, by 200 fs:", (1e3 * np.reshape(excess[1:], (5, -1)).mean(1)).round())
    print("meV of total energy gained, by 200 fs:", 1e3 * np.diff(np.reshape(totals[1:], (5, -1)).mean(1)))


def speed(steps=20):
    for repeats in ((6, 7, 6), (13, 16, 12)):
        atoms = naphthalene_crystal().repeat(repeats)
        atoms.rattle(0.02)
        atoms.calc = OPLSCalculator()
        md = VelocityVerlet(atoms, 0.5 * units.fs)
        seconds = []
        for attach in (False, True):
            if attach:
                SurfaceHopping(md, HamiltonianBuilder(atoms), seed=0)
            md.run(2)
            start = time.perf_counter()
            md.run(steps)
            seconds.append((time.perf_counter() - start) / steps)
        plain, added = seconds[0], seconds[1] - seconds[0]
        print(f"{len(atoms) // 18} molecules: {1e3 * added:.0f} ms on top of {1e3 * plain:.0f}", flush=True)


if __name__ == "__main__":
    {"marcus": marcus, "chain": chain, "thermal": thermal, "speed": speed}[sys.argv[1]](*sys.argv[2:])
