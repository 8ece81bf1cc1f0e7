"""The shipped conjugation model, through the calls that users make."""

from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem
from samples import NAPHTHALENE, from_smiles, rattled, shuffled

from ase_orbml import OrbitalCalculator
from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.transport import reorganization_energy

ROOT = Path(__file__).parents[2]
LABELS = ROOT / "labels" / "orbitals"
PENTACENE = "c1ccc2cc3cc4cc5ccccc5cc4cc3cc2c1"
C60 = (
    "c12c3c4c5c1c1c6c7c2c2c8c3c3c9c4c4c%10c5c5c1c1c6c6c%11c7c2c2c7c8c3c3c8c9c4c4c9c%10c5c5c1c1c6c6c%11c2c2"
    "c7c3c3c8c4c4c9c5c1c1c6c2c3c41"
)


@pytest.fixture(scope="module")
def calc():
    return OrbitalCalculator()


def numbers_of(table):
    return np.array([column for name, column in table.items() if name != "unfamiliar"])


@pytest.mark.parametrize("smiles", ["N#Cc1ccc(s1)-c1ccc(N)cc1", "O=[N+]([O-])c1ccc[se]1", "C/C=C/c1ccncc1"])
def test_every_spelling_and_geometry_gives_the_same_relaxed_molecule(smiles, calc, rng):
    molecule = Chem.MolFromSmiles(smiles)
    respelt = Chem.MolToRandomSmilesVect(molecule, 3, randomSeed=1, kekuleSmiles=True)
    geometry = shuffled(rattled(from_smiles(smiles), rng), rng)
    values = numbers_of(calc.predict_relaxed([smiles, *respelt, molecule, Chem.AddHs(molecule), geometry]))
    assert np.ptp(values, axis=1).max() < 1e-3


def test_a_molecule_does_not_depend_on_its_batch(calc):
    together = numbers_of(calc.predict_relaxed([PENTACENE, "CO", NAPHTHALENE]))
    assert together[:, 2] == pytest.approx(numbers_of(calc.predict_relaxed(NAPHTHALENE))[:, 0], abs=1e-3)
    assert numbers_of(calc.predict_relaxed([])).size == 0


def test_the_gaps_of_the_acenes_and_of_c60_are_those_of_dft(calc):
    acenes = MoleculeSet.read(LABELS / "reference.npz")
    acenes = acenes.select(np.char.startswith(acenes.columns["id"], "acene/"))
    gaps = np.diff(acenes.labels("b3lyp"))[:, 0]
    assert len(gaps) == 6
    assert calc.predict_relaxed(acenes.columns["smiles"].tolist())["gap"] == pytest.approx(gaps, abs=0.2)
    assert calc.predict_relaxed(C60)["gap"] == pytest.approx([2.75], abs=0.2)


def test_a_cis_double_bond_widens_stilbenes_gap(calc):
    trans, unstated, cis = calc.predict_relaxed(
        [f"c1ccccc1{bond}c1ccccc1" for bond in ("/C=C/", "C=C", "/C=C\\")]
    )["gap"]
    assert unstated == pytest.approx(trans, abs=1e-4) and cis > trans + 0.1


def test_properties_depend_on_neither_the_basis_nor_a_stated_configuration(calc):
    stilbenes = ["c1ccccc1/C=C/c1ccccc1", "c1ccccc1/C=C\\c1ccccc1"]
    tables = [own.predict_relaxed(stilbenes) for own in (calc, OrbitalCalculator(basis="6-31g*"))]
    for name in ("singlet", "hole_reorganization", "electron_affinity_uncertainty"):
        assert np.ptp([table[name] for table in tables]) < 1e-4


def test_levels_follow_thermal_motion(calc):
    data = MoleculeSet.read(LABELS / "reference.npz")
    families = np.array([name.rpartition("/")[0] for name in data.columns["id"]])
    correlations = []
    for family in sorted(set(families) - {"acene"}):
        rows = data.select(families == family)
        table = calc.predict(rows)
        for name, labels in zip(("homo", "lumo"), rows.labels("b3lyp").T):
            correlations.append(np.corrcoef(table[name], labels)[0, 1])
    assert len(correlations) == 10 and np.mean(correlations) > 0.87


def test_twisting_a_chain_opens_its_gap_smoothly(calc):
    atoms = from_smiles("c1ccsc1-c1cccs1")
    near = np.linalg.norm(atoms.positions - atoms.positions[4], axis=1)
    far = np.linalg.norm(atoms.positions - atoms.positions[5], axis=1)
    frames = []
    for angle in range(180, 89, -10):
        atoms.set_dihedral(3, 4, 5, 9, angle, mask=far < near)
        frames.append(atoms.copy())
    steps = np.diff(calc.predict(frames)["gap"])
    assert steps.min() > -0.02 and steps.max() < 0.4 and steps.sum() > 1


@pytest.mark.parametrize(
    ("smiles", "motif"),
    [("[O-]c1ccc(cc1)[n+]1ccccc1", "zwitterionic"), ("C=C=C=C=C=C", "cumulated"), ("O=C=O", "cumulated")],
)
def test_unknown_chemistry_is_never_confident(smiles, motif, calc):
    table = calc.predict_relaxed(smiles)
    assert motif in table["unfamiliar"][0] and table["gap_uncertainty"][0] >= 1.5
    assert calc.predict(from_smiles(smiles))["gap_uncertainty"][0] >= 1.5
    with pytest.warns(UserWarning, match=motif):
        reorganization_energy(smiles)


def test_reorganisation_energies(calc):
    table = calc.predict_relaxed([NAPHTHALENE, PENTACENE, "c1ccsc1-c1cccs1"])
    naphthalene, pentacene, bithiophene = table["hole_reorganization"]
    assert pentacene == pytest.approx(0.095, abs=0.02)
    assert pentacene + 0.05 < naphthalene < bithiophene - 0.1
    assert (table["ionization_energy"] > -table["homo"]).all()
    assert (table["electron_affinity"] < -table["lumo"]).all()
    for carrier in ("hole", "electron"):
        value = reorganization_energy(from_smiles(PENTACENE), carrier=carrier)
        assert value == pytest.approx(table[f"{carrier}_reorganization"][1], abs=1e-4)


@pytest.mark.parametrize(
    ("molecule", "message"),
    [
        ("c1cc", "molecule 1: the SMILES is not valid"),
        ("C[O-]", "charge -1"),
        ("[CH3]", "radical"),
        ("C.O", "2 separate"),
        ("CI", "I"),
        ("[H][H]", "only hydrogen"),
        ("C" * 1001, "limit is 1000"),
        (7, "not int"),
    ],
)
def test_bad_molecules_are_refused_by_their_index(molecule, message, calc):
    with pytest.raises(ValueError, match=message):
        calc.predict_relaxed(["CO", molecule])


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="carrier"):
        reorganization_energy(NAPHTHALENE, carrier="exciton")
    with pytest.raises(ValueError, match="needs a geometry"):
        OrbitalCalculator(model=ROOT / "tests/stored/format1/orbital.safetensors").predict_relaxed("CO")
