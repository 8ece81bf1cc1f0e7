import csv
import json
from pathlib import Path

import pytest
from ase.io import write
from samples import from_smiles, moved, rattled

from ase_orbml.analysis import rank_crystals, ranking
from ase_orbml.cli.main import main
from ase_orbml.md import naphthalene_crystal
from ase_orbml.transport import charge_mobility

QUICK = {"static": True, "electrostatics": False}
WORDS = ["--static", "--no-electrostatics"]


def stretched(factor):
    """The molecules stay as they are, and move apart."""
    crystal = naphthalene_crystal()
    crystal.positions[18:] += (factor - 1) * (crystal.positions[18:].mean(0) - crystal.positions[:18].mean(0))
    crystal.cell *= factor
    return crystal


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("crystals").mkdir()
    stretched(1.1).write("crystals/loose.cif")
    stretched(1).write("crystals/tight.extxyz")
    Path("crystals/broken.cif").write_text("data_x\n_cell_length_a 5\n")
    Path("crystals/about.md").write_text("Three crystals")
    return tmp_path


def read_rows(path="ranked.csv"):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_files_and_folders_are_ranked_for_both_carriers(folder, capsys):
    from_smiles("c1ccsc1").write("lone.xyz")
    inputs = ["lone.xyz", "crystals", "crystals/loose.cif", "lost.cif"]
    assert main(["mobility", *inputs, *WORDS, "--carrier", "both", "--workers", "1", "-o", "ranked.csv"]) == 0
    rows = read_rows()
    assert [(row["rank"], row["name"], row["carrier"]) for row in rows[:4]] == [
        (rank, name, carrier)
        for carrier in ("hole", "electron")
        for rank, name in (("1", "tight"), ("2", "loose"))
    ]
    alone = charge_mobility("crystals/loose.cif", carrier="electron", **QUICK)
    assert float(rows[3]["mobility"]) == pytest.approx(alone.directions["highest"], rel=1e-3)
    assert float(rows[3]["low"]) < float(rows[3]["mobility"]) < float(rows[3]["high"])
    reasons = {row["name"]: row["reason"] for row in rows if row["status"] == "failed"}
    assert len(rows) == 10 and list(reasons) == ["lone", "broken", "lost"]
    assert (
        "periodic" in reasons["lone"]
        and "cannot read" in reasons["broken"]
        and "not exist" in reasons["lost"]
    )
    page = Path("ranked.html").read_text("utf-8")
    assert page.count("<circle") == 8 and "Marcus rates" in page and "orbml mobility lone.xyz" in page
    printed = capsys.readouterr()
    assert "4 ranked, 6 failed" in printed.out and printed.err.count("lost.cif") == 1
    assert sorted(path.name for path in folder.iterdir()) == [
        "crystals",
        "lone.xyz",
        "ranked.csv",
        "ranked.html",
    ]


def test_a_stopped_ranking_repeats_only_what_is_new_or_changed(folder, monkeypatch):
    calls = []

    def counted(source, **options):
        calls.append(source)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return charge_mobility(source, **options)

    counted.__wrapped__ = charge_mobility
    monkeypatch.setattr(ranking, "charge_mobility", counted)
    stretched(1.05).write("crystals/usual.cif")
    with pytest.raises(KeyboardInterrupt):
        rank_crystals("crystals", "ranked.csv", **QUICK)
    stretched(1.03).write("crystals/loose.cif")
    resumed = rank_crystals("crystals", "ranked.csv", **QUICK)
    assert len(calls) == 5 and not Path("ranked.csv.progress").exists()
    assert [row["name"] for row in resumed.rows] == ["tight", "loose", "usual", "broken"]
    assert resumed.rows == rank_crystals("crystals", **QUICK).rows


def test_a_cluster_gives_the_same_rows(folder, dask_cluster):
    shared = rank_crystals("crystals", cluster=dask_cluster.scheduler_address, **QUICK)
    assert repr(shared) == repr(rank_crystals("crystals", **QUICK)) and shared.counts["ranked"] == 2


def test_blocks_are_crystals_and_frames_are_a_trajectory(folder, rng):
    blocks = [Path("crystals", name).read_text() for name in ("broken.cif", "loose.cif")]
    Path("two.cif").write_text("".join(blocks) + blocks[1].replace("data_image0", "data_again"))
    write("md.extxyz", [rattled(stretched(1.1), rng, 0.01) for _ in range(2)])
    assert main(["hamiltonian", "md.extxyz", "-o", "h.h5"]) == 0
    rows = rank_crystals(["two.cif", "md.extxyz", "h.h5"], theory="marcus", temperatures=[250], **QUICK).rows
    found = {row["name"]: row for row in rows}
    assert found["two: image0"]["mobility_250K"] == found["two: again"]["mobility_250K"] > 0
    assert found["md"]["disorder_from"] == "the given frames"
    assert found["h"]["mobility"] == pytest.approx(found["md"]["mobility"], rel=1e-3)


