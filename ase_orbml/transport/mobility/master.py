"""The master equation of one hopping carrier on a periodic network.

A node is a molecule, whose orbitals stay in equilibrium with each other.
"""

from functools import partial

import numpy as np
from ase import units
from scipy.sparse import csr_matrix, diags, triu
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.sparse.linalg import LinearOperator, cg, gmres, splu
from scipy.special import expit, log_expit, logsumexp

from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.structure.periodic import Pairs, connect
from ase_orbml.transport.mobility.rates import Rates

MOST_MOLECULES_IN_A_FIELD = 50_000
# A link that is this much slower than the fastest at both its ends is lost in rounding.
_NEGLIGIBLE = 1e-13
# Of the hops out of any molecule. Two deep neighbours would else keep a carrier forever, up to rounding.
_LEAK = 1e-15
# Of the hops out of a molecule.
_RARE = 0.01
# Of a molecule's own flux.
_BALANCED = 1e-6
# For each molecule across the cell. That solves a network of like links, and others need `_backbone`.
_PLAIN_ITERATIONS = 20


class Network:
    """The zero-field steady state of the sites of `h`, with these `rates` between them.

    With a `fermi_level` in eV there are many carriers, and a molecule holds one at most. Its chance of being
    taken is that of equilibrium, which is the mean-field result in a weak field.

    Attributes:
        log_carriers: the logarithm of their number, or of a lone one's partition function.
        connected: whether any path crosses the cell.
        fluxes: (p,) through each pair in equilibrium, per fs.
        hops: (p, 3) what a hop adds to the long-time displacement. Rattling between two sites adds nothing.
    """

    def __init__(self, h: Hamiltonian, rates: Rates, fermi_level: float | None = None) -> None:
        self.h = h
        self.rates = rates
        self._ends = h.molecule[h.pairs]
        self._gaps = h.site_energies[h.pairs[:, 1]] - h.site_energies[h.pairs[:, 0]]
        thermal = units.kB * rates.temperature
        free = free_energies(h, rates.temperature)
        shares = np.exp((free[h.molecule] - h.site_energies) / thermal)
        logs, vacancies = -free / thermal, np.ones(len(free))
        if fermi_level is not None:
            logs, vacancies = log_expit((fermi_level - free) / thermal), expit((free - fermi_level) / thermal)
        self.log_carriers = float(logsumexp(logs))
        self._occupations = np.exp(logs - self.log_carriers)
        # Of a hop forwards and of one back: that the carrier is in its orbital, and the other end is free.
        self._chances = (shares[h.pairs] * vacancies[self._ends[:, ::-1]]).T
        self.fluxes = self._occupations[self._ends[:, 0]] * self._chances[0] * rates.climbing(self._gaps)
        used = self.fluxes > 0
        starts, ends = self._ends[used].T
        links = Pairs(starts, ends, h.vectors[used], self.fluxes[used])
        self.connected = bool(connect(np.zeros((h.molecule.max() + 1, 3)), links)[2].any())
        self.hops = self._effective_hops() if self.connected else np.zeros_like(h.vectors)

    @property
    def diffusion(self) -> np.ndarray:
        """(3, 3) in Å²/fs."""
        return self.hops.T @ (self.fluxes[:, None] * self.hops)

    @property
    def coupling_ratio(self) -> float:
        """2 V / λ of the hops that limit the transport."""
        weights = self.fluxes * np.square(self.hops).sum(1)
        ratios = 2 * self.rates.couplings / (self.rates.inner + self.rates.outer)
        return float(np.sqrt(weights @ ratios**2 / weights.sum())) if weights.any() else 0.0

    def velocity(self, field: np.ndarray) -> np.ndarray:
        """(3,) the steady drift in Å/fs, under a (3,) force on the carrier in eV/Å."""
        h = self.h
        count = h.molecule.max() + 1
        check_field_size(count)
        gaps = self._gaps - h.vectors @ field
        forwards = self._chances[0] * self.rates.climbing(gaps)
        backwards = self._chances[1] * self.rates.climbing(-gaps)
        i, j = self._ends.T
        matrix = csr_matrix((np.r_[forwards, backwards], (np.r_[j, i], np.r_[i, j])), shape=(count, count))
        populations = _steady_state(matrix, self._occupations)
        # No charge piles up anywhere, so the effective hops give the same sum, with less cancellation.
        return (populations[i] * forwards - populations[j] * backwards) @ self.hops

    def _effective_hops(self) -> np.ndarray:
        """A weak field shifts each molecule by u, so that the sum of flux (d + u_j - u_i)² is least."""
        vectors = self.h.vectors
        count = len(self.fluxes)
        conductances = self.fluxes / self.fluxes.max()
        entries = np.tile([-1.0, 1.0], count), (np.arange(count).repeat(2), self._ends.ravel())
        difference = csr_matrix(entries, shape=(count, self.h.molecule.max() + 1))
        laplacian = (difference.T @ diags(conductances) @ difference).tocsr()
        # Scaled to a unit diagonal. The tiny extra term pins clusters that are cut off from the rest.
        scale = 1 / np.sqrt(laplacian.diagonal() + 1e-30)
        matrix = diags(scale) @ laplacian @ diags(scale) + diags(np.full(len(scale), 1e-14))
        pulls = -scale[:, None] * (difference.T @ (conductances[:, None] * vectors))
        shifts = np.zeros(pulls.shape)
        solve = partial(cg, matrix, rtol=0, atol=1e-10)
        across = round(len(scale) ** (1 / 3))
        backbone = None
        for axis, pull in enumerate(pulls.T):
            if backbone is None:
                shifts[:, axis], unfinished = solve(pull, maxiter=_PLAIN_ITERATIONS * across)
                backbone = _backbone(laplacian, scale) if unfinished else None
            if backbone is not None:
                shifts[:, axis], unfinished = solve(pull, shifts[:, axis], maxiter=100_000, M=backbone)
            if unfinished:
                raise ValueError(
                    "the master equation did not converge: the rates span too many orders of magnitude"
                )
        return vectors + difference @ (scale[:, None] * shifts)


