"""The force field's twists between rings."""

from pathlib import Path

import numpy as np
import pytest
from samples import from_smiles, shuffled

from ase_orbml.labelling.scans import dihedrals, force_field_scan, read_scans
from ase_orbml.md import ForceField

SCANS = read_scans(Path(__file__).parents[2] / "labels/torsions/scans.npz")


def worst_error(scan):
    energies = force_field_scan(scan.numbers, scan.geometries)[0]
    low = scan.dft < 0.3
    return abs(energies - energies[low].min() - scan.dft)[low].max()


@pytest.mark.parametrize("number", range(6))
def test_the_commonest_linkages_follow_dft(number):
    assert worst_error(SCANS[number]) < 0.03


def test_linkages_that_were_left_out_follow_dft():
    left_out = [own for own in SCANS if own.split == "test" and np.sum(own.dft < 0.3) > 2]
    assert np.median([worst_error(own) for own in left_out[::5]]) < 0.025


def test_the_order_of_the_atoms_does_not_matter(rng):
    molecule = from_smiles("Cc1ccsc1-c1ncccc1N(c1ccccc1)c1cccc2ccccc12")
    energies = [
        ForceField(platform="Reference").get_potential_energy(own)
        for own in (molecule, shuffled(molecule, rng))
    ]
    assert energies[0] == pytest.approx(energies[1], abs=1e-4)


def test_a_dihedrals_gradient(rng):
    positions, step = rng.standard_normal((2, 4, 3))
    quartet = np.arange(4)[None]
    ahead, behind = (dihedrals(positions + size * step, quartet)[0][0] for size in (1e-6, -1e-6))
    assert np.sum(dihedrals(positions, quartet)[1] * step) == pytest.approx((ahead - behind) / 2e-6, rel=1e-5)
