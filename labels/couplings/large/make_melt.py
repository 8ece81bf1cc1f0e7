"""Label all the close pairs in clusters of a naphthalene melt, which solves each monomer once for several.

    python labels/couplings/large/make_melt.py frames.extxyz melt.npz

Repeat the command to continue a run that was stopped.
"""

import sys
from itertools import combinations
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms

from ase_orbml.data.pairs import Pair, PairSet
from ase_orbml.labelling.dft.labels import label_pair, solve_monomer
from ase_orbml.labelling.phases import phase_matched
from ase_orbml.structure.molecules import find_topology, whole_molecules
from ase_orbml.structure.periodic import minimum_image

CLUSTERS = 30
MOLECULES = 8
# Å between the centres of mass.
CLOSE = 8.5


def add_cluster(frame: Atoms, centre: int, name: str, labels: PairSet) -> None:
    molecules = whole_molecules(frame, find_topology(frame))
    centres = np.array([molecule.get_center_of_mass() for molecule in molecules])
    arms = minimum_image(centres - centres[centre], frame.cell.array)
    members = np.argsort(np.linalg.norm(arms, axis=1))[:MOLECULES]
    first = len(labels.monomers)
    for k in members:
        labels.monomers.append(solve_monomer(molecules[k].numbers, molecules[k].positions - centres[k]))
    for (a, at_a), (b, at_b) in combinations(enumerate(arms[members], first), 2):
        if np.linalg.norm(at_b - at_a) < CLOSE:
            pose = np.eye(3), at_b - at_a
            label = label_pair(labels.monomers[a], labels.monomers[b], *pose)
            labels.pairs.append(Pair(f"{name}/{a}-{b}", "train", a, b, *pose, label))


def main(frames: list[Atoms], path: Path) -> None:
    labels = PairSet.read(path) if path.exists() else PairSet([], [])
    for k in range(len(labels.monomers) // MOLECULES, CLUSTERS):
        add_cluster(frames[k % len(frames)], 13 * k, f"cluster {k}", labels)
        phase_matched(labels).write(path)


if __name__ == "__main__":
    main(ase.io.read(sys.argv[1], ":"), Path(sys.argv[2]))
