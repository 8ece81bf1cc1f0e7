"""The potential of point charges at the atoms of other molecules, by smooth particle-mesh Ewald.

Along open axes the mesh is padded and the Coulomb kernel cut short, so that no image is felt. Clusters,
wires, slabs and crystals thus share one method, whose cost grows as n log n.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
from ase import units
from scipy import fft, special
from scipy.linalg import null_space

from ase_orbml.environment import mesh_loops as loops
from ase_orbml.environment.near_pairs import ATOMS_PER_THREAD, NearPairs, near_pairs
from ase_orbml.kernels.cpu.threads import in_chunks

COULOMB = units.Hartree * units.Bohr  # eV Å
FINEST_SPACING = 1.1
# A sparse frame gets a coarser mesh and a longer cutoff, so that empty space costs nothing.
NODES_PER_ATOM = 32
# In mesh spacings.
CUTOFF = 5.5
SKIN = 0.8
# The width of the Gaussians is the cutoff over this.
SHARPNESS = 2.7


class CoulombSum:
    """`molecules` holds, per species, the (copies, n) atoms that do not feel each other.

    With a `skin`, in mesh spacings, the list of pairs is longer and serves for several MD steps.
    """

    def __init__(self, molecules: Sequence[np.ndarray], skin: float = SKIN) -> None:
        self.skin = skin
        self.molecules = molecules
        self._mesh: Any = None
        self._positions = np.empty((0, 3))

    def move(self, positions: np.ndarray, lattice: np.ndarray) -> None:
        """Set the geometry. The molecules must be whole, and `lattice` holds the periodic vectors only."""
        if self._mesh is None or not self._mesh.fits(positions, lattice):
            self._mesh = Mesh(positions, lattice)
            self._list_pairs(positions, self.skin)
        elif self._outruns(positions - self._listed, self._listed_skin):
            # Frames that lie far apart gain nothing from a skin.
            jumped = self._outruns(positions - self._positions, self.skin)
            self._list_pairs(positions, 0 if jumped else self.skin)
        self._positions = positions
        self._points = positions @ self._mesh.to_nodes

    def potential(self, charges: np.ndarray) -> np.ndarray:
        """At each atom, in V."""

        def smooth() -> np.ndarray:
            self._smooth = self._on_mesh(charges)
            return loops.gather(self._points, self._smooth)

        def rest() -> np.ndarray:
            out = -self._mesh.smooth[-1] * charges
            loops.add_near(*self.near(), self._mesh.smooth, charges, out)
            for atoms in self.molecules:
                loops.remove_own(self._positions, atoms, charges, out)
            return out

        self._charges = charges
        return COULOMB * self.added(smooth, rest)

    def gradient(self, probes: np.ndarray) -> np.ndarray:
        """(n, 3) in eV/Å, of the energy of the (n,) charges `probes` in the last `potential`."""
        charges = self._charges

        def smooth() -> np.ndarray:
            out = charges[:, None] * self.smooth_gradient(probes)
            charged = np.flatnonzero(probes)
            out[charged] += probes[charged, None] * self._slopes(self._smooth, charged)
            return out

        def rest() -> np.ndarray:
            out = np.zeros_like(self._positions)
            loops.add_near_gradient(*self.near(), self._mesh.smooth, charges, probes, out)
            for atoms in self.molecules:
                loops.remove_own_gradient(self._positions, atoms[probes[atoms].any(1)], charges, probes, out)
            return out

        return COULOMB * self.added(smooth, rest)

    def added(self, *parts: Callable[[], np.ndarray]) -> np.ndarray:
        """The sum of the mesh's and the pairs' parts, which a large frame works out side by side."""
        least = 1 if len(self._points) >= 2 * ATOMS_PER_THREAD else len(parts)
        chunks = in_chunks(
            lambda start, stop: [part() for part in parts[start:stop]], len(parts), least=least
        )
        return reduce(np.add, chain(*chunks))

    def smooth_potential(self, sources: np.ndarray) -> np.ndarray:
        """The mesh's part for (n,) charges or (n, 3) dipoles, each atom's own included, in e/Å."""
        return loops.gather(self._points, self._on_mesh(sources))

    def smooth_gradient(self, sources: np.ndarray) -> np.ndarray:
        """(n, 3), of that."""
        return self._slopes(self._on_mesh(sources))

    def near(self) -> tuple[NearPairs, np.ndarray, float]:
        """The pairs that may be within the cutoff, the (n, 3) positions that they join, and that cutoff."""
        return self._pairs, self._positions - self._pairs.homes, self._mesh.cutoff

    def _slopes(self, smooth: np.ndarray, atoms: np.ndarray | slice = slice(None)) -> np.ndarray:
        return loops.gather_slopes(self._points[atoms], smooth) @ self._mesh.to_nodes.T

    def _on_mesh(self, sources: np.ndarray) -> np.ndarray:
        """The smooth part of the potential, with a rim."""
        waves = fft.rfftn(self._density(sources))
        waves *= self._mesh.kernel
        return np.pad(fft.irfftn(waves, self._mesh.shape, overwrite_x=True), (0, loops.RIM), mode="wrap")

    def _density(self, sources: np.ndarray) -> np.ndarray:
        density = np.zeros(self._mesh.shape + loops.RIM)
        columns = sources.reshape(-1, 1) if sources.ndim == 1 else sources @ self._mesh.to_nodes
        loops.spread(self._points, columns, density)
        for _axis in range(3):
            density[: loops.RIM] += density[-loops.RIM :]
            density = density[: -loops.RIM].transpose(1, 2, 0)
        return density

    def _outruns(self, moves: np.ndarray, skin: float) -> bool:
        return (moves**2 @ np.ones(3)).max() > (skin * self._mesh.spacing / 2) ** 2

    def _list_pairs(self, positions: np.ndarray, skin: float) -> None:
        # The padded box is wide enough to be searched as a periodic one.
        mesh = self._mesh
        self._pairs = near_pairs(positions, mesh.box, mesh.cutoff + skin * mesh.spacing)
        self._listed = positions.copy()
        self._listed_skin = skin


class Mesh:
    """The grid and the split of 1/r between it and the pairs."""

    def __init__(self, positions: np.ndarray, lattice: np.ndarray) -> None:
        self.lattice = lattice.copy()
        self.open_axes = null_space(lattice).T if len(lattice) else np.eye(3)
        # The margin lets MD run on for long before it needs a new mesh.
        self.extents = 1.1 * np.ptp(positions @ self.open_axes.T, axis=0) + 4
        diameter = float(np.linalg.norm(self.extents))
        volume = abs(np.linalg.det(self._box(self.extents + diameter)))
        self.spacing = max(FINEST_SPACING, (volume / (NODES_PER_ATOM * len(positions))) ** (1 / 3))
        self.cutoff = CUTOFF * self.spacing
        self.box = self._box(self.extents + diameter + 2 * self.cutoff)
        counts = np.maximum(np.ceil(np.linalg.norm(self.box, axis=1) / self.spacing), loops.ORDER)
        self.shape = np.array([fft.next_fast_len(int(count), real=True) for count in counts])
        self.to_nodes = np.linalg.inv(self.box) * self.shape

        alpha = SHARPNESS / self.cutoff
        self.kernel = self._kernel(alpha, reach=diameter + self.cutoff)
        # erf(alpha r) / r, raised a little so that the pair term reaches zero at the cutoff.
        reduced = np.sin(np.linspace(0.01, np.pi / 2, 40)) ** 2
        distances = self.cutoff * np.sqrt(reduced)
        smooth = np.polyfit(reduced, special.erf(alpha * distances) / distances, 10)
        smooth[-1] += 1 / self.cutoff - smooth.sum()
        self.smooth = tuple(smooth.tolist())

    def fits(self, positions: np.ndarray, lattice: np.ndarray) -> bool:
        extents = np.ptp(positions @ self.open_axes.T, axis=0)
        return np.array_equal(lattice, self.lattice) and bool((extents <= self.extents).all())

    def _box(self, open_lengths: np.ndarray) -> np.ndarray:
        return np.vstack([self.lattice, self.open_axes * open_lengths[:, None]])

    def _kernel(self, alpha: float, reach: float) -> np.ndarray:
        """What turns the transform of the spread charges into that of the potential."""
        nx, ny, nz = self.shape
        cycles = [fft.fftfreq(nx), fft.fftfreq(ny), fft.rfftfreq(nz)]
        k = 2 * np.pi * np.stack(np.meshgrid(*cycles, indexing="ij"), -1) @ self.to_nodes.T
        square = (k**2).sum(-1)
        across = np.linalg.norm(k @ self.open_axes.T, axis=-1)
        along = np.sqrt(np.maximum(square - across**2, 0))
        # The k = 0 term adds a constant times the total charge, which is zero.
        square[0, 0, 0] = np.inf
        kernel = 4 * np.pi / square * np.exp(-square / (4 * alpha**2))
        kernel *= _cut_short(len(self.open_axes), along * reach, across * reach)

        one_charge = np.zeros([loops.ORDER] * 3)
        loops.spread(np.zeros((1, 3)), np.ones((1, 1)), one_charge)
        at_nodes = one_charge.sum((1, 2))
        phases = (np.exp(2j * np.pi * np.outer(f, np.arange(loops.ORDER))) for f in cycles)
        blur = np.einsum("a,b,c->abc", *(abs(phase @ at_nodes) ** 2 for phase in phases))
        return kernel / blur * abs(np.linalg.det(self.to_nodes))


def _cut_short(open_axes: int, along: np.ndarray, across: np.ndarray) -> np.ndarray | float:
    """The factor on 4π/k² that ends 1/r at a plane, a cylinder or a sphere.

    `along` and `across` are the periodic and the open part of k, times the distance at which it ends.
    """
    if open_axes == 0:
        return 1.0
    if open_axes == 3:
        return 1 - np.cos(across)
    # Where `along` is zero, the terms that it would make infinite only add a constant to the potential.
    moving = along > 1e-4
    safe = np.where(moving, along, 1)
    if open_axes == 1:
        return 1 + np.exp(-along) * (moving * across / safe * np.sin(across) - np.cos(across))
    rim = across * special.j1(across) * special.k0(safe) - safe * special.j0(across) * special.k1(safe)
    return 1 + np.where(moving, rim, -special.j0(across))
