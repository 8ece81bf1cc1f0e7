import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from ase_orbml import OrbitalCalculator
from ase_orbml.cli.main import main
from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.screening.run import screen
from ase_orbml.training import loop
from ase_orbml.training.checkpoint import Checkpoint
from ase_orbml.training.conjugation.fit import train
from ase_orbml.training.conjugation.sources import GraphSource
from ase_orbml.training.orbital.recipe import Recipe

LABELS = Path(__file__).parents[2] / "labels" / "orbitals"
RECIPE = """
[network]
width = 16
relaxing = 1
tuning = 1
correcting = 1
[schedule]
steps = 60
batch_atoms = 100
learning_rate = 2e-2
[[source]]
file = "own.npz"
[[source]]
file = "chains.csv"
xc = "made-up"
basis = "none"
"""


def chains():
    """Polyenes with made-up labels that follow their length and end group."""
    for length in range(1, 9):
        for k, end in enumerate(["C", "O", "N", "F", "S", "Cl"]):
            split = ["train", "train", "valid", "test"][(length + k) % 4]
            homo, lumo = -5 - 2 / length - 0.1 * k, -3 + 3 / length
            yield {
                "smiles": "C=C" * length + end,
                "split": split,
                "homo": homo,
                "lumo": lumo,
                "hole_reorganization": 0.2 + 0.4 / length,
                "electron_reorganization": 0.3,
                "ionization_energy": 1 - homo,
                "electron_affinity": -1 - lumo,
            }


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def recipe_file(tmp_path):
    data = MoleculeSet.read(LABELS / "svp.npz")
    data.select(np.isfinite(data.positions[data.starts[:-1], 0])).write(tmp_path / "own.npz")
    write_table(tmp_path / "chains.csv", list(chains()))
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path / "recipe.toml"


@pytest.fixture
def short(recipe_file):
    return replace(Recipe.read(recipe_file, GraphSource), schedule={"steps": 4, "batch_atoms": 60})


def same_weights(first, second):
    one, other = first.to_file().arrays, second.to_file().arrays
    return all(np.array_equal(one[name], other[name], equal_nan=True) for name in one)


def test_the_command_trains_a_model_that_screens(recipe_file, tmp_path):
    model = tmp_path / "mine.safetensors"
    assert main(["train", "conjugation", str(recipe_file), "-o", str(model)]) == 0
    assert not Path(f"{model}.checkpoint").exists()
    rows = [row for row in chains() if row["split"] == "test"]
    table = OrbitalCalculator(model=model, xc="made-up", basis="none").predict_relaxed(
        row["smiles"] for row in rows
    )
    for name in ("lumo", "hole_reorganization", "electron_affinity"):
        labels = np.array([row[name] for row in rows])
        assert abs(table[name] - labels).mean() < 0.6 * abs(labels - labels.mean()).mean()
        assert np.isfinite(table[f"{name}_uncertainty"]).all()

    (source := tmp_path / "in.smi").write_text(rows[0]["smiles"])
    (best,) = screen(source, tmp_path / "o.csv", model=model, xc="made-up", basis="none").best
    assert best["geometry"] == "relaxed"
    assert best["hole_reorganization"] == pytest.approx(table["hole_reorganization"][0], abs=1e-3)


def test_test_rows_have_no_influence(short, tmp_path):
    model = train(short)
    write_table(tmp_path / "chains.csv", [r | {"homo": 99} if r["split"] == "test" else r for r in chains()])
    assert same_weights(model, train(short))


def test_a_run_goes_on_from_a_model_of_its_shape(short, tmp_path):
    first = train(short)
    first.to_file().write(start := tmp_path / "first.safetensors")
    still = replace(short, schedule={**short.schedule, "learning_rate": 1e-12, "networks": 2, "seed": 5})
    further = train(still, start=start)
    assert further.provenance["start"]["schedule"] == first.provenance["schedule"]
    for network in further.networks:
        assert torch.allclose(network.embedding.table, first.networks[0].embedding.table)
    with pytest.raises(ValueError, match="starting model's shape"):
        train(replace(short, network={**short.network, "width": 24}), start=start)
    with pytest.raises(ValueError, match="starting model's levels of theory"):
        train(replace(short, sources=short.sources[::-1]), start=start)


def test_a_killed_run_resumes_to_the_same_weights(short, tmp_path, monkeypatch):
    whole = train(short)
    save, saves = Checkpoint.save, []

    def save_and_stop(self, *state):
        save(self, *state)
        saves.append(None)
        if len(saves) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(Checkpoint, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train(short, checkpoint=tmp_path / "run")
    assert same_weights(whole, train(short, checkpoint=tmp_path / "run")) and len(saves) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("smiles;split\nCO;train\n", "separated by commas"),
        ("smiles,split,homo\nC1,train,-5\n", "invalid SMILES"),
        ("smiles,split,homo\nCO,test,-5\n", "no labelled rows"),
    ],
)
def test_bad_tables_are_refused(text, message, short, tmp_path):
    (tmp_path / "chains.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        train(short)
