"""The same matter, written down in another way, gives the same couplings."""

import numpy as np
import pytest
from ase import Atoms
from samples import (
    NAPHTHALENE,
    THIOPHENE,
    crystal,
    from_smiles,
    moved,
    polythiophene,
    rattled,
    rotated,
    shuffled,
    with_cell_basis,
    with_ch_length,
    wrapped,
)

from ase_orbml import CouplingCalculator, HamiltonianBuilder
from ase_orbml.structure.molecules import whole_molecules

pytestmark = pytest.mark.filterwarnings("ignore:.*unlike the coupling model")

# eV: the compiled path works in single precision.
CLOSE = {"abs": 2e-5, "rel": 1e-3}
PAIRS = [(NAPHTHALENE, NAPHTHALENE), (NAPHTHALENE, THIOPHENE), ("N#Cc1ccc(F)o1", "c1ccc2nsnc2c1")]
K_CARTESIAN = np.array([0.031, -0.017, 0.043])


@pytest.fixture(scope="module", params=["hole", "electron"])
def calculator(request):
    return CouplingCalculator(carrier=request.param)


def dimer(pair, rng):
    a, b = (rattled(from_smiles(smiles), rng) for smiles in pair)
    b.rotate(rng.uniform(0, 360), "z")
    b.rotate(rng.uniform(-10, 10), "x")
    return a, moved(b, [*rng.uniform(-1, 1, 2), 3.8])


def build(frame, **options):
    return HamiltonianBuilder(frame, **options).build(frame)


def spectrum(h, k=K_CARTESIAN):
    """At a general wave vector, where a wrong sign, shift or count of any pair shows."""
    return np.linalg.eigvalsh(h.bloch(h.cell @ k * h.pbc))


def assert_same_physics(h, clean):
    assert np.sort(abs(h.couplings)) == pytest.approx(np.sort(abs(clean.couplings)), **CLOSE)
    assert spectrum(h) == pytest.approx(spectrum(clean), abs=1e-4)


@pytest.mark.parametrize("pair", PAIRS)
def test_rotation_translation_and_swap_keep_v(calculator, pair, rng):
    for _ in range(3):
        a, b = dimer(pair, rng)
        value = calculator.get_coupling(a, b)
        both = moved(rotated(a + b, rng), rng.normal(0, 1000, 3))
        assert calculator.get_coupling(both[: len(a)], both[len(a) :]) == pytest.approx(value, **CLOSE)
        assert calculator.get_coupling(b, a) == pytest.approx(value, **CLOSE)
        assert calculator.get_property("coupling", both) == pytest.approx(value, **CLOSE)
        renumbered = calculator.get_coupling(shuffled(a, rng), shuffled(b, rng))
        assert abs(renumbered) == pytest.approx(abs(value), **CLOSE) and abs(value) > 1e-5


def test_batches_and_the_builder_equal_single_calls(calculator, rng):
    dimers = [dimer(pair, rng) for pair in PAIRS * 2]
    singles = np.array([calculator.get_coupling(a, b) for a, b in dimers])
    assert calculator.get_couplings(dimers) == pytest.approx(singles, **CLOSE)
    frame = sum((moved(a + b, [50 * k, 0, 0]) for k, (a, b) in enumerate(dimers)), Atoms())
    carrier = calculator.parameters["carrier"]
    h = build(frame, carrier=carrier, orbitals=1)
    singles = CouplingCalculator(carrier=carrier, orbitals=1).get_couplings(dimers)
    sign = -1 if carrier == "hole" else 1
    assert np.diag(h.to_dense(), 1)[::2] == pytest.approx(sign * singles, **CLOSE)


def test_replicas_equal_single_builds(rng):
    frames = [rattled(crystal(), rng, 0.01) for _ in range(3)]
    built = HamiltonianBuilder(frames[0]).build(np.array([frame.positions for frame in frames]))
    for h, frame in zip(built, frames, strict=True):
        assert h.to_dense() == pytest.approx(build(frame).to_dense(), abs=5e-5)


