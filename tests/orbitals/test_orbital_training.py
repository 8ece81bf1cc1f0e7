import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import from_smiles

from ase_orbml import OrbitalCalculator
from ase_orbml.cli.main import main
from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.models.levels import Level, with_gap
from ase_orbml.models.orbital.graph import build_graph
from ase_orbml.models.orbital.model import OrbitalModel
from ase_orbml.training.checkpoint import Checkpoint
from ase_orbml.training.orbital import loop as orbital_loop
from ase_orbml.training.orbital.baseline import masked_loss
from ase_orbml.training.orbital.batches import BatchSource
from ase_orbml.training.orbital.evaluation import evaluate
from ase_orbml.training.orbital.fit import train
from ase_orbml.training.orbital.recipe import Recipe, Source, read_with_geometries

LABELS = Path(__file__).parents[2] / "labels" / "orbitals"
SMALL = {"width": 32, "vectors": 4, "layers": 2}
BASELINE = {"kind": "baseline", "width": 16, "layers": 1}


@pytest.fixture(scope="module")
def data():
    data = MoleculeSet.read(LABELS / "svp.npz")
    return data.select(np.isfinite(data.positions[data.starts[:-1], 0]))


@pytest.fixture
def recipe(data, tmp_path):
    data.write(tmp_path / "own.npz")
    schedule = {"steps": 12, "batch_atoms": 96}
    return Recipe(sources=[Source(file="own.npz")], network=SMALL, schedule=schedule, folders=[tmp_path])


def mae(model, data):
    return np.mean([score.mae for score in evaluate(model, data)])


def same_weights(first, second):
    one, other = first.to_file().arrays, second.to_file().arrays
    return all(np.array_equal(one[name], other[name], equal_nan=True) for name in one)


def test_training_learns_and_calibrates(recipe, data):
    model = train(replace(recipe, schedule={"steps": 150, "batch_atoms": 160, "learning_rate": 1e-2}))
    labels = data.split("train").labels("b3lyp")
    assert mae(model, data.split("train")) < 0.5 * abs(labels - labels.mean(0)).mean()
    # Both functionals share an error bar. It covers their mean error on just the promised share of rows.
    valid = data.split("valid")
    values, widths = model.predict(valid.numbers, valid.positions, valid.n_atoms)
    heads = model.functionals(valid.basis)
    errors = np.mean([abs(values[:, head] - with_gap(valid.labels(xc))) for xc, head in heads.items()], 0)
    covered = (errors <= (1 + 1e-4) * widths[:, heads["b3lyp"]]).sum(0)
    assert covered.tolist() == [np.ceil(0.9 * (len(valid) + 1))] * 3
    assert all(score.half_width < 6 * score.mae for score in evaluate(model, valid))


def test_test_rows_have_no_influence(recipe, data, tmp_path):
    model = train(recipe)
    spoilt = np.where(data.columns["split"] == "test", 99, data.columns["homo_b3lyp"])
    replace(data, columns={**data.columns, "homo_b3lyp": spoilt}).write(tmp_path / "own.npz")
    assert same_weights(model, train(recipe))


