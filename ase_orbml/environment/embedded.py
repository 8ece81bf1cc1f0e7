"""A builder whose site energies are a sum of terms, the environment's among them."""

from collections.abc import Iterable, Mapping
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ase import Atoms
from scipy.sparse import issparse

from ase_orbml.arrays import beside, to_host
from ase_orbml.environment.electrostatics import ELECTROSTATICS, POLARIZATION, carrier_cloud, surroundings
from ase_orbml.environment.medium import Medium
from ase_orbml.environment.terms import ConformerLevel, Constant, Geometry, OwnLevel, SiteTerm
from ase_orbml.hamiltonian.builder import HamiltonianBuilder
from ase_orbml.hamiltonian.options import EMBEDDED, HamiltonianOptions, chosen_options, molecule_offsets
from ase_orbml.hamiltonian.result import Array, Hamiltonian

_OFFSETS = "offsets"
_BUILT_IN = (OwnLevel.name, ELECTROSTATICS, POLARIZATION, _OFFSETS)


class EmbeddedBuilder(HamiltonianBuilder):
    """A `HamiltonianBuilder` that adds the environment to the isolated molecules' energies.

    Args:
        frame: the atoms in which the molecules are found and the terms are calibrated, once.
        options: a `HamiltonianOptions`. None takes its defaults, but with `electrostatics`.
        device: as for `HamiltonianBuilder`.
        terms: further `SiteTerm`s, of your own.
        **keywords: fields of `HamiltonianOptions`, such as `offsets`, which replace its own.

    Attributes:
        terms: all of them, by name: "level", "electrostatics", "polarization", "offsets", and your own.
        dielectric: the mean optical dielectric constant of a polarised, fully periodic frame, or None.

    Raises:
        ValueError: as `HamiltonianBuilder` does; if the offsets or charges do not fit the frame; and, with
            `electrostatics`, for an atom whose charge cannot be derived.

    Example:
        >>> from ase_orbml.md import naphthalene_crystal
        >>> crystal = naphthalene_crystal()
        >>> builder = EmbeddedBuilder(crystal, offsets=[0.0, 0.1], vibrations=False)
        >>> first, second = builder.build(crystal).site_energies
        >>> round(float(second - first), 2)
        0.1
    """

    def __init__(
        self,
        frame: Atoms,
        options: HamiltonianOptions | None = None,
        *,
        device: str | torch.device = "cpu",
        terms: Iterable[SiteTerm] = (),
        **keywords: Any,
    ) -> None:
        options = chosen_options(options, keywords, EMBEDDED)
        self._set_up(frame, options, device)
        self.dielectric: float | None = None
        # By replica, of the last build.
        self._geometries: dict[int, Geometry] = {}
        self._energies: dict[int, dict[str, np.ndarray]] = {}
        offsets = molecule_offsets(self.formulas, options.offsets)
        own: list[SiteTerm] = [OwnLevel() if options.vibrations else ConformerLevel()]
        own += self._surroundings(frame) if options.electrostatics else []
        own += [] if options.offsets is None else [Constant(_OFFSETS, offsets)]
        self.terms = {term.name: term for term in own}
        for term in terms:
            name = getattr(term, "name", None)
            if not (isinstance(name, str) and name.isidentifier()) or name in (*self.terms, *_BUILT_IN):
                raise ValueError(f"each term needs a `name` of its own, of one word, unlike {name!r}")
            self.terms[name] = term

    @property
    def added_terms(self) -> tuple[str, ...]:
        """The names of your own terms."""
        return tuple(name for name in self.terms if name not in _BUILT_IN)

    @property
    def last_shift(self) -> np.ndarray | None:
        """(n_sites,) or (replicas, n_sites): the last shift in eV, or None without `electrostatics`."""
        if not (self.options.electrostatics and self._energies):
            return None
        energies = self.term_energies()
        return energies[ELECTROSTATICS] + energies.get(POLARIZATION, 0)

    def term_energies(self) -> dict[str, np.ndarray]:
        """What the last build's site energies are the sum of.

        Returns:
            By each term's name, (n_sites,) or (replicas, n_sites) in eV.

        Raises:
            ValueError: nothing has been built.
        """
        with self._lock:
            if not self._energies:
                raise ValueError("term_energies needs a frame: call build first")
            if not self._built:
                return dict(self._energies[0])
            each = [self._energies[replica] for replica in range(self._built[0])]
            return {name: np.array([own[name] for own in each]) for name in self.terms}

    def forces(self, state: Any, *, diabatic: bool = False) -> Array:
        """The carrier's force on the atoms at the last build, that of every term included.

        Args:
            state: (n_sites,) complex amplitudes, or a density matrix. After a build of replicas, one of each.
            diabatic: as in `HamiltonianBuilder.forces`.

        Returns:
            (n_atoms, 3) in eV/Å, or (replicas, n_atoms, 3).

        Raises:
            ValueError: before the first build, with no `vibrations` or induced dipoles; or for a bad `state`.
        """
        with self._lock:
            forces = super().forces(state, diabatic=diabatic)
            states = state if forces.ndim == 3 else [state]
            added = np.zeros((len(states), *forces.shape[-2:]))
            # The kernels have done the own level, in one pass with the couplings.
            others = [term for term in self.terms.values() if not isinstance(term, OwnLevel)]
            for replica, own in enumerate(states):
                geometry = replace(self._geometries[replica], engine=self._engines[replica])
                for term in others:
                    pull = term.forces(geometry, _populations(own))
                    added[replica] += _checked(term, "forces", pull, added.shape[1:])
            return forces + _like(added.reshape(forces.shape), forces)

    def calibration(self) -> dict[str, np.ndarray]:
        """As in `HamiltonianBuilder`, with the state of each term."""
        with self._lock:
            arrays = {**super().calibration(), "dielectric": np.array(self.dielectric or np.nan)}
            for name, term in self.terms.items():
                arrays |= {f"{name}.{key}": np.array(value) for key, value in term.state().items()}
            return arrays

    def calibrate(self, calibration: Mapping[str, np.ndarray]) -> None:
        """As in `HamiltonianBuilder`, with the state of each term.

        Args:
            calibration: from a builder of the same atoms, options and terms.
        """
        with self._lock:
            super().calibrate(calibration)
            self._geometries = {}
            self._energies = {}
            dielectric = float(calibration.get("dielectric", np.nan))
            self.dielectric = None if np.isnan(dielectric) else dielectric
            for name, term in self.terms.items():
                own = [key for key in calibration if key.startswith(f"{name}.")]
                term.restore({key.partition(".")[2]: np.array(calibration[key]) for key in own})

    def _surroundings(self, frame: Atoms) -> list[SiteTerm]:
        medium = Medium.of(frame, self.topology, self.options.charges)
        first = self._geometry(0, frame, super()._build(0, frame, None), {})
        # Fixed shares keep the forces exact, and the shift the same for all orbitals of a molecule.
        cloud = carrier_cloud(self.topology, self.atom_weights(), 1 if self.carrier == "hole" else -1)
        self.reset()
        species = self.topology.species_of_molecule
        terms, self.dielectric = surroundings(medium, cloud, species, self.options.polarization, first)
        return terms

    def _build(self, replica: int, frame: Atoms | Array, cell: Array | None) -> Hamiltonian:
        h = super()._build(replica, frame, cell)
        scratch = self._geometries[replica].scratch if replica in self._geometries else {}
        geometry = self._geometry(replica, frame, h, scratch)
        energies = {
            name: _checked(term, "energies", term.energies(geometry), (self.n_sites,))
            for name, term in self.terms.items()
        }
        self._geometries[replica] = geometry
        self._energies[replica] = energies
        return replace(h, site_energies=_like(np.sum(list(energies.values()), 0), h.site_energies))

    def _geometry(self, replica: int, frame: Atoms | Array, h: Hamiltonian, scratch: dict) -> Geometry:
        given = frame.positions if isinstance(frame, Atoms) else frame
        positions, cell, centers, levels = (
            to_host(array).astype(float) for array in (given, h.cell, h.centers, h.site_energies)
        )
        engine = self._engines[replica]
        return Geometry(
            positions, cell, self.topology.pbc, self._system.molecule, centers, levels, engine, scratch
        )

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            state = super().__getstate__()
            state["_energies"] = copy(self._energies)
            state["terms"] = deepcopy(self.terms)
            state["_geometries"] = {
                replica: replace(own, engine=state["_engines"][replica], scratch={})
                for replica, own in self._geometries.items()
            }
            return state


def _populations(state: Any) -> np.ndarray:
    state = state if issparse(state) else to_host(state)
    return abs(state) ** 2 if state.ndim == 1 else state.diagonal().real


def _checked(term: SiteTerm, quantity: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = to_host(values).astype(float)
    if values.shape != shape or not np.isfinite(values).all():
        raise ValueError(f"the term {term.name!r} must give finite {quantity} of the shape {shape}")
    return values


def _like(values: np.ndarray, array: Array) -> Array:
    return values if isinstance(array, np.ndarray) else beside(values, array).to(array.dtype)
