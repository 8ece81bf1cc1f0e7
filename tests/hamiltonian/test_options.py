"""One description gives one Hamiltonian, by every route."""

import pickle
import shutil
from dataclasses import FrozenInstanceError
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from ase import units
from ase.calculators.lj import LennardJones
from ase.md.verlet import VelocityVerlet
from reference_path import assert_same
from samples import THIOPHENE, crystal, moved, polythiophene, rattled, with_ch_length

from ase_orbml import HamiltonianBuilder, HamiltonianOptions
from ase_orbml.hamiltonian.options import CUTOFF, model_digest
from ase_orbml.hamiltonian.storage import HamiltonianFile
from ase_orbml.hamiltonian.trajectory import write_hamiltonians
from ase_orbml.kernels.reference import RANGE
from ase_orbml.md import naphthalene, naphthalene_crystal
from ase_orbml.models.coupling.model import SHIPPED
from ase_orbml.transport import ChargeDynamics, EmbeddedBuilder, SurfaceHopping, charge_mobility

OWN_MODEL = Path(__file__).parents[1] / "stored/format4/coupling.safetensors"
pytestmark = pytest.mark.filterwarnings("ignore::ase_orbml.models.coupling.model.UnfamiliarMoleculeWarning")


def drifting(atoms):
    md = VelocityVerlet(atoms.copy(), 0.5 * units.fs)
    md.atoms.calc = LennardJones(epsilon=0)
    return md


def random_case(rng):
    def pick(*values):
        return values[rng.integers(len(values))]

    frame, sites, formula = pick(
        (crystal(second=THIOPHENE), {}, "C4H4S"),
        (with_ch_length(crystal(), 0.95), {"molecules": np.arange(36).reshape(2, 18)}, "C10H8"),
        (crystal(second=THIOPHENE), {"select": ["C10H8"]}, "C10H8"),
        (polythiophene(3), {"cut": "c-!@c", "bonded": pick("couple", "omit")}, "C4H4S"),
    )
    electrostatics = pick(True, True, False)
    charges = rng.normal(0, 0.1, len(frame))
    return frame, HamiltonianOptions(
        **sites,
        carrier=pick("hole", "electron"),
        orbitals=pick("auto", 1, 2),
        cutoff=pick(None, 5.0),
        model=pick(None, None, OWN_MODEL) if "cut" not in sites else None,
        scale=pick(1, 1.17),
        normalize_hydrogens=pick(None, None, True, False),
        electrostatics=electrostatics,
        polarization=pick(None, "induced", "scaled", "none"),
        charges=pick(None, charges - charges.mean()) if electrostatics else None,
        vibrations=pick(True, False),
        offsets=pick(None, {formula: 0.2}),
    )


@pytest.mark.parametrize("seed", range(12))
def test_frames_a_file_and_a_checkpoint_give_the_same_hamiltonian(seed, tmp_path):
    rng = np.random.default_rng(seed)
    first, options = random_case(rng)
    later, last = (rattled(first, rng, 0.025) for _ in range(2))
    assert HamiltonianOptions.from_json(options.to_json()) == pickle.loads(pickle.dumps(options)) == options
    expected = EmbeddedBuilder(first, **options).build_frames([first, later, last])

    path = tmp_path / "h.h5"
    write_hamiltonians([first, later], path, partial(EmbeddedBuilder, options=options))
    # The resumed run's builder sees another frame first, which must leave no trace.
    write_hamiltonians([first, later, last], path, lambda _: EmbeddedBuilder(last, options), resume=True)
    with HamiltonianFile(path) as file:
        assert file.options == options
        again = EmbeddedBuilder(file.atoms(-1), file.options)
        again.calibrate(file.calibration())
        for k, h in enumerate(expected):
            assert_same(file[k], h)
            assert_same(again.build(file.atoms(k)), h)

    md = drifting(first)
    md.atoms.set_velocities((later.positions - first.positions) / md.dt)
    run = ChargeDynamics(md, EmbeddedBuilder(first, options))
    md.run(1)
    run.save(tmp_path / "run.npz")
    restored = ChargeDynamics.restore(tmp_path / "run.npz", drifting(last), EmbeddedBuilder(last, options))
    assert_same(restored.carrier.hamiltonian, expected[1])
    assert restored.carrier.energy == pytest.approx(run.carrier.energy, abs=1e-5)


