"""Fit a coupling model's error estimate to labelled pairs that it was not trained on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from ase import Atoms
from scipy.optimize import minimize

from ase_orbml.data.pairs import PairSet
from ase_orbml.models.coupling.familiarity import error_signals
from ase_orbml.models.coupling.frontier import LooseMolecules
from ase_orbml.models.coupling.graph import CARRIERS, make_graph
from ase_orbml.models.coupling.model import CouplingModel
from ase_orbml.models.file import ModelFile
from ase_orbml.structure.single import single_molecule
from ase_orbml.training.coupling.batches import LEVELS

FEWEST_PAIRS = 20
# eV. Weaker contacts are measured against this.
_FLOOR = 5e-3


def calibrated(file: ModelFile, sets: Sequence[PairSet]) -> ModelFile:
    """The model with the line of `familiarity.expected_error`, from the `valid` pairs of `sets`."""
    pairs = [(pair, data.dimer(pair)) for data in sets for pair in data.pairs if pair.split == "valid"]
    if len(pairs) < FEWEST_PAIRS:
        raise ValueError(f"an error estimate needs {FEWEST_PAIRS} valid pairs or more, not {len(pairs)}")
    model = CouplingModel(file)

    def signals_of(atoms: Atoms) -> np.ndarray:
        species, _ = single_molecule(atoms, label="a labelled monomer")
        return error_signals(species, make_graph(species), file.meta["surroundings"])

    dimers = [dimer for _, dimer in pairs]
    signals = np.array([(signals_of(a) + signals_of(b)) / 2 for a, b in dimers])
    errors = np.empty((len(pairs), len(CARRIERS)))
    for k, (carrier, levels) in enumerate(zip(CARRIERS, LEVELS)):
        found = np.ravel(LooseMolecules(model, carrier, 1, "cpu").blocks(dimers, [""] * len(dimers), {}))
        blocks = np.array([pair.label.couplings[np.ix_(levels, levels)] for pair, _ in pairs])
        # One coupling may lie on a node. Those of all three levels tell what is usual at such a contact.
        usual = np.sqrt(np.square(blocks).mean((1, 2))) + _FLOOR
        errors[:, k] = abs(abs(found) - abs(blocks[:, 0, 0])) / usual

    def misfit(line: np.ndarray) -> float:
        """The negative log likelihood of exponentially distributed errors."""
        logs = signals @ line
        return float(np.mean(logs + errors * np.exp(-logs)))

    return replace(
        file, meta=file.meta | {"error_line": minimize(misfit, np.zeros(signals.shape[2])).x.tolist()}
    )
