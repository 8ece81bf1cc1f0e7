"""Add estimates of B3LYP's and PBE0's levels to a set that GFN2-xTB has labelled, such as twisted.npz.

    python labels/orbitals/raise_twisted.py twisted.npz -o raised.npz

A joint model that is also shown GFN2-xTB's levels is more accurate than one that is not. Such a model is
trained on devices.npz here, and labels the molecules.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.models.conjugation.model import shipped_model
from ase_orbml.models.levels import DEFAULT_BASIS, Level
from ase_orbml.models.orbital.model import OrbitalModel
from ase_orbml.training.conjugation.sources import GraphSource, Rows, read_rows
from ase_orbml.training.joint.fit import fit
from ase_orbml.training.loop import Schedule

DEVICES = Path(__file__).with_name("devices.npz")
SCHEDULE = Schedule(networks=3, steps=220, batch_atoms=700, learning_rate=1e-3, weight_decay=0.0)
# Where the conjugation model misjudges GFN2-xTB's HOMO and LUMO, it misjudges DFT's by about these shares of
# that. In eV, the error levels off: a large one mostly means a lone pair that only GFN2-xTB puts on top.
SHARES, LEVELLING = np.array([0.45, 0.7]), 0.5
# Typical per-atom levels of GFN2-xTB, and what brings their spread near one.
TYPICAL = np.array([0, -10.7, -10.6, -10.4, -5.5, -6.5, -7])
SCALES = np.array([4, 1, 1, 1, 1, 1, 1])
# The columns of the sharpest occupied and empty edge, and that sharpness in 1/eV.
FRONTIER, SHARPNESS = [3, 6], 6.0


def shown(path: Path, split: str) -> tuple[Rows, np.ndarray]:
    """The rows with GFN2-xTB's results among their features, and (m, 2) what to add to a prediction."""
    rows = read_rows(GraphSource(file=str(path)), [Path()], split, OrbitalModel.read())
    data = MoleculeSet.read(path).split(split)
    levels = data.columns.get("levels_gfn2", data.labels("gfn2"))
    local = data.atom_columns.get("local_levels_gfn2", data.atom_columns["local_levels"])[data.numbers > 1]
    model = shipped_model()
    head = model.levels.index(Level("gfn2", "model-labelled", auxiliary=True))
    missed = LEVELLING * np.tanh((levels - model.given_levels(rows.graphs)[0][:, head, :2]) / LEVELLING)
    graphs = []
    atoms = np.split(local.astype(float), np.cumsum([len(graph) for graph in rows.graphs])[:-1])
    for graph, own, frontier, surprise in zip(rows.graphs, atoms, levels, missed):
        amplitudes = 3 * np.exp(SHARPNESS / 2 * (own[:, FRONTIER] - frontier) * [1, -1])
        whole = np.tile([*(frontier - TYPICAL[FRONTIER]), *(10 * surprise)], (len(own), 1))
        features = np.hstack(
            [graph.view.atoms, SCALES * (own - TYPICAL), amplitudes, whole], dtype=np.float32
        )
        graphs.append(replace(graph, view=graph.view._replace(atoms=features)))
    added = (SHARES * missed).astype(np.float32)
    return replace(rows, graphs=graphs, energies=rows.energies - added[:, None]), added


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    known, valid = (shown(DEVICES, split)[0] for split in ("train", "valid"))
    model = fit([known], [valid], SCHEDULE)
    heads = model.functionals(DEFAULT_BASIS)
    errors = model.given_levels(valid.graphs)[0][:, heads["b3lyp"], :2] - valid.energies[:, 0]
    print("MAE of B3LYP's HOMO and LUMO on validation rows:", abs(errors).mean(0).round(3), flush=True)

    rows, added = shown(args.data, "train")
    values = model.given_levels(rows.graphs)[0][..., :2] + added[:, None]
    columns = {
        f"{name}_{xc}": values[:, head, k].astype(np.float32)
        for xc, head in heads.items()
        for k, name in enumerate(("homo", "lumo"))
    }
    data = MoleculeSet.read(args.data).split("train")
    replace(data, columns=data.columns | columns).write(args.output)


if __name__ == "__main__":
    main()
