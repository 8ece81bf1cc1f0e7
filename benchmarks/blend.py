"""Fit the constants of `models/shipped.py` to the validation rows at B3LYP/def2-SVP.

python benchmarks/blend.py DATA
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np

from ase_orbml.models import shipped
from ase_orbml.models.conjugation.graph import perceive_graphs
from ase_orbml.models.joint.contacts import split_views, viewed
from ase_orbml.models.joint.model import JointModel
from ase_orbml.models.levels import DEFAULT_BASIS, with_gap
from ase_orbml.models.orbital.model import OrbitalModel
from ase_orbml.training.intervals import COVERAGE
from ase_orbml.training.orbital.recipe import read_with_geometries

FOLDERS = [Path(__file__).parents[1] / "labels" / "orbitals", Path(sys.argv[1])]
SOURCES = ("dft.npz", "large.npz", "hopv.npz", "devices.npz")
THERMAL_GEOMETRIES = 8

orbital, joint = OrbitalModel.read(), JointModel.read()
first, second = (model.functionals(DEFAULT_BASIS)["b3lyp"] for model in (orbital, joint))
sets = []
for name in SOURCES:
    data = read_with_geometries(name, FOLDERS).split("valid")
    molecules, outputs = (data.numbers, data.positions, data.n_atoms), []
    inputs = [array[:, first] for array in orbital.predict(*molecules, outputs)]
    graphs = list(map(viewed, perceive_graphs(*molecules), split_views(outputs)))
    inputs += [array[:, second] for array in joint.given_levels(graphs)]
    labels = with_gap(data.labels("b3lyp"))
    sets.append((graphs, inputs, labels, data.columns["id"]))
    print(
        name,
        len(data),
        "rows; each model's MAE:",
        *(abs(own - labels).mean(0)[:2].round(3) for own in inputs[::2]),
    )


def errors_and_widths():
    blends = [shipped.blend(shipped.joint_shares(own[0]), *own[1]) for own in sets]
    return [values - own[2] for (values, _), own in zip(blends, sets)], [widths for _, widths in blends]


def cost(constants):
    """Each source weighs as the root of its rows. Errors along thermal motion count again, twice."""
    shipped._LARGEST_SHARE, shipped._HALF_SIZE = constants
    errors = errors_and_widths()[0]
    thermal = errors[1][np.char.startswith(sets[1][3], "thermal/")].reshape(-1, THERMAL_GEOMETRIES, 3)
    moving = 2 * (thermal - thermal.mean(1, keepdims=True)).reshape(-1, 3)
    return sum(abs(own[:, :2]).mean() * len(own) ** 0.5 for own in (*errors, moving))


best = min(product(np.arange(0.5, 1.01, 0.05), range(1, 12)), key=cost)
cost(best)
errors, widths = errors_and_widths()
width = shipped._WIDTH * np.quantile(abs(np.concatenate(errors)) / np.concatenate(widths), COVERAGE)
print(f"_LARGEST_SHARE = {best[0]:.2f}, _HALF_SIZE = {best[1]}, _WIDTH = {width:.2f}")
print("the blend's MAE:", *(abs(own).mean(0)[:2].round(3) for own in errors))
scale = width / shipped._WIDTH
print("inside the interval:", *(np.mean(abs(e) <= scale * w).round(2) for e, w in zip(errors, widths)))
