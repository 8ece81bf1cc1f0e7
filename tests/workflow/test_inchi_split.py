from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from ase.build import molecule
from rdkit import Chem

from ase_orbml.cli.main import main
from ase_orbml.data.inchi import truncated_inchi
from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.data.split import KEY, overlap_table, split_sets
from ase_orbml.md.conformers import lowest_conformer


def key_of(smiles):
    atoms, _ = lowest_conformer(smiles, 1)
    atoms = atoms[np.random.default_rng(0).permutation(len(atoms))]
    return truncated_inchi(atoms.numbers, atoms.positions)


def keyed(keys, splits=None):
    columns = {KEY: [f"key{k}" for k in keys]} | ({"split": splits} if splits else {})
    return MoleculeSet.from_atoms([molecule("H2")] * len(keys), columns)


@pytest.mark.parametrize(
    "smiles",
    ["CC(=O)C#CC(=O)C#N", "O=[N+]([O-])c1ccsc1", "C[C@H]([NH3+])C([O-])=O", "c1ccc2nsnc2c1", "C1C2CC12"],
)
def test_the_geometry_gives_the_first_layers_of_the_standard_inchi(smiles):
    assert key_of(smiles) == "/".join(Chem.MolToInchi(Chem.MolFromSmiles(smiles)).split("/")[:3])


def test_tautomers_and_stereoisomers_share_a_key_and_other_isomers_do_not():
    assert key_of("O=c1cccc[nH]1") == key_of("Oc1ccccn1") != key_of("Oc1cccnc1")
    assert key_of("F/C=C/F") == key_of("F/C=C\\F") != key_of("FC(F)=C")
    assert key_of("C") == "InChI=1S/CH4"


def test_each_set_gets_its_shares_and_a_key_has_one_split_everywhere():
    sets = split_sets({"a": keyed([*range(200), 0, 0]), "b": keyed(range(150, 450))})
    splits = [dict(zip(data.columns[KEY], data.columns["split"])) for data in sets.values()]
    assert Counter(splits[0].values()) == {"test": 36, "valid": 18, "train": 146}
    assert Counter(splits[1].values()) == {"test": 54, "valid": 27, "train": 219}
    assert all(splits[0][f"key{k}"] == splits[1][f"key{k}"] for k in range(150, 200))
    assert len(set(sets["a"].columns["split"][[0, 200, 201]])) == 1
    table = overlap_table(sets)
    assert (table["a"].tolist(), table["b"].tolist()) == ([200, 50], [50, 300])


def test_contest_sets_hold_in_any_order_and_test_beats_valid():
    contest = keyed([0, 1, 1, 2], ["test", "valid", "test", "valid"])
    sets = split_sets({"first": keyed(range(100)), "contest": contest})
    assert sets["contest"].columns["split"].tolist() == ["test", "test", "test", "valid"]
    assert sets["first"].columns["split"][:3].tolist() == ["test", "test", "valid"]
    assert Counter(sets["first"].columns["split"])["test"] == 18


def test_earlier_assignments_stand():
    old = split_sets({"old": keyed(range(100))})
    new = split_sets({"new": keyed(range(150), ["test"] * 150)}, earlier=old, seed=5)["new"]
    assert new.columns["split"][:100].tolist() == old["old"].columns["split"].tolist()


def test_the_command_writes_copies_and_prints_overlaps(tmp_path, capsys):
    names = ["CH4", "H2O", "NH3", "C2H4", "C6H6", "CH3OH"]
    data = MoleculeSet.from_atoms(map(molecule, names), {"id": names}, basis="def2-svp")
    data.write(tmp_path / "a.npz")
    replace(data, positions=-data.positions).select(np.arange(4)).write(tmp_path / "b.npz")
    command = ["split", str(tmp_path / "a.npz"), str(tmp_path / "b.npz"), "-o"]
    assert main([*command, str(tmp_path / "out")]) == 0
    assert ["a", "6", "4"] in [line.split() for line in capsys.readouterr().out.splitlines()]
    a, b = (MoleculeSet.read(tmp_path / "out" / name) for name in ("a.npz", "b.npz"))
    assert a.columns["split"][:4].tolist() == b.columns["split"].tolist() and a.basis == "def2-svp"
    assert main([*command, str(tmp_path), "--overwrite"]) == 1
    assert "also an input" in capsys.readouterr().err
