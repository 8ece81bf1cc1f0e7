"""Run the transport theories on a material's snapshots, and say which of them applies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ase_orbml.hamiltonian.series import site_kinds
from ase_orbml.transport.mobility.disorder import Disorder, Sample, Snapshot, split
from ase_orbml.transport.mobility.film.bulk import Bulk
from ase_orbml.transport.mobility.film.frozen import caged_reorganization, frozen_landscape
from ase_orbml.transport.mobility.film.levels import gas_shifts
from ase_orbml.transport.mobility.hopping import STRONGEST_COUPLING, from_networks
from ase_orbml.transport.mobility.kubo import BLOCKS, KUBO, VARIED, Block, Kubo
from ase_orbml.transport.mobility.localization import (
    LEAST_PARTICIPATION,
    LOCALIZATION,
    SmallCellError,
    check_size,
    cramped,
    from_spreads,
    localization_mobility,
    thin_axes,
)
from ase_orbml.transport.mobility.master import Network, free_energies
from ase_orbml.transport.mobility.material import Material
from ase_orbml.transport.mobility.patchwork import patched_spreads
from ase_orbml.transport.mobility.rates import GOLDEN_RULE, RateLaw
from ase_orbml.transport.mobility.tensor import Mobility
from ase_orbml.transport.vibronic.response import amplified

# fs. ħ / τ is 5 meV, a typical intermolecular vibration.
USUAL_FLUCTUATION_TIME = 132.0
_BLOCKS = 4
# Frames that make a patchwork. Fewer would repeat too often in it.
_FEWEST_PATCHES = 8


class Error(NamedTuple):
    """A standard error, and the number of samples that it comes from."""

    size: float
    samples: int


@dataclass(frozen=True)
class Theories:
    """Attributes:
    sample: the material's snapshots at this `temperature`.
    inner: each species' reorganisation energy. outer: the surroundings', or None to measure it.
    fluctuation_time: τ in fs, or None to measure it.
    carrier_density: in a film, per cm³.
    """

    material: Material
    sample: Sample
    temperature: float
    inner: Sequence[float]
    outer: float | None
    fluctuation_time: float | None
    seed: int
    carrier_density: float = 0.0

    @cached_property
    def stretches(self) -> list[list[Snapshot]]:
        return split(self.sample.snapshots)

    @property
    def time(self) -> float:
        return self.fluctuation_time or self.sample.fluctuation_time or USUAL_FLUCTUATION_TIME

    @cached_property
    def kinds(self) -> np.ndarray:
        return site_kinds(self.stretches[0][0].hamiltonian.molecule, self.material.species)

    @cached_property
    def disorders(self) -> list[Disorder]:
        return [self._disorder(stretch) for stretch in self.stretches]

    @cached_property
    def longest(self) -> tuple[list[Snapshot], Disorder]:
        return max(zip(self.stretches, self.disorders), key=lambda own: len(own[0]))

    def hopping(self, theory: str, temperature: float, field: float = 0.0) -> Mobility:
        """A film's is that of its bulk."""
        if self.material.is_film:
            return self.bulk(theory).mobility(temperature, field)
        return _hop(self.disorders, self._law(theory), temperature, field)

    def bulk(self, theory: str) -> Bulk:
        """With the couplings of the longest stretch."""
        if theory not in self._bulks:
            disorder = self.longest[1]
            h = disorder.mean
            film = replace(h, site_energies=h.site_energies - free_energies(h, self.temperature)[h.molecule])
            conditions = disorder.outer, self.carrier_density, self.seed
            species, shifts = self.material.species, self._species_shifts
            landscape = frozen_landscape(
                self.disorders, species, shifts, self.material.dipolar, self.temperature
            )
            self._bulks[theory] = Bulk(film, landscape, self._law(theory), *conditions)
        return self._bulks[theory]

    def caged(self, is_free: Sequence[bool]) -> "Theories":
        """With a film's λ for those species whose λ `is_free`, as a prediction for the gas phase is."""
        stretch, material = self.longest[0], self.material
        if len(stretch) < 2 or not any(is_free) or material.options.vibrations:
            return self
        on_springs = np.array([own.total for own in material.spectra])
        inner = np.array(self.inner)
        left = caged_reorganization(stretch, material.species, inner, on_springs, self.temperature)
        return replace(self, inner=np.where(is_free, left, inner).tolist())

    def of_the_cell(self, theory: str) -> Mobility:
        """A lone carrier's hopping in a film's own cell."""
        h = self.longest[1].mean
        energies = h.site_energies + self._species_shifts[self.material.species[h.molecule]]
        disorder = replace(self.longest[1], mean=replace(h, site_energies=energies))
        return _hop([disorder], self._law(theory), self.temperature)

    @cached_property
    def kubo(self) -> Kubo:
        """Of the longest stretch."""
        material = self.material
        check_size(material.n_sites, KUBO)
        material.check_atoms(KUBO)
        stretch, disorder = self.longest
        mean = replace(disorder.mean, couplings=disorder.couplings)
        frames = [amplified(mean, snapshot.hamiltonian, 1) for snapshot in stretch]
        rows = np.array_split(range(len(frames)), min(BLOCKS, len(frames))) if frames[1:] else [[0]] * BLOCKS
        blocks = [Block([frames[k] for k in own], float(disorder.outers[own].mean())) for own in rows]
        spectra = [spectrum.scaled_to(inner) for spectrum, inner in zip(material.spectra, self.inner)]
        return Kubo(mean, blocks, spectra, material.species, self.time, self.temperature, self.seed)

    def at(self, theory: str, temperature: float) -> Mobility:
        """By the theory of that name, with the thermal motion of another temperature."""
        if temperature != self.temperature and self.material.resting is not None:
            warmed = replace(self, sample=self.material.draw(temperature), temperature=temperature)
            return warmed.at(theory, temperature)
        if theory == KUBO:
            return self.kubo.warmed(temperature).mobility
        if theory == LOCALIZATION:
            return replace(self, temperature=temperature).localization()
        return self.hopping(theory, temperature)

    def localization(self) -> Mobility:
        """On the snapshots themselves if their cell will do, and else on a patchwork of them."""
        longest = [snapshot.hamiltonian for snapshot in self.longest[0]]
        try:
            frames = (snapshot.hamiltonian for snapshot in self.sample.snapshots)
            return localization_mobility(frames, fluctuation_time=self.time, temperature=self.temperature)
        except SmallCellError:
            if len(longest) < _FEWEST_PATCHES:
                raise
        spreads, lattice = patched_spreads(longest, self.time, self.temperature, self.seed)
        mobility = from_spreads(spreads, lattice, self.time, self.temperature)
        fault = cramped(lattice, spreads) or "it is too thin" * bool(thin_axes(lattice).any())
        note = f"The largest lattice is too small for this mobility, which is a rough value: {fault}."
        method = (
            f"The cell is too small for the carrier, so lattices of {len(lattice.site_energies):,} sites "
            f"were patched together from {len(longest)} frames."
        )
        return replace(mobility, notes=(*mobility.notes, method, *[note] * bool(fault)))

    def statistical_error(self, mobility: Mobility) -> Error | None:
        """The larger of those of the mean and the highest mobility's logarithm, if the frames give one."""
        stretch, *others = self.stretches
        if mobility.mean <= 0:
            return None
        if self.is_bulk(mobility):
            return Error(*self.bulk(mobility.theory).statistical_error(self.temperature))
        if (count := len(mobility.samples)) > 1:
            fastest = np.linalg.eigh(mobility.tensor)[1][:, -1]
            values = mobility.samples.trace(axis1=1, axis2=2), mobility.samples @ fastest @ fastest
            return Error(float(max(own.std(ddof=1) / own.mean() for own in values) / np.sqrt(count)), count)
        if mobility.coupling_ratio is None or others or len(stretch) < 2 * _BLOCKS:
            return None
        law = self._law(mobility.theory)
        blocks = ([stretch[k] for k in rows] for rows in np.array_split(range(len(stretch)), _BLOCKS))
        means = [_hop([self._disorder(block)], law, self.temperature).mean for block in blocks]
        return Error(float(np.std(np.log(np.maximum(means, 1e-300)), ddof=1) / np.sqrt(_BLOCKS)), _BLOCKS)

    def sensitivities(self, mobility: Mobility) -> tuple[float, float] | None:
        """The slopes of the mean mobility's logarithm by those of the couplings and of the inner λ."""
        if mobility.mean <= 0 or mobility.theory == LOCALIZATION or not holds(mobility):
            return None
        if mobility.theory == KUBO:
            return self.kubo.sensitivities()
        if self.is_bulk(mobility):
            return 2.0, self.bulk(mobility.theory).reorganization_slope(self.temperature)
        heavier = self._law(mobility.theory).scaled(np.exp(VARIED))
        slower = _hop(self.disorders, heavier, self.temperature).mean
        return 2.0, float(np.log(max(slower / mobility.mean, 1e-300)) / VARIED)

    def is_bulk(self, mobility: Mobility) -> bool:
        return self.material.is_film and mobility.coupling_ratio is not None

    def _law(self, theory: str) -> RateLaw:
        material = self.material
        law = RateLaw(theory, np.array(self.inner), material.species)
        if theory != GOLDEN_RULE:
            return law
        material.check_atoms(theory)
        return replace(law, spectra=material.spectra)

    @cached_property
    def _bulks(self) -> dict[str, Bulk]:
        return {}

    @cached_property
    def _species_shifts(self) -> np.ndarray:
        """(species,) what turns a blend's site energies into those of the relaxed carrier."""
        material = self.material
        if len(material.graphs) < 2:
            return np.zeros(len(material.formulas))
        shifts, inner = gas_shifts(material.graphs, material.examples, material.options)
        return shifts - inner / 2

    def _disorder(self, stretch: Sequence[Snapshot]) -> Disorder:
        disorder = Disorder.of(stretch, self.kinds, self.temperature)
        return disorder if self.outer is None else replace(disorder, outers=np.full(len(stretch), self.outer))


def _hop(disorders: Sequence[Disorder], law: RateLaw, temperature: float, field: float = 0.0) -> Mobility:
    networks = (
        (Network(own.mean, law.rates(own.mean, own.outer, temperature)), own.frames) for own in disorders
    )
    return from_networks(networks, law.theory, field)


def holds(mobility: Mobility) -> bool:
    if mobility.theory == KUBO:
        return not mobility.is_doubtful
    if mobility.participation is not None:
        return mobility.participation >= LEAST_PARTICIPATION
    return (mobility.coupling_ratio or 0) <= STRONGEST_COUPLING


def why(mobility: Mobility) -> str:
    """Why a theory applies."""
    if mobility.theory == KUBO:
        return f"A thermal carrier covers {mobility.participation:.1f} molecules."
    if mobility.participation is not None:
        return f"A thermal carrier covers {mobility.participation:.0f} molecules, so it is no small polaron."
    return f"2V/λ is {mobility.coupling_ratio:.2f}, so the carrier sits on one molecule between its hops."