DISGUISES = {
    "shuffled": shuffled,
    "shifted": lambda frame, rng: moved(frame, rng.normal(0, 10_000, 3)),
    "wrapped": lambda frame, rng: wrapped(moved(frame, rng.normal(0, 9, 3))),
    "scattered": lambda frame, rng: moved(frame, rng.integers(-3, 4, (len(frame), 3)) @ frame.cell),
    "skewed": lambda frame, rng: with_cell_basis(frame, [[1, 4, 0], [0, 1, 0], [-3, 2, 1]]),
    "left-handed": lambda frame, rng: with_cell_basis(frame, [[0, 1, 0], [1, 0, 0], [0, 0, 1]]),
}


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.parametrize("second", [NAPHTHALENE, THIOPHENE, "c1ccccc1"])
def test_a_disguised_crystal(disguise, second, rng):
    frame = crystal(NAPHTHALENE, second)
    clean = build(frame)
    assert (clean.pairs[:, 0] == clean.pairs[:, 1]).any()
    assert_same_physics(build(DISGUISES[disguise](frame, rng)), clean)


def test_a_rotated_crystal_keeps_its_signs(rng):
    assert build(rotated(crystal(), rng)).to_dense() == pytest.approx(build(crystal()).to_dense(), abs=5e-5)


@pytest.mark.parametrize("pbc", [(1, 1, 1), (1, 0, 1), (0, 0, 1)])
def test_a_supercell_has_the_folded_bands(pbc, rng):
    frame = crystal()
    frame.pbc = pbc
    repeats = np.where(pbc, (2, 1, 3), 1)
    small, large = build(frame), build(shuffled(wrapped(frame.repeat(repeats)), rng))
    assert len(large.couplings) == repeats.prod() * len(small.couplings)
    folded = [np.linalg.eigvalsh(small.bloch(np.array(k) / repeats)) for k in np.ndindex(*repeats)]
    assert np.linalg.eigvalsh(large.to_dense()) == pytest.approx(np.sort(folded, axis=None), abs=1e-4)


@pytest.mark.parametrize("pbc", [(True, False, True), (False, False, True)])
def test_slabs_and_wires_equal_a_cell_with_vacuum(pbc):
    frame, padded = crystal(), crystal()
    frame.pbc = pbc
    padded.cell[~frame.pbc] *= 10
    frame.cell[~frame.pbc] = 0
    h, reference = build(wrapped(frame)), build(padded)
    assert not h.shifts[:, ~frame.pbc].any()
    assert_same_physics(h, reference)


def test_each_pair_is_the_dimer_that_its_shift_names():
    frame = crystal()
    h = build(frame)
    assert len({(*pair, *shift) for pair, shift in zip(h.pairs.tolist(), h.shifts.tolist())}) == len(h.pairs)
    assert h.vectors == pytest.approx(
        h.centers[h.pairs[:, 1]] + h.shifts @ h.cell - h.centers[h.pairs[:, 0]], abs=1e-4
    )
    centred = [moved(part, -part.get_center_of_mass()) for part in (frame[:18], frame[18:])]
    for atoms in centred:
        atoms.pbc = False
    dimers = [(centred[i], moved(centred[j], vector)) for (i, j), vector in zip(h.pairs, h.vectors)]
    assert -CouplingCalculator().get_couplings(dimers) == pytest.approx(h.couplings, **CLOSE)


def test_a_changing_cell_and_jumping_atoms(rng):
    frame = crystal()
    builder = HamiltonianBuilder(frame)
    for _ in range(6):
        frame = moved(rattled(frame, rng, 0.004), rng.normal(0, 2, 3))
        frame.cell = frame.cell.array + rng.normal(0, 0.08, (3, 3))
        h, fresh = builder.build(wrapped(frame)), build(frame)
        assert_same_physics(h, fresh)
        assert h.to_dense() == pytest.approx(fresh.to_dense(), abs=1e-4)


