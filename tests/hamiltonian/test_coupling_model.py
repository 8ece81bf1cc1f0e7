"""The shipped coupling model: against DFT, and its signs and degeneracies."""

import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import molecule
from rdkit import Chem
from rdkit.Chem import rdDistGeom, rdMolTransforms
from samples import NAPHTHALENE, THIOPHENE, crystal, from_smiles, moved, rattled, rotated, shuffled, wrapped

from ase_orbml import CouplingCalculator, HamiltonianBuilder
from ase_orbml.bench.materials import MATERIALS
from ase_orbml.data.pairs import PairSet
from ase_orbml.kernels import reference
from ase_orbml.labelling.generators.variation import embed
from ase_orbml.models.coupling.batch import collate
from ase_orbml.models.coupling.graph import CARRIERS, make_graph
from ase_orbml.models.coupling.model import UnfamiliarMoleculeWarning, shipped_model
from ase_orbml.structure.single import single_molecule

LABELS = Path(__file__).parents[2] / "labels" / "couplings"
TRIPHENYLENE = "c1ccc2c(c1)c1ccccc1c1ccccc21"

Y6 = (
    "Cc1c(/C=C2\\C(=O)c3cc(F)c(F)cc3C2=C(C#N)C#N)sc2c1sc1c3c4nsnc4c4c5sc6c(C)c(/C=C7\\C(=O)c8cc(F)c(F)cc8"
    "C7=C(C#N)C#N)sc6c5n(C)c4c3n(C)c21"
)
CZIPN = "N#Cc1c({0})c(C#N)c({0})c({0})c1{0}".format("-n2c3ccccc3c3ccccc32")


def stacked(atoms, gap=3.6):
    return atoms, moved(atoms, [0.4, 0.3, np.ptp(atoms.positions[:, 2]) + gap])


def test_a_builder_gives_the_calculators_couplings_and_dfts_site_energies():
    labels = PairSet.read(LABELS / "melt.npz")
    pairs = [pair for pair in labels.pairs if pair.split == "test"]
    dimers = [labels.dimer(pair) for pair in pairs]
    values = CouplingCalculator().get_couplings(dimers)
    built = [HamiltonianBuilder(a + b).build(a + b) for a, b in dimers]
    np.testing.assert_allclose([-h.to_dense()[0, 1] for h in built], values, atol=1e-6)
    levels = [labels.monomers[pair.a].energies[2] for pair in pairs]
    assert np.corrcoef([-h.site_energies[0] for h in built], levels)[0, 1] > 0.95


@pytest.mark.parametrize("carrier", [0, 1])
def test_the_network_gives_in_a_padded_batch_what_the_calculator_gives(carrier):
    """Training runs the network in this way, with no template between it and the reference."""
    pair = from_smiles(NAPHTHALENE), moved(from_smiles("Fc1ccsc1"), [0.4, 0.9, 3.6])
    species, atoms = zip(*(single_molecule(half, label="a molecule") for half in pair))
    graphs = [make_graph(own) for own in species]
    batch = collate(graphs)
    positions = torch.tensor(np.array([np.pad(x, [(0, 18 - len(x)), (0, 0)]) for x in atoms])).float()
    network = shipped_model().network
    parameters = network(batch)[carrier]
    unit, lengths = reference.edge_geometry(batch.layout, positions)
    matrices = reference.hamiltonians(batch.layout, parameters, positions, unit, lengths)
    levels = torch.tensor([[graph.n_occupied - 1 + carrier] for graph in graphs])
    energies, vectors = reference.eigenstates(matrices, levels)
    coefficients = reference.atom_coefficients(batch.layout, vectors)
    amplitudes = reference.amplitudes(batch.layout, parameters.gains, parameters.mixing, unit, coefficients)
    arms = positions[1] - positions[0, :, None]
    table = network.radial()[carrier]
    value = reference.couplings(table, *batch.elements[:, None], arms[None], *amplitudes[:, None]).item()

    calculator = CouplingCalculator(carrier=CARRIERS[carrier], orbitals=1)
    assert abs(value) > 0.005 and abs(value) == pytest.approx(abs(calculator.get_coupling(*pair)), abs=1e-5)
    expected = [calculator.get_orbitals(half).energies[0] for half in pair]
    np.testing.assert_allclose(energies[:, 0] + parameters.shifts, expected, atol=5e-5)


