import csv
import random
from html.parser import HTMLParser

import ase.io
import numpy as np
import pytest
from ase.build import molecule
from rdkit import Chem
from rdkit.Chem import rdDepictor, rdDistGeom
from samples import NAPHTHALENE, from_smiles

from ase_orbml import OrbitalCalculator
from ase_orbml.cli.main import main
from ase_orbml.md.conformers import lowest_conformer
from ase_orbml.models.orbital.model import SHIPPED
from ase_orbml.screening import run
from ase_orbml.screening.run import screen

GOOD = {"benzene": "c1ccccc1", "quinone": "O=C1C=CC(=O)C=C1", "thiophene": "c1ccsc1", "methanol": "CO"}
BAD = {
    "c1cc": "not valid",
    "CC O": "not valid",
    "c1cccc1": "kekulize",
    "C[O-]": "charge -1",
    "[CH3]": "radical",
    "C.O": "2 separate",
    "C[Hg]C": "Hg",
    "*C": "wildcard",
    "": "no SMILES",
    "C" * 1001: "limit is 1000",
}


def table(folder, rows, name="in.csv"):
    with (folder / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("name", "smiles"), *rows])
    return folder / name


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def many(tmp_path, monkeypatch):
    monkeypatch.setattr(run.Method, "batch_size", 16)
    return table(tmp_path, [(f"m{k}", ["CO", "C=O", "bad", "C=C", "N"][k % 5]) for k in range(40)])


def by_row(records):
    return sorted(records, key=lambda record: int(record["row"]))


def test_ranking_filters_and_reasons(tmp_path):
    source = table(tmp_path, [*GOOD.items(), *((f"bad {text}", text) for text in BAD)])
    expected = OrbitalCalculator(xc="pbe0").predict_relaxed(GOOD.values())
    order = expected["lumo"].argsort()
    limit = round(expected["lumo"][order[2]] + 0.002, 3)
    options = ["--xc", "pbe0", "--lumo-max", str(limit), "--sort", "lumo"]
    assert main(["screen", str(source), "-o", str(tmp_path / "o.csv"), *options]) == 0
    rows = rows_of(tmp_path / "o.csv")
    assert [row["name"] for row in rows[:4]] == [list(GOOD)[k] for k in order]
    assert [row["rank"] for row in rows[:4]] == ["1", "2", "3", ""]
    assert (rows[3]["status"], rows[3]["reason"]) == ("filtered", f"lumo above {limit:g}")
    for name in ("homo", "gap", "lumo_uncertainty", "hole_reorganization", "electron_affinity_uncertainty"):
        assert [float(row[name]) for row in by_row(rows[:4])] == pytest.approx(expected[name], abs=1e-3)
    near = abs(expected["lumo"] - limit) < expected["lumo_uncertainty"]
    assert near.any() and [row["borderline"] == "lumo" for row in by_row(rows[:4])] == near.tolist()
    for row, reason in zip(rows[4:], BAD.values(), strict=True):
        assert row["status"] == "failed" and reason in row["reason"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "o.csv", "o.html"]


def test_conformers_and_models_of_a_geometry_keep_the_force_field_route(tmp_path):
    source = table(tmp_path, [*GOOD.items(), ("long", "C" * 300)])
    relaxed = by_row(screen(source, tmp_path / "relaxed.csv").best)
    for k, options in enumerate([{"conformers": 3}, {"model": SHIPPED}]):
        result = screen(source, tmp_path / f"{k}.csv", **options)
        calc = OrbitalCalculator(model=options.get("model"))
        expected = calc.predict(lowest_conformer(text, 3)[0] for text in GOOD.values())
        rows = by_row(result.best)
        assert [row["gap"] for row in rows] == pytest.approx(expected["gap"], abs=1e-3)
        assert {row["geometry"] for row in rows} == {"MMFF94"}
        assert rows[0]["ionization_energy"] == pytest.approx(relaxed[0]["ionization_energy"], abs=2e-3)
        assert "up to 600 atoms" in result.failed[0]["reason"]


def test_a_geometry_gets_the_levels_of_its_smiles_unless_it_is_to_be_kept(tmp_path):
    stretched = molecule("C4H4S")
    stretched.positions *= 1.04
    stretched.write(source := tmp_path / "in.xyz")
    for name, options in (("relaxed.csv", []), ("given.csv", ["--no-relax"])):
        assert main(["screen", str(source), "-o", str(tmp_path / name), *options]) == 0
    (relaxed,), (given,) = rows_of(tmp_path / "relaxed.csv"), rows_of(tmp_path / "given.csv")
    expected = OrbitalCalculator().predict_relaxed("c1ccsc1")["gap"][0]
    assert (relaxed["geometry"], float(relaxed["gap"])) == ("relaxed", pytest.approx(expected, abs=1e-3))
    assert given["geometry"] == "given" and float(given["gap"]) < expected - 0.2


