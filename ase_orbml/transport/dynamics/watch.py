"""When mean-field dynamics has stopped being physical."""

import warnings

import numpy as np
from ase import units

from ase_orbml.transport.dynamics.carrier import BaseCarrier

# In kT, above the start. A thermal carrier lies 1.5 kT above the band edge, and swings by about as much.
_HEATED = 4.0
# The share of the molecules that a wave function of random amplitudes covers is a half.
_FILLED = 0.3
# A few molecules are a model, and no cell that could be filled.
_FEWEST_MOLECULES = 8


class MeanFieldWarning(UserWarning):
    """Mean-field dynamics has heated its carrier, or has spread it over the cell."""


class Watch:
    """Compares a carrier with the one that started."""

    def __init__(self, carrier: BaseCarrier) -> None:
        self._start = _above_the_sites(carrier)
        self._warned = False

    def warn_once(self, carrier: BaseCarrier, temperature: float) -> None:
        if not self._warned and (fault := self._fault(carrier, temperature)):
            self._warned = True
            message = f"after {carrier.time:.0f} fs {fault}: use SurfaceHopping for what follows"
            warnings.warn(message, MeanFieldWarning, stacklevel=2)

    def _fault(self, carrier: BaseCarrier, temperature: float) -> str:
        """What has gone wrong at the atoms' temperature in K, or ""."""
        count = len(carrier.populations)
        if count < _FEWEST_MOLECULES:
            return ""
        if carrier.ipr > _FILLED * count:
            return f"the carrier has spread over {carrier.ipr:.0f} of the cell's {count} molecules"
        gain = _above_the_sites(carrier) - self._start
        if temperature > 0 and gain > _HEATED * units.kB * temperature:
            return f"the carrier has heated by {1e3 * gain:.0f} meV, far past the thermal energy"
        return ""


def _above_the_sites(carrier: BaseCarrier) -> float:
    return carrier.energy - float(np.mean(carrier.hamiltonian.numpy().site_energies))
