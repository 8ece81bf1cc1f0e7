"""A material has one mobility, however it is stored, padded or turned."""

import json
from functools import partial

import numpy as np
import pytest
from ase import Atoms
from ase.io import write
from lattices import box, ring
from samples import rattled, rotated, with_cell_basis, wrapped
from scipy.spatial.transform import Rotation

from ase_orbml.cli.main import main
from ase_orbml.hamiltonian.trajectory import write_hamiltonians
from ase_orbml.md import naphthalene_crystal, naphthalene_melt
from ase_orbml.transport import EmbeddedBuilder, charge_mobility, marcus_mobility
from ase_orbml.transport.mobility import localization, material
from ase_orbml.transport.mobility.kubo import KUBO
from ase_orbml.transport.mobility.rates import Rates

still = partial(charge_mobility, static=True, electrostatics=False)


@pytest.fixture
def no_run(monkeypatch):
    monkeypatch.setattr(material, "HarmonicCrystal", lambda *_: pytest.fail("the thermal motion has started"))


def test_naphthalenes_mobility_with_every_default():
    """This pins the whole route, and changes with the models."""
    result = charge_mobility(naphthalene_crystal())
    found = [result.mobility.along(axis) for axis in ("a", "b", "c*")]
    assert found == pytest.approx([0.7, 1.9, 0.93], rel=0.2)
    assert result.recommended == KUBO and "harmonic phonons" in result.source
    assert result.outer_reorganization_energy == pytest.approx(0.084, rel=0.2)
    assert 1 < result.error_factor <= result.interval_factor < 1.5
    assert result.interval[0] < result.directions["highest"] < result.interval[1]
    assert (result.pairs["σ (meV)"][:3] > 3).all()
    assert json.loads(json.dumps(result.summary()))["split"] == result.split


def test_a_rerun_is_the_same_and_another_seed_lies_within_the_error_bar(small_samples):
    first, again, other = (
        charge_mobility(naphthalene_crystal(), electrostatics=False, seed=seed) for seed in (0, 0, 1)
    )
    assert again.mobility.tensor == pytest.approx(first.mobility.tensor, abs=1e-4)
    assert 0 < abs(np.log(other.mobility.mean / first.mobility.mean)) < np.log(first.error_factor)


def test_a_supercell_rounded_as_in_a_gro_file_gives_what_its_cell_gives(small_samples, tmp_path):
    write(tmp_path / "crystal.gro", wrapped(naphthalene_crystal().repeat((3, 4, 3))))
    cell, supercell = (
        charge_mobility(source, electrostatics=False)
        for source in (naphthalene_crystal(), tmp_path / "crystal.gro")
    )
    assert supercell.is_crystal and supercell.source == cell.source
    assert abs(np.log(supercell.mobility.along("b") / cell.mobility.along("b"))) < np.log(cell.error_factor)
    assert abs(supercell.pairs["vector (a b c)"][0]).tolist() == [0, 0.25, 0]


def test_disorder_of_place_or_of_orientation_makes_a_film_unless_one_says_otherwise(small_lattices, rng):
    supercell = naphthalene_crystal().repeat((3, 3, 2))
    turned = supercell.copy()
    for molecule in turned.positions.reshape(-1, 18, 3):
        centre = molecule.mean(0)
        molecule[:] = Rotation.from_rotvec(rng.normal(0, 0.05, 3)).apply(molecule - centre) + centre
    for film in (turned, rattled(supercell, rng, 0.03), naphthalene_melt(40)):
        assert not still(film).is_crystal
    assert still(turned, material="crystal").is_crystal
    as_film = charge_mobility(supercell, material="film", electrostatics=False)
    assert (as_film.is_crystal, as_film.frames) == (False, 1)


def test_a_monolayer_does_not_feel_its_vacuum(small_samples):
    found = []
    for height in (20, 30, 0):
        layer = naphthalene_crystal()
        layer.cell[2], layer.pbc = (0.1 * height, 0, height), (True, True, height > 0)
        found.append(charge_mobility(wrapped(layer)))
    for own in found:
        assert own.recommended == KUBO and own.mobility.along("b") > 0.2
        assert own.mobility.tensor == pytest.approx(found[-1].mobility.tensor, abs=0.005)
    assert "open there" in found[0].reasons[-1]