def test_reorganisation_energies_filter_and_rank(tmp_path):
    rows = {
        "bithiophene": "c1ccsc1-c1cccs1",
        "naphthalene": NAPHTHALENE,
        "anthracene": "c1ccc2cc3ccccc3cc2c1",
    }
    options = ["--hole-reorganization-max", "0.3", "--sort", "ionization-energy"]
    assert main(["screen", str(table(tmp_path, rows.items())), "-o", str(tmp_path / "o.csv"), *options]) == 0
    assert [(row["name"], row["reason"]) for row in rows_of(tmp_path / "o.csv")] == [
        ("anthracene", ""),
        ("naphthalene", ""),
        ("bithiophene", "hole_reorganization above 0.3"),
    ]


def test_the_report_names_its_levels_and_flags_what_the_model_does_not_know(tmp_path):
    source = table(tmp_path, [("familiar", NAPHTHALENE), ("betaine", "[O-]c1ccc(cc1)[n+]1ccccc1")])
    familiar, betaine = by_row(screen(source, tmp_path / "o.csv").best)
    assert not familiar["caution"] and "zwitterionic" in betaine["caution"]
    page = (tmp_path / "o.html").read_text("utf-8")
    diagram = page.partition("Level diagram")[2].partition("</svg>")[0]
    assert "betaine ⚠" in diagram and "familiar</text>" in diagram
    assert "Unfamiliar to the model" in page and "LC-ωHPBE" in page


@pytest.mark.parametrize("hydrogens", [False, True])
def test_a_drawing_that_claims_to_be_3d_is_no_geometry(hydrogens, tmp_path):
    drawing = Chem.MolFromSmiles("c1ccsc1-c1ccccc1")
    drawing = Chem.AddHs(drawing) if hydrogens else drawing
    rdDepictor.Compute2DCoords(drawing)
    planar = Chem.AddHs(Chem.MolFromSmiles(NAPHTHALENE))
    planar.AddConformer(Chem.Conformer(18))
    planar.GetConformer().SetPositions(from_smiles(NAPHTHALENE).positions * [1, 1, 0])
    blocks = [Chem.MolToMolBlock(one).replace("2D", "3D") for one in (drawing, planar)]
    (source := tmp_path / "in.sdf").write_text("$$$$\n".join(blocks))
    assert [row["geometry"] for row in by_row(screen(source, tmp_path / "o.csv", relax=False).best)] == [
        "relaxed",
        "given",
    ]


def test_patterns_and_a_target(tmp_path):
    source, output = table(tmp_path, GOOD.items()), tmp_path / "o.csv"
    low, high = screen(source, output, require=["[R]"], exclude="s").best
    assert [row["reason"] for row in rows_of(output)[2:]] == ["contains s", "lacks [R]"]
    for order in ({"target": high["gap"]}, {"descending": True}):
        best = screen(source, output, require="[R]", exclude="s", overwrite=True, **order).best
        assert [row["name"] for row in best] == [high["name"], low["name"]]


def test_sdf_geometries_are_kept_and_flat_drawings_are_not(tmp_path):
    solid, flat = Chem.AddHs(Chem.MolFromSmiles("CC=O")), Chem.MolFromSmiles("c1ccsc1")
    rdDistGeom.EmbedMolecule(solid, randomSeed=3)
    rdDepictor.Compute2DCoords(flat)
    blocks = [Chem.MolToMolBlock(solid), "damaged\n\n\n", "\n" + Chem.MolToMolBlock(flat) * 2]
    (source := tmp_path / "in.sdf").write_text("$$$$\n".join(blocks), newline="\r\n")
    result = screen(source, tmp_path / "o.csv", relax=False)
    best = by_row(result.best)
    assert [(row["row"], row["geometry"]) for row in best] == [(1, "given"), (3, "relaxed"), (4, "relaxed")]
    atoms = ase.Atoms([atom.GetSymbol() for atom in solid.GetAtoms()], solid.GetConformer().GetPositions())
    assert best[0]["homo"] == pytest.approx(OrbitalCalculator().get_homo_lumo(atoms)[0], abs=2e-3)
    assert [row["row"] for row in result.failed] == [2]


