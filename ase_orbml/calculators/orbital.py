"""HOMO and LUMO energies as an ASE calculator."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import concat
from typing import Any

import numpy as np
import torch
from ase import Atoms
from rdkit import Chem

from ase_orbml.calculators.base import ModelCalculator
from ase_orbml.calculators.relaxed import Molecule, bond_graph, first_motifs, property_table
from ase_orbml.cluster import in_batches
from ase_orbml.models.conjugation.graph import BondGraph
from ase_orbml.models.conjugation.model import OFFERED_PROPERTIES, ConjugationModel, shipped_model
from ase_orbml.models.levels import DEFAULT_BASIS, QUANTITIES
from ase_orbml.models.shipped import Blend, read_level_model
from ase_orbml.structure import checks, hydrogens
from ase_orbml.structure.single import single_molecule

_UNCERTAINTIES = tuple(f"{name}_uncertainty" for name in QUANTITIES)
_MOLECULES_AT_ONCE = 2000


class OrbitalCalculator(ModelCalculator):
    """The frontier orbital energies of one neutral closed-shell molecule, in eV.

    The properties are `homo`, `lumo` and `gap` at the functional `xc`; the same at every functional of the
    basis set, such as `gap_pbe0`; and `homo_uncertainty`, `lumo_uncertainty` and `gap_uncertainty`, the
    half-widths of 90% intervals.

    Args:
        xc, basis: the functional and the basis set, one of `levels`.
        model: the path of a model file, or None for the shipped models.
        device: "cpu", "cuda" or another torch device.
        normalize_hydrogens: give bonds to hydrogen standard lengths. None does so for short, X-ray ones.

    Raises:
        ValueError: the model file is bad or lacks the level of theory, or the device is absent.

    Examples:
        >>> from ase.build import molecule
        >>> calc = OrbitalCalculator(xc="b3lyp")
        >>> homo, lumo = calc.get_homo_lumo(molecule("C6H6"))
        >>> round(homo), round(lumo - homo)
        (-7, 7)
        >>> calc.predict_relaxed(["c1ccc2cc3cc4cc5ccccc5cc4cc3cc2c1"])["gap"].round()
        array([2.])
    """

    saved_properties = QUANTITIES
    implemented_properties = [
        *QUANTITIES,
        *_UNCERTAINTIES,
        *(f"{name}_{xc}" for xc in ("b3lyp", "pbe0") for name in QUANTITIES),
    ]

    def __init__(
        self,
        *,
        xc: str = "b3lyp",
        basis: str = DEFAULT_BASIS,
        model: str | os.PathLike[str] | None = None,
        device: str | torch.device = "cpu",
        normalize_hydrogens: bool | None = None,
    ) -> None:
        super().__init__(
            xc=xc, basis=basis, model=model, device=device, normalize_hydrogens=normalize_hydrogens
        )

    @property
    def elements(self) -> list[int]:
        """The atomic numbers that the model was trained on."""
        return list(self._model.elements)

    @property
    def levels(self) -> list[tuple[str, str]]:
        """The model's levels of theory, as (xc, basis)."""
        return [(level.xc, level.basis) for level in self._model.offered]

    @property
    def needs_geometry(self) -> bool:
        """Whether the model knows given geometries only, so that `predict_relaxed` is refused."""
        return self._relaxing is None

    @property
    def property_model(self) -> ConjugationModel:
        """The model of reorganisation and ionisation energies. Its `property_level` names their theory."""
        return self._relaxing if self._relaxing and self._relaxing.property_level else shipped_model()

    def get_homo_lumo(self, atoms: Atoms | None = None) -> tuple[float, float]:
        """The levels of one molecule at its present geometry.

        Args:
            atoms: by default, the molecule that the calculator is attached to.

        Returns:
            The HOMO and the LUMO, in eV.

        Raises:
            ValueError: as `check` does.
        """
        values = self._values(atoms)
        return values["homo"], values["lumo"]

    def check(self, atoms: Atoms, *, label: str = "the molecule") -> None:
        """Refuse what a prediction would refuse.

        Args:
            atoms: one molecule.
            label: what the error calls it.

        Raises:
            ValueError: it is an ion, a radical or several molecules, lacks hydrogens, has an unphysical
                geometry, or has an element that the model lacks.
        """
        self._checked(atoms, label)

    def predict(self, molecules: Iterable[Atoms]) -> dict[str, np.ndarray]:
        """Every property of many molecules at their present geometries. The molecules stay unchanged.

        Args:
            molecules: m of them.

        Returns:
            For each property an (m,) array in eV, in the input's order.

        Raises:
            ValueError: as `check` does, with the molecule's index.
        """
        if isinstance(molecules, Atoms):
            molecules = [molecules]
        checked = (self._checked(atoms, f"molecule {k}") for k, atoms in enumerate(molecules))
        with self._lock:
            return _in_chunks(checked, self._table, self.implemented_properties)

    def predict_relaxed(self, molecules: Iterable[Molecule] | Molecule) -> dict[str, np.ndarray]:
        """The levels and charge properties of molecules at their DFT minima, from their bond graphs alone.

        Args:
            molecules: m SMILES, RDKit molecules or `Atoms` at any geometry. A repeat unit, with two `*` or in
                brackets, stands for its endless chain.

        Returns:
            (m,) arrays in eV, in the input's order: what `predict` gives, and `hole_reorganization`,
            `electron_reorganization`, `ionization_energy`, `electron_affinity`, `singlet`, `triplet` and
            `singlet_triplet`, each with its `_uncertainty`. The intervals cover the whole way from the bond
            graph. `unfamiliar` names a motif of the molecule that the training molecules lack, or is empty.

        Raises:
            ValueError: the model needs a geometry, or a molecule is invalid, charged, a radical, of more than
                1,000 heavy atoms, or has an element that the model lacks.
        """
        if self.needs_geometry:
            raise ValueError("this model needs a geometry: use predict, or the shipped model")
        if isinstance(molecules, str | Chem.Mol | Atoms):
            molecules = [molecules]
        graphs = (bond_graph(one, self.elements, f"molecule {k}") for k, one in enumerate(molecules))
        names = [*OFFERED_PROPERTIES, *(f"{name}_uncertainty" for name in OFFERED_PROPERTIES), "unfamiliar"]
        with self._lock:
            return _in_chunks(graphs, self.relaxed_levels, [*self.implemented_properties, *names])

    def relaxed_levels(self, graphs: Sequence[BondGraph]) -> dict[str, np.ndarray]:
        """The levels and properties of `predict_relaxed`.

        Args:
            graphs: checked bond graphs, at least one.
        """
        assert self._relaxing is not None
        basis = str(self.parameters["basis"]).lower()
        levels, properties = self._relaxing.relaxed(graphs, basis)
        properties = properties or self.property_model.properties(graphs)
        columns = self._columns(levels.values, levels.half_widths, self._relaxing.functionals(basis))
        motifs = first_motifs(map(concat, levels.unfamiliar, properties.unfamiliar))
        return columns | property_table(properties) | {"unfamiliar": motifs}

    def _configure(self, **options: Any) -> None:
        xc, basis = str(options["xc"]).lower(), str(options["basis"]).lower()
        model = read_level_model(options["model"], basis).to(options["device"])
        functionals = model.functionals(basis)
        if xc not in functionals:
            known = "; ".join(map(str, model.offered))
            raise ValueError(f"the model has no level with xc={xc!r} and basis={basis!r}. It has {known}")
        relaxing = model.conjugation if isinstance(model, Blend) else model
        self._relaxing = relaxing if isinstance(relaxing, ConjugationModel) else None
        self._model = model
        self._functionals = functionals
        self._xc = xc
        by_functional = [f"{name}_{xc}" for xc in functionals for name in QUANTITIES]
        self.implemented_properties = [*QUANTITIES, *_UNCERTAINTIES, *by_functional]

    def _compute(self, atoms: Atoms) -> dict[str, Any]:
        table = self._table([self._checked(atoms, "the molecule")])
        return {name: float(column[0]) for name, column in table.items()}

    def _checked(self, atoms: Atoms, label: str) -> tuple[np.ndarray, np.ndarray]:
        """The numbers and whole positions that the model gets, in any order."""
        checks.check_frame(atoms, label, max_atoms=checks.MAX_MOLECULE_ATOMS)
        checks.check_elements(atoms.numbers, self._model.elements, label)
        positions, bonds, _ = checks.lone_molecule(atoms, label)
        numbers, normalize = atoms.numbers.copy(), self.parameters["normalize_hydrogens"]
        if numbers.max() == 1:
            raise ValueError(f"{label} holds only hydrogen: the model needs at least one heavier atom")
        if normalize is None:
            is_ch = (numbers[bonds.i] + numbers[bonds.j] == 7) & (numbers[bonds.i] * numbers[bonds.j] == 6)
            normalize = hydrogens.look_like_x_ray(bonds.lengths[is_ch])
        if normalize:
            species, positions = single_molecule(atoms, label=label, normalize_hydrogens=True)
            numbers = species.numbers
        return numbers, positions

    def _table(self, molecules: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, np.ndarray]:
        numbers, positions = map(np.concatenate, zip(*molecules))
        values, widths = self._model.predict(numbers, positions, np.array([len(z) for z, _ in molecules]))
        return self._columns(values, widths[:, self._functionals[self._xc]], self._functionals)

    def _columns(
        self, values: np.ndarray, widths: np.ndarray, levels: dict[str, int]
    ) -> dict[str, np.ndarray]:
        """values: (m, levels, 3); widths: (m, 3); levels: each functional's index."""
        columns = [*values[:, levels[self._xc]].T, *widths.T]
        columns += [column for xc in self._functionals for column in values[:, levels[xc]].T]
        return dict(zip(self.implemented_properties, columns))


def _in_chunks(
    molecules: Iterator[Any], table: Callable[[list[Any]], dict[str, np.ndarray]], names: Sequence[str]
) -> dict[str, np.ndarray]:
    tables = list(map(table, in_batches(molecules, _MOLECULES_AT_ONCE)))
    return {name: np.concatenate([part[name] for part in tables] or [np.empty(0)]) for name in names}