def test_benzenes_block_matches_dft():
    labels = PairSet.read(LABELS / "species.npz")
    pairs = [p for p in labels.pairs if {d.get_chemical_formula() for d in labels.dimer(p)} == {"C6H6"}]
    blocks = [CouplingCalculator().get_coupling_matrix(*labels.dimer(pair)) for pair in pairs]
    values, expected = (
        np.linalg.svd(blocks)[1],
        np.linalg.svd([p.label.couplings[1:3, 1:3] for p in pairs])[1],
    )
    assert abs(values - expected).mean() < 0.12 * expected.mean()


@pytest.mark.filterwarnings("ignore::ase_orbml.models.coupling.model.UnfamiliarMoleculeWarning")
@pytest.mark.parametrize(
    ("name", "holes", "electrons"),
    [("c1ccccc1", 2, 2), (TRIPHENYLENE, 2, 2), ("C60", 5, 3), (NAPHTHALENE, 1, 1)],
)
def test_degenerate_orbitals_are_counted_through_vibrations(name, holes, electrons, rng):
    a, b = stacked(molecule("C60") if name == "C60" else from_smiles(name), 3.2)
    for carrier, count in (("hole", holes), ("electron", electrons)):
        calculator = CouplingCalculator(carrier=carrier)
        assert calculator.get_coupling_matrix(a, b).shape == (count, count)
        turned = rotated(a + b, rng)
        again = calculator.get_coupling(shuffled(turned[: len(a)], rng), shuffled(turned[len(a) :], rng))
        assert abs(again) == pytest.approx(abs(calculator.get_coupling(a, b)), abs=1e-5)
        hot = rattled(a + b, rng, 0.04)
        # In DFT a third empty level of triphenylene lies within 0.2 eV, and vibrations can admit it.
        allowed = (2, 3) if (name, carrier) == (TRIPHENYLENE, "electron") else (count,)
        assert HamiltonianBuilder(hot, carrier=carrier).n_sites / 2 in allowed


@pytest.mark.parametrize(
    ("smiles", "carrier"),
    [
        *product([NAPHTHALENE, THIOPHENE, "c1ccc2cc3ccccc3cc2c1", "CC(C)=O", "C=CC=C"], ["hole", "electron"]),
        ("N", "hole"),
    ],
)
def test_small_distortions_keep_an_orbitals_sign(smiles, carrier, rng):
    calculator, atoms = CouplingCalculator(carrier=carrier, orbitals=1), from_smiles(smiles)
    first = calculator.get_orbitals(atoms)
    points = rng.normal(0, 2, (300, 3))
    for _ in range(20):
        values = calculator.get_orbitals(rattled(atoms, rng, 0.02)).values(points)[0]
        assert np.corrcoef(values, first.values(points)[0])[0, 1] > 0.5


def test_a_linear_molecule_has_two_orbitals_in_any_direction(rng):
    a = molecule("C2H2")
    dimer, calculator = a + moved(a, [3.7, 0, 0.4]), CouplingCalculator()
    assert calculator.get_coupling_matrix(dimer[:4], dimer[4:]).shape == (2, 2)
    values = [calculator.get_property("coupling", atoms) for atoms in (dimer, rotated(dimer, rng))]
    assert values[0] > 0.01 and values[1] == pytest.approx(values[0], abs=1e-5)


def test_signs_follow_a_molecule_that_turns_over():
    a, b = stacked(from_smiles(THIOPHENE), 6.0)
    builder, calculator = HamiltonianBuilder(a + b), CouplingCalculator()
    for _ in range(8):
        b.rotate(70, "x", center="COM")
        assert -builder.build(a + b).couplings[0] == pytest.approx(calculator.get_coupling(a, b), abs=1e-6)