def test_signs_do_not_jump_while_a_molecule_turns_over():
    a, b = from_smiles(NAPHTHALENE), moved(from_smiles(NAPHTHALENE), [0.5, 0.3, 5.6])
    builder, values = HamiltonianBuilder(a + b), []
    for _ in range(61):
        values.append(builder.build(a + b).to_dense()[0, 1])
        b.rotate(3, "x", center="COP")
    assert abs(np.diff(values, 2)).max() < 0.1 * max(np.abs(values))


@pytest.mark.parametrize("smiles", [NAPHTHALENE, THIOPHENE, "c1ccccc1", "c1ccc2c(c1)ccc1ccccc12"])
def test_unrelated_frames_give_what_a_fresh_builder_gives(smiles, rng):
    def scrambled():
        parts = [rotated(rattled(from_smiles(smiles), rng, 0.04), rng) for _ in range(3)]
        return parts[0] + moved(parts[1], [8, 0, 0]) + moved(parts[2], [4, 7, 0])

    count = 2 if smiles == "c1ccccc1" else 1
    builder = HamiltonianBuilder(scrambled(), orbitals=count)
    for _ in range(4):
        frame = scrambled()
        assert_same_physics(builder.build(frame), build(frame, orbitals=count))


def test_x_ray_hydrogens():
    normal, short = with_ch_length(crystal(), 1.083), with_ch_length(crystal(), 0.95)
    assert build(wrapped(short)).to_dense() == pytest.approx(build(normal).to_dense(), abs=5e-5)
    calculator = CouplingCalculator()
    values = [
        calculator.get_coupling(*(Atoms(p, pbc=False) for p in (f[:18], f[18:]))) for f in (normal, short)
    ]
    assert values[0] == pytest.approx(values[1], **CLOSE)


def test_solvent_and_ions_are_left_out(rng):
    frame = crystal(NAPHTHALENE, "O") + Atoms("Na", [(4.5, 0, 3)], charges=[1])
    assert_same_physics(build(shuffled(frame, rng), select="C10H8"), build(frame[:18]))
    with pytest.raises(ValueError, match="charged"):
        build(frame)


def test_bonded_sites_can_be_refused_or_left_uncoupled():
    chain = polythiophene(4, endless=True)
    frame = wrapped(chain + moved(chain, [1.0, 0, 3.7]))
    builder = HamiltonianBuilder(frame, cut=THIOPHENE, bonded="omit", orbitals=1)
    matrix = builder.build(frame).to_dense()
    assert abs(matrix[tuple(builder.topology.bonded.T)]).max() < 1e-6
    a, b = whole_molecules(frame, builder.topology)[1::4]
    assert matrix[1, 5] == pytest.approx(-CouplingCalculator(orbitals=1).get_coupling(a, b), **CLOSE)
    assert abs(matrix[1, 5]) > 0.01


@pytest.mark.parametrize(
    ("smiles", "cut"),
    [
        ("c1ccc(s1)Cc1cccs1", THIOPHENE),
        ("c1ccc(s1)[SiH2]c1cccs1", THIOPHENE),
        ("c1ccc(s1)SSc1cccs1", "S-S"),
        ("c1ccc(s1)[SiH2][SiH2]c1cccs1", "[Si]-[Si]"),
    ],
)
def test_long_bonds_and_bridges_are_omitted_too(smiles, cut):
    assert not build(from_smiles(smiles), cut=cut, bonded="omit", orbitals=1).couplings.any()


def test_two_molecules_taken_from_a_wrapped_frame(rng):
    a, b = dimer(PAIRS[0], rng)
    frame = wrapped(Atoms(a + b, cell=[16, 15, 14], pbc=True))
    calculator = CouplingCalculator()
    values = [calculator.get_coupling(frame[:18], frame[18:]), calculator.get_property("coupling", frame)]
    assert values == pytest.approx([calculator.get_coupling(a, b)] * 2, **CLOSE)
