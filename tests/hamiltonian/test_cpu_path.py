"""The Numba kernels against the PyTorch reference, finite differences and brute force."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
import torch
from ase import Atoms
from reference_path import assert_same, reference_builder
from samples import (
    THIOPHENE,
    crystal,
    from_smiles,
    held_memory,
    moved,
    polythiophene,
    rattled,
    steady_growth,
    with_ch_length,
    wrapped,
)
from scipy.sparse import csr_matrix

from ase_orbml import HamiltonianBuilder
from ase_orbml.bench.materials import packed
from ase_orbml.md import naphthalene_crystal

BENZENE = "c1ccccc1"
CASES = {
    "naphthalene": (crystal, {}),
    "blend, electrons, short cutoff": (
        lambda: crystal(THIOPHENE, "Fc1ccncc1"),
        dict(carrier="electron", cutoff=4.0),
    ),
    "X-ray hydrogens": (lambda: with_ch_length(crystal(), 0.95), dict(cutoff=4.0)),
    "stacked chains, cut": (
        lambda: Atoms(polythiophene(4, endless=True), cell=[15.6, 0, 3.9], pbc=[True, False, True]),
        dict(cut="c-!@c", bonded="omit"),
    ),
    "a chain, coupled through its bonds": (lambda: polythiophene(2, endless=True), dict(cut="auto")),
    "branched molecules of several pieces": (
        lambda: packed("rubrene"),
        dict(carrier="electron", orbitals=2),
    ),
    "several orbitals": (lambda: crystal(BENZENE, THIOPHENE), dict(orbitals=3)),
}


def random_state(n, rng):
    state = rng.normal(size=(n, 2)) @ [1, 1j]
    return state / np.linalg.norm(state)


@pytest.mark.parametrize("case", CASES)
def test_energies_couplings_and_forces_equal_the_reference(case, rng):
    make, options = CASES[case]
    frame = rattled(make(), rng)
    builder = HamiltonianBuilder(frame, **options)
    h = builder.build(frame)
    reference = reference_builder(frame, **options)
    state = random_state(builder.n_sites, rng)
    assert abs(h.couplings).max() > 0.005
    assert_same(h, reference.build(frame))
    np.testing.assert_allclose(builder.forces(state), reference.forces(state), atol=2e-4)


@pytest.mark.filterwarnings("ignore::ase_orbml.models.coupling.model.UnfamiliarMoleculeWarning")
def test_a_long_chain_equals_the_reference(rng):
    chain = polythiophene(12)
    frame = rattled(chain + moved(chain, [0.5, 0.3, 3.8]), rng, 0.01)
    options = dict(orbitals=1, molecules=np.repeat([0, 1], len(chain)))
    h = HamiltonianBuilder(frame, **options).build(frame)
    assert_same(h, reference_builder(frame, **options).build(frame), rtol=1e-3)


@pytest.mark.parametrize("x_ray", [False, True])
def test_forces_equal_finite_differences(x_ray, rng):
    frame = with_ch_length(crystal(), 0.95) if x_ray else crystal()
    builder, state = HamiltonianBuilder(frame, cutoff=4.0), random_state(2, rng)
    builder.build(frame)
    forces = builder.forces(state)
    for direction in rng.normal(size=(4, len(frame), 3)):
        ends = [builder.build(frame.positions + step * direction).to_dense() for step in (5e-4, -5e-4)]
        slope = (state.conj() @ (ends[0] - ends[1]) @ state).real / 1e-3
        assert slope == pytest.approx(-(forces * direction).sum(), abs=2e-3)
    assert abs(forces.sum(0)).max() < 1e-5


@pytest.mark.filterwarnings("ignore::ase_orbml.models.coupling.model.UnfamiliarMoleculeWarning")
@pytest.mark.parametrize(
    ("smiles", "options"),
    [
        (BENZENE, {}),
        ("c1ccsc1", {"orbitals": 2, "carrier": "electron"}),
        # Their σ and π orbitals turn into each other as the atoms' axes do.
        ("C=C", {"orbitals": 3}),
        ("CN", {"orbitals": 3, "normalize_hydrogens": True}),
        ("O=C=O", {"orbitals": 3}),
    ],
)
def test_diabatic_forces_go_with_the_basis_change(smiles, options, rng):
    frame = rattled(crystal(smiles, smiles), rng)
    builder = HamiltonianBuilder(frame, **options)
    state = random_state(builder.n_sites, rng)
    builder.build(frame)
    forces = builder.forces(state, diabatic=True)
    start = builder.signatures()
    rho = csr_matrix(np.outer(state, state.conj()))
    assert builder.forces(rho, diabatic=True) == pytest.approx(forces, abs=1e-6)
    for direction in rng.normal(size=(3, len(frame), 3)):
        energies = []
        for step in (3e-4, -3e-4):
            builder.restore(start)
            matrix = builder.build(frame.positions + step * direction).to_dense()
            carried = builder.basis_change() @ state
            energies.append((carried.conj() @ matrix @ carried).real)
        slope = (energies[0] - energies[1]) / 6e-4
        assert slope == pytest.approx(-(forces * direction).sum(), rel=5e-4, abs=2e-3)


def test_a_density_matrix_gives_the_mean_of_its_states_forces(rng):
    frame = crystal()
    builder, states = HamiltonianBuilder(frame), [random_state(2, rng) for _ in range(2)]
    builder.build(frame)
    rho, mean = sum(np.outer(c, c.conj()) for c in states) / 2, sum(map(builder.forces, states)) / 2
    for given in (rho, csr_matrix(rho), torch.tensor(rho)):
        np.testing.assert_allclose(builder.forces(given), mean, atol=1e-6)


@pytest.mark.parametrize("pbc", [True, (True, False, True), False])
def test_exactly_the_pairs_in_contact_are_listed(pbc):
    frame = crystal().repeat((2, 1, 2))
    frame.pbc = pbc
    builder = HamiltonianBuilder(frame, cutoff=5.0)
    h, molecules = builder.build(frame), builder.whole_positions()
    expected = [
        [i, j, *shift]
        for i, j in product(range(8), repeat=2)
        for shift in product(*(range(-2 * int(p), 2 * int(p) + 1) for p in frame.pbc))
        if (i, 0, 0, 0) < (j, *shift) and (i < j or shift > (0, 0, 0))
        if np.linalg.norm(molecules[i][:, None] - molecules[j] - np.array(shift) @ h.cell, axis=2).min() < 5
    ]
    assert np.column_stack([h.pairs, h.shifts]).tolist() == expected
    np.testing.assert_allclose(
        h.vectors, np.diff(h.centers[h.pairs], axis=1)[:, 0] + h.shifts @ h.cell, atol=1e-9
    )


def test_a_coupling_fades_smoothly_at_the_cutoff():
    flat = from_smiles(THIOPHENE)
    builder = HamiltonianBuilder(flat + moved(flat, [0, 0, 4]), cutoff=4.5)
    heights = np.linspace(3.9, 4.6, 281)
    values = np.array([builder.build(flat + moved(flat, [0, 0, z])).to_dense()[0, 1] for z in heights])
    assert abs(values[0]) > 0.05 and values[-1] == 0
    assert abs(np.diff(values, 2)).max() < 0.15 * abs(np.diff(values)).max()


@pytest.fixture(scope="module")
def supercell():
    return wrapped(rattled(naphthalene_crystal().repeat((4, 5, 4)), np.random.default_rng(1)))


def test_listed_couplings_equal_the_builds_in_any_order(supercell, rng):
    builder = HamiltonianBuilder(supercell)
    matrix = builder.build(supercell).to_dense()
    np.fill_diagonal(matrix, 0)
    pairs = rng.integers(builder.n_sites, size=(5000, 2))
    np.testing.assert_allclose(
        builder.couplings(supercell.positions, pairs), matrix[tuple(pairs.T)], atol=1e-6
    )
    assert builder.couplings(supercell.positions, []).shape == (0,)
    with pytest.raises(ValueError, match=r"pair 1 is \[3, 160\]"):
        builder.couplings(supercell.positions, [[0, 1], [3, 160]])


def test_threads_change_nothing(supercell, rng, monkeypatch):
    results, state = [], random_state(160, rng)
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        builder = HamiltonianBuilder(supercell)
        results.append((builder.build(supercell), builder.forces(state)))
    np.testing.assert_array_equal(results[0][0].pairs, results[1][0].pairs)
    np.testing.assert_array_equal(results[0][0].couplings, results[1][0].couplings)
    np.testing.assert_allclose(results[0][1], results[1][1], atol=1e-7)


def test_results_hold_far_from_the_origin():
    frame = crystal()
    near, far = (HamiltonianBuilder(f).build(f) for f in (frame, moved(frame, [1e4, -1e4, 1e4])))
    np.testing.assert_allclose(far.couplings, near.couplings, atol=1e-6)


def test_tensors_and_replicas_equal_single_builds(rng):
    frame = crystal()
    positions, cells = (
        frame.positions + rng.normal(0, 0.02, (3, 36, 3)),
        frame.cell * np.array([1, 1.01, 1.02])[:, None, None],
    )
    builder, states = HamiltonianBuilder(frame), np.array([random_state(2, rng) for _ in range(3)])
    replicas, forces = (
        builder.build(torch.tensor(positions), cell=torch.tensor(cells)),
        builder.forces(states),
    )
    for k, h in enumerate(replicas):
        alone = HamiltonianBuilder(frame)
        expected = alone.build(positions[k], cell=cells[k])
        assert isinstance(h.couplings, torch.Tensor)
        np.testing.assert_allclose(h.bloch([0.1, 0.2, 0.3]), expected.bloch([0.1, 0.2, 0.3]), atol=1e-7)
        np.testing.assert_allclose(forces[k], alone.forces(states[k]), atol=1e-7)


def test_a_refused_frame_leaves_the_builder_as_it_was(rng):
    frame = crystal()
    builder, state = HamiltonianBuilder(frame), random_state(2, rng)
    builder.build(frame)
    forces, broken = builder.forces(state), frame.positions.copy()
    broken[18:] = broken[:18] + 0.3
    with pytest.raises(ValueError, match="molecule"):
        builder.build(broken)
    np.testing.assert_array_equal(builder.forces(state), forces)


def test_memory_stays_flat():
    frame = crystal()
    builder = HamiltonianBuilder(frame)
    builder.build(frame)
    held = []
    tracemalloc.start()
    try:
        for _ in range(6):
            for _ in range(100):
                builder.build(frame)
            held.append(held_memory())
    finally:
        tracemalloc.stop()
    # One float kept from each build would take 2,400 bytes.
    assert steady_growth(held) < 1000
