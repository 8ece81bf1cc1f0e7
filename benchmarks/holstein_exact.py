"""The mobility of the tests' Holstein ring without trajectories, as a reference for surface hopping.

python benchmarks/holstein_exact.py [SITES DEPTH]

The quantum-classical Liouville equation is expanded in Hermite polynomials of each spring's position and
momentum, up to a total degree of DEPTH. The mobility is the integral of the current's autocorrelation.
"""

import sys
from collections import Counter
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, diags_array

from ase_orbml.transport.constants import CM2_PER_S, HBAR

sys.path[:0] = [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/dynamics")]
from holstein import FREQUENCY, FRICTION, KT, RING_COUPLING, RING_REORGANIZATION, SPACING  # noqa: E402

# Per fs, of what reaches the highest degree.
ABSORPTION = 0.05
STEP, STEPS = 2.0, 70


def raising_operators(modes, depth):
    """One sparse matrix for each mode, and each polynomial's total degree. The constant comes first."""
    terms = [
        own for degree in range(depth + 1) for own in combinations_with_replacement(range(modes), degree)
    ]
    index = {term: k for k, term in enumerate(terms)}
    below_top = [term for term in terms if len(term) < depth]
    operators = []
    for mode in range(modes):
        raised = [index[tuple(sorted((*term, mode)))] for term in below_top]
        values = np.sqrt([Counter(term)[mode] + 1 for term in below_top])
        operators.append(csr_array((values, (raised, range(len(raised)))), shape=(len(terms),) * 2))
    return operators, np.array([len(term) for term in terms])


def mobility(sites=8, depth=6):
    raising, degrees = raising_operators(2 * sites, depth)
    springs = list(zip(raising[:sites], raising[sites:]))
    bath = sum(FREQUENCY * (x @ p.T - p @ x.T) - FRICTION * p @ p.T for x, p in springs)
    bath = bath - diags_array(ABSORPTION * (degrees == depth))
    spread = np.sqrt(RING_REORGANIZATION * KT)
    # The spring shifts its site's energy, and the charge on the site pulls at the spring.
    from_left = [-1j * spread / HBAR * (x + x.T) - FREQUENCY * spread / (2 * KT) * p for x, p in springs]
    shift = np.roll(np.eye(sites), 1, 0)
    hopping = 1j * RING_COUPLING / HBAR * (shift + shift.T)
    current = 1j * RING_COUPLING / HBAR * SPACING * (shift - shift.T)

    def rate(density):
        half = hopping @ density + (bath @ density.reshape(len(density), -1)).reshape(density.shape) / 2
        for site, operator in enumerate(from_left):
            half[:, site] += operator @ density[:, site]
        return half + half.conj().mT

    def advanced(density):
        term = density
        for order in range(1, 5):
            term = rate(term) * (STEP / order)
            density = density + term
        return density

    density = np.zeros((len(degrees), sites, sites), complex)
    density[0] = np.eye(sites) / sites
    for _ in range(STEPS):
        density = advanced(density)
    density = (current @ density + density @ current) / 2
    correlation = []
    for _ in range(STEPS):
        correlation.append(np.trace(current @ density[0]).real)
        density = advanced(density)
    return np.trapezoid(correlation, dx=STEP) * CM2_PER_S / KT


if __name__ == "__main__":
    print(f"{mobility(*map(int, sys.argv[1:])):.2f} cm²/Vs")
