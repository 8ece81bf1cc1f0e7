"""The coupling of a triad's two ends through the molecule between them, against LC-BLYP.

    python benchmarks/superexchange.py           # compare
    python benchmarks/superexchange.py --label   # compute the DFT values again, in about four minutes

The ends are copies of one flat molecule, and equivalent by a mirror or by inversion. So half the splitting of
their two frontier levels is their coupling. Its sign is that of orbitals which are copies of each other.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from ase import Atoms
from ase.io import read, write
from ase.units import Hartree
from scipy.linalg import block_diag, eigh

from ase_orbml.md.conformers import lowest_conformer

LABELS = Path(__file__).parents[1] / "tests" / "mobility" / "triads.extxyz"
SMILES = {
    "anthracene": "c1ccc2cc3ccccc3cc2c1",
    "benzoquinone": "O=C1C=CC(=O)C=C1",
    "ethane": "CC",
    "ethylene": "C=C",
    "furan": "c1ccoc1",
    "naphthalene": "c1ccc2ccccc2c1",
    "pyrrole": "c1cc[nH]c1",
    "TCNE": "N#CC(C#N)=C(C#N)C#N",
    "TCNQ": "N#CC(C#N)=C1C=CC(C=C1)=C(C#N)C#N",
}
MIRROR = (1, 1, -1)
INVERSION = (-1, -1, -1)
# The carrier, the end, the bridge, the first end's place in Å, and what gives the second's.
TRIADS = [
    ("hole", "furan", "TCNE", (0, 0, 3.4), MIRROR),
    ("hole", "furan", "TCNE", (1, 1, 3.4), MIRROR),
    ("electron", "TCNE", "furan", (1, 1, 3.4), MIRROR),
    ("hole", "pyrrole", "benzoquinone", (0.8, 1, 3.4), MIRROR),
    ("electron", "benzoquinone", "pyrrole", (0.8, 1, 3.4), MIRROR),
    ("hole", "ethylene", "TCNE", (1.6, 0, 3.3), INVERSION),
    ("electron", "TCNE", "ethylene", (1.2, 0, 3.3), INVERSION),
    ("hole", "ethylene", "ethane", (0, 0, 4.2), INVERSION),
    ("hole", "anthracene", "TCNQ", (0, 0, 3.5), MIRROR),
    # The triads above chose the depth of the levels and the form of the overlap's factor. These did not.
    ("hole", "anthracene", "TCNQ", (1.2, 0.6, 3.4), INVERSION),
    ("electron", "TCNQ", "anthracene", (1.2, 1.2, 3.4), MIRROR),
    ("hole", "naphthalene", "TCNE", (1.2, 0.7, 3.4), MIRROR),
    ("electron", "benzoquinone", "naphthalene", (1, 0.6, 3.4), INVERSION),
    ("hole", "naphthalene", "benzoquinone", (0.6, 1.2, 3.4), INVERSION),
]
# A larger triad needs too much memory to converge, so it keeps the density of its three molecules.
MOST_CONVERGED_ATOMS = 40


def flat(name):
    """Centred, with its long axis on x and its normal on z."""
    atoms = lowest_conformer(SMILES[name], 1)[0]
    centred = atoms.positions - atoms.positions.mean(0)
    return Atoms(atoms.numbers, centred @ np.linalg.svd(centred)[2].T)


def converged_coupling(triad, end, places, carrier):
    from ase_orbml.labelling.dft.labels import orbital_values, solve_monomer

    solved = solve_monomer(triad.numbers, triad.positions)
    above = end.positions + (0, 0, 0.7)
    first, second = (orbital_values(solved, above + place) for place in places)
    phases = np.sign((first * second).sum(1))
    levels = [1, 2] if carrier == "hole" else [3, 4]
    assert phases[levels].sum() == 0
    return phases[levels] @ solved.energies[levels] / 2


def frozen_coupling(triad, end, bridge, carrier):
    """From the triad's matrix between the ends' frontier orbitals and the bridge's valence orbitals."""
    from ase_orbml.labelling.dft.dimer import window_matrix
    from ase_orbml.labelling.dft.kohn_sham import DZ_LONG_RANGE, LC_BLYP, KohnSham, pyscf_molecule

    of_end, of_bridge = (
        KohnSham(own.numbers, own.positions, DZ_LONG_RANGE, "cpu").converge(LC_BLYP)[1]
        for own in (end, bridge)
    )
    n_end, n_bridge = (own.numbers.sum() // 2 for own in (end, bridge))
    frontier = of_end[:, [n_end - (carrier == "hole")]]
    cores = np.count_nonzero(bridge.numbers > 1)
    window = block_diag(frontier, of_bridge[:, cores : n_bridge + 20], frontier)
    occupied = block_diag(of_end[:, :n_end], of_bridge[:, :n_bridge], of_end[:, :n_end])
    bases = DZ_LONG_RANGE.orbital, DZ_LONG_RANGE.fitting
    mol, aux = (pyscf_molecule(triad.numbers, triad.positions, basis) for basis in bases)
    overlap = mol.intor_symmetric("int1e_ovlp")
    values, vectors = np.linalg.eigh(occupied.T @ overlap @ occupied)
    orbitals = map(torch.as_tensor, (occupied @ vectors / np.sqrt(values), window))
    fock = window_matrix(mol, aux, LC_BLYP, DZ_LONG_RANGE.omega, *orbitals) * Hartree
    energies, states = eigh(fock, window.T @ overlap @ window)
    in_phase, out_of_phase = (abs(states[0] + sign * states[-1]).argmax() for sign in (1, -1))
    return (energies[in_phase] - energies[out_of_phase]) / 2


def labelled(carrier, end_name, bridge_name, place, symmetry):
    end = flat(end_name)
    bridge = flat(bridge_name)
    places = np.array([place, np.multiply(place, symmetry)])
    first, second = (Atoms(end.numbers, end.positions + own) for own in places)
    triad = first + bridge + second
    if len(triad) <= MOST_CONVERGED_ATOMS:
        coupling = converged_coupling(triad, end, places, carrier)
    else:
        coupling = frozen_coupling(triad, end, bridge, carrier)
    triad.info = {"carrier": carrier, "end": end_name, "bridge": bridge_name, "coupling": round(coupling, 5)}
    return triad


def compare():
    from ase_orbml.transport import EmbeddedBuilder
    from ase_orbml.transport.superexchange import BridgedBuilder

    print("carrier, end and bridge; then V in meV: direct, with superexchange, and by DFT")
    for triad in read(LABELS, ":"):
        carrier, end, bridge, wanted = (triad.info[key] for key in ("carrier", "end", "bridge", "coupling"))
        builder = EmbeddedBuilder(triad, carrier=carrier, polarization="none")
        row = []
        for h in (builder.build(triad), BridgedBuilder(builder).build(triad)):
            row.append(h.to_dense()[0, -1] * (-1 if carrier == "hole" else 1))
        print(f"{carrier:9}{end:13}{bridge:13}", *(f"{1e3 * value:7.1f}" for value in (*row, wanted)))


if __name__ == "__main__":
    write(LABELS, [labelled(*own) for own in TRIADS]) if "--label" in sys.argv else compare()
