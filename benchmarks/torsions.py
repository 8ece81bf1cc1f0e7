"""The force field's torsions against the scans of linkages that were left out of their fit.

    python benchmarks/torsions.py [--split train]

Only twists of up to 0.3 eV count, since no film holds others. A barrier is the highest of them.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.interpolate import CubicSpline

from ase_orbml.labelling.scans import ANGLES, force_field_scan, read_scans
from ase_orbml.md import linkages
from ase_orbml.tables import Table

HIGHEST = 0.3
FINE = np.radians(np.arange(181))

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--split", default="test")
split = parser.parse_args().split
scans = read_scans(Path(__file__).parents[1] / "labels/torsions/scans.npz")
scans = [own for own in scans if own.split == split and np.sum(own.dft < HIGHEST) > 2]


def minima(energies, known):
    """In degrees, the lowest first."""
    curve = CubicSpline(ANGLES[known], energies[known], extrapolate=False)(FINE)
    curve = np.pad(np.nan_to_num(curve, nan=np.inf), 1, constant_values=np.inf)
    found = np.flatnonzero((curve[1:-1] < curve[:-2]) & (curve[1:-1] <= curve[2:]))
    return found[curve[found + 1].argsort()]


def errors(scan, energies):
    """Of the lowest minimum in degrees, and of the barrier in meV."""
    known, low = np.isfinite(scan.dft), scan.dft < HIGHEST
    angle = abs(minima(energies, known) - minima(scan.dft, known)[0]).min()
    return angle, 1e3 * abs(energies[low][scan.dft[low].argmax()] - energies[low].min() - scan.dft[low].max())


def row(name, profiles):
    angles, barriers = np.transpose(list(map(errors, scans, profiles)))
    return name, angles.mean(), np.sum(angles <= 10), barriers.mean(), np.sum(barriers <= 25), barriers.max()


def of_the_force_field():
    return [force_field_scan(scan.numbers, scan.geometries)[0] for scan in scans]


rows = [row("fitted", of_the_force_field())]
with patch.object(linkages, "fitted", dict):
    rows.append(row("generic rules", of_the_force_field()))
rows.append(row("GFN2-xTB", [scan.xtb for scan in scans]))
names = "torsions", "minimum, MAE (°)", "within 10°", "barrier, MAE (meV)", "within 25 meV", "worst"
print(Table(f"{len(scans)} linkages of the split {split}, against LC-BLYP", dict(zip(names, zip(*rows)))))
