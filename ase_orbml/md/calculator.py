"""What the ASE calculators that OpenMM evaluates share."""

from typing import Any

from ase.calculators.calculator import Calculator

from ase_orbml.md.bonds import BondedFrame


class OpenMMCalculator(Calculator):
    """Its context cannot be pickled, so a copy makes its own at its first call."""

    _bonded: BondedFrame | None = None

    def __init__(self, *, platform: str = "CPU", threads: int | None = None) -> None:
        super().__init__()
        self.platform = platform
        self.threads = threads
        self._context: Any = None
        self._system_key = b""

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_context": None, "_system_key": b""}
