from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from rdkit import Chem
from samples import NAPHTHALENE, from_smiles, moved, polythiophene, rattled, rotated, shuffled, wrapped

from ase_orbml.cli.main import main
from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.environment import electrostatic_potential
from ase_orbml.environment.charges import derived_charges
from ase_orbml.environment.ewald import COULOMB
from ase_orbml.models.charges.graph import build_graph
from ase_orbml.models.charges.model import ChargeModel, shipped_model
from ase_orbml.structure.molecules import frame_bonds
from ase_orbml.training.charges.fit import ChargeSource, train
from ase_orbml.training.orbital.recipe import Recipe

LABELS = Path(__file__).parents[2] / "labels"
DEBYE = 4.8032
PUSH_PULL = "CN(C)c1ccc(cc1)-c1ccc(s1)C=C(C#N)C#N"
RECIPE = """
[network]
width = 32
layers = 2
[schedule]
steps = 60
batch_atoms = 60
learning_rate = 3e-2
[[source]]
file = "small.npz"
[[source]]
file = "few.npz"
auxiliary = true
"""


def charges(atoms, model=None):
    return (model or shipped_model()).charges(atoms.numbers, frame_bonds(atoms))


def relative_errors(data, model=None):
    errors = []
    for atoms, samples in zip(
        data, np.split(data.atom_columns["potential"].astype(float), data.starts[1:-1])
    ):
        points, volts = np.split(samples.reshape(-1, 4), [3], axis=1)
        found = COULOMB / np.linalg.norm(points[:, None] - atoms.positions, axis=2) @ charges(atoms, model)
        errors.append(np.linalg.norm(found - volts[:, 0]) / np.linalg.norm(volts))
    return np.array(errors)


def test_the_potential_of_held_out_molecules_is_dfts():
    data = MoleculeSet.read(LABELS / "orbitals" / "devices.npz").split("test")
    assert relative_errors(data.select(np.arange(0, len(data), 3))).mean() < 0.26


@pytest.mark.parametrize(
    ("smiles", "measured"),
    [("O", 1.85), ("CO", 1.7), ("CC#N", 3.9), ("ClC(Cl)Cl", 1.04), ("CS(C)=O", 4.0), ("Clc1ccccc1", 1.7)],
)
def test_solvents_have_their_dipoles(smiles, measured):
    atoms = from_smiles(smiles)
    assert DEBYE * np.linalg.norm(charges(atoms) @ atoms.positions) == pytest.approx(measured, abs=0.55)


@pytest.mark.parametrize("smiles", [NAPHTHALENE, PUSH_PULL, "FC(F)(F)S(=O)(=O)c1ccccc1", "C1CC1"])
def test_charges_add_up_to_zero_and_are_equal_on_equivalent_atoms(smiles, rng):
    atoms = rattled(from_smiles(smiles), rng)
    found = charges(atoms)
    assert found.sum() == 0 and abs(found).max() > 0.01
    ranks = np.array(Chem.CanonicalRankAtoms(Chem.AddHs(Chem.MolFromSmiles(smiles)), breakTies=False))
    assert all(np.ptp(found[ranks == rank]) == 0 for rank in ranks)
    order = rng.permutation(len(atoms))
    assert charges(rattled(rotated(atoms, rng), rng)[order]) == pytest.approx(found[order], abs=1e-9)


def test_a_molecule_has_the_same_charges_in_any_company():
    parts = [from_smiles(smiles) for smiles in (PUSH_PULL, "O", NAPHTHALENE, PUSH_PULL)]
    parts += [polythiophene(7), molecule("H2"), Atoms("Ar"), Atoms("X")]
    frame = sum((moved(part, (0, 0, 9 * k)) for k, part in enumerate(parts)), Atoms())
    alone = [*map(charges, parts[:-3]), np.zeros(4)]
    assert charges(frame) == pytest.approx(np.concatenate(alone), abs=1e-9)


def test_sharing_nodes_changes_no_charge_and_copies_add_none():
    chain, model = polythiophene(12), shipped_model()
    shared, apart = (build_graph(chain.numbers, frame_bonds(chain), reach) for reach in (model.reach, 40))
    assert len(shared.numbers) < len(apart.numbers)
    assert model.transfers(shared) == pytest.approx(model.transfers(apart), abs=1e-9)
    twice = chain + moved(chain, (0, 0, 9))
    assert len(build_graph(twice.numbers, frame_bonds(twice), model.reach).numbers) == len(shared.numbers)


