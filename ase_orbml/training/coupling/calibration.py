"""Fit a coupling model's error estimate to labelled pairs that it was not trained on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from ase import Atoms
from scipy.optimize import minimize

from ase_orbml.data.pairs import PairSet
from ase_orbml.models.coupling.familiarity import novelty
from ase_orbml.models.coupling.frontier import LooseMolecules
from ase_orbml.models.coupling.graph import CARRIERS, make_graph
from ase_orbml.models.coupling.model import CouplingModel
from ase_orbml.models.file import ModelFile
from ase_orbml.structure.single import single_molecule
from ase_orbml.training.pair_rows import pair_rows

FEWEST_PAIRS = 20


def calibrated(file: ModelFile, sets: Sequence[PairSet]) -> ModelFile:
    """The model with the line of `familiarity.expected_error`, from the `valid` pairs of `sets`."""
    model = CouplingModel(file)

    def novelty_of(atoms: Atoms) -> np.ndarray:
        species, _ = single_molecule(atoms, label="a labelled monomer")
        return novelty(species, make_graph(species), file.meta["surroundings"])

    columns = []
    for k, carrier in enumerate(CARRIERS):
        rows = pair_rows(sets, carrier, "valid")
        if len(rows) < FEWEST_PAIRS:
            raise ValueError(f"an error estimate needs {FEWEST_PAIRS} valid pairs or more, not {len(rows)}")
        blocks = LooseMolecules(model, carrier, 1, "cpu").blocks(rows.dimers, [""] * len(rows), {})
        sizes = abs(rows.couplings)
        novelties = [(novelty_of(a)[k] + novelty_of(b)[k]) / 2 for a, b in rows.dimers]
        signals = np.column_stack([np.eye(len(CARRIERS))[[k] * len(rows)], novelties])
        columns.append((signals, sizes, abs(abs(np.ravel(blocks)) - sizes)))
    signals, sizes, errors = map(np.concatenate, zip(*columns))

    def deviance(line: np.ndarray) -> float:
        """Least where the expected errors add up to the real ones, along each signal."""
        return float((sizes @ np.exp(signals @ line) - errors @ signals @ line) / errors.sum())

    # Rarer chemistry is never the safer.
    bounds = [(None, None)] * len(CARRIERS) + [(0, None)]
    *logs, slope = minimize(deviance, np.zeros(len(bounds)), bounds=bounds).x.tolist()
    return replace(file, meta=file.meta | {"error_line": [logs, slope]})
