"""The transfer coupling of two molecules, as an ASE calculator."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from ase import Atoms

from ase_orbml.calculators.base import ModelCalculator
from ase_orbml.cluster import in_batches
from ase_orbml.devices import resolve_device
from ase_orbml.kernels.reference import RANGE
from ase_orbml.models.coupling.frontier import Counts, FrontierOrbitals, LooseMolecules
from ase_orbml.models.coupling.graph import CARRIERS
from ase_orbml.models.coupling.model import HOMO_LUMO, CouplingModel, check_options, shipped_model
from ase_orbml.models.file import ModelFile
from ase_orbml.structure.dimers import nearest_image, split_dimer

BATCH = 1024


class CouplingCalculator(ModelCalculator):
    """V in eV between the frontier orbitals of two molecules, with a sign that each molecule fixes alone.

    Its one ASE property, `coupling`, is `get_coupling` for an Atoms that holds two molecules. It is also put
    into `atoms.info`. While that Atoms moves, its species keep the number of orbitals that they first had.

    Args:
        carrier: "hole" couples the HOMOs, "electron" the LUMOs, and "homo-lumo" a's HOMO with b's LUMO.
        orbitals: how many per molecule, or "auto" for those within 0.1 eV of the frontier.
        model: the path of a model file, which may be a Coulomb-matrix baseline; None is the shipped one.
        device: "cpu", "cuda:N", or "cuda" for the GPU that is torch's current one now.
        scale: multiplies every coupling, to match another level of theory.

    Raises:
        ValueError: an option or the model file is bad.

    Examples:
        >>> from ase.build import molecule
        >>> a = molecule("C4H4S")
        >>> b = a.copy()
        >>> b.translate((4.0, 0, 0))
        >>> calculator = CouplingCalculator(carrier="hole")
        >>> round(abs(calculator.get_coupling(a, b)), 1)
        0.2
        >>> calculator.get_couplings([(a, b), (b, a)]).shape
        (2,)
    """

    implemented_properties = ["coupling"]
    saved_properties = ("coupling",)

    def __init__(
        self,
        *,
        carrier: str = "hole",
        orbitals: int | str = "auto",
        model: str | os.PathLike[str] | None = None,
        device: str | torch.device = "cpu",
        scale: float = 1.0,
    ) -> None:
        # For the property `coupling`: see `_compute`.
        self._counts: Counts = {}
        self._observing = False
        super().__init__(carrier=carrier, orbitals=orbitals, model=model, device=device, scale=scale)

    def _resolve_device(self, device: str) -> str:
        return resolve_device(device, kernels=True)

    def _configure(self, **options: Any) -> None:
        carrier = options["carrier"]
        orbitals = options["orbitals"]
        path = options["model"]
        check_options(carrier, orbitals, options["scale"], (*CARRIERS, HOMO_LUMO))
        file = None if path is None else ModelFile.read(path)
        self._model: Any
        if file is None or file.kind != "coulomb":
            model = shipped_model() if file is None else CouplingModel(file)
            self._model = LooseMolecules(model, carrier, orbitals, options["device"])
            self._counts = {}
            return
        from ase_orbml.models.baselines.coulomb import CoulombModel

        baseline = CoulombModel(file)
        if baseline.carrier != carrier or orbitals not in ("auto", 1):
            raise ValueError(f'the model {path} was trained for carrier="{baseline.carrier}" and one orbital')
        self._model = baseline

    def get_coupling(self, a: Atoms, b: Atoms) -> float:
        """The coupling of two molecules.

        Args:
            a, b: one neutral closed-shell molecule each, in Å, in one coordinate system. If both have the
                same periodic cell and do not touch as placed, the nearest image of `b` is taken.

        Returns:
            Signed V in eV, or the root mean square of the block if either molecule has several orbitals.

        Raises:
            ValueError: the molecules overlap, or one is not a molecule that the model can describe.
        """
        return one_number(self.get_coupling_matrix(a, b))

    def get_couplings(self, pairs: Iterable[tuple[Atoms, Atoms]]) -> np.ndarray:
        """`get_coupling` for many pairs, much faster than one by one.

        A species has one number of orbitals in all the pairs, so that its values have one meaning.

        Args:
            pairs: (a, b) as for `get_coupling`.

        Returns:
            (pairs,) in eV, in order.

        Raises:
            ValueError: a pair is refused. The message gives its index.
        """
        values: list[float] = []
        counts: Counts = {}
        for batch in in_batches(pairs, BATCH):
            names = [f" of pair {len(values) + k}" for k in range(len(batch))]
            values += map(one_number, self._blocks(batch, names, counts))
        return np.array(values, float)

    def get_coupling_matrix(self, a: Atoms, b: Atoms) -> np.ndarray:
        """The couplings between all the frontier orbitals of two molecules.

        Args:
            a, b: as for `get_coupling`.

        Returns:
            Signed V in eV: (orbitals of `a`, orbitals of `b`), each counted from the frontier.

        Raises:
            ValueError: as for `get_coupling`.
        """
        return self.follow()(a, b)

    def follow(self) -> Callable[[Atoms, Atoms], np.ndarray]:
        """`get_coupling_matrix` for the frames of one trajectory.

        With `orbitals="auto"`, a molecule such as toluene has one orbital at some geometries and two at
        others. Here each species keeps the number that it has in the first pair that holds it.

        Returns:
            A function of (a, b), with the result and errors of `get_coupling_matrix`.
        """
        counts: Counts = {}
        return lambda a, b: self._blocks([(a, b)], [""], counts)[0]

    def get_orbitals(self, atoms: Atoms) -> FrontierOrbitals:
        """One molecule's frontier orbitals.

        Args:
            atoms: one neutral closed-shell molecule, in Å.

        Returns:
            Their energies and amplitudes, with the signs that the couplings use.

        Raises:
            ValueError: the model cannot describe the molecule, or is a Coulomb-matrix baseline.
        """
        if not isinstance(self._model, LooseMolecules):
            raise ValueError("a Coulomb-matrix model has no orbitals")
        return self._model.frontier(atoms)

    def get_uncertainty(self, atoms: Atoms) -> float:
        """How far off a molecule's couplings are expected to be, from its bonds, its shape and its levels.

        Args:
            atoms: one neutral closed-shell molecule, in Å.

        Returns:
            The mean error against DFT over the mean |V|, such as 0.08. NaN for a model with no estimate.

        Raises:
            ValueError: the model cannot describe the molecule.
        """
        return self._model.relative_error(atoms) if isinstance(self._model, LooseMolecules) else np.nan

    def observe(self, dynamics: Any, *, interval: int = 1) -> None:
        """Update `atoms.info` along a run, in which each species keeps its number of orbitals.

        Args:
            dynamics: an ASE integrator or optimiser, whose atoms keep their own calculator.
            interval: the steps between updates. In between the entry is removed, so it is never stale.
        """
        super().observe(dynamics, interval=interval)
        if dynamics.atoms is not self._latest:
            self._counts = {}
        self._observing = True

    def _blocks(self, pairs: list[tuple[Atoms, Atoms]], names: list[str], counts: Counts) -> list[np.ndarray]:
        with self._lock:
            model = self._model
            scale = self.parameters["scale"]
        pairs = [nearest_image(pair, name, RANGE) for pair, name in zip(pairs, names)]
        if isinstance(model, LooseMolecules):
            blocks = model.blocks(pairs, names, counts)
        else:
            blocks = model.couplings(pairs)[:, None, None]
        return [scale * block for block in blocks]

    def _compute(self, atoms: Atoms) -> dict[str, Any]:
        on_trajectory = self._observing or atoms is self._latest
        # A new dict, because a copy of this calculator shares the old one.
        counts = dict(self._counts) if on_trajectory else {}
        (block,) = self._blocks([split_dimer(atoms)], [""], counts)
        self._counts = counts
        return {"coupling": one_number(block)}


def one_number(block: np.ndarray) -> float:
    """Signed V from a block of one element, and else the block's root mean square."""
    return float(block[0, 0] if block.size == 1 else np.sqrt(np.mean(block**2)))
