"""How well ForceField keeps crystals over 6 ps at 300 K and 1 bar.

    python benchmarks/crystal_stability.py *.cif

The three cell lengths move, and the angles stay. Changes are means over the last half of the run.
"""

import sys

import numpy as np
import openmm

from ase_orbml.md.box import NM, get_positions, plain, reduced_box
from ase_orbml.md.force_field import WIDTH
from ase_orbml.md.thermal import TIME_STEP, start_run, whole_crystal
from ase_orbml.structure.frames import read_frame
from ase_orbml.structure.molecules import frame_bonds
from ase_orbml.structure.periodic import connect

DURATION, SAMPLES, TEMPERATURE = 6000, 40, 300.0

print("crystal, change of a, b and c in %, mean shift of a heavy atom in the cell in Å")
for path in sys.argv[1:]:
    crystal = whole_crystal(read_frame(path))
    repeats = np.ceil(1.05 * WIDTH / reduced_box(crystal.cell.array)[0].diagonal()).astype(int)
    atoms = crystal.repeat(repeats.tolist())
    barostat = openmm.MonteCarloAnisotropicBarostat((1.0, 1.0, 1.0), TEMPERATURE, True, True, True, 5)
    barostat.setRandomNumberSeed(1)
    context, rotation = start_run(atoms, TEMPERATURE, barostat)
    box, start = reduced_box(atoms.cell.array)[0], atoms.positions @ rotation.T
    molecule = connect(atoms.positions, frame_bonds(atoms))[0]
    stretches, moves = [], []
    for _ in range(SAMPLES):
        context.getIntegrator().step(round(DURATION / TIME_STEP / SAMPLES))
        stretch = (
            np.diagonal(plain(context.getState().getPeriodicBoxVectors(asNumpy=True))) * NM / box.diagonal()
        )
        moved = get_positions(context) / stretch - start
        # The barostat wraps molecules into the cell.
        moved -= np.rint((moved - moved[0])[molecule] @ np.linalg.inv(box)) @ box
        stretches.append(stretch)
        moves.append(moved - moved.mean(0))
    cell = crystal.cell.array @ rotation.T * np.mean(stretches[SAMPLES // 2 :], 0)
    change = 100 * (np.linalg.norm(cell, axis=1) / crystal.cell.lengths() - 1)
    shift = np.linalg.norm(np.mean(moves[SAMPLES // 2 :], 0)[atoms.numbers > 1], axis=1).mean()
    print(path.rpartition("/")[2], *(f"{value:+.1f}" for value in change), f"{shift:.2f}", flush=True)
