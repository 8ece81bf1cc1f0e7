from pathlib import Path

import numpy as np
import pytest
from samples import from_smiles, polythiophene, rattled

from ase_orbml import OrbitalCalculator
from ase_orbml.cli.main import main
from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.models import shipped
from ase_orbml.models.conjugation.model import shipped_model
from ase_orbml.models.joint.model import JointModel
from ase_orbml.models.orbital.model import SHIPPED as ORBITAL_WEIGHTS
from ase_orbml.models.orbital.model import OrbitalModel
from ase_orbml.progress import file_digest
from ase_orbml.training.conjugation.sources import GraphSource, read_rows
from ase_orbml.training.joint.fit import train
from ase_orbml.training.orbital.recipe import Recipe

LABELS = Path(__file__).parents[2] / "labels" / "orbitals"
RECIPE = """
[schedule]
steps = 50
batch_atoms = 60
learning_rate = 1e-3
[[source]]
file = "few.npz"
"""


@pytest.fixture(scope="module")
def devices():
    return MoleculeSet.read(LABELS / "devices.npz")


@pytest.fixture
def folder(devices, tmp_path):
    order = np.argsort(devices.n_atoms, kind="stable")
    rows = [order[devices.columns["split"][order] == split][:10] for split in ("valid", "train")]
    few = devices.select(np.concatenate(rows))
    # The splits change places, since the conjugation model already knows the training rows.
    few.columns["split"] = np.repeat(["train", "valid"], 10)
    few.write(tmp_path / "few.npz")
    return tmp_path


def training_rows(folder):
    return read_rows(GraphSource(file="few.npz"), [folder], "train", OrbitalModel.read())


def test_accuracy_and_coverage_on_large_held_out_molecules(devices):
    data = devices.split("test")
    table = OrbitalCalculator().predict(data)
    errors = abs(np.column_stack([table["homo"], table["lumo"]]) - data.labels("b3lyp"))
    assert errors.mean(0).max() < 0.056
    widths = np.column_stack([table["homo_uncertainty"], table["lumo_uncertainty"]])
    assert 0.05 <= np.mean(errors > widths) <= 0.15


def test_the_shipped_joint_model_belongs_to_the_shipped_orbital_model():
    assert JointModel.read().provenance["orbital_sha256"] == file_digest(ORBITAL_WEIGHTS)


def test_a_molecule_too_large_to_blend_leaves_its_neighbours_alone(rng, monkeypatch):
    molecules = [
        rattled(from_smiles("c1ccsc1C=O"), rng),
        polythiophene(61),
        polythiophene(3),
        polythiophene(4),
    ]
    calc = OrbitalCalculator()
    alone = [calc.get_homo_lumo(atoms)[0] for atoms in molecules]
    monkeypatch.setattr(shipped, "_ATOMS_AT_ONCE", 470)
    assert calc.predict(molecules)["homo"] == pytest.approx(alone, abs=1e-4)


def test_training_starts_from_the_conjugation_network(folder):
    schedule = {"steps": 1, "batch_atoms": 20, "learning_rate": 1e-9}
    model = train(Recipe(sources=[GraphSource(file="few.npz")], schedule=schedule, folders=[folder]))
    graphs = training_rows(folder).graphs
    start = shipped_model()._run(graphs, True, False)[0][0]
    assert model.given_levels(graphs)[0][..., :2] == pytest.approx(start, abs=1e-3)


def test_the_command_trains_a_calibrated_model(folder):
    (recipe := folder / "recipe.toml").write_text(RECIPE)
    assert main(["train", "joint", str(recipe), "-o", str(folder / "mine.safetensors")]) == 0
    rows = training_rows(folder)
    (before, _), (after, widths) = (
        model.given_levels(rows.graphs)
        for model in (shipped_model(), JointModel.read(folder / "mine.safetensors"))
    )
    errors = [abs(values[:, :2, :2] - rows.energies).mean() for values in (before, after)]
    assert errors[1] < 0.6 * errors[0] and np.isfinite(widths[:, :2]).all()


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ({"file": "few.npz", "basis": "sto-3g"}, {}, "no head for .*/sto-3g"),
        ({"file": "few.csv"}, {}, "no geometries"),
        ({"file": "few.npz"}, {"network": {"width": 8}}, r"leave \[network\] out"),
    ],
)
def test_bad_recipes_are_refused(source, options, cause, folder):
    with pytest.raises(ValueError, match=cause):
        train(Recipe(sources=[GraphSource(**source)], folders=[folder], **options))
