"""Files as a release stored them. They are never regenerated: every later release must open them, whole."""

import json
import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import molecule
from ase.calculators.lj import LennardJones
from ase.md.nose_hoover_chain import NoseHooverChainNVT
from ase.md.verlet import VelocityVerlet
from samples import moved, polythiophene

from ase_orbml import CouplingCalculator, HamiltonianBuilder, HamiltonianOptions, OrbitalCalculator
from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.data.pairs import PairSet
from ase_orbml.hamiltonian.storage import HamiltonianFile, HamiltonianWriter, Record
from ase_orbml.models.file import FORMAT, ModelFile
from ase_orbml.transport import ChargeDynamics, EmbeddedBuilder, SurfaceHopping

STORED = Path(__file__).with_name("format1")


def contents():
    """Numbers that depend on every stored file. The models are tiny, and only need to stay the same."""
    dimer = ase.io.read(STORED / "dimer.extxyz")
    a, b = dimer[:18], dimer[18:]
    pairs, molecules = PairSet.read(STORED / "pairs.npz"), MoleculeSet.read(STORED / "molecules.npz")
    with HamiltonianFile(STORED / "hamiltonians.h5") as file:
        matrices = [h.to_dense() for h in file]
    dimer.calc = LennardJones(epsilon=0)
    run = ChargeDynamics.restore(
        STORED / "charge.npz", VelocityVerlet(dimer, 0.05), HamiltonianBuilder(dimer)
    )
    coupling = {"model": STORED / "coupling.safetensors", "orbitals": 1}
    return {
        "orbital model": OrbitalCalculator(model=STORED / "orbital.safetensors").get_homo_lumo(a),
        "hole model": CouplingCalculator(**coupling).get_coupling(a, b),
        "electron model": CouplingCalculator(**coupling, carrier="electron").get_coupling(a, b),
        "coulomb model": CouplingCalculator(model=STORED / "coulomb.safetensors").get_coupling(a, b),
        "pair labels": pairs.pairs[0].label.couplings[2],
        "pair geometry": pairs.dimer(pairs.pairs[0])[1].positions[0],
        "molecule labels": molecules.labels("b3lyp"),
        "hamiltonians": matrices,
        "populations": run.carrier.populations,
    }


def test_format_1_files_give_what_they_gave():
    expected, found = json.loads((STORED / "expected.json").read_text()), contents()
    assert found.keys() == expected.keys()
    for name, value in found.items():
        np.testing.assert_allclose(value, expected[name], atol=2e-5, rtol=1e-4, err_msg=name)


def thermostat():
    dimer = ase.io.read(STORED / "dimer.extxyz")
    dimer.translate((1, 0, 0))
    dimer.calc = LennardJones(epsilon=0)
    return NoseHooverChainNVT(dimer, 0.05, temperature_K=300, tdamp=0.5)


def test_a_format_1_checkpoint_moves_a_thermostats_atoms():
    md = thermostat()
    ChargeDynamics.restore(STORED / "charge.npz", md, HamiltonianBuilder(md.atoms))
    start = md.atoms.get_positions()
    velocities = md.atoms.get_velocities()
    assert abs(start - thermostat().atoms.positions).max() > 1e-3
    md.run(1)
    assert md.atoms.positions == pytest.approx(start + 0.05 * velocities, abs=1e-4)


def test_a_format_2_checkpoint_goes_on_as_its_run_did():
    folder = STORED.with_name("format2")
    expected = json.loads((folder / "expected.json").read_text())
    md = thermostat()
    run = ChargeDynamics.restore(folder / "charge.npz", md, HamiltonianBuilder(md.atoms))
    assert run.carrier.populations == pytest.approx(expected["populations"], abs=2e-5)
    md.run(5)
    assert md.nsteps == 10
    assert md.atoms.get_temperature() == pytest.approx(expected["temperature 5 steps on"])


def later_contents():
    """Of model and Hamiltonian files of format 2, and a checkpoint of format 3."""
    second, third = STORED.with_name("format2"), STORED.with_name("format3")
    dimer = ase.io.read(STORED / "dimer.extxyz")
    a, b = dimer[:18], dimer[18:]
    levels = OrbitalCalculator(model=second / "conjugation.safetensors")
    relaxed = levels.predict_relaxed("C=CC=CO")
    coupling = {"model": second / "coupling.safetensors", "orbitals": 1}
    chain = polythiophene(2)
    with HamiltonianFile(second / "hamiltonians.h5") as file:
        matrix, positions = file[0].to_dense(), file.atoms(0).positions
    md = thermostat()
    run = SurfaceHopping.restore(third / "charge.npz", md, HamiltonianBuilder(md.atoms))
    return {
        "given levels": levels.get_homo_lumo(a),
        "relaxed": [
            relaxed[name][0] for name in ("gap", "hole_reorganization", "ionization_energy_uncertainty")
        ],
        "couplings": [
            CouplingCalculator(**coupling, carrier=c).get_coupling(a, b) for c in ("hole", "homo-lumo")
        ],
        "through bonds": HamiltonianBuilder(chain, cut="c-!@c", **coupling).build(chain).couplings,
        "hamiltonian": matrix,
        "positions": positions[:2],
        "hopping": [run.carrier.time, *run.carrier.populations, *run.carrier.displacement],
    }


@pytest.mark.filterwarnings("ignore::ase_orbml.models.coupling.model.UnfamiliarMoleculeWarning")
def test_later_files_give_what_they_gave():
    expected, found = (
        json.loads((STORED.with_name("format3") / "expected.json").read_text()),
        later_contents(),
    )
    assert found.keys() == expected.keys()
    for name, value in found.items():
        np.testing.assert_allclose(value, expected[name], atol=2e-5, rtol=1e-4, err_msg=name)