def test_two_molecules_of_a_periodic_frame_couple_across_its_boundary():
    a, b = stacked(from_smiles(NAPHTHALENE))
    frame = moved(a + b, [0, 0, -2])
    frame.cell, frame.pbc = [30, 30, 30], True
    frame, calculator = wrapped(frame), CouplingCalculator()
    expected = pytest.approx(calculator.get_coupling(a, b), abs=1e-6)
    assert calculator.get_coupling(frame[:18], frame[18:]) == expected
    assert calculator.get_property("coupling", frame) == expected


def test_scale_multiplies_couplings_and_leaves_site_energies():
    frame, pair = crystal(), stacked(from_smiles(THIOPHENE))
    plain, scaled = (HamiltonianBuilder(frame, scale=scale).build(frame) for scale in (1, 1.18))
    np.testing.assert_allclose(scaled.couplings, 1.18 * plain.couplings, atol=1e-7)
    np.testing.assert_array_equal(scaled.site_energies, plain.site_energies)
    assert CouplingCalculator(scale=2).get_coupling(*pair) == 2 * CouplingCalculator().get_coupling(*pair)


@pytest.mark.parametrize(
    ("smiles", "doubt"),
    [
        ("Cl[Si](Cl)(Cl)Cl", r"Si\(Cl,Cl,Cl,Cl\)"),
        ("[O-]c1ccc(cc1)-[n+]1ccccc1", "zwitterionic"),
        ("c1ccccc1C=C=C=Cc1ccccc1", "cumulated"),
    ],
)
def test_unfamiliar_bonding_is_pointed_out(smiles, doubt):
    with pytest.warns(UnfamiliarMoleculeWarning, match=f"{doubt}.*fine-tune"):
        CouplingCalculator().get_orbitals(from_smiles(smiles))


@pytest.mark.parametrize("smiles", [MATERIALS["ITIC"], Y6, CZIPN], ids=["ITIC", "Y6", "4CzIPN"])
def test_large_materials_are_familiar(smiles, rng):
    atoms = Atoms(*embed(Chem.MolFromSmiles(smiles), rng))
    with warnings.catch_warnings(action="error"):
        error = CouplingCalculator().get_uncertainty(atoms)
    assert CouplingCalculator().get_uncertainty(from_smiles("c1ccc2cc3ccccc3cc2c1")) < error < 0.35


def test_a_twist_raises_the_error_to_expect():
    mol = Chem.AddHs(Chem.MolFromSmiles("c1ccsc1-c1cccs1"))
    rdDistGeom.EmbedMolecule(mol, randomSeed=1)
    errors = []
    for angle in (180, 110):
        rdMolTransforms.SetDihedralDeg(mol.GetConformer(), 3, 4, 5, 9, angle)
        atoms = Atoms([atom.GetAtomicNum() for atom in mol.GetAtoms()], mol.GetConformer().GetPositions())
        errors.append(CouplingCalculator().get_uncertainty(atoms))
    assert 0.01 < 1.2 * errors[0] < errors[1] < 0.2


@pytest.mark.parametrize(
    "options",
    [dict(carrier="holes"), dict(orbitals=0), dict(orbitals=1.5), dict(scale=-1), dict(device="tpu")],
)
def test_bad_options_are_named(options):
    for make in (CouplingCalculator, lambda **options: HamiltonianBuilder(crystal(), **options)):
        with pytest.raises(ValueError, match=next(iter(options))):
            make(**options)


def test_a_bad_pair_is_named():
    a, b = stacked(from_smiles(THIOPHENE))
    with pytest.raises(ValueError, match="pair 1 overlap"):
        CouplingCalculator().get_couplings([(a, b), (a, a)])
    with pytest.raises(ValueError, match="molecule B of pair 0.*I"):
        CouplingCalculator().get_couplings([(a, moved(from_smiles("CI"), [9, 0, 0]))])
