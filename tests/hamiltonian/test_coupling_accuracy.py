"""The shipped model keeps the errors that docs/couplings.md gives for the `test` rows, to within a tenth."""

from pathlib import Path

import pytest

from ase_orbml import CouplingCalculator
from ase_orbml.data.pairs import PairSet
from ase_orbml.training.coupling.checks import compare_rows
from ase_orbml.training.coupling.evaluation import SMALL, predictors
from ase_orbml.training.pair_rows import pair_rows

LABELS = Path(__file__).parents[2] / "labels" / "couplings"
MARGIN = 1.1


@pytest.mark.filterwarnings("ignore::ase_orbml.models.coupling.model.UnfamiliarMoleculeWarning")
@pytest.mark.parametrize(
    ("name", "carrier", "signs", "pairs", "mae", "largest", "right_signs"),
    [
        ("melt", "hole", "fixed", 91, 0.90, 4.9, 1),
        ("melt", "electron", "fixed", 91, 1.7, 10.4, 1),
        ("species", "hole", "free", 64, 1.5, 10, 1),
        ("species", "electron", "free", 64, 3.1, 24, 0.975),
        ("crystals", "hole", "free", 16, 1.0, 2.7, 1),
        ("crystals", "electron", "free", 16, 2.3, 12, 1),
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
@pytest.mark.parametrize("carrier", ["hole", "electron"])
@pytest.mark.parametrize("name", ["melt", "species", "crystals"])
def test_the_error_estimate_is_right_within_a_factor_of_two(name, carrier):
    rows = pair_rows([PairSet.read(LABELS / f"{name}.npz")], carrier, "test")
    calculator = CouplingCalculator(carrier=carrier, orbitals=1)
    sizes = abs(rows.couplings)
    expected = sizes @ [sum(map(calculator.get_uncertainty, dimer)) / 2 for dimer in rows.dimers]
    assert 0.5 < abs(abs(calculator.get_couplings(rows.dimers)) - sizes).sum() / expected < 2
