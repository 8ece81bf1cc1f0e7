"""Label small molecules of B, P, Ge, Se and Br, each against itself and against a plain partner.

    python labels/couplings/extension/make_elements.py elements.npz

Repeat the command to continue a run that was stopped.
"""

import sys
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ase_orbml.data.pairs import Pair, PairSet
from ase_orbml.labelling.dft.labels import label_pair, solve_monomer
from ase_orbml.labelling.generators.ring_systems import contact, distort
from ase_orbml.labelling.xtb import label_xtb
from ase_orbml.md.conformers import lowest_conformer

SELENIUM = """c1cc[se]c1 c1ccc2n[se]nc2c1 c1cc2[se]ccc2s1 c1cc2[se]ccc2[se]1 c1ccc2[se]ccc2c1 c1c[se]cn1
c1c[se]c(c1)-c1ccc[se]1 C1=C[Se]C([Se]1)=C1[Se]C=C[Se]1 C[Se]c1ccco1 c1ccc2c(c1)[se]c1ccccc12 c1[se]cc2nccnc12
O=Cc1ccc(C#N)[se]1 c1ccc2c(c1)[se]c1cc[se]c12 Cc1cc[se]c1Br [Se]=C1C=COC=C1 C1=C[Se][Se]C=C1 c1ccc2c[se]cc2c1
c1cc2[se]c3ccsc3c2s1 C=Cc1ccc[se]1 C1=C[Se]c2ccccc2[Se]1"""
BROMINE = """Brc1ccc(Br)cc1 Brc1ccc(Br)s1 Brc1ccc(Br)c2nsnc12 O=C1C(Br)=C(Br)C(=O)C(Br)=C1Br Brc1cccc2ccccc12
Brc1cnc(Br)cn1 BrC=CC=CBr Nc1ccc(Br)cc1 Brc1ccc(s1)-c1ccc(Br)s1 Brc1ccc(Br)c2ccccc12 Brc1cc2sccc2s1
O=C1NC(=O)C(Br)=C1Br BrCc1ccco1 Brc1ccc2cc(Br)ccc2c1 Brc1cc[nH]c1Br N#Cc1ccc(Br)cc1F"""
BORON = """B1NC=Cc2ccccc12 C1COB(O1)c1cccs1 CB1C=CC=C1 B1c2ccccc2-c2ccccc12 CB(C)c1cccs1 B1C=CC=CN1
OB(O)c1ccco1 F[B-]1(F)[n+]2cccc2=Cc2cccn12 B1C=CBC=C1 B1Oc2ccccc2O1 C=CB(C=C)C=C F[B-]1(F)OC=CC=[O+]1
B1C=CNC=C1 B1C=COc2ccccc12 B(c1cccs1)c1cccs1 CB1c2ccsc2-c2sccc12"""
PHOSPHORUS = """c1ccpcc1 CP1C=CC=C1 CP1(=O)C=CC=C1 CP1(=O)c2ccsc2-c2sccc12 CP(C)c1cccs1 CP(C)(=O)c1ccncc1
CP1C=Cc2ccccc12 CP1(=S)C=CC=C1 c1ccc2pcccc2c1 O=P(C)(c1cccs1)c1ccco1 OP(O)(=O)c1cccs1 c1cpcs1 C=CP(C=C)C=C
CP1(=O)C=Cc2ccccc12"""
GERMANIUM = """[GeH2]1C=CC=C1 C[Ge]1(C)c2ccsc2-c2sccc12 C[Ge](C)(C)C#Cc1cccs1 C[Ge]1(C)C=CC=C1 [GeH3]c1ccncc1
[GeH3]C#Cc1cccc2ccccc12 C[Ge](C)(C)C#CC=C [GeH2]1C=Cc2ccccc12 C[Ge](C)(C)c1ccco1 [GeH2](c1cccs1)c1cccs1
C[Ge](C)(C)C#Cc1ccccc1"""
PARTNERS = "c1ccsc1 C=CC=C O=C1C=CC(=O)N1 N#CC=C FC=CCl"


def solved(smiles: str, rng: np.random.Generator):
    start = lowest_conformer(smiles, 1)[0]
    relaxed = label_xtb(start.numbers, start.positions, relax_steps=8).positions
    positions = distort(start.numbers, relaxed, rng.uniform(100, 400), rng)
    return solve_monomer(start.numbers, positions - positions.mean(0))


def main(path: Path) -> None:
    labels = PairSet.read(path) if path.exists() else PairSet([], [])
    rng = np.random.default_rng(0)
    partners = [solved(smiles, rng) for smiles in PARTNERS.split()]
    labels.monomers[: len(partners)] = partners
    molecules = rng.permutation(" ".join([SELENIUM, BROMINE, BORON, PHOSPHORUS, GERMANIUM]).split()).tolist()
    for k in tqdm(range(len(labels.pairs) // 2, len(molecules))):
        rng = np.random.default_rng([1, k])
        labels.monomers.append(a := solved(molecules[k], rng))
        own = len(labels.monomers) - 1
        for other in (own, k % len(partners)):
            b = labels.monomers[other]
            pose = contact((a.numbers, a.positions), (b.numbers, b.positions), rng)
            labels.pairs.append(
                Pair(f"{molecules[k]}/{other}", "train", own, other, *pose, label_pair(a, b, *pose))
            )
        labels.write(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
