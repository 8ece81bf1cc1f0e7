"""The coupling model on the `test` rows of label files: materials, site energies and error estimates.

    python benchmarks/coupling_materials.py labels/couplings/packed/test.npz [MORE.npz ...]

A pair counts by the size of its frontier block: see `training/coupling/sizes.py`.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from ase import Atoms
from scipy.stats import spearmanr

from ase_orbml import CouplingCalculator
from ase_orbml.data.pairs import FRONTIER, PairSet
from ase_orbml.models.coupling.model import UnfamiliarMoleculeWarning, load_model
from ase_orbml.training.coupling.sizes import block_sizes

# With fewer pairs, the error found for a species is mostly chance.
FEWEST_PAIRS = 3


def report_couplings(data, carrier, calculator, args):
    """Returns each species' pairs, error found and estimate."""
    sizes = block_sizes(load_model(args.model), data, carrier, args.split)
    estimates = np.array([sum(map(calculator.get_uncertainty, data.dimer(p))) / 2 for p in sizes.pairs])
    species = {
        name: (len(rows), sizes.relative_error(rows), estimates[rows].mean())
        for name, rows in sizes.by_species().items()
    }
    materials = {name: own for name, own in species.items() if name.startswith(("film/", "crystal/"))}
    for name, (count, found, estimate) in materials.items():
        print(f"  {name:32}{count:3} pairs, error {found:6.1%}, estimate {estimate:6.1%}")
    if materials:
        _, found, estimate = np.mean(list(materials.values()), 0)
        print(f"  {len(materials)} materials, each counting alike: {found:.1%}, estimate {estimate:.1%}")
    estimate = np.average(estimates, weights=sizes.reference)
    print(
        f"  all {len(sizes.pairs)} pairs: MAE {1e3 * sizes.errors.mean():.2f} meV, "
        f"{sizes.relative_error():.1%} of the mean size, estimate {estimate:.1%}"
    )
    return list(species.values())


def report_levels(data, carrier, calculator, split):
    chosen = {k for pair in data.pairs if pair.split == split for k in (pair.a, pair.b)}
    monomers = [data.monomers[k] for k in sorted(chosen)]
    found = np.array([calculator.get_orbitals(Atoms(m.numbers, m.positions)).energies[0] for m in monomers])
    wanted = np.array([m.energies[FRONTIER[carrier]] for m in monomers])
    print(
        f"  site energies of {len(monomers)} monomers: MAE {1e3 * abs(found - wanted).mean():.0f} meV, "
        f"correlation {np.corrcoef(found, wanted)[0, 1]:.3f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels", type=Path, nargs="+")
    parser.add_argument("--model", help="a model file, in place of the shipped one")
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UnfamiliarMoleculeWarning)
    for carrier in FRONTIER:
        calculator = CouplingCalculator(carrier=carrier, orbitals=1, model=args.model)
        species = []
        for path in args.labels:
            print(f"{path.stem}, {carrier}")
            data = PairSet.read(path)
            species += report_couplings(data, carrier, calculator, args)
            report_levels(data, carrier, calculator, args.split)
        counts, found, estimates = np.transpose(species)
        for fewest in (1, FEWEST_PAIRS):
            if (kept := counts >= fewest).sum() > 1:
                ranks = spearmanr(found[kept], estimates[kept]).statistic
                print(f"{carrier}: rank correlation {ranks:.2f} over {kept.sum()} species of {fewest}+ pairs")


if __name__ == "__main__":
    main()