def test_a_damaged_xyz_frame_spoils_no_other(tmp_path):
    ase.io.write(source := tmp_path / "in.xyz", molecule("C6H6", info={"name": 'a "ring"'}))
    water = "O 0 0 0.119\nH 0 0.763 -0.477\nH 0 -0.763 -0.477\n"
    source.write_text(
        f"{source.read_text()}9\nshort\n{water}\n3\n17\n{water}3\ntypo\n{water.replace('O', 'Q')}3\n\n{water}"
    )
    result = screen(source, tmp_path / "o.csv")
    assert [(row["name"], row["smiles"]) for row in by_row(result.best)] == [
        ('a "ring"', "c1ccccc1"),
        ("17", "O"),
        ("", "O"),
    ]
    assert [row["name"] for row in result.failed] == ["short", "typo"]


@pytest.mark.parametrize(("suffix", "end"), [("smi", "\n"), ("sdf", "\n$$$$\n"), ("xyz", "\n")])
def test_mutated_rows_never_stop_the_run(suffix, end, tmp_path):
    graph = Chem.AddHs(Chem.MolFromSmiles("C=O"))
    rdDistGeom.EmbedMolecule(graph, randomSeed=1)
    text = {"smi": "C/C=C/[C@H](O)F", "sdf": Chem.MolToMolBlock(graph), "xyz": Chem.MolToXYZBlock(graph)}[
        suffix
    ]
    rng, rows = random.Random(0), []
    for _ in range(100):
        k = rng.randrange(len(text))
        rows.append(text[:k] + rng.choice(["", *'\n "=-9*H[.é']) + text[k + rng.randrange(3) :])
    (source := tmp_path / f"in.{suffix}").write_text(end.join([*rows, text]), encoding="utf-8")
    result = screen(source, tmp_path / "o.csv", top=1, conformers=1)
    assert result.counts["passed"] > 0 and result.counts["failed"] > 20
    assert all(row["reason"] for row in result.failed)
    assert by_row(rows_of(tmp_path / "o.csv"))[-1]["status"] == "passed"


def test_names_stay_text(tmp_path):
    names = ["=1+1", "@SUM(A1)", '<script>x()</script><img src="y" onerror="z">', "</title></svg>&amp; é"]
    source = table(tmp_path, [*((name, "CO") for name in names), ("-2", "<iframe>")], "<b>.csv")
    screen(source, tmp_path / "o.csv")
    assert [row["name"] for row in rows_of(tmp_path / "o.csv")] == ["'=1+1", "'@SUM(A1)", *names[2:], "'-2"]
    tags, texts, page = [], [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, _: tags.append(tag), texts.append
    page.feed((tmp_path / "o.html").read_text("utf-8"))
    assert not {"script", "img", "iframe", "b"} & set(tags) and {*names, "<iframe>"} <= set(texts)
    assert tags.count("svg") == 1 + len(names)


def test_a_stopped_run_continues_and_redoes_nothing(many, tmp_path, monkeypatch):
    screen(many, whole := tmp_path / "whole.csv")
    score, seen = run.score_batch, []

    def stop_once(method, candidates):
        seen.append(candidates[0].name)
        if len(seen) == 2:
            raise KeyboardInterrupt
        return score(method, candidates)

    monkeypatch.setattr(run, "score_batch", stop_once)
    assert main(command := ["screen", str(many), "-o", str(output := tmp_path / "o.csv")]) == 130
    with pytest.raises(ValueError, match="other input or settings"):
        screen(many, output, xc="pbe0")
    assert not output.exists() and main(command) == 0
    assert seen == ["m0", "m16", "m16", "m32"] and output.read_bytes() == whole.read_bytes()


def test_a_cluster_gives_the_serial_output(many, tmp_path, dask_cluster):
    screen(many, tmp_path / "serial.csv")
    screen(many, tmp_path / "spread.csv", cluster=dask_cluster.scheduler_address)
    for suffix in ("csv", "html"):
        assert (tmp_path / f"serial.{suffix}").read_bytes() == (tmp_path / f"spread.{suffix}").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gap": (3, 2)}, "no gap lies"),
        ({"exclude": ["[["]}, "SMARTS"),
        ({"xc": "hf"}, "hf"),
        ({"relax": True, "conformers": 2}, "not both"),
        ({"relax": True, "model": SHIPPED}, "needs a geometry"),
        ({"report": "in.csv", "overwrite": True}, "also an input"),
        ({"report": "mine.html"}, "--overwrite"),
    ],
)
def test_bad_options_are_refused_before_any_file_is_made(options, message, many, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(ValueError, match=message):
        screen(many, "o.csv", **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "mine.html"]


def test_selenophene_gets_its_own_bond_lengths():
    atoms, _ = lowest_conformer("c1cc[se]c1", 1)
    lengths = np.sort(atoms.get_all_distances()[atoms.numbers == 34][0])[1:3]
    assert lengths == pytest.approx([1.86, 1.86], abs=0.02)
