"""Errors of `orbml screen` from SMILES, also by distance from the training molecules, and its speed.

    python benchmarks/screening_accuracy.py DATA [SPLIT]

DATA holds hopv.npz, oligomers.npz, chromophores.csv.gz and optical.csv.gz, or folders that hold them.
"""

import csv
import gzip
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator

from ase_orbml import OrbitalCalculator
from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.screening.columns import PROPERTIES, QUANTITIES
from ase_orbml.screening.run import screen

# The Tanimoto similarity of Morgan fingerprints to the nearest training molecule of the same source.
SIMILARITIES = (0, 0.4, 0.6, 0.8, 1.01)
GOOD_SEMICONDUCTOR = 0.2
SMALLEST = 25
EV_NANOMETRES = 1239.84


def screened(smiles, basis):
    """Each column of the output as an array in the input's order, and the processor seconds."""
    with TemporaryDirectory() as folder:
        Path(folder, "in.smi").write_text("\n".join(smiles))
        start = time.process_time()
        screen(Path(folder, "in.smi"), Path(folder, "out.csv"), basis=basis)
        seconds = time.process_time() - start
        with Path(folder, "out.csv").open(encoding="utf-8") as file:
            rows = sorted(csv.DictReader(file), key=lambda row: int(row["row"]))
    names = [name + end for name in QUANTITIES for end in ("", "_uncertainty")]
    return {name: np.array([float(row[name] or "nan") for row in rows]) for name in names}, seconds


def similarities(smiles, known):
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2)
    own, theirs = (
        [generator.GetFingerprint(Chem.MolFromSmiles(s)) for s in texts] for texts in (smiles, known)
    )
    return np.array([max(DataStructs.BulkTanimotoSimilarity(one, theirs)) for one in own])


def report(source, smiles, splits, labels, basis, split):
    rows = splits == split
    found, seconds = screened(smiles[rows].tolist(), basis)
    scored = np.isfinite(found["gap"])
    band = np.digitize(similarities(smiles[rows], smiles[splits == "train"]), SIMILARITIES)
    sizes = [Chem.AddHs(Chem.MolFromSmiles(text)).GetNumAtoms() for text in smiles[rows]]
    size, smallest = np.mean(sizes), np.argsort(np.compress(scored, sizes), kind="stable")[:SMALLEST]
    print(f"{source}: {scored.sum()} of {rows.sum()} rows, of {size:.0f} atoms, in {seconds:.1f} s")
    print("  rows by similarity:", np.bincount(band[scored], minlength=len(SIMILARITIES))[1:])
    for name, values in labels.items():
        errors, widths = abs(found[name] - values[rows])[scored], found[f"{name}_uncertainty"][scored]
        bands = (errors[band[scored] == k] for k in range(1, len(SIMILARITIES)))
        print(
            f"  {name}: MAE {errors.mean():.3f}, half-width {widths.mean():.3f},",
            f"inside {np.mean(errors <= widths):.0%},",
            f"of the {SMALLEST} smallest {np.mean((errors <= widths)[smallest]):.0%}",
            "| by similarity",
            *(f"{own.mean():.3f}" if len(own) else "-" for own in bands),
        )
        if name.endswith("reorganization"):
            good = found[name][scored] < GOOD_SEMICONDUCTOR
            print(f"    {good.sum()} rows under {GOOD_SEMICONDUCTOR} eV: MAE {errors[good].mean():.3f}")


def report_absorption(rows):
    """Against each dye's median absorption maximum over its solvents."""
    maxima = defaultdict(list)
    for row in rows:
        if row["absorption_nm"]:
            maxima[row["smiles"]].append(EV_NANOMETRES / float(row["absorption_nm"]))
    found, _ = screened(list(maxima), "def2-svp")
    excess = found["singlet"] - [np.median(own) for own in maxima.values()]
    narrow = found["singlet_uncertainty"] <= QUANTITIES["singlet"].wide
    print(f"measured absorption: {np.isfinite(excess).sum()} of {len(excess)} dyes")
    for name, own in (("all", excess[np.isfinite(excess)]), ("not flagged", excess[narrow])):
        scatter = abs(own - np.median(own)).mean()
        print(
            f"  {name}: {len(own)} dyes, median offset {np.median(own):+.2f}, mean scatter {scatter:.2f} eV"
        )


def table_rows(folder, name):
    with gzip.open(next(Path(folder).rglob(name)), "rt") as file:
        return list(csv.DictReader(file))


def main(folder, split="test"):
    OrbitalCalculator().predict_relaxed("c1ccccc1")
    for name, basis in (("hopv", "def2-svp"), ("oligomers", "6-31g*")):
        data = MoleculeSet.read(next(Path(folder).rglob(f"{name}.npz")))
        homo, lumo = data.labels("b3lyp").T
        labels = {"homo": homo, "lumo": lumo, "gap": lumo - homo}
        report(name, data.columns["smiles"], data.columns["split"], labels, basis, split)
    rows = table_rows(folder, "chromophores.csv.gz")
    smiles, splits = (np.array([row[name] for row in rows]) for name in ("smiles", "split"))
    labels = {
        name: np.array([float(row[name]) for row in rows]) for name in (*PROPERTIES, "singlet", "triplet")
    }
    labels["singlet_triplet"] = labels["singlet"] - labels["triplet"]
    report("chromophores", smiles, splits, labels, "def2-svp", split)
    report_absorption(table_rows(folder, "optical.csv.gz"))


if __name__ == "__main__":
    main(*sys.argv[1:])
