"""Films from their SMILES with default options, against measurements.

python benchmarks/film_mobilities.py MEASURED.csv RESULTS [--seeds N] [--threads N] [--only NAME ...]

The table has the columns name, smiles, carrier, mobility (cm²/Vs), sigma_meV and ionization_energy (eV).
RESULTS keeps each film and its result, so a stopped benchmark continues.
"""

import argparse
import csv
import json
import time
from pathlib import Path

import ase.io
import numpy as np

from ase_orbml.md import amorphous_film
from ase_orbml.output import replacing
from ase_orbml.tables import Table
from ase_orbml.transport import charge_mobility

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("measured", type=Path)
parser.add_argument("results", type=Path)
parser.add_argument("--seeds", type=int, default=1)
parser.add_argument("--threads", type=int)
parser.add_argument("--only", nargs="+")
args = parser.parse_args()
args.results.mkdir(exist_ok=True)


def film_of(row, seed):
    path = args.results / f"{row['name']}_{seed}.extxyz"
    if not path.exists():
        start = time.process_time()
        film = amorphous_film(row["smiles"], seed=seed, threads=args.threads, checkpoint=f"{path}.progress")
        film.info["seconds"] = time.process_time() - start
        with replacing(path) as partial:
            ase.io.write(partial, film, format="extxyz")
    return ase.io.read(path)


def result_of(row, seed):
    path = args.results / f"{row['name']}_{seed}.json"
    if not path.exists():
        film = film_of(row, seed)
        start = time.process_time()
        summary = charge_mobility(film, carrier=row["carrier"], fields=[0, 3e5]).summary()
        seconds = [film.info["seconds"], time.process_time() - start]
        with replacing(path) as partial:
            partial.write_text(json.dumps(summary | {"seconds": seconds}))
    return json.loads(path.read_text())


def line(row, seed):
    found = result_of(row, seed)
    measured = {name: float(row[name] or "nan") for name in ("mobility", "sigma_meV", "ionization_energy")}
    return {
        "film": row["name"],
        "seed": seed,
        "g/cm³": found["film"]["density"],
        "σ (meV)": 1e3 * found["film"]["species"][0]["disorder"],
        "measured σ": measured["sigma_meV"],
        "mobility": found["bulk_mobility"],
        "factor": found["error_factor"],
        "at 3e5 V/cm": found["scan"]["mean mobility (cm²/Vs)"][1],
        "measured": measured["mobility"],
        "IE": found["ionization_energy"],
        "measured IE": measured["ionization_energy"],
        "EA": found["electron_affinity"],
        "core-minutes": np.round(np.divide(found["seconds"], 60), 1),
    }


with open(args.measured, encoding="utf-8") as file:
    rows = [row for row in csv.DictReader(file) if row["name"] in (args.only or [row["name"]])]
lines = [line(row, seed) for seed in range(args.seeds) for row in rows]
table = Table("Films", {name: [own[name] for own in lines] for name in lines[0]})
print(table)
first = table["seed"] == 0
factors = np.exp(abs(np.log(table["mobility"] / table["measured"])))[first]
print(f"median factor {np.nanmedian(factors):.2f}")
print(f"ionisation energies: MAE {abs(table['IE'] - table['measured IE'])[first].mean():.3f} eV")
