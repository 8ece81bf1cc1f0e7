"""How the values of growing chains approach those of the endless chain.

python benchmarks/growing_chains.py
"""

from ase_orbml import OrbitalCalculator

# Each unit, with the numbers of its copies. PM6's side chains are methyls here.
CHAINS = {
    "P3HT": ("c1c(CCCCCC)cc(s1)", (8, 16, 32, 64)),
    "PM6": (
        "c1cc2c(-c3cc(F)c(C)s3)c3sc(cc3c(-c3cc(F)c(C)s3)c2s1)-c1ccc(s1)"
        "-c1sc(c2c1C(=O)c1c(C)sc(C)c1C2=O)-c1ccc(s1)",
        (2, 4, 8, 16),
    ),
}

for name, (unit, counts) in CHAINS.items():
    table = OrbitalCalculator().predict_relaxed([*(f"[H]{unit * count}[H]" for count in counts), f"*{unit}*"])
    print(name, *counts, "endless", sep=" | ")
    for column in ("gap", "gap_uncertainty", "hole_reorganization"):
        print(column, *(f"{value:.3f}" for value in table[column]), sep=" | ")
