"""Surface hopping against what it must reproduce.

python benchmarks/surface_hopping.py marcus           # a weakly coupled Holstein dimer's rate
python benchmarks/surface_hopping.py chain            # a Holstein ring, doubled and with half the step
python benchmarks/surface_hopping.py exact            # quantum Holstein chains, and the filter's resolution
python benchmarks/surface_hopping.py slowing CRYSTAL  # its lattice with Holstein modes, against Marcus
python benchmarks/surface_hopping.py thermal CRYSTAL  # a hole's energy above its thermal mean, over 1 ps
python benchmarks/surface_hopping.py speed            # a step in a melt, and the error of held surroundings
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from ase import units
from ase.md.verlet import VelocityVerlet
from scipy.special import softmax

from ase_orbml import HamiltonianBuilder
from ase_orbml.md import ForceField, naphthalene_melt
from ase_orbml.md.box import get_positions
from ase_orbml.md.thermal import start_run, whole_crystal
from ase_orbml.structure.frames import read_frame
from ase_orbml.transport import EmbeddedBuilder, SurfaceHopping, marcus_mobility
from ase_orbml.transport.constants import HBAR
from ase_orbml.transport.dynamics import surfaces

sys.path[:0] = [
    str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/dynamics", "tests/mobility")
]
from exact_models import BENDS, EXACT, LATTICE, MODELS, SPACING, STRETCH, band  # noqa: E402
from holstein import KT, Holstein, model_run, ring_mobility  # noqa: E402
from lattices import ring  # noqa: E402
from vibrating import lattice_mobility  # noqa: E402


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
    for sites, step in ((24, 2.0), (48, 2.0), (24, 1.0)):
        print(sites, step, "{:.2f} ± {:.2f}".format(*ring_mobility(sites, step, duration, 20)), flush=True)


def exact(duration=50_000):
    """The chains without Peierls coupling. The stretch and the bends are a molecule's own, and are slowed."""
    print(
        "model, exact, Marcus hopping, and surface hopping at resolutions of 0.02, 0.05 and 0.2 eV (cm²/Vs)"
    )
    for name, (value, _) in json.loads(EXACT.read_text()).items():
        model = MODELS[name]
        if model.dimensions > 1 or model.swing:
            continue
        h = ring(60, model.coupling, spacing=SPACING)
        inner = np.hstack([[[STRETCH], [model.stretch]], band(*BENDS, model.bends)])
        outer = band(*LATTICE, model.lattice)
        hopping = marcus_mobility(h, reorganization_energy=model.stretch + model.bends + model.lattice)
        found = []
        for surfaces.RESOLUTION in (0.02, 0.05, 0.2):
            means, errors = lattice_mobility(h, inner, outer, 6, 5.0, duration)
            found.append(f"{means[0]:.2f} ± {errors[0]:.2f}")
        print(name, value, f"{hopping.along('a'):.2f}", *found, sep=" | ", flush=True)


def slowing(path):
    """The modes' energies and parts of λ are like those of naphthalene's hole."""
    inner, outer = [[0.17, 0.2, 0.065], [0.1, 0.06, 0.016]], [[0.01], [0.089]]
    crystal = whole_crystal(read_frame(path))
    hopping = marcus_mobility(lattice(crystal, 1), reorganization_energy=0.265)
    print("Marcus hopping along x, y, z:", hopping.tensor.diagonal().round(2))
    print("molecules, slowing, step (fs), along x, y, z (cm²/Vs)")
    usual, doubled = (lattice(crystal, (5, 7, layers)) for layers in (4, 8))
    for h, factor, step, duration in (
        (usual, 1, 2.0, 6_000),
        (usual, 6, 5.0, 30_000),
        (usual, 6, 2.5, 30_000),
        (doubled, 6, 5.0, 30_000),
    ):
        found = zip(*lattice_mobility(h, inner, outer, factor, step, duration))
        print(
            len(h.centers), factor, step, *(f"{mean:.2f} ± {error:.2f}" for mean, error in found), flush=True
        )


def lattice(crystal, repeats):
    """The couplings of over 1 meV, between equal sites."""
    atoms = crystal.repeat(repeats)
    h = HamiltonianBuilder(atoms).build(atoms)
    is_strong = abs(h.couplings) > 1e-3
    strong = {name: getattr(h, name)[is_strong] for name in ("pairs", "shifts", "vectors", "couplings")}
    return replace(h, site_energies=0 * h.site_energies, **strong)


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


def speed(steps=60):
    melt = naphthalene_melt(500)

    def run(**options):
        atoms = melt.copy()
        atoms.calc = ForceField()
        md = VelocityVerlet(atoms, units.fs)
        charge = (
            SurfaceHopping(md, EmbeddedBuilder(atoms), temperature=400, seed=0, **options)
            if options
            else None
        )
        md.run(5)
        start = time.perf_counter()
        md.run(steps)
        seconds = time.perf_counter() - start
        return 1e3 * seconds / steps, charge

    plain = run()[0]
    fresh, held = (run(electrostatics_interval=interval) for interval in (0, 5))
    print(f"ms a step: the force field {plain:.1f}, and the carrier adds {fresh[0] - plain:.1f}")
    print(f"with surroundings held for 5 fs it adds {held[0] - plain:.1f}")
    charge = held[1]
    errors = []
    firsts = np.unique(charge.carrier.hamiltonian.molecule, return_index=True)[1]
    for _ in charge.md.irun(steps):
        in_use = charge.builder.term_energies()["electrostatics"][firsts]
        errors.append(in_use - charge.builder.sum_electrostatics(charge.carrier.felt)[0])
    print(f"held site energies are off by {1e3 * np.std(errors, axis=1).mean():.1f} meV rms")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (marcus, chain, exact, slowing, thermal, speed)}
    checks[sys.argv[1]](*sys.argv[2:])