@pytest.mark.parametrize("rings", [2, 6])
def test_an_endless_chain_in_any_cell_has_the_charges_of_a_long_ones_middle(rings):
    middle = charges(polythiophene(13))[42:49]
    assert charges(wrapped(polythiophene(rings, endless=True))) == pytest.approx(
        np.tile(middle, rings), abs=1e-9
    )


def test_each_piece_of_a_cut_molecule_is_neutral():
    atoms = from_smiles(PUSH_PULL)
    bonds, side = frame_bonds(atoms), atoms.positions[:, 0] > 0
    assert abs(charges(atoms)[side].sum()) > 0.01
    assert derived_charges(atoms.numbers, bonds, side[bonds.i] == side[bonds.j])[side].sum() == 0


@pytest.mark.parametrize(
    ("smiles", "heavier"), [("Brc1ccccc1", 53), ("c1cc[se]c1", 52), ("C[Ge](C)(C)C", 50), ("CP(C)C", 33)]
)
def test_the_element_above_stands_in_for_a_heavy_one(smiles, heavier):
    atoms = from_smiles(smiles)
    swapped = np.where(atoms.numbers > 10, heavier, atoms.numbers)
    assert np.array_equal(derived_charges(swapped, frame_bonds(atoms)), charges(atoms))


def test_rare_valences_are_known():
    assert {"C1", "N4", "O3", "B4", "P2", "P5", "S3", "S6", "Se1", "Se3", "Se4"} <= set(shipped_model().kinds)


def test_the_potential_is_that_of_the_charges_wherever_the_molecule_is(rng):
    atoms, points = from_smiles(PUSH_PULL), 12 + rng.normal(size=(5, 3))
    expected = COULOMB / np.linalg.norm(points[:, None] - atoms.positions, axis=2) @ charges(atoms)
    assert electrostatic_potential(shuffled(atoms, rng), points.tolist()) == pytest.approx(expected)
    boxed = wrapped(Atoms(atoms, cell=[30, 20, 20], pbc=True))
    shift = boxed.positions[0] - atoms.positions[0]
    assert electrostatic_potential(boxed, points + shift) == pytest.approx(expected)
    assert electrostatic_potential(atoms, np.empty((0, 3))).shape == (0,)


@pytest.mark.parametrize(
    ("atoms", "points", "cause"),
    [
        (molecule("H2O"), [0, 0, 5], r"shape \(n, 3\)"),
        (molecule("H2O"), [[0, 0, np.nan]], "finite"),
        (molecule("H2O"), molecule("H2O").positions, "lies on an atom"),
        (molecule("CH3"), [[0, 0, 5]], "open-shell"),
        (molecule("H2O") + moved(molecule("H2O"), (5, 0, 0)), [[0, 0, 5]], "2 separate"),
        (molecule("AlCl3"), [[0, 0, 5]], "no charge is known for atom 0, of the type Al3"),
    ],
)
def test_bad_molecules_and_points_are_refused(atoms, points, cause):
    with pytest.raises(ValueError, match=cause):
        electrostatic_potential(atoms, points)


def test_the_command_trains_a_model(tmp_path):
    MoleculeSet.read(LABELS / "charges" / "varied.npz").select(np.arange(20)).write(tmp_path / "few.npz")
    (recipe := tmp_path / "recipe.toml").write_text(RECIPE)
    path = tmp_path / "mine.safetensors"
    assert main(["train", "charges", str(recipe), "--folder", str(LABELS / "charges"), "-o", str(path)]) == 0
    valid = MoleculeSet.read(LABELS / "charges" / "small.npz").split("valid")
    assert np.median(relative_errors(valid, ChargeModel.read(path))) < 0.6


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (ChargeSource(file="varied.npz"), "lacks the per-atom column 'potential'"),
        (ChargeSource(file="varied.npz", auxiliary=True), "nothing to train on"),
    ],
)
def test_a_recipe_without_potentials_is_refused(source, cause):
    with pytest.raises(ValueError, match=cause):
        train(Recipe(sources=[source], folders=[LABELS / "charges"]))