@pytest.mark.parametrize(
    ("network", "schedule"), [(SMALL, {"steps": 6, "batch_atoms": 64}), (BASELINE, {"epochs": 4})]
)
def test_a_killed_run_resumes_to_the_same_model(recipe, tmp_path, monkeypatch, network, schedule):
    recipe, path = replace(recipe, network=network, schedule=schedule), tmp_path / "run.checkpoint"
    save, saves = Checkpoint.save, []

    def save_then_die(*arguments):
        save(*arguments)
        saves.append(1)
        if len(saves) == 2:
            raise KeyboardInterrupt

    expected = train(recipe)
    monkeypatch.setattr(orbital_loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(Checkpoint, "save", save_then_die)
    with pytest.raises(KeyboardInterrupt):
        train(recipe, checkpoint=path)
    with pytest.raises(ValueError, match="other data or options"):
        train(replace(recipe, schedule={**schedule, "seed": 1}), checkpoint=path)
    assert same_weights(train(recipe, checkpoint=path), expected)
    assert len(saves) == next(iter(schedule.values()))


def test_a_padded_batch_gives_what_its_molecules_give(recipe):
    sources = recipe.load()
    batches = BatchSource(sources, sources[0].levels, 100, torch.device("cpu"))
    uniform = torch.rand(batches.n_molecules, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    batch = batches.draw(uniform)
    chosen = sources[0].train.select(torch.searchsorted(batches.cumulative, uniform)[batch.real].numpy())
    network = OrbitalModel.read().network
    expected = network(build_graph(chosen.numbers, chosen.positions, chosen.n_atoms), len(chosen)).energies
    assert 3 < len(chosen) < len(batch.real)
    assert torch.allclose(network(batch.graph, len(batch.real)).energies[batch.real], expected, atol=1e-4)
    assert batch.targets[batch.real, 0].numpy() == pytest.approx(chosen.labels("b3lyp"))
    assert batch.targets[~batch.real].isnan().all()


def test_missing_labels_give_no_loss_and_no_gradient():
    predictions = torch.tensor([[1.0, 5.0], [2.0, 7.0]], requires_grad=True)
    loss = masked_loss(predictions, torch.tensor([[0.0, np.nan], [np.nan, np.nan]]))
    loss.backward()
    assert (loss.item(), predictions.grad.tolist()) == (0.5, [[1, 0], [0, 0]])


def test_the_baseline_halves_its_rate_on_plateaus_and_keeps_the_best_epoch(recipe, data, tmp_path):
    few = data.select(np.arange(12) % 8)
    split = np.array(["train"] * 8 + ["valid"] * 4)
    homo = np.where(split == "train", -6.0 + np.arange(12) % 2, -6.0)
    replace(few, columns={"split": split, "homo_b3lyp": homo}).write(tmp_path / "own.npz")
    schedule = {"patience": 1, "learning_rate": 4e-2, "final_rate": 1.5e-2, "epochs": 200}
    model = train(replace(recipe, network=BASELINE, schedule=schedule))
    run = model.provenance["run"]
    assert run["rate"] == 1.5e-2 and run["best_epoch"] < run["epochs"] < 200
    (score,) = evaluate(model, MoleculeSet.read(tmp_path / "own.npz").split("valid"))
    assert score.rmse**2 == pytest.approx(run["loss"], rel=1e-3)


@pytest.mark.parametrize("trunk", ["schnetpack.SchNet", "schnetpack.PaiNN"])
def test_a_schnetpack_trunk_trains_and_reloads(recipe, data, tmp_path, trunk):
    pytest.importorskip("schnetpack")
    recipe = replace(recipe, network={**BASELINE, "trunk": trunk, "readout": "average"})
    first, later = (train(replace(recipe, schedule={"epochs": n, "learning_rate": 1e-2})) for n in (1, 8))
    assert mae(later, data.split("train")) < mae(first, data.split("train"))
    later.to_file().write(tmp_path / "model")
    table = OrbitalCalculator(model=tmp_path / "model").predict(data)
    assert table["homo"] == pytest.approx(
        later.predict(data.numbers, data.positions, data.n_atoms)[0][:, 0, 0]
    )


def test_fine_tuning_starts_a_new_level_from_a_similar_head(recipe, data):
    sources = [Source(file="own.npz", basis="def2-TZVP", functionals=["pbe0"])]
    schedule = {"steps": 1, "batch_atoms": 64, "learning_rate": 1e-9}
    shipped = OrbitalModel.read()
    model = train(replace(recipe, sources=sources, network={}, schedule=schedule), start=shipped)
    assert (model.levels, model.elements) == ([Level("pbe0", "def2-tzvp")], shipped.elements)
    few = data.select(np.arange(5))
    new, old = (m.predict(few.numbers, few.positions, few.n_atoms)[0] for m in (model, shipped))
    assert new[:, 0] == pytest.approx(old[:, shipped.functionals("def2-svp")["pbe0"]], abs=1e-4)


def test_rows_borrow_geometries_by_id(data, tmp_path):
    few = data.select(np.arange(3))
    replace(few, columns={"id": np.array(["7", "8", "9"])}).write(tmp_path / "public.npz")
    borrower = few.select(np.array([2, 0]))
    columns = {"id": np.array(["public/9", "public/7"])}
    replace(borrower, positions=borrower.positions * np.nan, columns=columns).write(tmp_path / "labels.npz")
    assert np.array_equal(read_with_geometries("labels.npz", [tmp_path]).positions, borrower.positions)
    (tmp_path / "public.npz").unlink()
    with pytest.raises(ValueError, match=r"public\.npz is not in"):
        read_with_geometries("labels.npz", [tmp_path])


def test_the_shipped_model_was_trained_on_the_recipes_sources():
    recipe, model = Recipe.read(LABELS / "shipped.toml"), OrbitalModel.read()
    assert [source.file for source in recipe.sources] == [row["file"] for row in model.provenance["sources"]]
    assert recipe.network.items() <= model.architecture.items()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[schedule]\nstepz = 3", "stepz"),
        ("[schedule]\nsteps = 0", "steps must be positive"),
        ("[network]\nreadout = 'sum'", "readout"),
        ("[[source]]\nfile = 'absent.npz'", "absent.npz"),
        ("[[source]]\nfile = 'recipe.toml'", "not an npz"),
        ("[netwrk]", "netwrk"),
        ("steps: 3", "TOML"),
    ],
)
def test_bad_recipes_are_refused(recipe, tmp_path, capsys, text, cause):
    (tmp_path / "recipe.toml").write_text(text)
    options = ["--config", str(tmp_path / "recipe.toml"), "-o", str(tmp_path / "model")]
    assert main(["train", "orbital", str(tmp_path / "own.npz"), *options]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        ["--steps", "3"],
        *(["--network", "schnet", "--readout", r, "--epochs", "1"] for r in ("sum", "average")),
    ],
)
def test_the_train_and_evaluate_commands(recipe, data, tmp_path, options):
    own, model, table = (str(tmp_path / name) for name in ("own.npz", "model", "errors.csv"))
    assert main(["train", "orbital", own, "-o", model, "--width", "16", "--layers", "1", *options]) == 0
    assert not list(tmp_path.glob("*.checkpoint"))
    assert main(["evaluate", "orbital", own, "--model", model, "--split", "valid", "-o", table]) == 0
    row = next(csv.DictReader(Path(table).read_text().splitlines()))
    calc, valid = OrbitalCalculator(model=model), data.split("valid")
    errors = calc.predict(valid)["homo"] - valid.columns["homo_b3lyp"]
    assert [float(row[name]) for name in ("me", "mae")] == pytest.approx(
        [errors.mean(), abs(errors).mean()], abs=1e-5
    )
    with pytest.raises(ValueError, match="Ge"):
        calc.get_homo_lumo(from_smiles("C[GeH3]"))
