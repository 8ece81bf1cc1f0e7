"""The shipped model keeps the errors that docs/benchmarks/couplings.md gives for `test` rows, to a tenth."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ase_orbml import CouplingCalculator
from ase_orbml.data.pairs import PairSet
from ase_orbml.models.coupling.model import shipped_model
from ase_orbml.training.coupling.checks import compare_rows
from ase_orbml.training.coupling.evaluation import SMALL, predictors
from ase_orbml.training.coupling.sizes import block_sizes
from ase_orbml.training.pair_rows import pair_rows

LABELS = Path(__file__).parents[2] / "labels" / "couplings"
MARGIN = 1.1


@pytest.mark.filterwarnings("ignore::ase_orbml.models.coupling.model.UnfamiliarMoleculeWarning")
@pytest.mark.parametrize(
    ("name", "carrier", "signs", "pairs", "mae", "largest", "right_signs"),
    [
        ("melt", "hole", "fixed", 91, 0.66, 4.8, 1),
        ("melt", "electron", "fixed", 91, 1.0, 6.3, 1),
        ("species", "hole", "free", 64, 1.0, 6.3, 1),
        ("species", "electron", "free", 64, 1.8, 8.6, 1),
        ("crystals", "hole", "free", 16, 0.76, 2.5, 1),
        ("crystals", "electron", "free", 16, 1.2, 3.2, 1),
    ],
)
def test_the_advertised_errors_in_mev_hold(name, carrier, signs, pairs, mae, largest, right_signs):
    rows = pair_rows([PairSet.read(LABELS / f"{name}.npz")], carrier, "test")
    (found,) = compare_rows(name, rows, predictors(None, carrier=carrier)[carrier], signs)
    assert len(rows) == pairs
    assert 1000 * found.errors.mean() < MARGIN * mae
    assert 1000 * found.errors.max() < MARGIN * largest
    assert found.sign_accuracy(SMALL) >= right_signs


@pytest.mark.filterwarnings("ignore::ase_orbml.models.coupling.model.UnfamiliarMoleculeWarning")
@pytest.mark.parametrize(("carrier", "mean", "worst"), [("hole", 0.078, 0.18), ("electron", 0.113, 0.33)])
def test_the_advertised_errors_of_real_materials_hold(carrier, mean, worst):
    data = PairSet.read(LABELS / "packed" / "test.npz")
    films = replace(data, pairs=[pair for pair in data.pairs if pair.id.startswith("film/")])
    sizes = block_sizes(shipped_model(), films, carrier, "test")
    errors = [sizes.relative_error(rows) for rows in sizes.by_species().values()]
    assert len(errors) == 13
    assert np.mean(errors) < MARGIN * mean and max(errors) < MARGIN * worst


@pytest.mark.filterwarnings("ignore::ase_orbml.models.coupling.model.UnfamiliarMoleculeWarning")
@pytest.mark.parametrize("carrier", ["hole", "electron"])
@pytest.mark.parametrize("name", ["melt", "species", "crystals"])
def test_the_error_estimate_is_right_within_a_factor_of_two(name, carrier):
    rows = pair_rows([PairSet.read(LABELS / f"{name}.npz")], carrier, "test")
    calculator = CouplingCalculator(carrier=carrier, orbitals=1)
    sizes = abs(rows.couplings)
    expected = sizes @ [sum(map(calculator.get_uncertainty, dimer)) / 2 for dimer in rows.dimers]
    assert 0.5 < abs(abs(calculator.get_couplings(rows.dimers)) - sizes).sum() / expected < 2
