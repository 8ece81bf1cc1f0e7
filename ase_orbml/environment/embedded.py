"""A builder whose site energies are a sum of terms, the environment's among them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from ase import Atoms
from scipy.sparse import issparse

from ase_orbml.arrays import is_tensor, to_host
from ase_orbml.environment.electrostatics import (
    ELECTROSTATICS,
    POLARIZATION,
    Electrostatics,
    carrier_cloud,
    surroundings,
)
from ase_orbml.environment.gpu.term import DeviceElectrostatics
from ase_orbml.environment.medium import Medium
from ase_orbml.environment.terms import ConformerLevel, Constant, Geometry, OwnLevel, SiteTerm
from ase_orbml.hamiltonian.builder import HamiltonianBuilder
from ase_orbml.hamiltonian.options import EMBEDDED, HamiltonianOptions, chosen_options, molecule_offsets
from ase_orbml.hamiltonian.result import Array, Hamiltonian

_OFFSETS = "offsets"
# The key of the terms' energies in a geometry's memo. It is no term's name.
_ENERGIES = "all energies"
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

    Examples:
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
        # The energies of `holding_electrostatics`.
        self._held: np.ndarray | None = None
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
        if not (self.options.electrostatics and self._geometries):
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
            if not self._geometries:
                raise ValueError("term_energies needs a frame: call build first")
            if not self._built:
                return dict(_energies(self.terms, self._geometries[0]))
            each = [_energies(self.terms, self._geometries[replica]) for replica in range(self._built[0])]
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
            # The kernels have done the own level, in one pass with the couplings.
            terms = self._in_force(0)
            others = [term for term in terms.values() if not isinstance(term, OwnLevel | Constant)]
            each = zip(state, forces) if forces.ndim == 3 else [(state, forces)]
            for replica, (own, total) in enumerate(each):
                geometry = replace(self._geometries[replica], engine=self._engines[replica])
                populations = _populations(own)
                for term in others:
                    pull = term.forces(geometry, populations)
                    total += _like(_checked(term, "forces", pull, tuple(total.shape)), total)
            return forces

    def sum_electrostatics(self, state: Any) -> tuple[np.ndarray, np.ndarray]:
        """The term "electrostatics" alone at the last build, even if that build held it.

        Args:
            state: as for `forces`.

        Returns:
            (n_molecules,) energies in eV, and the state's (n_atoms, 3) forces in eV/Å. After a build of
            replicas, both have a first axis for them.

        Raises:
            ValueError: there is no such term, or no last build.
        """
        with self._lock:
            replicas = self._last_build("sum_electrostatics")
            if not self.options.electrostatics:
                raise ValueError("sum_electrostatics needs electrostatics=True")
            term = self.terms[ELECTROSTATICS]
            firsts = np.unique(self._system.molecule, return_index=True)[1]
            energies, forces = [], []
            for replica, own in enumerate(state if replicas else [state]):
                geometry = self._geometries[replica]
                energies.append(to_host(term.energies(geometry))[firsts])
                forces.append(to_host(term.forces(geometry, _populations(own))))
            return (np.array(energies), np.array(forces)) if replicas else (energies[0], forces[0])

    @contextmanager
    def holding_electrostatics(self, energies: np.ndarray) -> Iterator[None]:
        """A block in which the term "electrostatics" is constant, and so costs nothing and has no force.

        Args:
            energies: (n_molecules,) or (replicas, n_molecules) in eV, as from `sum_electrostatics`.
        """
        with self._lock:
            before, self._held = self._held, np.asarray(energies)
            try:
                yield
            finally:
                self._held = before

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
            dielectric = float(calibration.get("dielectric", np.nan))
            self.dielectric = None if np.isnan(dielectric) else dielectric
            for name, term in self.terms.items():
                own = [key for key in calibration if key.startswith(f"{name}.")]
                term.restore({key.partition(".")[2]: np.array(calibration[key]) for key in own})

    def _in_force(self, replica: int) -> dict[str, SiteTerm]:
        if self._held is None or not self.options.electrostatics:
            return self.terms
        energies = self._held if self._held.ndim == 1 else self._held[replica]
        return self.terms | {ELECTROSTATICS: Constant(ELECTROSTATICS, energies)}

    def _surroundings(self, frame: Atoms) -> list[SiteTerm]:
        medium = Medium.of(frame, self.topology, self.options.charges)
        first = self._geometry(0, frame, super()._build(0, frame, None), {})
        # Fixed shares keep the forces exact, and the shift the same for all orbitals of a molecule.
        cloud = carrier_cloud(self.topology, self.atom_weights(), 1 if self.carrier == "hole" else -1)
        self.reset()
        species = self.topology.species_of_molecule
        kind = Electrostatics if self.device == "cpu" else DeviceElectrostatics
        terms, self.dielectric = surroundings(medium, cloud, species, self.options.polarization, first, kind)
        return terms

    def _build(self, replica: int, frame: Atoms | Array, started: Any) -> Hamiltonian:
        h = super()._build(replica, frame, started)
        scratch = self._geometries[replica].scratch if replica in self._geometries else {}
        geometry = self._geometry(replica, frame, h, scratch)

        def finish(terms: Mapping[str, SiteTerm]) -> Hamiltonian:
            with self._lock:
                total = sum(_energies(terms, geometry).values())
            return replace(h, site_energies=_like(total, h.site_energies))

        in_force = self._in_force(replica)
        # Other terms need the engine's last build, or may count on being called in order.
        if is_tensor(geometry.given) and self.options.vibrations and not self.added_terms:
            if isinstance(frozen := in_force.get(ELECTROSTATICS), DeviceElectrostatics):
                frozen.start(geometry)
            as_now = {name: copy(term) for name, term in in_force.items()}
            result = Hamiltonian.deferred(partial(finish, as_now))
        else:
            result = finish(in_force)
        self._geometries[replica] = geometry
        return result

    def _geometry(self, replica: int, frame: Atoms | Array, h: Hamiltonian, scratch: dict) -> Geometry:
        engine = self._engines[replica]
        given = frame.positions if isinstance(frame, Atoms) else frame
        if is_tensor(given) and self.device != "cpu":
            given = given.detach().to(engine.device, torch.float64, copy=True)
        else:
            given = to_host(given).astype(float)
        cell = to_host(engine.box.cell).astype(float)
        return Geometry(given, cell, self.topology.pbc, self._system.molecule, h, engine, scratch)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            state = super().__getstate__()
            state["terms"] = deepcopy(self.terms)
            # A frame whose result is unread may yet be refused.
            is_read = all(_ENERGIES in own.memo for own in self._geometries.values())
            state["_geometries"] = {
                replica: replace(
                    own, engine=state["_engines"][replica], scratch={}, memo={_ENERGIES: own.memo[_ENERGIES]}
                )
                for replica, own in self._geometries.items()
                if is_read
            }
            return state


def _energies(terms: Mapping[str, SiteTerm], geometry: Geometry) -> dict[str, np.ndarray]:
    """Each term's, which is asked only once."""
    if _ENERGIES not in geometry.memo:
        # This raises the faults of a bad frame, before any term meets it.
        shape = geometry.levels.shape
        geometry.memo[_ENERGIES] = {
            name: to_host(_checked(term, "energies", term.energies(geometry), shape))
            for name, term in terms.items()
        }
    return geometry.memo[_ENERGIES]


def _populations(state: Any) -> np.ndarray:
    state = state if issparse(state) or is_tensor(state) else np.asarray(state)
    return to_host(abs(state) ** 2 if state.ndim == 1 else state.diagonal().real)


def _checked(term: SiteTerm, quantity: str, values: Any, shape: tuple[int, ...]) -> Array:
    """In double precision. A tensor stays where it is."""
    values = values.detach().to(torch.float64, copy=True) if is_tensor(values) else np.array(values, float)
    if values.shape != shape or not (abs(values) < np.inf).all():
        raise ValueError(f"the term {term.name!r} must give finite {quantity} of the shape {shape}")
    return values


def _like(values: Array, array: Array) -> Array:
    return torch.as_tensor(values).to(array) if is_tensor(array) else to_host(values)
