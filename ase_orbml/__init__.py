"""Learned orbital energies, transfer couplings and tight-binding Hamiltonians for ASE."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ase_orbml.calculators.coupling import CouplingCalculator
    from ase_orbml.calculators.orbital import OrbitalCalculator
    from ase_orbml.hamiltonian.builder import HamiltonianBuilder
    from ase_orbml.hamiltonian.options import HamiltonianOptions
    from ase_orbml.hamiltonian.result import Hamiltonian

__version__ = "0.6.0"
__all__ = [
    "CouplingCalculator",
    "Hamiltonian",
    "HamiltonianBuilder",
    "HamiltonianOptions",
    "OrbitalCalculator",
]

# ASE imports every plugin, and `orbml --help` imports this file: neither should wait for torch.
_HOMES = {
    "CouplingCalculator": "calculators.coupling",
    "Hamiltonian": "hamiltonian.result",
    "HamiltonianBuilder": "hamiltonian.builder",
    "HamiltonianOptions": "hamiltonian.options",
    "OrbitalCalculator": "calculators.orbital",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ase_orbml' has no attribute {name!r}")
    return getattr(import_module(f"ase_orbml.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
