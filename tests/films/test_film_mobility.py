"""From a film to its report."""

import json
from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from samples import NAPHTHALENE, from_smiles

from ase_orbml import OrbitalCalculator
from ase_orbml.cli.main import main
from ase_orbml.environment.ewald import CoulombSum
from ase_orbml.environment.medium import Medium
from ase_orbml.environment.potential import inner_potential, unit_potentials
from ase_orbml.md import amorphous_film, naphthalene_crystal, naphthalene_melt
from ase_orbml.structure.molecules import find_topology
from ase_orbml.transport import EmbeddedBuilder, charge_mobility
from ase_orbml.transport.mobility.film.levels import has_levels

BENZOQUINONE, PHENYLENEDIAMINE = "O=C1C=CC(=O)C=C1", "CN(C)c1ccc(cc1)N(C)C"


def test_the_command_gives_one_mobility_the_levels_and_a_report(short_runs, small_lattices, tmp_path, capsys):
    film, result, report = (tmp_path / name for name in ("film.extxyz", "film.json", "film.html"))
    naphthalene_melt(48, density=1.1).write(film)
    assert main(["mobility", str(film), "-o", str(result), "--report", str(report)]) == 0
    printed, found = capsys.readouterr().out, json.loads(result.read_text())
    assert "c*" not in printed and "in the bulk" in printed and "ionisation energy" in printed
    assert (found["recommended"], found["frames"]) == ("golden-rule hopping", 6)
    assert found["tensors"][found["recommended"]] == pytest.approx(found["bulk_mobility"] * np.eye(3))
    low, high = found["interval"]
    assert 0 < low <= found["bulk_mobility"] / found["error_factor"] < found["bulk_mobility"] < high
    assert min(found["outer_reorganization_energy"], found["fast_disorder"], found["frozen_disorder"]) > 0.02

    gas = OrbitalCalculator().predict_relaxed([NAPHTHALENE])
    assert 0.8 < gas["ionization_energy"][0] - found["ionization_energy"] < 1.9
    assert 0.8 < found["electron_affinity"] - gas["electron_affinity"][0] < 1.9
    scan = np.reshape(found["scan"]["mean mobility (cm²/Vs)"], (3, 4))
    assert (
        scan[1, 0] == found["bulk_mobility"] and (np.diff(scan, axis=0) > 0).all() and scan[1, 3] > scan[1, 0]
    )
    page = report.read_text("utf-8")
    assert page.count("<img") == 4 and "golden rule" in page and "photoemission" in page


def test_a_blend_names_its_traps(small_lattices):
    blend = [NAPHTHALENE, BENZOQUINONE, PHENYLENEDIAMINE]
    film = amorphous_film(blend, mole_fractions=[40, 5, 5], count=50, cooling_time=1.5, threads=1)
    result = charge_mobility(film, static=True)
    traps = result.facts()["traps"]
    assert "C10H16N2 traps holes" in traps and "C6H4O2 traps electrons" in traps and traps.count("traps") == 2
    species = {own["formula"]: own for own in result.summary()["film"]["species"]}
    assert result.ionization_energy == species["C10H16N2"]["hole"]["onset"]
    assert result.electron_affinity == species["C6H4O2"]["electron"]["onset"]
    assert 0.8 < species["C10H16N2"]["hole"]["depth"] < 2.2


def test_a_film_that_cannot_be_moved_is_frozen_and_says_so(small_lattices):
    film = naphthalene_crystal().repeat((2, 3, 3))
    film.rattle(0.04)
    result = charge_mobility(film, electrostatics=False)
    assert result.frames == 1 and "cannot be moved: its cell is under" in " ".join(result.reasons)
    assert result.bulk_mobility > 0 and result.ionization_energy is None


@pytest.mark.parametrize(("smiles", "expected"), [("c1ccsc1-c1cccs1", False), ("c1ccsc1Cc1cccs1", True)])
def test_the_units_of_a_conjugated_chain_have_no_levels_of_their_own(smiles, expected):
    frame = Atoms(from_smiles(smiles), cell=[14] * 3, pbc=True)
    builder = EmbeddedBuilder(frame, cut="c1ccsc1", vibrations=False)
    assert builder.n_sites == 2 and has_levels(frame, builder) == expected


def test_a_carrier_density_needs_a_film_and_its_unit():
    with pytest.raises(ValueError, match="needs a film"):
        charge_mobility(naphthalene_crystal(), carrier_density=1e17)
    with pytest.raises(ValueError, match="per cm³"):
        charge_mobility(naphthalene_crystal(), carrier_density=1e-3)


def test_the_inner_potential_turns_an_ewald_sum_into_that_of_a_grain_in_vacuum():
    """Methane has neither a dipole nor a quadrupole, so the grain's shape does not matter."""
    cell = Atoms(molecule("CH4"), cell=[4.2] * 3, pbc=True)
    medium = Medium.of(cell, find_topology(cell), [-0.6, *[0.15] * 4])
    medium = replace(medium, polarizabilities=np.full(5, 1e-6))
    coulomb = CoulombSum(medium.pieces, skin=0)
    coulomb.move(cell.positions, cell.cell.array)
    shifts = (np.array(list(np.ndindex(9, 9, 9))) - 4) * 4.2
    others = (cell.positions + shifts[shifts.any(1), None]).reshape(-1, 3)
    in_a_grain = unit_potentials(others, cell.positions) @ np.resize(medium.charges, len(others))
    inner = inner_potential(medium, cell)
    assert inner < -0.2 and coulomb.potential(medium.charges) + inner == pytest.approx(in_a_grain, abs=0.01)
