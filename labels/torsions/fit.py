"""Fit the shipped torsions to the training rows of scans.npz. It takes two minutes on one core.

python labels/torsions/fit.py

The target is LC-BLYP. GFN2-xTB's scans teach it too, with a second set of factors for the difference.
"""

from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy.linalg import solve
from scipy.sparse import csr_matrix, hstack, vstack

from ase_orbml.labelling.scans import dihedrals, force_field_scan, read_scans
from ase_orbml.md import linkages
from ase_orbml.md.chemistry import Chemistry
from ase_orbml.models.conjugation.lengths import relaxed_lengths
from ase_orbml.models.file import ModelFile
from ase_orbml.structure.molecules import frame_bonds

# eV: the energy above a scan's minimum at which a point counts half.
HALVED = 0.15
# Chosen by cross-validation on the training rows. A larger scale lets the factors be larger.
RIDGE, XTB_SCALE, STRETCH_SCALE = 3.0, 0.7, 3.0
PERIOD_SCALES = np.array([1, 1, 0.3, 0.5])


def cosines(numbers, geometries):
    """By trait, the (angles, periodicities) sums of its dihedrals' cosines."""
    bonds = frame_bonds(Atoms(numbers, geometries[len(geometries) // 2]))
    shares = relaxed_lengths(numbers, bonds.ends) / covalent_radii[numbers[bonds.ends]].sum(1)
    sums = defaultdict(float)
    for quartet, traits in linkages.linkage_traits(Chemistry(numbers, bonds), shares):
        angles = [dihedrals(positions, np.array([quartet]))[0][0] for positions in geometries]
        for trait, size in traits.items():
            sums[trait] += size * np.cos(np.outer(angles, linkages.PERIODICITIES))
    return sums


def compared(scan):
    """The force field's energies without any fitted torsion, and their `cosines`."""
    with patch.object(linkages, "fitted", dict):
        energies, geometries = force_field_scan(scan.numbers, scan.geometries)
    return energies, cosines(scan.numbers, geometries)


def rows_of(labels, bare, sums, places):
    """Weighted, and without the mean, since a scan's zero is arbitrary."""
    is_known = np.isfinite(labels)
    labels = np.nan_to_num(labels)
    weights = is_known / (1 + (labels / HALVED) ** 2)
    matrix = np.zeros((len(labels), len(places), len(linkages.PERIODICITIES)))
    for trait, own in sums.items():
        matrix[:, places[trait]] = own
    table = np.column_stack([matrix.reshape(len(labels), -1), labels - bare])
    table = weights[:, None] * (table - np.average(table, 0, weights**2))
    return csr_matrix(table[:, :-1]), table[:, -1]


def fit(scans, comparisons):
    traits = sorted({trait for _, sums in comparisons for trait in sums})
    places = {trait: place for place, trait in enumerate(traits)}
    scales = np.outer([STRETCH_SCALE if own == "stretch" else 1 for own in traits], PERIOD_SCALES).ravel()
    blocks, targets = [], []
    for scan, (bare, sums) in zip(scans, comparisons):
        for labels, difference in ((scan.dft, 0), (scan.xtb, XTB_SCALE)):
            if np.isfinite(labels).any():
                matrix, target = rows_of(labels, bare, sums, places)
                blocks.append(hstack([matrix.multiply(scales), difference * matrix.multiply(scales)]))
                targets.append(target)
    matrix = vstack(blocks).tocsr()
    kernel = (matrix @ matrix.T).toarray() + RIDGE * np.eye(matrix.shape[0])
    factors = matrix.T @ solve(kernel, np.concatenate(targets), assume_a="pos")
    return traits, (factors[: len(scales)] * scales).reshape(len(traits), -1)


def ship(traits, factors):
    meta = {"traits": traits, "level": "LC-BLYP (0.26/bohr)/DZ* at GFN2-xTB geometries"}
    ModelFile(linkages.KIND, meta, {"factors": np.float32(factors)}).write(linkages.SHIPPED)


if __name__ == "__main__":
    training = [scan for scan in read_scans(Path(__file__).with_name("scans.npz")) if scan.split == "train"]
    ship(*fit(training, [compared(scan) for scan in training]))
