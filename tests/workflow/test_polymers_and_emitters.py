"""Endless chains and excitation energies, as `orbml screen` gives them."""

import csv
from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from ase_orbml import OrbitalCalculator
from ase_orbml.cli.main import main
from ase_orbml.structure.frames import read_frame

BRACKETED = "Cc1ccc(C)s1 |Sg:n:1,2,3,4,6::ht|"
CARBAZOLYL = "n2c3ccccc3c3ccccc32"
EMITTERS = {
    "4CzIPN": f"N#Cc1c(-{CARBAZOLYL})c(C#N)c(-{CARBAZOLYL})c(-{CARBAZOLYL})c1-{CARBAZOLYL}",
    "DMAC-TRZ": "CC1(C)c2ccccc2N(c2ccc(-c3nc(-c4ccccc4)nc(-c4ccccc4)n3)cc2)c2ccccc21",
    "CBP": f"c1cc(-{CARBAZOLYL})ccc1-c1ccc(-{CARBAZOLYL})cc1",
    "anthracene": "c1ccc2cc3ccccc3cc2c1",
}


@pytest.fixture(scope="module")
def calculator():
    return OrbitalCalculator()


@pytest.fixture
def screened(tmp_path):
    def rows(name, text, *options):
        (tmp_path / name).write_text(text)
        output = tmp_path / "out.csv"
        main(["screen", str(tmp_path / name), "-o", str(output), "--overwrite", *options])
        with output.open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return rows


def test_every_notation_of_polythiophene_gives_the_endless_chain(screened, tmp_path):
    unit = Chem.AddHs(Chem.MolFromSmiles(BRACKETED))
    rdDistGeom.EmbedMolecule(unit, randomSeed=1)
    rows = [
        *screened("a.csv", f'smiles\n"{BRACKETED}"\n*c1ccc(*)s1\n*c1ccc(*)s1 |$star_e;;;;;star_e;$|\n'),
        *screened("a.smi", f"{BRACKETED} polythiophene\n"),
        *screened("b.csv", f"name,smiles\npolythiophene,{BRACKETED}\n", "--conformers", "1"),
        *screened("a.sdf", f"{Chem.MolToMolBlock(unit)}$$$$\n{Chem.MolToV3KMolBlock(unit)}", "--no-relax"),
    ]
    assert len(rows) == 7
    assert len({(row["gap"], row["formula"], row["geometry"]) for row in rows}) == 1
    assert (rows[0]["formula"], rows[0]["geometry"]) == ("(C4H2S)n", "endless chain")
    assert abs(float(rows[0]["gap"]) - 2.1) < float(rows[0]["gap_uncertainty"]) < 0.3
    with pytest.raises(ValueError, match="repeat unit"):
        read_frame(tmp_path / "a.sdf")


@pytest.mark.parametrize(
    "spellings",
    [
        ["*c1cc(C)c(*)s1", "*c1c(C)cc(*)s1", "[*:1]c1cc(C)c(s1)-c1cc(C)c(s1)-c1cc(C)c([*:2])s1"],
        ["*c1ccc(C=C*)cc1", "*=Cc1ccc(C=*)cc1", "*/C=C/c1ccc(/C=C/c2ccc(*)cc2)cc1"],
        ["*c1ccc(/C=C\\*)cc1", "*c1ccc(/C=C\\c2ccc(/C=C\\*)cc2)cc1"],
        ["*c1ccc(s1)-c1ccc(*)c2nsnc12", "*c1ccc(-c2ccc(*)s2)c2nsnc12"],
    ],
)
def test_where_a_unit_is_cut_and_how_often_it_is_written_does_not_matter(calculator, spellings):
    table = calculator.predict_relaxed(spellings)
    for name in ("homo", "lumo", "gap_uncertainty", "triplet"):
        assert np.ptp(table[name]) < 1e-3, name


def test_the_way_that_units_are_joined_matters(calculator):
    head_to_tail, head_to_head = "*c1cc(C)c(*)s1", "*c1cc(C)c(s1)-c1c(C)cc(*)s1"
    trans, cis = "*c1ccc(/C=C/*)cc1", "*c1ccc(/C=C\\*)cc1"
    gaps = calculator.predict_relaxed([head_to_tail, head_to_head, trans, cis])["gap"]
    assert (gaps[1::2] > gaps[::2] + 0.05).all()


