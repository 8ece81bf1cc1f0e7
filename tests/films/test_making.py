"""From molecules to a film."""

import ase.io
import numpy as np
import pytest
from samples import NAPHTHALENE, THIOPHENE, from_smiles

from ase_orbml import progress
from ase_orbml.cli.main import main
from ase_orbml.md import amorphous_film, naphthalene_crystal
from ase_orbml.md.box import plain
from ase_orbml.md.film import quench
from ase_orbml.md.film.gas import dilute_gas
from ase_orbml.md.film.ingredients import Ingredient, counts_of
from ase_orbml.structure.molecules import find_topology, frame_bonds
from ase_orbml.structure.periodic import close_pairs

OCTYLBENZENE = "CCCCCCCCc1ccccc1"
QUICK = {"cooling_time": 1.5, "threads": 1}


def threaded_rings(film):
    """A bond through a ring has an end within 0.8 Å of its centre, where no other atom comes."""
    bonds = frame_bonds(film).both_ways()
    carbons = np.flatnonzero((film.numbers == 6) & (np.bincount(bonds.i) == 3))
    centres = film.positions[carbons].reshape(-1, 6, 3).mean(1)
    near = close_pairs(np.vstack([film.positions, centres]), film.cell.array, 1.2)
    return np.count_nonzero(np.maximum(near.i, near.j) >= len(film))


def test_the_command_makes_a_dense_film_of_whole_unthreaded_molecules(tmp_path, capsys):
    path = tmp_path / "film.extxyz"
    options = ["--molecules", "28", "--cooling-time", "6", "--threads", "1"]
    assert main(["film", OCTYLBENZENE, "-o", str(path), *options]) == 0
    film = ase.io.read(path)
    assert list(tmp_path.iterdir()) == [path] and "28 molecules" in capsys.readouterr().out
    assert [(own.species.formula, len(own.atoms)) for own in find_topology(film).groups] == [("C14H22", 28)]
    assert 0.72 < film.info["density"] < 0.95 and film.pbc.all()
    bonds = frame_bonds(film)
    assert film.positions[bonds.j] - film.positions[bonds.i] == pytest.approx(bonds.vectors, abs=1e-6)
    assert threaded_rings(film) == 0


def test_a_seed_gives_the_same_film_and_a_stopped_run_goes_on(tmp_path, monkeypatch):
    first, again = (amorphous_film(NAPHTHALENE, count=48, seed=1, **QUICK) for _ in range(2))
    assert (first.positions == again.positions).all()

    advance, stages = quench._advance, []

    def stop_once(context, stride):
        stages.append(stride.stage)
        if len(stages) == 45:
            raise KeyboardInterrupt
        advance(context, stride)

    monkeypatch.setattr(quench, "_advance", stop_once)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_SAVES", 0)
    options = {"count": 48, "checkpoint": tmp_path / "progress", **QUICK}
    with pytest.raises(KeyboardInterrupt):
        amorphous_film(NAPHTHALENE, **options)
    resumed = amorphous_film(NAPHTHALENE, **options)
    assert set(stages[44:46]) == {"cooling"} and stages.count("pressing") == 33
    assert resumed.info["density"] == pytest.approx(first.info["density"], rel=0.2)
    assert (first.positions != resumed.positions).all() and not list(tmp_path.iterdir())


def test_a_blow_up_is_taken_back_and_the_run_goes_on_with_shorter_steps(monkeypatch):
    advance, steps = quench._advance, []

    def kick_once(context, stride):
        steps.append(plain(context.getIntegrator().getStepSize()))
        if len(steps) == 40:
            context.setVelocitiesToTemperature(1e7)
        advance(context, stride)

    monkeypatch.setattr(quench, "_advance", kick_once)
    film = amorphous_film(NAPHTHALENE, count=48, **QUICK)
    assert steps[40] == pytest.approx(0.9 * steps[39]) and find_topology(film).n_molecules == 48
    assert len(steps) == len(quench.schedule(film, 300, QUICK["cooling_time"])) + 6


def test_no_two_molecules_of_the_gas_touch(rng):
    molecules = [from_smiles("C" * 30)] * 5 + [from_smiles(THIOPHENE)] * 40
    gas = dilute_gas(molecules, rng)
    molecule = np.repeat(range(45), [len(own) for own in molecules])
    near = close_pairs(gas.positions, gas.cell.array, 2.7)
    assert (molecule[near.i] == molecule[near.j]).all()


def test_blends_by_weight_or_by_mole_and_a_dopant_grows_the_film():
    blend = [Ingredient.of(own) for own in (NAPHTHALENE, "c1ccc2cc3cc4ccccc4cc3cc2c1")]
    assert counts_of(blend, None, [3, 1], 100).tolist() == [75, 25]
    assert counts_of(blend, [128.2, 228.3], None, 100).tolist() == [50, 50]
    assert counts_of(blend, None, [99, 1], None).tolist() == [792, 8]
    assert counts_of(blend[:1], None, None, None).tolist() == [556]


def test_files_and_crystals_give_their_molecules_and_a_smiles_both_mirror_images(tmp_path):
    naphthalene_crystal().write(tmp_path / "crystal.cif")
    assert [len(own) for own in Ingredient.of(str(tmp_path / "crystal.cif")).conformers] == [18, 18]
    assert [len(Ingredient.of(own).conformers) for own in ("CCC(C)c1ccccc1", "CC[C@H](C)c1ccccc1")] == [2, 1]


@pytest.mark.parametrize(
    ("molecules", "options", "message"),
    [
        ("missing.xyz", {}, "no file, and as a SMILES"),
        ("*c1ccc(*)s1", {}, "oligomer"),
        ("c1ccccc1I", {}, "I"),
        ("C[N+](C)(C)C", {}, "charge"),
        ([], {}, "needs a molecule"),
        ([NAPHTHALENE, THIOPHENE], {}, "by weight"),
        ([NAPHTHALENE, THIOPHENE], {"mole_fractions": [1, 0]}, "positive fraction"),
        ([NAPHTHALENE, THIOPHENE], {"mole_fractions": [999, 1], "count": 100}, "1000 or more"),
        (NAPHTHALENE, {"count": 10}, "47 molecules or more"),
        (NAPHTHALENE, {"count": 10**7}, "1,000,000 atoms"),
        (NAPHTHALENE, {"temperature": -1}, "temperature"),
    ],
)
def test_bad_input_is_named(molecules, options, message):
    with pytest.raises(ValueError, match=message):
        amorphous_film(molecules, **options)
