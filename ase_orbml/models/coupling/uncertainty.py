"""The error to expect of a molecule's couplings. Its logarithm is linear in a few signals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ase_orbml.kernels import reference
from ase_orbml.models.coupling.familiarity import rarities
from ase_orbml.models.coupling.graph import CARRIERS, Graph
from ase_orbml.structure.topology import Species

# So many levels, the frontier first, may mix with it.
_LEVELS = 5
# eV. Levels nearer than this count as this near: their couplings are reported together.
_NEAREST_LEVEL = 0.2
# For an orbital's share of s functions and its readiness to mix: a floor, and the value of a usual molecule.
_FLOORS = np.array([0.005, 0.02])
_USUAL = np.array([0.018, 0.14])
USUAL_SHAPE = np.zeros(len(_USUAL))


def graph_signals(species: Species, graph: Graph, counts: Mapping[str, int]) -> np.ndarray:
    """(carriers, 6), of which the first two mark the carrier.

    The third, from 0 to 1, says how rare in training the surroundings are where the Hückel orbital lies. The
    fourth grows with the conjugated system. The last two are the orbital's shares on heteroatoms, and on
    atoms that join two pi systems by a bond which can twist.
    """
    # The floor speaks for saturated molecules, and for substituents on a node.
    weights = graph.frontier_weights[:, : graph.n_heavy] + 0.3 / max(graph.n_heavy, 1)
    novelty = weights @ rarities(species, counts) / np.maximum(weights.sum(1), 1e-9)
    size = np.log((graph.n_conjugated + 4) / 16)
    shares = graph.frontier_weights / np.maximum(graph.frontier_weights.sum(1, keepdims=True), 1e-9)
    on_heteroatoms = shares @ (species.numbers > 6)
    return np.column_stack(
        [np.eye(len(CARRIERS)), novelty, [size] * len(CARRIERS), on_heteroatoms, shares @ graph.hinges]
    )


def shape_signals(
    layout: reference.Layout,
    parameters: reference.Parameters,
    positions: np.ndarray,
    frontier: int,
    step: int,
) -> np.ndarray:
    """(2,) for one molecule's (n, 3) positions and its orbital `frontier`, with the next ones `step` apart.

    Twists and bends give a pi orbital a share of s functions, which the model knows less well. And an error
    in an atom's level mixes the frontier with each near level that lies on the same atoms.
    """
    whole = torch.tensor(positions[None], dtype=parameters.onsite.dtype)
    matrix = reference.hamiltonians(layout, parameters, whole, *reference.edge_geometry(layout, whole))
    levels = torch.tensor([list(range(layout.size)[frontier::step][:_LEVELS])])
    energies, vectors = reference.eigenstates(matrix, levels)
    squares = reference.atom_coefficients(layout, vectors)[0].square().numpy()
    densities = squares.sum(1)
    gaps = (energies[0, 1:] - energies[0, 0]).numpy()
    readiness = (densities[:, 0] @ densities[:, 1:] / (gaps**2 + _NEAREST_LEVEL**2)).sum()
    return np.log((np.array([squares[:, 0, 0].sum(), readiness]) + _FLOORS) / _USUAL)


def expected_error(signals: np.ndarray, meta: Mapping[str, Any]) -> float:
    """The mean error of the couplings over their usual size, from the graph's signals and then the shape's.

    It is NaN for a model that was not calibrated. Those before format 5 use only the first four signals.
    """
    line: Sequence[float] = meta.get("error_line", [np.nan])
    return float(np.exp(signals[: len(line)] @ line))