def test_oligomers_approach_their_chain(calculator):
    oligomers = ["c1ccc(s1)" * (n - 1) + "c1cccs1" for n in (4, 8, 32)]
    *gaps, endless = calculator.predict_relaxed([*oligomers, "*c1ccc(*)s1"])["gap"]
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[-1] == pytest.approx(endless, abs=0.05)


@pytest.mark.parametrize(
    ("unit", "counts"),
    [("c1c(CC)cc(s1)", (16, 32, 64, 128)), ("c1ccc(s1)c1ccc(c2nsnc12)", (8, 16, 32, 64))],
    ids=["polyalkylthiophene", "donor-acceptor"],
)
def test_a_growing_chain_converges_and_gains_no_confidence(calculator, unit, counts):
    table = calculator.predict_relaxed([*(f"[H]{unit * count}[H]" for count in counts), f"*{unit}*"])
    for name in ("homo", "lumo", "gap", "hole_reorganization", "singlet", "triplet"):
        distances = abs(table[name][:-1] - table[name][-1])
        assert distances[2] < 0.025 and distances[3] < 0.015, name
    widths = table["gap_uncertainty"]
    assert widths[2:].min() > 0.1 and widths[3] == pytest.approx(widths[-1], abs=0.01)


@pytest.mark.parametrize(
    ("smiles", "by_dft", "shape"),
    [("C1Cc2ccc(cc2)CCc2ccc1cc2", 4.96, "cyclophane"), ("c1ccccc1/C=C\\c1ccccc1", 4.77, "cis double bond")],
)
def test_rings_that_press_on_each_other_are_flagged(screened, smiles, by_dft, shape):
    fused, trans = "C1Cc2ccccc2CCc2ccccc12", "c1ccccc1/C=C/c1ccccc1"
    rows = screened("crowded.smi", f"{smiles}\n{fused}\n{trans}\n")
    crowded, *relaxed = sorted(rows, key=lambda row: row["row"])
    assert shape in crowded["caution"] and not any("unfamiliar" in row["caution"] for row in relaxed)
    assert abs(float(crowded["gap"]) - by_dft) < float(crowded["gap_uncertainty"])


@pytest.mark.parametrize(
    ("smiles", "cause"),
    [
        ("*c1cc(*)c(*)s1", "3 wildcard"),
        ("*C=CC=*", "one bond"),
        ("Cc1ccc(C)s1 |Sg:n:1,2,3,4,6:3:ht|", "stated count"),
        ("Cc1ccc(C)s1 |Sg:n:1,2,3,4,6::hh|", "head to tail"),
        ("c1ccccc1CCC |Sg:n:7::ht|", "side chain"),
        ("CC=CC |LN:1:1.3|", "special kind"),
        (f"*C({'C' * 40})*", "shorten the side chains"),
    ],
)
def test_what_is_no_plain_chain_is_refused(calculator, smiles, cause):
    with pytest.raises(ValueError, match=cause):
        calculator.predict_relaxed(smiles)


def test_delayed_fluorescence_emitters_rank_first_by_their_splitting(screened):
    text = "".join(f"{smiles} {name}\n" for name, smiles in EMITTERS.items())
    rows = screened("emitters.smi", text, "--sort", "singlet-triplet", "--triplet-min", "2")
    # The model does not rank the first two.
    assert [row["name"] for row in rows[2:]] == ["CBP", "anthracene"]
    assert [row["status"] for row in rows] == ["passed"] * 3 + ["filtered"]
    splittings = [float(row["singlet_triplet"]) for row in rows]
    assert min(splittings) >= 0
    assert max(splittings[:2]) < min(splittings[2:]) - 0.5
    assert ["singlet_triplet" in row["caution"] for row in rows] == [True, True, False, False]
    for row, splitting in zip(rows, splittings):
        assert float(row["singlet"]) - float(row["triplet"]) == pytest.approx(splitting, abs=0.002)
        assert 0.05 < float(row["triplet_uncertainty"]) < float(row["singlet_uncertainty"])


def test_a_model_without_calibrated_excitations_gives_none():
    stored = Path(__file__).parents[1] / "stored" / "format2" / "conjugation.safetensors"
    table = OrbitalCalculator(model=stored).predict_relaxed("C=CC=CO")
    assert np.isnan([table["singlet"], table["triplet_uncertainty"]]).all()
    assert np.isfinite(table["hole_reorganization"]).all()