def free_energies(h: Hamiltonian, temperature: float) -> np.ndarray:
    """(molecules,) of a carrier that is in equilibrium among each one's levels, in eV."""
    thermal = units.kB * temperature
    firsts = np.unique(h.molecule, return_index=True)[1]
    return -thermal * np.logaddexp.reduceat(-h.site_energies.astype(float) / thermal, firsts)


def _backbone(laplacian: csr_matrix, scale: np.ndarray) -> LinearOperator:
    """Solves the scaled network of the strongest links that close no loop, whose factors have no fill."""
    links = triu(-laplacian, 1).tocsr()
    links.eliminate_zeros()
    lengths = links.copy()
    lengths.data = 1 + np.log(links.data.max()) - np.log(links.data)
    tree = links.multiply(minimum_spanning_tree(lengths) > 0)
    tree = tree + tree.T
    kept = diags(np.asarray(tree.sum(1)).ravel()) - tree
    scaled = diags(scale) @ kept @ diags(scale) + diags(np.full(len(scale), 1e-12))
    return _inverse(scaled)


def _inverse(matrix: csr_matrix) -> LinearOperator:
    """Of a matrix whose diagonal dominates, so that it needs no pivots."""
    factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return LinearOperator(matrix.shape, factors.solve, dtype=float)


def check_field_size(molecules: int) -> None:
    if molecules > MOST_MOLECULES_IN_A_FIELD:
        raise ValueError(f"a field takes up to {MOST_MOLECULES_IN_A_FIELD:,} molecules, not {molecules:,}")


def _steady_state(rates: csr_matrix, equilibrium: np.ndarray) -> np.ndarray:
    """The populations under `rates[to, from]`. Each cut-off cluster keeps its share of the `equilibrium`."""
    rates = (rates - diags(rates.diagonal())).tocsr()
    escapes = np.asarray(rates.sum(0)).ravel() + 1e-300
    branching = rates @ diags(1 / escapes)
    branching = branching.multiply((branching > _NEGLIGIBLE) + (branching > _NEGLIGIBLE).T).tocsr()
    n_clusters, cluster = connected_components(branching, directed=False)
    # The flux out of each cluster's busiest molecule is set to 1, and the others follow.
    busiest_last = np.argsort(equilibrium * escapes)
    pinned = np.zeros(n_clusters, int)
    pinned[cluster[busiest_last]] = busiest_last
    free = np.ones(len(escapes))
    free[pinned] = 0
    balance = (diags(1 + _LEAK * free) - diags(free) @ branching).tocsr()
    # Without its rare hops the matrix has far sparser factors, which nearly solve it.
    common = _inverse(balance.multiply(abs(balance) > _RARE))
    outflow, _ = gmres(balance, 1 - free, M=common, rtol=1e-13, restart=100, maxiter=3)
    # In a cold film the current passes through molecules whose flux is lost beside the largest.
    if (abs(balance @ outflow - (1 - free)) > _BALANCED * outflow).any():
        outflow = _inverse(balance) @ (1 - free)
    populations = outflow / escapes
    return (
        populations / np.bincount(cluster, populations)[cluster] * np.bincount(cluster, equilibrium)[cluster]
    )
