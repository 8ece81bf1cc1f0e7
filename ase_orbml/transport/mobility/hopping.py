"""Hopping mobility: the master equation for one carrier, with Marcus or Marcus-Levich-Jortner rates."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.hamiltonian.series import TimeAverage, each_frame
from ase_orbml.transport.mobility.drift import Drift
from ase_orbml.transport.mobility.master import Network
from ase_orbml.transport.mobility.rates import JORTNER, MARCUS, RateLaw
from ase_orbml.transport.mobility.tensor import Mobility, check_periodic, check_range, check_reorganization

# Of 2 V / λ. At 1 no barrier is left between two molecules, and at this a quarter of it.
STRONGEST_COUPLING = 0.5
DISCONNECTED = (
    "The network is disconnected: no path of coupled sites crosses the cell, so the mobility is zero."
)


def marcus_mobility(
    hamiltonians: Hamiltonian | Iterable[Hamiltonian],
    *,
    reorganization_energy: ArrayLike,
    temperature: float = 300.0,
    outer_reorganization_energy: float = 0.0,
    field: float = 0.0,
    quantum: bool = False,
) -> Mobility:
    """The hopping mobility of a crystal, a snapshot or a trajectory.

    Over frames in which molecules keep their places, rates use the mean of V² and the mean site energies.
    When they have moved on, as in a liquid, a new average begins and gives a further sample.

    Args:
        hamiltonians: one periodic frame, or consecutive ones. A unit cell is enough.
        reorganization_energy: the inner λ of a hop in eV, or one for each molecule. A hop takes the mean.
        temperature: in K.
        outer_reorganization_energy: that of the surroundings, in eV, which adds to it.
        field: in V/cm. `along` then gives the drift in such a field along that direction, and `mean` its mean
            over all directions. The tensor is the linear response that is nearest to those.
        quantum: use Marcus-Levich-Jortner rates.

    Returns:
        A `Mobility` in cm²/Vs. Its `notes` say if the couplings are too strong for hopping, or if the network
        is disconnected.

    Raises:
        ValueError: if a parameter is out of range, the frames are open or differ in their sites, or the
            rates span too many orders of magnitude to solve for.

    Examples:
        >>> from ase_orbml import HamiltonianBuilder
        >>> from ase_orbml.md import naphthalene_crystal
        >>> crystal = naphthalene_crystal()
        >>> h = HamiltonianBuilder(crystal).build(crystal)
        >>> mobility = marcus_mobility(h, reorganization_energy=0.185)
        >>> mobility.tensor.shape, mobility.along("b") > mobility.along("a")
        ((3, 3), True)
    """
    inner = np.asarray(reorganization_energy, float)
    for value in np.unique(inner):
        check_reorganization(value)
    check_conditions(temperature, field, outer_reorganization_energy)

    def network(average: TimeAverage) -> Network:
        h = replace(average.mean, couplings=np.sqrt(average.mean_square))
        count = h.molecule.max() + 1
        if inner.shape not in ((), (count,)):
            raise ValueError(f"give one reorganization energy, or one for each of the {count} molecules")
        law = RateLaw(theory, np.broadcast_to(inner, count), np.arange(count))
        return Network(h, law.rates(h, outer_reorganization_energy, temperature))

    theory = JORTNER if quantum else MARCUS
    return from_networks(((network(own), own.frames) for own in _averages(hamiltonians)), theory, field)


def from_networks(networks: Iterable[tuple[Network, int]], theory: str, field: float = 0.0) -> Mobility:
    """`networks`: that of each stretch of frames, and their number."""
    tensors, weights, ratios = [], [], []
    drifts: list[Drift] = []
    connected = False
    for network, frames in networks:
        check_periodic(network.h)
        if field:
            drifts.append(Drift(network, field))
        tensors.append(drifts[-1].diffusion() if field else network.diffusion)
        weights.append(frames)
        ratios.append(network.coupling_ratio)
        connected |= network.connected
    ratio = float(np.average(ratios, weights=weights))
    mobility = Mobility.from_diffusion(tensors, weights, theory, network.h, network.rates.temperature)
    notes = tuple(_notes(connected, ratio))
    return replace(mobility, coupling_ratio=ratio, notes=notes, drifts=tuple(own.mobility for own in drifts))


def check_conditions(temperature: float, field: float, outer: float) -> None:
    check_range("temperature", temperature, 1, 5000, "K")
    check_range("field", field, 0, 1e7, "V/cm")
    check_range("outer reorganization energy", outer, 0, 5, "eV")


def _notes(connected: bool, ratio: float) -> Sequence[str]:
    if not connected:
        return [DISCONNECTED]
    strong = (
        f"Hopping does not apply: it needs 2V/λ below {STRONGEST_COUPLING}, and here that is {ratio:.2f}."
    )
    return [strong] if ratio > STRONGEST_COUPLING else []


def _averages(hamiltonians: Hamiltonian | Iterable[Hamiltonian]) -> Iterator[TimeAverage]:
    frames = each_frame(hamiltonians)
    average = TimeAverage(next(frames))
    check_periodic(average.first)
    for h in frames:
        if not average.add(h):
            yield average
            average = TimeAverage(h)
    yield average