@pytest.mark.filterwarnings("ignore::ase_orbml.models.coupling.model.UnfamiliarMoleculeWarning")
@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("format3", [0.299498, 0.921388, 0.052714]),
        ("format4", [0.29419, 0.676956, 0.052714]),
        ("format5", [0.330661, 1.252556, 0.083131]),
        ("format6", [0.203639, 0.907832, 0.499551]),
    ],
)
def test_a_later_coupling_model_gives_what_it_gave(folder, expected):
    path = STORED.with_name(folder) / "coupling.safetensors"
    calculator = CouplingCalculator(model=path, orbitals=1, carrier="electron")
    a = molecule("C5H5N")
    coupling = calculator.get_coupling(a, moved(a, (3.6, 0.5, 0)))
    found = coupling, calculator.get_orbitals(a).energies[0], calculator.get_uncertainty(a)
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_a_converging_conjugation_model_gives_what_it_gave():
    path = STORED.with_name("format7") / "conjugation.safetensors"
    table = OrbitalCalculator(model=path, xc="made-up", basis="none").predict_relaxed(["C=CC=CO", "C=C" * 30])
    found = [table[name] for name in ("gap", "hole_reorganization", "ionization_energy_uncertainty")]
    expected = [[4.645198, 1.113699], [0.384175, 0.286805], [0.52938, 1.007884]]
    np.testing.assert_allclose(found, expected, atol=2e-5, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::ase_orbml.models.coupling.model.UnfamiliarMoleculeWarning")
def test_a_described_hamiltonian_is_built_again_from_a_file_and_from_a_checkpoint():
    """Of format 3 and format 4. Their calibration holds the charges, so no shipped model enters."""
    expected = np.array([[7.204963, -0.246316], [-0.246316, 7.594371]])
    with HamiltonianFile(STORED.with_name("format3") / "hamiltonians.h5") as file:
        assert (file.options.offsets, file.options.scale) == ((0, 0.25), 1.17)
        assert file[1].to_dense() == pytest.approx(expected, abs=2e-5)
        options = file.options.replace(model=STORED.with_name("format4") / file.options.model)
        builder = EmbeddedBuilder(file.atoms(1), options)
        builder.calibrate(file.calibration())
        assert builder.build(file.atoms(1)).to_dense() == pytest.approx(expected, abs=2e-5)
    md = thermostat()
    builder = EmbeddedBuilder(md.atoms, options)
    run = ChargeDynamics.restore(STORED.with_name("format4") / "charge.npz", md, builder)
    assert run.carrier.hamiltonian.to_dense() == pytest.approx(expected, abs=2e-5)
    assert run.carrier.populations == pytest.approx([0.397201, 0.602799], abs=2e-5)


@pytest.mark.filterwarnings("ignore::ase_orbml.models.coupling.model.UnfamiliarMoleculeWarning")
def test_a_format_5_checkpoint_goes_on_with_the_electrostatics_that_it_held():
    md = thermostat()
    builder = EmbeddedBuilder(
        md.atoms, model=STORED.with_name("format4") / "coupling.safetensors", orbitals=1
    )
    run = SurfaceHopping.restore(STORED.with_name("format5") / "charge.npz", md, builder)
    md.run(2)
    assert run.carrier.hamiltonian.site_energies == pytest.approx([6.909933, 7.149378], abs=2e-5)
    assert run.electrostatics_interval == 5


@pytest.mark.parametrize("folder", ["format1", "format2"])
def test_an_earlier_hamiltonian_file_has_options_and_takes_offsets(folder):
    with HamiltonianFile(STORED.with_name(folder) / "hamiltonians.h5") as file:
        assert (file.options.carrier, file.options.electrostatics) == (file.carrier, file.electrostatics)
        assert (file.options.cutoff, file.options.bonded, file.calibration()) == (7.5, "couple", {})
        stored = file[0].site_energies
        own = stored - file.electrostatic_shift(0)
        h, shift = file.revised(0, HamiltonianOptions(vibrations=False, offsets=[0, 0.1]))
        assert h.site_energies == pytest.approx(own.mean() + np.array([0, 0.1])) and not shift.any()
        assert file.revised(0, file.options)[0].site_energies == pytest.approx(stored)


def test_a_format_1_hamiltonian_file_can_be_resumed_and_has_no_atoms(tmp_path):
    with HamiltonianWriter(shutil.copy(STORED / "hamiltonians.h5", tmp_path)) as file:
        count, shift = len(file), file.electrostatic_shift(0)
        file.append(Record(file[0], file.signatures, 0, np.nan, shift, np.zeros((36, 3))))
        assert len(file) == count + 1 and not file.has_atoms
        assert file[-1].to_dense() == pytest.approx(file[0].to_dense())


def test_a_damaged_or_newer_model_file_is_refused(tmp_path, monkeypatch):
    whole, path = (STORED / "coupling.safetensors").read_bytes(), tmp_path / "model.safetensors"
    for damaged in (whole[:-100], whole[:-1] + bytes([whole[-1] ^ 1]), b"text"):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            CouplingCalculator(model=path)
    with monkeypatch.context() as later:
        later.setattr("ase_orbml.models.file.FORMAT", FORMAT + 1)
        ModelFile("coupling", {}, {"weights": np.zeros(1)}).write(path)
    with pytest.raises(ValueError, match=f"newer format {FORMAT + 1}"):
        CouplingCalculator(model=path)
    with pytest.raises(ValueError, match="kind"):
        CouplingCalculator(model=STORED / "orbital.safetensors")
