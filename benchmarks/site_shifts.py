"""The electrostatic shift of HOMO and LUMO in dimers, against the diagonal of their Kohn-Sham matrices."""

from pathlib import Path

import numpy as np

from ase_orbml.data.pairs import FRONTIER, PairSet
from ase_orbml.tables import Table
from ase_orbml.transport import EmbeddedBuilder

LABELS = Path(__file__).parents[1] / "labels" / "couplings"


def dft_shifts(pairs, pair, carrier):
    isolated = [pairs.monomers[k].energies[FRONTIER[carrier]] for k in (pair.a, pair.b)]
    return pair.label.dimer_energies[FRONTIER[carrier] :: 6] - isolated


def check(files):
    rows = []
    for name, pairs in files.items():
        for carrier in FRONTIER:
            found, wanted = [], []
            for pair in (pair for pair in pairs.pairs if pair.split == "test"):
                a, b = pairs.dimer(pair)
                molecules = [0] * len(a) + [1] * len(b)
                builder = EmbeddedBuilder(
                    a + b, carrier=carrier, orbitals=1, molecules=molecules, polarization="none"
                )
                builder.build(a + b)
                found.extend(builder.last_shift * (-1 if carrier == "hole" else 1))
                wanted.extend(dft_shifts(pairs, pair, carrier))
            size, error = np.abs(wanted).mean(), np.abs(np.subtract(found, wanted)).mean()
            rows.append(
                (name, carrier, len(found), 1e3 * size, 1e3 * error, np.corrcoef(found, wanted)[0, 1])
            )
    names = "file", "carrier", "sites", "mean |shift| (meV)", "MAE (meV)", "correlation"
    print(Table("Test rows", dict(zip(names, zip(*rows)))))


if __name__ == "__main__":
    check({name: PairSet.read(LABELS / f"{name}.npz") for name in ("melt", "species", "crystals")})