@pytest.mark.parametrize("offsets", [[0.0, 0.3], {"C10H8": 0.3}])
def test_a_hamiltonian_file_keeps_its_offsets(offsets, small_samples, tmp_path, rng):
    frames = [rattled(naphthalene_crystal(), rng, 0.005) for _ in range(2)]
    write_hamiltonians(frames, tmp_path / "h.h5", partial(EmbeddedBuilder, offsets=offsets))
    plain, expected = charge_mobility(frames), charge_mobility(frames, offsets=offsets)
    found = charge_mobility(tmp_path / "h.h5")
    assert found.options == expected.options
    assert found.mobility.tensor == pytest.approx(expected.mobility.tensor, abs=1e-6)
    assert (found.given.site_energies - plain.given.site_energies)[1] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("written", "asked"),
    [
        ("--carrier electron", "--carrier hole"),
        ("--scale 2", "--scale 1"),
        ("--orbitals 2", "--orbitals auto"),
        ("--cutoff 5", "--cutoff 7.5"),
        ("--bonded omit", "--bonded couple"),
    ],
)
def test_an_option_at_its_default_cannot_change_a_file_either(written, asked, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    naphthalene_crystal().write("crystal.extxyz")
    assert main(["hamiltonian", "crystal.extxyz", "-o", "h.h5", *written.split()]) == 0
    command = ["mobility", "h.h5", "--static", "--no-electrostatics"]
    assert main([*command, *asked.split()]) == 1
    assert f"{asked.split()[0]} cannot change" in capsys.readouterr().err
    assert main([*command, *written.split()]) == 0


def test_the_mobility_in_a_strong_field_turns_with_the_crystal(rng):
    crystal = naphthalene_crystal()
    others = rotated(crystal, rng), with_cell_basis(crystal, [(1, 1, 0), (0, 1, 0), (1, 0, 1)])
    first, turned, rebased = (
        marcus_mobility(still(frame).given, reorganization_energy=0.18, field=5e6)
        for frame in (crystal, *others)
    )
    assert [turned.mean, rebased.mean] == pytest.approx([first.mean] * 2, rel=5e-3)
    assert turned.along("b") == pytest.approx(first.along("b"), rel=1e-3)
    assert np.linalg.eigvalsh(turned.tensor) == pytest.approx(np.linalg.eigvalsh(first.tensor), rel=1e-3)


def test_the_mean_in_a_field_is_that_over_all_directions():
    """A chain's drift follows from its one rate, at the part of the field that lies along it."""
    force, spacing = 0.05, 6.0
    cosines = (np.arange(2000) + 0.5) / 2000
    rates = Rates(np.full(2000, 0.02), np.full(2000, 0.2), 0, 300, False)
    drops = force * spacing * cosines
    drifts = 0.1 * spacing * (rates.climbing(-drops) - rates.climbing(drops)) * cosines / force
    found = marcus_mobility(box((spacing, 9, 9), (0.02, 0, 0)), reorganization_energy=0.2, field=5e6)
    assert found.mean == pytest.approx(drifts.mean(), rel=0.005)
    assert found.along("a") == pytest.approx(drifts[-1], rel=0.005)
    assert found.along((1, 3**0.5, 0)) == pytest.approx(drifts[1000], rel=0.005)
    assert found.table()["mobility (cm²/Vs)"][[0, -1]] == pytest.approx([found.along("a"), found.mean])
    assert marcus_mobility(ring(4, (0.1, 0.0)), reorganization_energy=0.2, field=5e6).along("a") == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperatures": [0, 300]}, "temperature must lie between 1 and 5000 K, not at 0"),
        ({"temperatures": [300, 6000]}, "not at 6000"),
        ({"fields": [-1]}, "field must lie between"),
        ({"outer_reorganization_energy": 80}, "outer reorganization energy must lie"),
        ({"reorganization_energy": {"C6H6": 0.2}}, "names 'C6H6'"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"material": "glass"}, "crystal, film"),
    ],
)
def test_bad_conditions_are_refused_before_the_dynamics(options, message, no_run):
    with pytest.raises(ValueError, match=message):
        charge_mobility(naphthalene_crystal(), electrostatics=False, **options)


def test_a_cell_too_large_to_diagonalise_is_not_patched(monkeypatch, rng):
    frames = [rattled(naphthalene_crystal().repeat((2, 2, 1)), rng, 0.03) for _ in range(8)]
    strong = partial(charge_mobility, frames, scale=3.0, electrostatics=False, fluctuation_time=10.0)
    assert "patched together from 8 frames" in " ".join(strong(theory="localization").mobility.notes)
    monkeypatch.setattr(localization, "MOST_SITES", 7)
    with pytest.raises(ValueError, match="takes up to 7 sites, not 8"):
        strong(theory="localization")
    result = strong()
    assert list(result.theories) == ["golden-rule hopping"] and not result.holds
    assert "cannot be run: polaron Kubo theory takes up to 7 sites" in " ".join(result.reasons)


def test_a_given_parameter_selects_no_theory():
    crystal = naphthalene_crystal()
    assert still(crystal, fluctuation_time=100.0).recommended == "Marcus hopping"
    result = still(crystal, scale=3.0, reorganization_energy=0.1)
    assert "Kubo theory needs disorder that moves" in " ".join(result.reasons)


@pytest.mark.parametrize("molecules", [1, 2])
def test_a_cluster_in_a_box_is_no_crystal(molecules, no_run):
    cluster = Atoms(naphthalene_crystal()[: 18 * molecules], cell=[30, 30, 30], pbc=True)
    assert charge_mobility(cluster, electrostatics=False).mobility.mean == 0
