"""One theory from small polarons to bands: the Kubo formula for a dressed carrier in slow disorder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from ase import units
from ase.cell import Cell
from scipy.special import softmax

from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.transport.constants import HBAR
from ase_orbml.transport.mobility import patchwork
from ase_orbml.transport.mobility.hopping import DISCONNECTED
from ase_orbml.transport.mobility.localization import thin_axes
from ase_orbml.transport.mobility.master import Network
from ase_orbml.transport.mobility.rates import Rates
from ase_orbml.transport.mobility.tensor import Mobility
from ase_orbml.transport.vibronic.diffusion import Currents, currents
from ase_orbml.transport.vibronic.dressing import Band, kinetic_energies, narrowing, slow_variances
from ase_orbml.transport.vibronic.response import amplified
from ase_orbml.transport.vibronic.spectrum import Spectrum

KUBO = "polaron Kubo theory"
# From the measurements on single crystals, as benchmarks/crystal_mobilities.py prints it.
MEASURED_FACTOR = 3.0
# The frames fall into this many blocks, and each gives one independent sample.
BLOCKS = 8
# In a lattice at first, and in all the lattices of a block.
FEWEST_SITES, SAMPLED_SITES = 900, 1500
# Of the carrier's spread in one relaxation time, over the lattice's width: where it is grown, and too small.
_WANTED_SPREAD, _LONGEST_SPREAD = 0.3, 0.5
# At the wanted spread, this leaves the lowest levels about kT apart.
_WAVE = 1.5
# Of the site disorder, in kT. Hops then start from sites that are too rare.
_DEEPEST = 5.0
# K. Colder, classical rates would round to zero.
_COLDEST_NETWORK = 100.0
# The logarithm of the factor by which V and λ are varied.
VARIED = 0.15


class Block(NamedTuple):
    """Frames on the same pairs, and the surroundings' λ in them."""

    frames: Sequence[Hamiltonian]
    outer: float


class Dressed(NamedTuple):
    """The carrier that the lattices hold.

    Attributes:
        deviations, narrowings: (species,) the slow site disorder in eV, and the factor on the couplings.
        slow: (species,) the part of the inner λ that is disorder, in eV.
        time: in fs, after which the disorder is another.
    """

    deviations: np.ndarray
    narrowings: np.ndarray
    slow: np.ndarray
    time: float


