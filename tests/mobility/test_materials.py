"""From frames to a mobility, with the defaults."""

from functools import partial

import numpy as np
import pytest
from ase import Atoms
from samples import NAPHTHALENE, THIOPHENE, from_smiles, moved
from test_superexchange import mixed_stack

from ase_orbml import progress
from ase_orbml.analysis import write_report
from ase_orbml.md import naphthalene_crystal, naphthalene_melt, thermal
from ase_orbml.transport import charge_mobility
from ase_orbml.transport.mobility import material
from ase_orbml.transport.mobility.kubo import KUBO

ANTHRACENE, PHENANTHRENE = "c1ccc2cc3ccccc3cc2c1", "c1ccc2c(c1)ccc1ccccc12"


def stack(molecules, spacing=3.9):
    frame = Atoms(cell=[0, 0, spacing * len(molecules)], pbc=[False, False, True])
    for k, atoms in enumerate(molecules):
        frame += moved(atoms, (0.7 * (k % 2), 0.3 * (k % 2), spacing * k))
    return frame


@pytest.fixture
def short_dynamics(monkeypatch):
    monkeypatch.setattr(material, "MOST_ATOMS", 0)
    monkeypatch.setattr(thermal, "WARMING_FRAMES", 8)
    monkeypatch.setattr(thermal, "FRAMES", 16)


def test_a_large_cell_gets_dynamics_that_resume(small_samples, short_dynamics, tmp_path, monkeypatch):
    positions, calls = thermal.get_positions, []

    def stop_once(context):
        calls.append(None)
        if len(calls) == 10:
            raise KeyboardInterrupt
        return positions(context)

    monkeypatch.setattr(thermal, "get_positions", stop_once)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        charge_mobility(naphthalene_crystal(), checkpoint=tmp_path / "progress")
    result = charge_mobility(naphthalene_crystal(), checkpoint=tmp_path / "progress")
    assert len(calls) == 25 and not list(tmp_path.iterdir())
    assert (result.recommended, result.holds, result.frames) == (KUBO, True, 16)
    assert 0.5 < result.mobility.along("b") < 4.5 and result.mobility.along("b") > result.mobility.along("a")
    assert result.reorganization_energies == [("C10H8", pytest.approx(0.168, abs=0.02))]
    assert (
        result.fast_disorder > 2 * result.frozen_disorder and 0.02 < result.outer_reorganization_energy < 0.15
    )
    assert 0 < result.relative_error < 0.2 and "force-field dynamics" in result.source

    write_report(result, tmp_path / "report.html", title="<b>")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("<img") == 5 and "<b>" not in page and KUBO in page


def test_strong_couplings_keep_the_theory_and_slow_down_when_warm(small_samples):
    strong = partial(charge_mobility, naphthalene_crystal(), scale=2.0, electrostatics=False)
    result = strong(temperatures=[300, 600])
    assert (result.recommended, result.holds) == (KUBO, True) and result.scan["valid"].all()
    assert result.mobility.along("b") > result.mobility.along("c*") > 0.05
    room, hot = result.scan["highest"]
    assert room == result.directions["highest"] > 1.3 * hot
    assert hot == pytest.approx(strong(temperature=600).directions["highest"], rel=1e-3)
    assert not strong(theory="marcus").holds


def test_a_deeply_trapped_carrier_hops(small_samples):
    options = {"electrostatics": False, "outer_reorganization_energy": 1.0}
    result = charge_mobility(naphthalene_crystal(), **options)
    assert (result.recommended, result.holds) == ("golden-rule hopping", True)


def test_a_co_crystal_conducts_through_its_guests(small_samples):
    result = charge_mobility(mixed_stack(), material="crystal", electrostatics=False)
    assert result.recommended == KUBO and "superexchange" in " ".join(result.reasons)
    assert result.directions["highest"] > 0.01 and len(result.split) == 2


def test_strong_couplings_without_motion_get_no_theory():
    result = charge_mobility(naphthalene_crystal(), scale=3.0, static=True)
    assert not result.holds and repr(result).startswith("theory: NO THEORY APPLIES")


def test_an_isomer_is_a_trap():
    pure, mixed = (
        charge_mobility(
            stack([from_smiles(PHENANTHRENE)] * 3 + [from_smiles(last)]), reorganization_energy=0.2
        )
        for last in (PHENANTHRENE, ANTHRACENE)
    )
    assert mixed.mobility.along("c") < 1e-3 * pure.mobility.along("c")


def test_a_conformer_is_a_trap_and_a_stretched_bond_is_not():
    flat = from_smiles("c1ccsc1-c1cccs1")
    far = flat.get_distances(5, range(16)) < flat.get_distances(4, range(16))
    flat.set_dihedral(3, 4, 5, 9, 180, mask=far)
    twisted, stretched = flat.copy(), flat.copy()
    twisted.set_dihedral(3, 4, 5, 9, 120, mask=far)
    stretched.set_distance(4, 5, 1.55, mask=far.tolist(), fix=0)

    def disorder(other, **options):
        return charge_mobility(stack([flat, other], 5.5), electrostatics=False, **options).frozen_disorder

    assert disorder(twisted) > 0.1
    assert disorder(stretched) < 0.01 < 0.04 < disorder(stretched, vibrations=True)


def test_an_insulating_link_carries_nothing():
    linked = from_smiles("c1ccc2ccccc2c1" + "C" * 12 + "c1cccc2ccccc12")
    for k in range(9, 20):
        far = np.isin(np.arange(len(linked)), _beyond(linked, k + 2))
        linked.set_dihedral(k, k + 1, k + 2, k + 3, 180, mask=far)
    ends = linked.positions[:10].mean(0), linked.positions[22:32].mean(0)
    along = ends[1] - ends[0]
    # Each end touches the next molecule's other end, so only the link is missing from a path.
    normal = np.linalg.svd(linked.positions[:10] - ends[0])[2][2]
    linked.cell, linked.pbc = [along + 7 * normal, [0, 0, 0], [0, 0, 0]], [True, False, False]
    result = charge_mobility(linked)
    assert len(result.given.site_energies) == 2 and abs(result.given.couplings).max() > 1e-5
    assert result.mobility.mean == 0 and "disconnected" in result.reasons[0]


def _beyond(atoms, first):
    """The chain's atoms from `first` on, with their hydrogens."""
    heavy = np.flatnonzero(atoms.numbers > 1)
    return np.flatnonzero(atoms.get_all_distances()[:, heavy].argmin(1) >= first)


def test_a_static_film_is_used_as_it_is_with_its_error_bars_and_a_scan(small_lattices):
    result = charge_mobility(naphthalene_melt(40), static=True, fields=[0, 1e6], temperatures=[300, 400])
    assert (result.frames, result.is_crystal, result.outer_reorganization_energy) == (1, False, 0)
    assert 0.08 < result.frozen_disorder < 0.25 and result.relative_error > 0.3
    assert result.finite_size_factor > 1
    cold, driven, warm, _ = result.scan["mean mobility (cm²/Vs)"]
    assert cold == pytest.approx(result.mobility.mean) and min(driven, warm) > 1.5 * cold


def test_a_blend_has_a_reorganisation_energy_for_each_species():
    frame = stack([from_smiles(NAPHTHALENE), from_smiles(THIOPHENE)])
    found = dict(charge_mobility(frame, reorganization_energy={"C10H8": 0.15}).reorganization_energies)
    assert found["C10H8"] == 0.15 and found["C4H4S"] > 0.3
    with pytest.raises(ValueError, match="names 'C6H6'"):
        charge_mobility(frame, reorganization_energy={"C6H6": 0.15})
