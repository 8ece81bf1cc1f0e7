"""What makes a growing chain's results converge: no input of the network goes on changing with its length.

A band's edge is a mean of levels, and charges have a finite range. What falls as one over the length levels
off at about the longest training molecules, so the network sees an endless chain as it saw those.
"""

import torch
from torch import Tensor

# Where each levels off: the atoms that share an orbital, its own repulsion in 1/Å, and the heavy atoms.
WIDEST_ORBITAL, LEAST_REPULSION, LARGEST_SIZE = 32, 0.13, 80
# Å
_CHARGE_RANGE = 20.0


def gain(values: Tensor, floor: float) -> Tensor:
    """The factors that keep positive `values` above `floor`. They are near one for larger values."""
    return (1 + (floor / values) ** 4) ** 0.25


def fading(distances: Tensor) -> Tensor:
    """From one nearby to zero beyond the range of charges."""
    # The limit keeps subnormal numbers, which are slow, away.
    return torch.exp(-(distances / _CHARGE_RANGE).clamp_max(1.8).square().square())