def test_a_crystal_for_which_no_theory_holds_gets_no_rank_and_no_bar(folder):
    rows = rank_crystals("crystals", "ranked.csv", scale=1.8, **QUICK).rows
    assert [(row["rank"], row["status"]) for row in rows] == [
        (1, "ranked"),
        (None, "unranked"),
        (None, "failed"),
    ]
    assert "does not apply" in rows[1]["reason"]
    assert Path("ranked.html").read_text("utf-8").count("<circle") == 2


def test_each_carrier_of_a_co_crystal_gets_its_own_species_and_superexchange(folder):
    stack = from_smiles("c1ccc2ccccc2c1") + moved(from_smiles("O=C1C=CC(=O)C=C1"), (0.6, 1.2, 3.4))
    stack.cell, stack.pbc = [[10, 0, 0], [0, 8.5, 0], [1.2, 2.4, 6.8]], True
    stack.write("mixed.extxyz")
    hole, electron = rank_crystals("mixed.extxyz", "ranked.csv", carrier="both", **QUICK).rows
    assert (hole["formula"], electron["formula"]) == ("C10H8 + C6H4O2", "C6H4O2 + C10H8")
    # DFT gives the hole's triad 0.018 eV.
    assert 0.009 < hole["coupling"] < 0.027 and hole["coupling"] != electron["coupling"]
    assert "superexchange" in Path("ranked.html").read_text("utf-8").split("<h2>References")[0]


def test_files_of_one_name_are_told_apart_by_their_folders(folder):
    names = [row["name"] for row in rank_crystals(["a/POSCAR", "b/POSCAR", "c.cif"]).rows]
    assert names == [str(Path("a/POSCAR")), str(Path("b/POSCAR")), "c"]


def test_names_and_reasons_stay_text(folder):
    stretched(1).write("=1+1 <b>.cif")
    Path("@<i>.cif").write_text("not a crystal")
    rank_crystals(["=1+1 <b>.cif", "@<i>.cif"], "ranked.csv", command="<u>", **QUICK)
    assert [(row["name"], row["file"][0]) for row in read_rows()] == [("'=1+1 <b>", "'"), ("'@<i>", "'")]
    page = Path("ranked.html").read_text("utf-8")
    assert "&lt;b&gt;" in page and not any(tag in page for tag in ("<b>", "<i>", "<u>"))


def test_one_crystals_json_and_report_can_be_cited(folder):
    words = [
        "mobility",
        "crystals/loose.cif",
        *WORDS,
        "--seed",
        "7",
        "-o",
        "out.json",
        "--report",
        "out.html",
    ]
    assert main(words) == 0
    found = json.loads(Path("out.json").read_text())
    assert found["command"] == " ".join(["orbml", *words]) and found["seed"] == 7
    assert all(f"[{k + 1}]" in found["methods"] for k in range(len(found["references"])))
    assert "LC-BLYP" in found["methods"] and "Thole" not in found["methods"] and "[@" not in found["methods"]
    page = Path("out.html").read_text("utf-8")
    strongest = f"{found['pairs']['V (meV)'][0]:.1f}"
    length = f"{found['cell_parameters'][0]:.3f}"
    assert all(text in page for text in (found["command"], *found["references"], strongest, length))
    manual = (Path(__file__).parents[2] / "docs/reports.md").read_text("utf-8")
    assert not [key for key in found if f"`{key}`" not in manual]


@pytest.mark.parametrize("scan", [[], ["--fields", "0", "1e6"]])
def test_a_report_plots_the_mobility_against_temperature_or_field(folder, scan):
    assert main(["mobility", "crystals/loose.cif", *WORDS, *scan, "--report", "out.html"]) == 0
    section = Path("out.html").read_text("utf-8").split("<h2>Structure")[0]
    assert section.count("<img") == 2 and f"<td>{'1e+06' if scan else '350'}</td>" in section


def test_a_theory_that_does_not_hold_is_not_plotted(folder):
    words = ["crystals/tight.extxyz", *WORDS, "--scale", "3", "--temperatures", "250", "--report", "out.html"]
    assert main(["mobility", *words]) == 0
    page = Path("out.html").read_text("utf-8")
    assert "No theory applies" in page and "<img" not in page.split("<h2>Structure")[0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["crystals", "-o", "out.json"], "end its name in .csv"),
        (["crystals", "--plot", "ab.png"], "--plot draws one crystal"),
        (["crystals", "--fields", "1e5"], "takes no fields"),
        (["crystals", "--cutoff", "100"], "cutoff must be"),
        (["crystals", "-o", "ranked.csv", "--report", "crystals/loose.cif", "--overwrite"], "also an input"),
        (["crystals/broken.cif", "-o", "ranked.csv"], "every file failed"),
        (["crystals/loose.cif", "--cluster", "unused"], "give several"),
        (["empty"], "holds no structure files"),
    ],
)
def test_mistakes_get_a_message(folder, capsys, words, message):
    Path("empty").mkdir()
    assert main(["mobility", *words]) == 1
    assert message in capsys.readouterr().err
