"""A carrier for surface hopping: a wave function, and the one adiabatic state whose force the atoms feel."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ase import units
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array, identity
from scipy.special import softmax

from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.hamiltonian.series import image_shifts
from ase_orbml.structure.periodic import minimum_image, reduced_lattice
from ase_orbml.transport.constants import HBAR
from ase_orbml.transport.dynamics import region
from ase_orbml.transport.dynamics.adiabatic import Surfaces, diagonalize
from ase_orbml.transport.dynamics.carrier import BaseCarrier, initial_amplitudes

# Å. About the thickness of a layer of molecules.
_LAYER = 6.0
# eV. Two states lose their coherence at the rate gap² / (2ħ RESOLUTION).
RESOLUTION = 0.05
# Of a density's largest entry. In a large cell, a coupling with less weight than this exerts no force.
_LEAST_SHARED = 0.01


class HoppingCarrier(BaseCarrier):
    """The carrier of `SurfaceHopping`.

    Args:
        hamiltonian: of n sites.
        start: "thermal", "ground", the number of a molecule, or (n,) amplitudes.
        temperature: in K, for a thermal start.
        rng: draws the active state.

    Attributes:
        time: fs since the start.
        hamiltonian: the one that holds at `time`.
        active: the index of the active state among `surfaces`.
        chances: of a hop from it to each of them, in the last step.
    """

    def __init__(
        self, hamiltonian: Hamiltonian, start: Any, temperature: float, rng: np.random.Generator
    ) -> None:
        h = hamiltonian.numpy()
        thermal = isinstance(start, str) and start == "thermal"
        if thermal:
            centre = rng.choice(len(h.centers), p=softmax(-h.site_energies / (units.kB * temperature)))
        else:
            amplitudes = initial_amplitudes(h, start)
            centre = int(abs(amplitudes).argmax())
        self.time = 0.0
        self._adopt(hamiltonian, *diagonalize([h], [region.first_region(h, centre)]))
        sites, energies, states = self.surfaces
        if thermal:
            # The states at a region's rim are not those of the whole cell.
            at_centre = states[sites == centre][0] ** 2 if len(sites) < len(h.centers) else 1
            weights = softmax(-energies / (units.kB * temperature)) * at_centre
        else:
            weights = abs(amplitudes[sites] @ states) ** 2
        self.active = int(rng.choice(len(sites), p=weights / weights.sum()))
        self._coefficients = (
            (np.arange(len(sites)) == self.active) + 0j if thermal else amplitudes[sites] @ states + 0j
        )
        self._coefficients /= np.linalg.norm(self._coefficients)
        self.chances = np.zeros(len(sites))
        self._centre = h.centers[abs(self.amplitudes).argmax()]
        self._centre = self._origin = self._centre + self._weights @ self._arms()

    def next_region(self, time: float) -> np.ndarray:
        """The sites that matter in the next step.

        Args:
            time: its length, in fs.
        """
        return region.next_region(self._host, np.maximum(abs(self.amplitudes) ** 2, self.felt**2), time)

    def step(
        self,
        time: float,
        hamiltonian: Hamiltonian,
        *,
        basis_change: Any = None,
        surfaces: Surfaces | None = None,
    ) -> None:
        """Advance the wave function, follow the active state through crossings, and set `chances`.

        Args:
            time: the length of the step, in fs.
            hamiltonian: the one that holds at its end.
            basis_change: the builder's.
            surfaces: those of its `next_region`, if they were found with other carriers'.
        """
        old, before = self.surfaces, self._host
        followed = int(abs(self.amplitudes).argmax())
        new = surfaces or diagonalize([hamiltonian.numpy()], [self.next_region(time)])[0]
        self._adopt(hamiltonian, new)
        sites, now = new.sites, self._host
        change = identity(len(now.centers), format="csr") if basis_change is None else basis_change
        if min(len(sites), len(old.sites)) < len(now.centers):
            change = change[sites][:, old.sites]
        overlaps = new.states.T @ (change @ old.states)
        leaving = self._coefficients * np.exp(-0.5j * time / HBAR * old.energies)
        arriving = overlaps @ leaving.real + 1j * (overlaps @ leaving.imag)

        # Each state goes on as the one that it overlaps most. So a crossing with a far state, which has no
        # coupling, is no hop; and only a real flow of population can carry the charge away.
        heirs, origins = linear_sum_assignment(abs(overlaps), maximize=True)
        # A region that shrinks leaves some states without an heir.
        successor = int([*heirs[origins == self.active], abs(overlaps[:, self.active]).argmax()][0])
        out = (arriving.conj() * overlaps[:, self.active] * leaving[self.active]).real
        back = np.zeros(len(sites))
        back[heirs] = (arriving[successor].conj() * overlaps[successor] * leaving).real[origins]
        back[successor] = out[successor]
        self.chances = np.maximum(out - back, 0) / max(abs(leaving[self.active]) ** 2, 1e-300)
        self.active = successor
        self._coefficients = arriving * np.exp(-0.5j * time / HBAR * new.energies) / np.linalg.norm(arriving)

        # The charge moves with its molecules, but not when they are wrapped into the cell.
        moved = now.centers[followed] - before.centers[followed]
        self._centre = self._centre + moved - image_shifts(moved, now.cell, now.pbc) @ now.cell
        self._recentre()
        self.time += time

    def draw_target(self, rng: np.random.Generator) -> int | None:
        """The state that the last step's `chances` send the carrier to, or None if it stays.

        Args:
            rng: draws it.
        """
        chances = self.chances.cumsum()
        target = int(np.searchsorted(chances, rng.random() * max(chances[-1], 1), side="right"))
        return target if target < len(chances) else None

    def hop(self, target: int, direction: np.ndarray, momenta: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """Make a state the active one if the atoms can pay for it. Otherwise they bounce.

        Args:
            target: the index of that state among `surfaces`.
            direction: (n_atoms, 3) the force of `density(target)`, along which they pay.
            momenta, masses: (n_atoms, 3) and (n_atoms,), in ASE's units.

        Returns:
            The new momenta.
        """
        per_mass = direction / masses[:, None]
        inertia = (per_mass * direction).sum()
        if inertia < 1e-20:
            return momenta
        along = (per_mass * momenta).sum()
        left = along**2 - 2 * inertia * (self.surfaces.energies[target] - self.energy)
        if left < 0:
            return momenta - 2 * along / inertia * direction
        self.active = target
        return momenta + (np.copysign(np.sqrt(left), along) - along) / inertia * direction

    def decohere(self, time: float, rng: np.random.Generator) -> None:
        """Let the atoms take a blurred reading of the active state's energy, and keep what agrees with it.

        A smooth filter of the energy is short-ranged, and its noise leaves each state's mean population as it
        was. Damping towards the active state has neither property, and carries the charge across the cell.

        Args:
            time: for how long, in fs.
            rng: draws the error of the reading.
        """
        gaps = (self.surfaces.energies - self.energy) * np.sqrt(time / (HBAR * RESOLUTION))
        filtered = self._coefficients * np.exp(gaps * (rng.standard_normal() - gaps))
        self._coefficients = filtered / np.linalg.norm(filtered)
        self._recentre()

    def on_sites(self, coefficients: np.ndarray) -> np.ndarray:
        """(n_sites,) amplitudes.

        Args:
            coefficients: (m,) of the region's states.
        """
        amplitudes = np.zeros(len(self._host.centers), coefficients.dtype)
        states = self.surfaces.states
        real = states @ coefficients.real
        amplitudes[self.surfaces.sites] = (
            real if np.isrealobj(coefficients) else real + 1j * (states @ coefficients.imag)
        )
        return amplitudes

    def density(self, target: int | None = None) -> csr_array:
        """(n_sites, n_sites) the active state's density matrix, whose force the atoms feel.

        Args:
            target: the index of a state among `surfaces`, for the transition density to that one instead.
        """
        sites, _, states = self.surfaces
        block = np.outer(states[:, self.active], states[:, self.active if target is None else target])
        if not region.is_small(self._host):
            molecule = self._host.molecule[sites]
            block *= (abs(block) > _LEAST_SHARED * abs(block).max()) | (molecule[:, None] == molecule)
        rows, columns = block.nonzero()
        count = len(self._host.molecule)
        return csr_array((block[rows, columns], (sites[rows], sites[columns])), shape=(count, count))

    @property
    def amplitudes(self) -> np.ndarray:
        """(n_sites,) complex: the wave function, up to a global phase."""
        return self.on_sites(self._coefficients)

    @property
    def felt(self) -> np.ndarray:
        """(n_sites,) the active state, whose force the atoms feel."""
        return self.on_sites(np.eye(1, len(self.chances), self.active)[0])

    @property
    def populations(self) -> np.ndarray:
        """(n_molecules,) the share of the charge on each molecule."""
        return np.bincount(self._host.molecule, abs(self.amplitudes) ** 2)

    @property
    def energy(self) -> float:
        """That of the active state, in eV."""
        return float(self.surfaces.energies[self.active])

    @property
    def displacement(self) -> np.ndarray:
        """(3,) of the centre of the charge since the start, in Å. It may outgrow the cell."""
        return self._centre - self._origin

    @property
    def msd_tensor(self) -> np.ndarray:
        """(3, 3) the square of `displacement`, in Å²."""
        return np.outer(self.displacement, self.displacement)

    @property
    def extent(self) -> np.ndarray:
        """(3,) the charge's standard deviation along each periodic axis, as a share of its room there.

        That is the cell's width, or that of a region which can grow no more.
        """
        h = self._host
        to_fractions = np.linalg.pinv(h.cell * h.pbc[:, None])
        fractions = self._arms() @ to_fractions
        widths = np.sqrt(self._weights @ fractions**2)
        if len(fractions) == len(h.centers) or len(fractions) < region.MOST_SITES:
            return widths
        # That of equally filled layers: their spread, and one layer's thickness.
        room = np.hypot(np.sqrt(12) * fractions.std(0), _LAYER * np.linalg.norm(to_fractions, axis=0))
        return widths / room.clip(1e-9, 1)

    def arrays(self) -> dict[str, Any]:
        """The entries for a checkpoint."""
        return {
            "state": self.amplitudes,
            "active": self.felt,
            "region": self.surfaces.sites,
            "centres": np.array([self._origin, self._centre]),
        }

    def restore(self, saved: Mapping[str, np.ndarray], basis_change: Any) -> None:
        """Go on from a checkpoint.

        Args:
            saved: its entries.
            basis_change: from the saved orbitals to those of `hamiltonian`.
        """
        self._adopt(self.hamiltonian, *diagonalize([self._host], [saved["region"]]))
        sites, _, states = self.surfaces
        self._coefficients = (basis_change @ saved["state"])[sites] @ states
        self.active = int(abs((basis_change @ saved["active"])[sites] @ states).argmax())
        self._origin, self._centre = saved["centres"]
        self.time = float(saved["clock"])

    @property
    def _weights(self) -> np.ndarray:
        return abs(self.amplitudes[self.surfaces.sites]) ** 2

    def _arms(self) -> np.ndarray:
        """From the centre of the charge to the nearest image of each of the region's sites."""
        return minimum_image(self._host.centers[self.surfaces.sites] - self._centre, self._lattice)

    def _recentre(self) -> None:
        # The active state's own centre would not do: a short visit to a wide state sends it round the cell.
        self._centre = self._centre + self._weights @ self._arms()

    def _adopt(self, hamiltonian: Hamiltonian, surfaces: Surfaces) -> None:
        h = hamiltonian.numpy()
        if not hasattr(self, "_host") or not np.array_equal(h.cell, self._host.cell):
            self._lattice = reduced_lattice(h.cell, h.pbc)
        self.surfaces = surfaces
        self.hamiltonian = hamiltonian
        self._host: Hamiltonian = h
