"""Dielectric constants and polarisation energies, and the fast site energies against full solutions.

python benchmarks/polarization.py naphthalene.cif anthracene.cif melt.extxyz
"""

import sys

import numpy as np

from ase_orbml.environment.dipoles import InducedDipoles
from ase_orbml.environment.polarization import WIDTH
from ase_orbml.structure.frames import read_frames
from ase_orbml.structure.periodic import reduced_lattice
from ase_orbml.transport import EmbeddedBuilder

CHECKED_SITES = 20


def built(frame, **options):
    builder = EmbeddedBuilder(frame, **options)
    builder.build(frame)
    return builder


for path in sys.argv[1:]:
    frame = next(read_frames(path))
    holes, electrons = (built(frame, carrier=name, polarization="induced") for name in ("hole", "electron"))
    mean = -(holes.last_shift.mean() + electrons.last_shift.mean()) / 2
    print(f"{path}: dielectric constant {holes.dielectric:.2f}, mean polarisation energy {mean:.3f} eV")
    if holes.topology.n_molecules >= CHECKED_SITES:
        induced = holes.terms["polarization"].full
        lattice = reduced_lattice(frame.cell.array, frame.pbc)
        whole = induced.medium.whole(frame.positions, lattice)
        wide = InducedDipoles(*induced.medium.widened(whole, lattice, WIDTH))
        full = np.array([induced.full_energy(wide, site) for site in range(CHECKED_SITES)])
        errors = induced.energies(whole, lattice)[:CHECKED_SITES] - full
        bare, scaled = (built(frame, polarization=name).last_shift for name in ("none", "scaled"))
        print(f"  disorder: {1e3 * bare.std():.0f} meV bare, {1e3 * holes.last_shift.std():.0f} polarised")
        print(f"  local clouds: off by {1e3 * errors.mean():.0f} ± {1e3 * errors.std():.0f} meV")
        print(f"  full clouds vary by {1e3 * full.std():.0f} meV")
        print(f"  scaled against induced: {1e3 * (scaled - holes.last_shift).std():.0f} meV")
