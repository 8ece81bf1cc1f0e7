"""The response to a strong field, which is not linear in the field's direction."""

import numpy as np
from ase import units
from ase.geometry import complete_cell
from scipy.integrate import lebedev_rule

from ase_orbml.transport.constants import CM2_PER_S
from ase_orbml.transport.mobility.master import Network

_EV_PER_ANGSTROM = 1e-8  # in one V/cm
# Of Lebedev's rules, from 6 to 590 directions. A large film needs the first two, and a crystal more.
_ORDERS = (3, 5, 11, 17, 29, 41)
# Between two rules. The finer one is several times closer.
_CONVERGED = 0.04


class Drift:
    """Of one network, in a `field` of that strength in V/cm. Each direction is solved for once."""

    def __init__(self, network: Network, field: float) -> None:
        self._network = network
        self._force = field * _EV_PER_ANGSTROM
        self._solved: dict[bytes, np.ndarray] = {}

    def mobility(self, unit: np.ndarray) -> float:
        """In cm²/Vs, along a field in this direction: the mean of its two senses."""
        return float((self._response(unit) - self._response(-unit)) @ unit / 2 * CM2_PER_S)

    def diffusion(self) -> np.ndarray:
        """(3, 3) in Å²/fs: kT times the linear response that is nearest over all directions.

        A third of its trace is the mean over the directions. These turn with the cell, as the result must.
        """
        h = self._network.h
        axes, triangle = np.linalg.qr(complete_cell(h.cell * h.pbc[:, None]).T)
        axes = axes * np.sign(triangle.diagonal())
        coarser = tensor = np.zeros((3, 3))
        for order in _ORDERS:
            points, weights = lebedev_rule(order)
            directions = (axes @ points).T
            responses = np.array([self._response(unit) for unit in directions])
            coarser, tensor = tensor, 3 * (weights * responses.T) @ directions / weights.sum()
            if np.linalg.norm(tensor - coarser) <= _CONVERGED * np.linalg.norm(tensor):
                break
        return (tensor + tensor.T) / 2 * units.kB * self._network.rates.temperature

    def _response(self, unit: np.ndarray) -> np.ndarray:
        """(3,) the drift over the force."""
        key = (unit.round(9) + 0.0).tobytes()
        if key not in self._solved:
            is_connected = self._network.connected
            self._solved[key] = self._network.velocity(self._force * unit) if is_connected else np.zeros(3)
        return self._solved[key] / self._force