def test_a_checkpoint_keeps_what_the_first_frame_decided(tmp_path, rng):
    x_ray = with_ch_length(crystal(), 0.95)
    builder = EmbeddedBuilder(x_ray)
    builder.scale_vibrations([1.5], [8.0])
    hot = rattled(crystal(), rng, 0.03)
    run = ChargeDynamics(drifting(hot), builder)
    run.save(tmp_path / "run.npz")
    saved = run.carrier.hamiltonian
    assert abs(EmbeddedBuilder(hot).build(hot).site_energies - saved.site_energies).min() > 0.005
    restored = ChargeDynamics.restore(tmp_path / "run.npz", drifting(hot), EmbeddedBuilder(hot))
    assert_same(restored.carrier.hamiltonian, saved)
    assert restored.builder.dielectric == builder.dielectric
    assert restored.builder.forces([1, 0]) == pytest.approx(builder.forces([1, 0]), abs=1e-4)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"scale": 2}, "scale=1.0, not 2"),
        ({"cutoff": 5}, "cutoff=7.5, not 5.0"),
        ({"electrostatics": False}, "electrostatics=True, not False"),
        ({"polarization": "none"}, "polarization='scaled', not 'none'"),
        ({"offsets": {"C10H8": 0.1}}, "offsets=None"),
        ({"model": OWN_MODEL}, "made with the shipped model"),
    ],
)
@pytest.mark.parametrize("kind", [ChargeDynamics, SurfaceHopping])
def test_a_checkpoint_refuses_another_builder_and_moves_no_atom(kind, keywords, message, tmp_path, rng):
    pair = naphthalene() + moved(naphthalene(), (1, 0.5, 3.6))
    kind(drifting(pair), EmbeddedBuilder(pair)).save(tmp_path / "run.npz")
    other = rattled(pair, rng)
    md = drifting(other)
    with pytest.raises(ValueError, match=message):
        kind.restore(tmp_path / "run.npz", md, EmbeddedBuilder(other, **keywords))
    assert (md.atoms.positions == other.positions).all()


def test_a_model_is_known_by_its_content(tmp_path):
    frame, path = naphthalene_crystal(), tmp_path / "h.h5"
    model = shutil.copy(OWN_MODEL, tmp_path / "mine")
    write_hamiltonians([frame], path, partial(HamiltonianBuilder, model=model))
    still = partial(charge_mobility, static=True, electrostatics=False)
    expected = still(frame, model=model).mobility.tensor
    assert still(path).mobility.tensor == pytest.approx(expected)
    Path(model).unlink()
    assert still(path, model=OWN_MODEL).mobility.tensor == pytest.approx(expected)
    for other, message in ((None, "a model of your own"), (SHIPPED, "the one in use is another")):
        with pytest.raises(ValueError, match=message):
            still(path, model=other)


def test_options_do_not_change_with_what_they_were_made_from():
    offsets, select, charges = {"C10H8": 0.1}, ["C10H8"], torch.zeros(3)
    options = HamiltonianOptions(offsets=offsets, select=select, charges=charges, electrostatics=True)
    twin = HamiltonianOptions(**options)
    offsets["C10H8"] = charges[0] = 1
    select.clear()
    assert (options.offsets, options.select, options.charges) == ({"C10H8": 0.1}, ("C10H8",), (0, 0, 0))
    assert {options: 1}[twin] == 1
    with pytest.raises(FrozenInstanceError):
        options.carrier = "electron"
    with pytest.raises(TypeError):
        options.offsets["C10H8"] = 1


def test_the_defaults_are_the_shipped_models():
    assert CUTOFF == RANGE
    assert model_digest(HamiltonianOptions()) == model_digest(HamiltonianOptions(model=SHIPPED))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bonded": "refuse"}, '"couple" or "omit"'),
        ({"offsets": [0, 1]}, "use an EmbeddedBuilder"),
        ({"options": {"carrier": "hole"}}, "must be a HamiltonianOptions"),
    ],
)
def test_options_that_a_plain_builder_cannot_obey_are_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        HamiltonianBuilder(naphthalene_crystal(), **keywords)