@dataclass(frozen=True)
class Kubo:
    """Of molecules that keep their places.

    Attributes:
        mean: the frames' mean Hamiltonian. Its site energies are the frozen ones.
        spectra: each species' inner modes. species: (molecules,) indices into them.
        fluctuation_time: 1 / ω in fs of the motion that shakes the couplings and makes the outer λ.
    """

    mean: Hamiltonian
    blocks: Sequence[Block]
    spectra: Sequence[Spectrum]
    species: np.ndarray
    fluctuation_time: float
    temperature: float
    seed: int

    @cached_property
    def mobility(self) -> Mobility:
        tensors, participation = zip(*map(self._sample, range(len(self.blocks))))
        weights = [len(block.frames) for block in self.blocks]
        mobility = Mobility.from_diffusion(tensors, weights, KUBO, self.mean, self.temperature)
        doubts = self._doubts(np.mean(tensors, 0)) if self._network.connected else []
        notes = doubts if self._network.connected else [DISCONNECTED]
        covered = float(np.mean(participation))
        return replace(mobility, participation=covered, notes=tuple(notes), is_doubtful=bool(doubts))

    @cached_property
    def dressed(self) -> Dressed:
        return self._dress(float(np.mean([block.outer for block in self.blocks])))

    @cached_property
    def presence(self) -> np.ndarray:
        """(species,) the carrier's share of time on each."""
        return species_shares(self.mean, self.species, self.temperature)

    @property
    def is_too_deep(self) -> bool:
        return bool(self.presence @ self.dressed.deviations > _DEEPEST * units.kB * self.temperature)

    def warmed(self, temperature: float) -> "Kubo":
        """At another temperature, with the couplings' swing scaled as that of harmonic motion."""
        if temperature == self.temperature:
            return self
        factor = np.sqrt(temperature / self.temperature)
        blocks = [
            Block([amplified(self.mean, h, factor) for h in own.frames], own.outer) for own in self.blocks
        ]
        return replace(self, blocks=blocks, temperature=temperature)

    def sensitivities(self) -> tuple[float, float]:
        """The slopes of the mean mobility's logarithm by those of the couplings and of the inner λ."""
        factor = np.exp(VARIED)
        first = self._lattice(0, 0, self._tiles)
        outer = self.blocks[0].outer
        heavier = replace(self, spectra=[own.scaled_to(factor * own.total) for own in self.spectra])
        varied = [
            (first, self._dress(outer)),
            (replace(first, couplings=factor * first.couplings), self._dress(outer, factor)),
            (first, heavier._dress(outer)),
        ]
        logs = np.log([self._currents(h, own, 0, 0).diffusion(own.time).trace() for h, own in varied])
        return float(logs[1] - logs[0]) / VARIED, float(logs[2] - logs[0]) / VARIED

    def _doubts(self, diffusion: np.ndarray) -> list[str]:
        doubts = []
        if (spread := self._spreads(diffusion, self._tiles).max()) > _LONGEST_SPREAD:
            doubts.append(f"the carrier spreads over {spread:.1f} widths of the largest lattice")
        if self.is_too_deep:
            doubts.append(f"the disorder is over {_DEEPEST:g} kT, so no lattice holds the sites that matter")
        if thin_axes(patchwork.patchwork([self.mean], self._tiles, np.random.default_rng(0))).any():
            doubts.append("the frames are too thin for a current across them, and too large to be stacked")
        return [f"The theory does not apply: {doubt}." for doubt in doubts]

    @cached_property
    def _variances(self) -> np.ndarray:
        """(p,) of the couplings."""
        return np.var([h.couplings for block in self.blocks for h in block.frames], 0)

    @property
    def _sizes(self) -> np.ndarray:
        return np.sqrt(self.mean.couplings**2 + self._variances)

    @cached_property
    def _shares(self) -> np.ndarray:
        """(p,) the geometric mean of the carrier's shares of each pair's sites."""
        occupations = softmax(-self.mean.site_energies / (units.kB * self.temperature))
        return np.sqrt(occupations[self.mean.pairs].prod(1))

    @cached_property
    def _network(self) -> Network:
        """Its hops leave out the rattling within a dimer, which a relaxation time would count as motion."""
        h = self.mean
        inner = np.array([own.total for own in self.spectra])[self.species[h.molecule[h.pairs]]].mean(1)
        temperature = max(self.temperature, _COLDEST_NETWORK)
        return Network(h, Rates(self._sizes, inner, self.blocks[0].outer, temperature, quantum=False))

    def _dress(self, outer: float, scale: float = 1.0) -> Dressed:
        """scale: of the couplings."""
        temperature, shares = self.temperature, self._shares
        band = Band.of(scale * self._sizes, shares, temperature)
        lattice = HBAR / self.fluctuation_time
        spectra = [own.with_mode(lattice, outer) for own in self.spectra]
        variances = [slow_variances(own, band, temperature) for own in spectra]
        # The disorder changes at the geometric mean of its frequencies.
        weights = np.hstack(
            [*map(np.multiply, self.presence, variances), 2 * scale**2 * shares @ self._variances]
        )
        energies = np.hstack([*(own.energies for own in spectra), lattice])
        rate = np.exp(np.average(np.log(energies), weights=weights + 1e-30))
        slow = [
            own.reorganizations @ (part[:-1] / (own.variances(temperature) + 1e-300))
            for own, part in zip(self.spectra, variances)
        ]
        return Dressed(
            np.sqrt([own.sum() for own in variances]),
            np.array([narrowing(own, band, temperature, rate) for own in spectra]),
            np.array(slow),
            float(HBAR / rate),
        )

    @cached_property
    def _tiles(self) -> np.ndarray:
        """(3,) repeats of the frames, for a lattice that is widest where the carrier goes furthest."""
        sites = len(self.mean.site_energies)
        room = patchwork.MOST_SITES // sites
        tiles = patchwork.thick_tiles(self.mean, room)
        if not self._network.connected:
            return tiles
        # Hopping gives the first shape, and the room limits its size.
        shape = tiles * self._spreads(self._network.diffusion, tiles)
        tiles = patchwork.grown(tiles, shape / shape.max() * room, FEWEST_SITES // sites)
        while tiles.prod() < room:
            trial = self._currents(self._lattice(0, 0, tiles), self.dressed, 0, 0)
            spreads = self._spreads(trial.diffusion(self.dressed.time), tiles)
            wider = patchwork.grown(tiles, tiles * np.minimum(spreads / _WANTED_SPREAD, 2), room)
            if (wider == tiles).all():
                break
            tiles = wider
        return tiles

    def _spreads(self, diffusion: np.ndarray, tiles: np.ndarray) -> np.ndarray:
        """(3,) how far the carrier goes in one relaxation time, as a share of the lattice's widths.

        Its thermal wavelength counts too. In a narrower lattice it would lie at rest in the lowest level.
        """
        normals = Cell(self.mean.cell * (tiles * self.mean.pbc)[:, None]).reciprocal().array
        paths = 2 * self.dressed.time * abs(np.einsum("ax,xy,ay->a", normals, diffusion, normals))
        gains = self._shares * kinetic_energies(self.mean.couplings, self.temperature)
        waves = gains @ (self._network.hops @ normals.T) ** 2 / (units.kB * self.temperature)
        # A molecule's several orbitals share the gain, and their bands' levels lie between each other's.
        waves *= len(self.species) / len(self.mean.molecule)
        return np.sqrt(np.maximum(paths, _WAVE * waves))

    def _sample(self, block: int) -> tuple[np.ndarray, float]:
        """The diffusion tensor, and the molecules under a thermal state."""
        dressed = self._dress(self.blocks[block].outer)
        count = max(round(SAMPLED_SITES / (len(self.mean.site_energies) * self._tiles.prod())), 1)
        lattices = (self._lattice(block, k, self._tiles) for k in range(count))
        mean = Currents.mean([self._currents(h, dressed, block, k) for k, h in enumerate(lattices)])
        return mean.diffusion(dressed.time), mean.participation

    def _lattice(self, block: int, number: int, tiles: np.ndarray) -> Hamiltonian:
        rest = replace(self.mean, vectors=self._network.hops)
        frames = [replace(rest, couplings=h.couplings) for h in self.blocks[block].frames]
        return patchwork.patchwork(frames, tiles, np.random.default_rng([self.seed, block, number, 0]))

    def _currents(self, lattice: Hamiltonian, dressed: Dressed, block: int, number: int) -> Currents:
        species = np.resize(self.species, lattice.molecule.max() + 1)
        factors = np.sqrt(dressed.narrowings[species[lattice.molecule[lattice.pairs]]].prod(1))
        h = replace(lattice, couplings=factors * lattice.couplings)
        rng = np.random.default_rng([self.seed, block, number, 1])
        return currents(h, dressed.deviations[species], dressed.time, self.temperature, rng)


def species_shares(h: Hamiltonian, species: np.ndarray, temperature: float) -> np.ndarray:
    """(species,) a thermal carrier's share of time on each. `species` is per molecule."""
    return np.bincount(species[h.molecule], softmax(-h.site_energies / (units.kB * temperature)))
