"""Surface hopping on any lattice whose sites have harmonic modes, without atoms or a builder."""

from dataclasses import replace

import numpy as np
from holstein import KT

from ase_orbml.transport.constants import CM2_PER_S, HBAR
from ase_orbml.transport.dynamics.surfaces import HoppingCarrier
from ase_orbml.transport.polaron.nuclei import FRICTION


def lattice_run(h, inner, outer, slowing, step, seed=0):
    """`inner` and `outer` hold the modes' energies and their parts of a hop's λ. The first are slowed."""
    rng = np.random.default_rng(seed)
    energies, parts = np.hstack([inner, outer])
    frequencies = energies / HBAR / np.where(np.arange(len(parts)) < np.shape(inner)[1], slowing, 1)
    slopes = np.sqrt(parts) * frequencies
    shape = len(h.centers), len(parts)
    places = rng.normal(0, np.sqrt(KT), shape) / frequencies
    momenta = rng.normal(0, np.sqrt(KT), shape)
    kept = np.exp(-FRICTION * step)
    carrier = HoppingCarrier(replace(h, site_energies=places @ slopes), "thermal", 300, rng)

    def forces():
        return -(frequencies**2) * places - np.outer(carrier.felt**2, slopes)

    while True:
        momenta += step / 2 * forces()
        later = kept * momenta + rng.normal(0, np.sqrt((1 - kept**2) * KT), shape)
        places += step / 2 * (momenta + later)
        carrier.step(step, replace(h, site_energies=places @ slopes))
        momenta = later + step / 2 * forces()
        if (target := carrier.draw_target(rng)) is not None:
            direction = np.outer(carrier.density(target).diagonal(), slopes)
            momenta = carrier.hop(target, direction, momenta, np.ones(len(momenta)))
        carrier.decohere(step, rng)
        yield carrier


def lattice_mobility(h, inner, outer, slowing, step, duration, blocks=10):
    """(3,) along x, y and z in cm²/Vs, from lags of 40 and 160 fs, and their standard errors."""
    run = lattice_run(h, inner, outer, slowing, step)
    path = np.array([next(run).displacement for _ in range(round(duration / step))])
    first, last = round(40 / step), round(160 / step)
    squares = np.array(
        [
            [np.square(own[lag:] - own[:-lag]).mean(0) for lag in (first, last)]
            for own in np.array_split(path[last:], blocks)
        ]
    )
    values = (squares[:, 1] - squares[:, 0]) / (2 * step * (last - first)) * CM2_PER_S / KT
    return values.mean(0), values.std(0, ddof=1) / np.sqrt(blocks)
