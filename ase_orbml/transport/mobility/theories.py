"""Run the transport theories on a material's snapshots, and say which of them holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from ase import units
from scipy.special import logsumexp

from ase_orbml.hamiltonian.series import site_kinds
from ase_orbml.transport.mobility.disorder import Disorder, Snapshot, split
from ase_orbml.transport.mobility.hopping import STRONGEST_COUPLING, hopping_mobility
from ase_orbml.transport.mobility.localization import (
    LEAST_PARTICIPATION,
    SmallCellError,
    cramped,
    from_spreads,
    localization_mobility,
    thin_axes,
)
from ase_orbml.transport.mobility.material import Material
from ase_orbml.transport.mobility.patchwork import patched_spreads
from ase_orbml.transport.mobility.tensor import Mobility

_BLOCKS, _REDRAWS = 4, 12
# Fewer sites than this are no sample of a disordered material.
_FEWEST_IN_A_FILM = 25
# Frames that make a patchwork. Fewer would repeat too often in it.
_FEWEST_PATCHES = 8


@dataclass(frozen=True)
class Theories:
    """Attributes:
    inner: (molecules,) their reorganisation energies. outer: the surroundings', or None to measure it.
    """

    material: Material
    temperature: float
    inner: np.ndarray | None
    outer: float | None

    @cached_property
    def stretches(self) -> list[list[Snapshot]]:
        return split(self.material.sample.snapshots)

    @cached_property
    def kinds(self) -> np.ndarray:
        return site_kinds(self.stretches[0][0].hamiltonian.molecule, self.material.species)

    @cached_property
    def disorders(self) -> list[Disorder]:
        return [self._disorder(stretch) for stretch in self.stretches]

    def hopping(self, quantum: bool, temperature: float, field: float = 0.0) -> Mobility:
        return self._hop(self.disorders, quantum, temperature, field)

    def localization(self, fluctuation_time: float) -> Mobility:
        """On the snapshots themselves if their cell will do, and else on a patchwork of them."""
        longest = [snapshot.hamiltonian for snapshot in max(self.stretches, key=len)]
        try:
            frames = (snapshot.hamiltonian for snapshot in self.material.sample.snapshots)
            return localization_mobility(
                frames, fluctuation_time=fluctuation_time, temperature=self.temperature
            )
        except SmallCellError:
            if len(longest) < _FEWEST_PATCHES:
                raise
        spreads, lattice = patched_spreads(longest, fluctuation_time, self.temperature)
        mobility = from_spreads(spreads, lattice, fluctuation_time, self.temperature)
        fault = cramped(lattice, spreads) or "it is too thin" * bool(thin_axes(lattice).any())
        note = f"The largest lattice is too small for this mobility, which is a rough value: {fault}."
        method = (
            f"The cell is too small for the carrier, so lattices of {len(lattice.site_energies):,} sites "
            f"were patched together from {len(longest)} frames."
        )
        return replace(mobility, notes=(*mobility.notes, method, *[note] * bool(fault)))

    def relative_error(self, mobility: Mobility, quantum: bool) -> float | None:
        """The standard error of the logarithm of the mean mobility, where the frames can give one."""
        (stretch, *others), (disorder, *_) = self.stretches, self.disorders
        if mobility.mean <= 0:
            return None
        if len(mobility.samples) > 1:
            means = mobility.samples.trace(axis1=1, axis2=2) / 3
            return float(means.std(ddof=1) / np.sqrt(len(means)) / mobility.mean)
        if mobility.coupling_ratio is None or others:
            return None
        variance = None
        if len(stretch) >= 2 * _BLOCKS:
            blocks = ([stretch[k] for k in rows] for rows in np.array_split(range(len(stretch)), _BLOCKS))
            variance = self._log_variance([self._disorder(block) for block in blocks], quantum) / _BLOCKS
        if self.is_film:
            rng = np.random.default_rng(0)
            redrawn = [self._redrawn(disorder, rng) for _ in range(_REDRAWS)]
            variance = (variance or 0) + self._log_variance(redrawn, quantum)
        return None if variance is None else float(np.sqrt(variance))

    @property
    def is_film(self) -> bool:
        return not self.material.is_crystal and len(self.kinds) >= _FEWEST_IN_A_FILM

    def finite_size_factor(self) -> float | None:
        """How much slower a lone carrier would be in an endless film with Gaussian disorder.

        A path is found at the same energy in any large cell. The deep sites where the carrier waits are not.
        """
        if not self.is_film:
            return None
        logs = []
        for disorder in self.disorders:
            energies = disorder.mean.site_energies / (units.kB * self.temperature)
            counts = np.bincount(self.kinds)
            means = np.bincount(self.kinds, energies) / counts
            variances = np.bincount(self.kinds, (energies - means[self.kinds]) ** 2) / counts
            logs.append(logsumexp(variances / 2 - means, b=counts) - logsumexp(-energies))
        return float(np.exp(np.clip(np.mean(logs), 0, 100)))

    def _disorder(self, stretch: Sequence[Snapshot]) -> Disorder:
        disorder = Disorder.of(stretch, self.kinds, self.temperature)
        return disorder if self.outer is None else replace(disorder, outer=self.outer)

    def _hop(
        self, disorders: Sequence[Disorder], quantum: bool, temperature: float, field: float
    ) -> Mobility:
        assert self.inner is not None
        stretches = ((own.mean, own.outer, own.frames) for own in disorders)
        return hopping_mobility(stretches, self.inner, temperature, field, quantum)

    def _log_variance(self, disorders: Sequence[Disorder], quantum: bool) -> float:
        means = [self._hop([own], quantum, self.temperature, 0).mean for own in disorders]
        return float(np.var(np.log(np.maximum(means, 1e-300)), ddof=1))

    def _redrawn(self, disorder: Disorder, rng: np.random.Generator) -> Disorder:
        """The same network with other energies, drawn from those of each site's kind."""
        energies = disorder.mean.site_energies.copy()
        for kind in np.unique(self.kinds):
            own = self.kinds == kind
            energies[own] = rng.choice(energies[own], own.sum())
        return replace(disorder, mean=replace(disorder.mean, site_energies=energies))


def holds(mobility: Mobility) -> bool:
    if mobility.participation is not None:
        return mobility.participation >= LEAST_PARTICIPATION
    return (mobility.coupling_ratio or 0) <= STRONGEST_COUPLING


def why(mobility: Mobility) -> str:
    """The grounds on which a theory holds."""
    if mobility.participation is not None:
        return f"A thermal carrier covers {mobility.participation:.0f} molecules, so it is no small polaron."
    return f"2V/λ is {mobility.coupling_ratio:.2f}, so the carrier sits on one molecule between its hops."
