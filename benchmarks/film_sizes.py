"""The bulk that small films give, against a film that is ten times larger.

    python benchmarks/film_sizes.py [--smiles SMILES] [--count N] [--films N] [--temperature K]

The default is polar, so that its disorder grows with the cell. Each film is frozen as it is, and its carrier
is hot, so that the large cell holds most of the sites that matter.
"""

import argparse

import numpy as np

from ase_orbml.md import amorphous_film
from ase_orbml.tables import Table
from ase_orbml.transport import charge_mobility

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--smiles", default="c1ccc2ncccc2c1")
parser.add_argument("--count", type=int, default=100)
parser.add_argument("--films", type=int, default=8)
parser.add_argument("--temperature", type=float, default=1000)
args = parser.parse_args()


def row(count, seed):
    film = amorphous_film(args.smiles, count=count, cooling_time=8, seed=seed)
    result = charge_mobility(film, static=True, temperature=args.temperature, carrier_density=0)
    disorders = 1e3 * result.frozen_disorder, 1e3 * result.film.disorders[0]
    bulk = result.bulk_mobility
    return count, *disorders, bulk * result.finite_size_factor, bulk, result.relative_error


small = np.array([row(args.count, seed) for seed in range(args.films)])
rows = [*small, row(10 * args.count, 0)]
names = (
    "molecules",
    "σ of the cell (meV)",
    "of the bulk",
    "mobility of the cell",
    "of its bulk",
    "error of its log",
)
print(Table(f"Films of {args.smiles}", dict(zip(names, zip(*rows)))))
print("small films' geometric means:", np.exp(np.log(small[:, 1:5]).mean(0)))
print(f"the scatter of their bulk mobilities' logarithms: {np.log(small[:, 4]).std(ddof=1):.2f}")
