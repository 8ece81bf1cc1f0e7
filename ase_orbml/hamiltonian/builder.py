"""The tight-binding Hamiltonian of a whole frame, step after step."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from copy import copy
from typing import Any, TypeAlias, overload

import numpy as np
import torch
from ase import Atoms
from numpy.typing import ArrayLike
from torch import Tensor

from ase_orbml.arrays import to_host
from ase_orbml.devices import resolve_device
from ase_orbml.hamiltonian import phases
from ase_orbml.hamiltonian.forces import carrier_forces
from ase_orbml.hamiltonian.inputs import are_replicas, checked_frame, checked_pairs
from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.hamiltonian.sites import make_system, with_gains
from ase_orbml.kernels.engine import Engine, Signatures
from ase_orbml.kernels.engines import make_engine, matured
from ase_orbml.kernels.reference import RANGE
from ase_orbml.kernels.system import ArrayOrTensor, Box, make_lattice
from ase_orbml.models.coupling.model import check_options, load_model
from ase_orbml.structure.molecules import find_topology

CUTOFF_LIMITS = (2.5, 20.0)

Frame: TypeAlias = Atoms | ArrayOrTensor
CellLike: TypeAlias = ArrayLike | Tensor | None


class HamiltonianBuilder:
    """Finds the molecules of a frame once, then builds the Hamiltonian of any geometry of those atoms.

    A builder follows one trajectory, or several replicas of it: each call continues the orbitals' signs and
    the cell of the call before. A frame that is refused changes neither. Copies and pickles go on with the
    same signs, and threads may share a builder.

    Args:
        frame: neutral closed-shell molecules, in Å, with any cell and periodicity.
        carrier: "hole" or "electron".
        orbitals: sites per molecule, or "auto" for the levels within 0.1 eV of each species' frontier.
        device: "cpu" runs Numba kernels on torch's number of threads. "cuda:N" runs Triton kernels on that
            GPU, and "cuda" on the one that is torch's current one now.
        molecules: each atom's molecule, or each molecule's atoms. None finds them by their bonds.
        cutoff: molecules whose nearest atoms are further apart do not couple; from 2.5 to 20 Å. None is the
            model's range, 7.5 Å.
        model: the path of a model file; None is the shipped one.
        scale: multiplies every coupling, to match another level of theory.
        select: which molecules become sites; see `structure.molecules.find_topology`.
        cut: how to cut large molecules into sites; see there too.
        normalize_hydrogens: give bonds to hydrogen standard lengths. None does so for short, X-ray ones.
        bonded: for sites that share a cut bond: "couple" them through it, "omit" that, or "refuse" them.

    Attributes:
        topology: the molecules that were found, grouped by species.
        uncertainties: for each of `topology.groups`, as `CouplingCalculator.get_uncertainty` gives it.
        options: those that decide the Hamiltonians, by name. "model" says whether one was given.

    Raises:
        ValueError: an option is bad, or the frame holds a molecule that the model cannot describe.

    Example:
        >>> from ase.build import molecule
        >>> stack = molecule("C4H4S", cell=[3.8, 20, 20], pbc=True).repeat((3, 1, 1))
        >>> builder = HamiltonianBuilder(stack, carrier="hole", cutoff=5.0)
        >>> h = builder.build(stack)
        >>> h
        Hamiltonian(hole, 3 sites, 3 pairs)
        >>> builder.forces([1, 0, 0]).shape
        (27, 3)
    """

    def __init__(
        self,
        frame: Atoms,
        *,
        carrier: str = "hole",
        orbitals: int | str = "auto",
        device: str | torch.device = "cpu",
        molecules: Any = None,
        cutoff: float | None = None,
        model: str | os.PathLike[str] | None = None,
        scale: float = 1.0,
        select: Any = None,
        cut: Any = None,
        normalize_hydrogens: bool | None = None,
        bonded: str = "couple",
    ) -> None:
        check_options(carrier, orbitals, scale)
        self.carrier: str = carrier
        self.device: str = resolve_device(device, triton=True)
        self.cutoff: float = RANGE if cutoff is None else cutoff
        if not (np.isreal(self.cutoff) and CUTOFF_LIMITS[0] <= self.cutoff <= CUTOFF_LIMITS[1]):
            raise ValueError("cutoff must be from {} to {} Å, not {!r}".format(*CUTOFF_LIMITS, cutoff))
        if bonded not in ("couple", "omit", "refuse"):
            raise ValueError(f'bonded must be "couple", "omit" or "refuse", not {bonded!r}')
        self.topology = find_topology(
            frame, molecules=molecules, select=select, cut=cut, normalize_hydrogens=normalize_hydrogens
        )
        if bonded == "refuse" and len(self.topology.bonded):
            first, second = self.topology.bonded[0]
            i, j = self.topology.bonded_atoms[0]
            raise ValueError(
                f"sites {first} and {second} are bonded or bridged through atoms {i} and {j}, which "
                'bonded="refuse" forbids. bonded="omit" builds the through-space couplings alone'
            )
        trained = load_model(model)
        self._system = self._unscaled = make_system(
            frame, self.topology, trained, carrier, orbitals, scale, self.cutoff, bonded == "couple"
        )
        self.uncertainties = [trained.relative_error(own.species, carrier) for own in self.topology.groups]
        self.options: dict[str, Any] = {
            "carrier": carrier,
            "orbitals": orbitals,
            "cutoff": cutoff,
            "scale": scale,
        }
        self.options |= {"molecules": molecules, "select": select, "cut": cut, "bonded": bonded}
        self.options |= {"normalize_hydrogens": normalize_hydrogens, "model": model is not None}
        self._lock = threading.RLock()
        cell = np.array(frame.cell.array, float)
        # One for each replica. Single frames use the first.
        self._engines = [
            make_engine(self._system, Box(cell, make_lattice(cell, self.topology.pbc)), self.device)
        ]
        # The replicas whose orbitals are tracked, and those of the last build: () for a single frame.
        self._tracking: tuple[int, ...] = ()
        self._built: tuple[int, ...] | None = None
        # Restored signatures, for the replicas that the next build may add.
        self._seed: Signatures | None = None

    @property
    def n_sites(self) -> int:
        """The size of the Hamiltonian: one site for each orbital of each molecule."""
        return len(self._system.molecule)

    @overload
    def build(self, frame: Atoms, *, cell: CellLike = None) -> Hamiltonian[np.ndarray]: ...

    @overload
    def build(self, frame: Sequence[Atoms], *, cell: CellLike = None) -> list[Hamiltonian[np.ndarray]]: ...

    @overload
    def build(
        self, frame: "np.ndarray[tuple[int, int], Any]", *, cell: CellLike = None
    ) -> Hamiltonian[np.ndarray]: ...

    @overload
    def build(
        self, frame: "np.ndarray[tuple[int, int, int], Any]", *, cell: CellLike = None
    ) -> list[Hamiltonian[np.ndarray]]: ...

    # A tensor's type does not tell its number of axes, so the list of replicas stands as Any.
    @overload
    def build(self, frame: Tensor, *, cell: CellLike = None) -> Hamiltonian[Tensor] | Any: ...

    def build(self, frame: Any, *, cell: Any = None) -> Hamiltonian | list[Hamiltonian]:
        """The Hamiltonian of a frame, with signs that continue the last call's.

        Args:
            frame: an Atoms, or (atoms, 3) positions in Å as an array or a tensor. For replicas, which each
                keep their own signs and cell: a list of Atoms, or (replicas, atoms, 3) positions.
            cell: three vectors, three lengths, or lengths and angles; for replicas also (replicas, 3, 3).
                Without it an Atoms gives its own, and positions keep the last.

        Returns:
            A `Hamiltonian`, or a list of one for each replica. A tensor gives tensors on its device, and
            anything else NumPy arrays.

        Raises:
            ValueError: the atoms are not the first frame's, a bond has changed, molecules overlap or the cell
                is bad. With tensors on a GPU, this comes when the result is read, or else at a later call.
        """
        with self._lock, ExitStack() as refusals:
            self._engines = [matured(engine) for engine in self._engines]
            replicas: tuple[int, ...] = ()
            frames = [frame]
            cells = [cell]
            if are_replicas(frame):
                replicas = (len(frame),)
                frames = frame
                cells = cell if np.ndim(cell) == 3 else [cell] * len(frame)
                if len(cells) != len(frames):
                    raise ValueError(f"there are {len(cells)} cells for {len(frames)} replicas")
                self._add_replicas(len(frames))
                # Should one replica be refused, the others no longer match the last build.
                self._built = None
            results = []
            for replica, own in enumerate(zip(frames, cells)):
                refusals.enter_context(self._engines[replica].tentatively())
                results.append(self._build(replica, *own))
            self._built = self._tracking = replicas
            self._seed = None
            return results if replicas else results[0]

    def build_frames(self, frames: Iterable[Frame]) -> list[Hamiltonian]:
        """`build` for consecutive frames of one trajectory.

        Args:
            frames: Atoms, or (atoms, 3) positions in Å.

        Returns:
            Each frame's Hamiltonian, with signs continuous from each to the next.

        Raises:
            ValueError: `build` refuses a frame.
        """
        with self._lock:
            return [self.build(frame) for frame in frames]

    @overload
    def couplings(self, frame: Tensor, pairs: ArrayLike | Tensor, *, cell: CellLike = None) -> Tensor: ...

    @overload
    def couplings(
        self, frame: Atoms | np.ndarray, pairs: ArrayLike | Tensor, *, cell: CellLike = None
    ) -> np.ndarray: ...

    def couplings(self, frame: Frame, pairs: ArrayLike | Tensor, *, cell: CellLike = None) -> ArrayOrTensor:
        """The couplings of given sites alone. It continues the signs as `build` does.

        Args:
            frame: an Atoms, or (atoms, 3) positions in Å.
            pairs: (p, 2) site numbers.
            cell: as for `build`.

        Returns:
            (p,) in eV, as in `Hamiltonian.couplings`, at each pair's nearest images; 0 within one molecule.

        Raises:
            ValueError: a site does not exist, or `build` would refuse the frame. With a tensor on a GPU, the
                result holds NaN instead, and a later call raises.
        """
        with self._lock:
            engine = self._engines[0] = matured(self._engines[0])
            positions, box = checked_frame(frame, cell, self.topology, engine.box, self.device == "cpu")
            listed = checked_pairs(pairs, self.n_sites, self.device == "cpu")
            return _like(engine.couplings(positions, box, listed, wait=not isinstance(frame, Tensor)), frame)

    def forces(self, state: Any, *, diabatic: bool = False) -> Any:
        """The force of a carrier on the atoms at the last build: -d Tr(rho H)/dR.

        Args:
            state: (sites,) complex amplitudes, or the (sites, sites) matrix rho, dense or sparse. After a
                build of replicas, one for each.
            diabatic: a molecule's several orbitals do not mix as it moves. This force goes with
                `basis_change`.

        Returns:
            (atoms, 3) in eV/Å, or (replicas, atoms, 3). It is a tensor if `state` is, and else an array.

        Raises:
            ValueError: there is no last build, or `state` has another shape or is not finite.
        """
        with self._lock:
            replicas = self._last_build("forces")
            if not replicas:
                return _like(carrier_forces(self._engines[0], state, diabatic), state)
            if len(state) != replicas[0]:
                raise ValueError(f"there are {len(state)} states for the last build's {replicas[0]} replicas")
            forces = [_like(carrier_forces(*own, diabatic), state) for own in zip(self._engines, state)]
            return torch.stack(forces) if isinstance(state, Tensor) else np.stack(forces)

    def scale_vibrations(self, gains: ArrayLike, rests: ArrayLike) -> None:
        """Make site energies follow the geometry more or less strongly than the model has it.

        Orbitals, couplings and signs stay as they are. Each call starts from the model's own energies.

        Args:
            gains: for each of `topology.groups`, the factor, from 0.25 to 2.
            rests: for each, the site energy in eV that stays as it is.

        Raises:
            ValueError: they have another length, or a gain is out of range.
        """
        with self._lock:
            self._system = with_gains(self._unscaled, np.asarray(gains, float), np.asarray(rests, float))
            engines = [make_engine(self._system, engine.box, self.device) for engine in self._engines]
            for new, old in zip(engines, self._engines):
                new.restore(old.signatures)
            self._engines = engines
            self._built = None

    def reset(self) -> None:
        """Forget the tracked signs of all replicas: the next build takes them from each molecule alone."""
        with self._lock:
            self._seed = None
            for engine in self._engines:
                engine.restore(None)

    def signatures(self) -> np.ndarray:
        """The tracked orbitals, in axes that turn with their molecules, for `restore`.

        Returns:
            (sites, m), or (replicas, sites, m) after a build of replicas. m is four times the atoms of the
            largest molecule.

        Raises:
            ValueError: nothing has been built or restored since the start or `reset`.
        """
        return np.array(self._tracked("signatures", lambda now, _: phases.join_signatures(self._system, now)))

    def restore(self, signatures: np.ndarray) -> None:
        """Let the next build continue the signs of earlier `signatures()`.

        Args:
            signatures: (replicas, sites, m), or (sites, m) for a single frame or for all replicas alike. They
                may come from another builder with the same atoms and options.

        Raises:
            ValueError: they have another shape, or are not finite. Nothing changes then.
        """
        with self._lock:
            if np.ndim(signatures) == 3 and len(signatures):
                each = [phases.split_signatures(self._system, own) for own in signatures]
                self._seed = None
                self._tracking = (len(each),)
            else:
                each = []
                self._seed = phases.split_signatures(self._system, signatures)
                self._tracking = ()
            self._add_replicas(len(each))
            for replica, engine in enumerate(self._engines):
                engine.restore(each[replica] if replica < len(each) else self._seed)

    def basis_change(self) -> Any:
        """The matrix that carries amplitudes from the previous call's sites to the last call's.

        It is the identity unless molecules have several orbitals, whose eigenvectors turn into each other.

        Returns:
            An orthogonal (sites, sites) `scipy.sparse.csr_matrix`. After a build of replicas, a list of them.

        Raises:
            ValueError: nothing has been built or restored since the start or `reset`.
        """
        return self._tracked(
            "basis_change", lambda now, engine: phases.basis_change(self._system, now, engine.earlier)
        )

    def atom_weights(self) -> list[Any]:
        """The atoms' shares of their molecule's tracked orbitals.

        Returns:
            For each of `topology.groups`, a (copies, n) array in canonical atom order, whose rows sum to 1.
            After a build of replicas, one such list for each.

        Raises:
            ValueError: nothing has been built or restored since the start or `reset`.
        """
        return self._tracked("atom_weights", lambda now, _: phases.atom_weights(now))

    def whole_positions(self) -> list[Any]:
        """The molecules of the last build, made whole.

        Returns:
            For each molecule, an (n, 3) array in Å, in canonical atom order, caps included. After a build of
            replicas, one such list for each.

        Raises:
            ValueError: there is no last build.
        """
        with self._lock:
            return self._each(self._last_build("whole_positions"), _whole_positions)

    def _build(self, replica: int, frame: Frame, cell: CellLike) -> Hamiltonian:
        engine = self._engines[replica]
        finish = engine.build(*checked_frame(frame, cell, self.topology, engine.box, self.device == "cpu"))
        pbc = self.topology.pbc.copy()
        target = frame.device if isinstance(frame, Tensor) else None

        def make() -> Hamiltonian:
            arrays = finish()._asdict()
            if target is None:
                return Hamiltonian(**arrays, pbc=pbc, carrier=self.carrier).numpy()
            tensors = {name: torch.as_tensor(array, device=target) for name, array in arrays.items()}
            return Hamiltonian(**tensors, pbc=pbc, carrier=self.carrier)

        return make() if target is None or self.device == "cpu" else Hamiltonian.deferred(make)

    def _add_replicas(self, count: int) -> None:
        while len(self._engines) < count:
            engine = make_engine(self._system, self._engines[0].box, self.device)
            engine.restore(self._seed)
            self._engines.append(engine)

    def _last_build(self, caller: str) -> tuple[int, ...]:
        if self._built is None:
            raise ValueError(f"{caller} needs a frame: call build first")
        return self._built

    def _each(self, replicas: tuple[int, ...], read: Callable[[Engine], Any]) -> Any:
        """What `read` gives for a single frame, or a list of that for replicas."""
        return (
            [read(engine) for engine in self._engines[: replicas[0]]] if replicas else read(self._engines[0])
        )

    def _tracked(self, caller: str, convert: Callable[[Signatures, Engine], Any]) -> Any:
        def read(engine: Engine) -> Any:
            if (signatures := engine.signatures) is None:
                raise ValueError(f"{caller} needs a frame: call build first")
            return convert(signatures, engine)

        with self._lock:
            return self._each(self._tracking, read)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            state = {name: value for name, value in vars(self).items() if name != "_lock"}
            state["_engines"] = [copy(engine) for engine in self._engines]
            return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())


def _whole_positions(engine: Engine) -> list[np.ndarray]:
    centers, local = engine.geometry()
    whole: dict[int, np.ndarray] = {}
    for part, sites, own in zip(engine.system.parts, engine.system.sites, local):
        whole.update(zip(part.group.molecules.tolist(), own + centers[sites[:, :1]]))
    return [whole[molecule] for molecule in range(len(whole))]


def _like(result: ArrayOrTensor, given: Any) -> Any:
    return torch.as_tensor(result, device=given.device) if isinstance(given, Tensor) else to_host(result)
