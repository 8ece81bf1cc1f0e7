import json
from dataclasses import replace

import numpy as np
import pytest
from ase import units
from ase.build import molecule
from ase.io.cube import read_cube_data
from lattices import box, ring
from vibrating import lattice_mobility

from ase_orbml import HamiltonianOptions
from ase_orbml.cli.main import main
from ase_orbml.md import ForceField, naphthalene_crystal
from ase_orbml.transport import marcus_mobility
from ase_orbml.transport.polaron import batch, ensemble
from ase_orbml.transport.polaron.meter import meter
from ase_orbml.transport.polaron.nuclei import Nuclei
from ase_orbml.transport.polaron.plan import Schedule, make_plan
from ase_orbml.transport.polaron.quota import Quota
from ase_orbml.transport.polaron.result import Ensemble, PolaronResult
from ase_orbml.transport.polaron.supercell import choose_cell, polaron_supercell
from ase_orbml.transport.polaron.trajectory import run_trajectories

EMBEDDED = HamiltonianOptions(electrostatics=True)
SHORT = "--trajectories 2 --duration 60 --warming 150 --size 1 --no-electrostatics --scale 0.3"


def ethylenes(count):
    return molecule("C2H4", cell=(4.2, 19, 19), pbc=True).repeat((count, 1, 1))


def walk(rng):
    """D is 0.05 Å²/fs along x."""
    return {
        "time": 10.0 * np.arange(200),
        "displacement": (rng.normal(0, 1, (200, 3)) * [1, 0, 0]).cumsum(0),
        "extent": np.full((200, 3), 0.05),
        "ipr": np.ones(200),
    }


def test_the_fit_finds_a_walks_mobility_unless_it_fills_the_cell(rng):
    records = [walk(rng) for _ in range(1000)]
    found = Ensemble.of(records, ring(3, 0.1), 300)
    assert found.headline()[1] == pytest.approx(0.1 * 0.05 / 0.025852, rel=0.05) and not found.mobility.notes
    for own in records:
        own["extent"][60:] = 0.28
    found = Ensemble.of(records, ring(3, 0.1), 300)
    assert np.isnan(found.headline()[1]) and "fills the cell for 70%" in found.mobility.notes[0]


def test_the_fit_is_the_slope_between_its_two_lags_and_has_its_samples_error(rng):
    """In free flight the squared displacement is (v t)², whose slope from t to u is v² (t + u)."""
    records = [walk(rng) for _ in range(2)]
    for own, speed in zip(records, (0.01, 0.02)):
        own["displacement"] = np.outer(own["time"], [3 * speed, 4 * speed, 0])
    result = PolaronResult({150.0: Ensemble.of(records, ring(3, 0.1), 150)}, np.ones(3), np.eye(3), EMBEDDED)
    each = 0.1 * np.square([0.01, 0.02]) * (40 + 160) / 2 / (0.025852 / 2)
    (row,) = result.summary()["temperatures"]
    shape = np.outer([3, 4, 0], [3, 4, 0])
    assert np.array(row["tensor"]) == pytest.approx(each.mean() * shape, rel=1e-5)
    assert np.array(row["standard_error"]) == pytest.approx(np.ptp(each) / 2 * shape, rel=1e-5)
    assert result.table()["mobility (cm²/Vs)"] == pytest.approx([25 * each.mean()], rel=1e-5)


def test_the_headline_mobility_of_an_isotropic_walk_is_unbiased(rng):
    def ensemble_of_four():
        records = [walk(rng) | {"displacement": rng.normal(0, 1, (200, 3)).cumsum(0)} for _ in range(4)]
        return Ensemble.of(records, ring(3, 0.1), 300)

    found = [ensemble_of_four() for _ in range(150)]
    true = 0.1 * 0.05 / 0.025852
    assert np.mean([np.linalg.eigvalsh(own.mobility.tensor)[-1] for own in found]) > 1.25 * true
    assert np.mean([own.headline()[1] for own in found]) == pytest.approx(true, rel=0.1)
    assert Ensemble.of([walk(rng), walk(rng)], ring(3, 0.1), 300).headline()[0] == "a"


def test_too_few_repeats_are_refused_with_the_number_to_give():
    with pytest.raises(ValueError, match=r"cutoff: give at least \[4 5 3\]"):
        ensemble.polaron_mobility(naphthalene_crystal(), repeats=(4, 5, 2))


def test_a_trajectorys_records_follow_its_charge():
    plan = make_plan(ethylenes(30), HamiltonianOptions(scale=0.2), 0.1, Schedule(30, 40, 5, 6, 0))
    reports = []
    (own,) = run_trajectories(plan, [(300.0, 0)], lambda _, share: reports.append(share)).values()
    assert reports == [0, 0.25, 0.5, 0.75, 1]
    assert own["time"] == pytest.approx([0, 10, 20, 30, 40])
    assert own["ipr"] == pytest.approx(1 / np.square(own["populations"]).sum(1), rel=1e-5)
    start = own["centers"][own["populations"][0].argmax(), 0]
    places = (own["centers"][:, 0] - start + 63) % 126 - 63
    means = own["populations"] @ places
    assert np.ptp(means) > 0.5
    # The molecules themselves move a little.
    assert own["displacement"][:, 0] == pytest.approx(means - means[0], abs=0.3)
    widths = np.sqrt(own["populations"] @ places**2 - means**2)
    assert 126 * own["extent"][:, 0] == pytest.approx(widths, abs=0.3)


def test_brief_visits_to_extended_states_or_a_spread_across_the_flow_leave_a_mobility(rng):
    records = [walk(rng) for _ in range(4)]
    for own in records:
        own["extent"][np.arange(200) % 40 < 8, 0] = 0.28
        own["extent"][:, 2] = 0.25
    found = Ensemble.of(records, ring(3, 0.1), 300)
    assert found.has_mobility and found.finite_size_share.tolist() == [0.2, 0, 1]
    assert "along a for 20%" in found.mobility.notes[0]


def test_a_charge_that_only_rattles_gets_a_note(rng):
    records = [walk(rng) for _ in range(40)]
    rattling = (
        [own | {"displacement": size * np.sin(own["displacement"] / 2)} for own in records]
        for size in (3, 10)
    )
    near, far = (Ensemble.of(own, ring(3, 0.1), 300) for own in rattling)
    assert "levels off" in far.mobility.notes[0]
    assert "gives no mobility" in near.mobility.notes[0] and np.isnan(near.headline()[1])


def test_a_film_is_not_repeated_and_gets_the_mean_over_all_directions(rng):
    film = naphthalene_crystal().repeat((3, 4, 3))
    assert not choose_cell(film, EMBEDDED, 0.2, 300, 250, None)[2]
    film.positions += np.repeat(rng.normal(0, 0.1, (72, 3)), 18, axis=0)
    _, repeats, is_film = choose_cell(film, EMBEDDED, 0.2, 300, 250, None)
    assert is_film and repeats.tolist() == [1, 1, 1]
    found = Ensemble.of([walk(rng) for _ in range(4)], ring(3, 0.1), 300, is_film=True)
    assert found.headline()[:2] == ("all directions", pytest.approx(found.mobility.along("a") / 3))


def test_a_precision_stops_at_the_same_trajectory_in_whatever_order_they_finish(rng):
    walks = [walk(rng) for _ in range(200)]

    def filled(order, *arguments):
        quota = Quota([300], *arguments)
        for number in order:
            quota.add(
                (300.0, number), walks[number], lambda own, kelvin: Ensemble.of(own, ring(3, 0.1), kelvin)
            )
        assert quota.is_met and not list(quota.tasks())
        return quota.ensembles[300]

    found = filled(range(200), None, 0.06)
    _, mobility, error = found.headline()
    assert 0.055 < error / mobility <= 0.06 and len(found.records) > 12
    assert len(filled(rng.permutation(200), None, 0.06).records) == len(found.records)
    assert "leave an error of over 6%" in filled(range(200), 5, 0.06).mobility.notes[-1]
    assert len(filled(range(200), 30, None).records) == 30
    with pytest.raises(ValueError, match="relative error"):
        Quota([300], None, 10)


def test_the_progress_counts_parts_of_trajectories():
    with meter(3, [(300.0, 0)], shown=False) as tally:
        tally([(300.0, 1), (300.0, 2)], 0.1)
        tally([(300.0, 2)], 0.25)
        assert tally.total() == pytest.approx(1.35)


def test_slowing_leaves_rigid_motions_and_divides_the_vibrations_frequencies(monkeypatch, rng):
    monkeypatch.setattr(f"{Nuclei.__module__}.FRICTION", 0)
    lone = molecule("C2H4", cell=(19, 19, 19), pbc=True)
    plan = make_plan(lone, HamiltonianOptions(), 0.1, Schedule(0, 0, 0.5, 1, 0))
    found = []
    for slowing in (1, 6):
        slowed = replace(plan, schedule=Schedule(0, 0, 0.5 * slowing, slowing, 0))
        nuclei = Nuclei(slowed, lone.positions, 300, rng)
        nuclei.momenta = nuclei.molecules.masses * (0.01 * lone.positions + (0.02, 0, 0))
        run = batch.Batch(slowed, [nuclei])
        for _ in range(30):
            run.step()
        moved = nuclei.atoms.get_center_of_mass() - lone.get_center_of_mass()
        assert moved == pytest.approx([0.02 * 15 * slowing * units.fs, 0, 0], abs=1e-4)
        found.append(nuclei.atoms.get_all_distances())
    assert abs(found[0] - lone.get_all_distances()).max() > 0.01
    assert found[1] == pytest.approx(found[0], abs=1e-4)


def test_slow_forces_at_every_second_step_give_each_replica_the_same_trajectory(monkeypatch):
    stack = ethylenes(5)
    plan = make_plan(stack, EMBEDDED.replace(scale=0.1), 0.1, Schedule(0, 0, 2.0, 6, 0))
    found = []
    for slow_steps in (1, 2):
        monkeypatch.setattr(batch, "SLOW_STEPS", slow_steps)
        nuclei = [Nuclei(plan, stack.positions, 300, np.random.default_rng(seed)) for seed in (0, 1)]
        run = batch.Batch(plan, nuclei)
        for _ in range(15):
            run.step()
        found.append((run.builder.term_energies()["electrostatics"], [own.atoms.positions for own in nuclei]))
    (fresh, exact), (extrapolated, positions) = found
    assert abs(fresh[0] - fresh[1]).max() > 0.02
    assert extrapolated == pytest.approx(fresh, abs=0.001)
    assert np.array(positions) == pytest.approx(np.array(exact), abs=0.005)


@pytest.mark.parametrize("slow_steps", [1, 2])
def test_slowed_trajectories_conserve_energy_through_hops_without_friction(monkeypatch, slow_steps):
    monkeypatch.setattr(batch, "SLOW_STEPS", slow_steps)
    monkeypatch.setattr(f"{Nuclei.__module__}.FRICTION", 0)
    stack = ethylenes(5)
    plan = make_plan(stack, EMBEDDED.replace(scale=0.1), 0.1, Schedule(0, 0, 1.5, 6, 0))
    nuclei = Nuclei(plan, stack.positions, 300, np.random.default_rng(2))
    run = batch.Batch(plan, [nuclei])
    (carrier,) = run.carriers
    nuclei.atoms.calc = ForceField()
    totals = []
    for _ in range(60):
        # A hop is tried at every step.
        monkeypatch.setattr(carrier, "draw_target", lambda _: int(carrier.active == 0))
        run.step()
        kinetic = np.sum(nuclei.momenta**2 / nuclei.molecules.masses) / 2
        totals.append((kinetic + nuclei.atoms.get_potential_energy() + carrier.energy, carrier.active))
    energies, states = np.transpose(totals)
    # Between two sums of the slow forces, the momenta are ahead of them.
    energies = energies[slow_steps - 1 :: slow_steps]
    assert abs(np.diff(energies)).max() < 0.002 * slow_steps and np.count_nonzero(np.diff(states)) >= 10
    # Free ethylenes spin fast, which costs up to 30 meV at this step.
    assert np.ptp(energies) < 0.03


def test_slowed_stretches_give_the_mobility_of_hopping_along_a_weak_axis():
    """At their real frequency they make it several times too high: benchmarks/surface_hopping.py slowing."""
    layers = ring(24, 0.015, spacing=7.0)
    inner, outer = [[0.17, 0.2, 0.065], [0.1, 0.06, 0.016]], [[0.01], [0.089]]
    found = lattice_mobility(layers, inner, outer, 6, 5.0, 20_000)[0][0]
    assert 0.5 < found / marcus_mobility(layers, reorganization_energy=0.265).along("a") < 2


def test_the_supercell_grows_with_the_coupling_and_has_three_layers_where_they_mix():
    def repeats(couplings, temperature=300, size=1):
        return polaron_supercell(box((5, 7, 14), couplings), 0.1, temperature, size).tolist()

    # sqrt(2) V / sqrt(λkT) is 2.78 cells for 0.1 eV.
    assert repeats((0.1, 0.05, 0)) == [16, 8, 2]
    assert repeats((0.1, 0.05, 0.004)) == [16, 8, 3]
    assert repeats((0.05, 0.025, 0), temperature=75) == [16, 8, 2]
    assert 1000 <= np.prod(repeats((0.1, 0.05, 0), size=1000)) < 1100


def test_a_batch_gives_each_trajectory_its_own_records():
    plan = make_plan(ethylenes(5), EMBEDDED.replace(scale=0.1), 0.1, Schedule(15, 100, 5, 6, 0))
    tasks = [(300.0, 0), (400.0, 1)]
    together = run_trajectories(plan, tasks)
    for task in tasks:
        for name, values in run_trajectories(plan, [task])[task].items():
            assert together[task][name] == pytest.approx(values, abs=1e-6)


def test_a_trajectory_on_the_gpu_path_has_the_cpus_records():
    plans = (make_plan(ethylenes(5), EMBEDDED, 0.1, Schedule(0, 0, 5, 6, 0), own) for own in ("cpu", "cuda"))
    cpu, gpu = (run_trajectories(plan, [(300.0, 0)])[300.0, 0] for plan in plans)
    for name, values in cpu.items():
        assert gpu[name] == pytest.approx(values, abs=1e-3)


def test_a_stopped_ensemble_resumes_and_a_cluster_gives_the_same(tmp_path, monkeypatch, capsys, dask_cluster):
    monkeypatch.chdir(tmp_path)
    naphthalene_crystal().write("crystal.cif")
    command = ["polaron", "crystal.cif", *SHORT.split()]
    run, started = ensemble.run_trajectories, []

    def stop_once(plan, tasks, report):
        started.append(tasks[0][1])
        if len(started) == 2:
            raise KeyboardInterrupt
        return run(plan, tasks, report)

    with monkeypatch.context() as patch:
        patch.setattr(ensemble, "run_trajectories", stop_once)
        serial = [*command, "--workers", "1", "--plot", "msd.png", "--animation", "polaron.gif"]
        assert main(serial) == 130
        plan = capsys.readouterr().out
        assert (main([*serial, "--cube", "hole.cube"]), started) == (0, [0, 1, 1])
    assert all(words in plan for words in ("molecules: ", "λ: C10H8 0.1", "duration: 60 fs", "min for 2"))
    values = read_cube_data("hole.cube")[0]
    assert values.min() < -0.005 and values.max() > 0.005
    (tmp_path / "hole.cube").unlink()
    assert main([*command, "--cluster", dask_cluster.scheduler_address, "-o", "spread.json"]) == 0
    names = ["crystal.cif", "msd.png", "polaron.gif", "polaron.json", "spread.json"]
    assert sorted(path.name for path in tmp_path.iterdir()) == names
    whole, spread = (json.loads((tmp_path / name).read_text()) for name in names[3:])
    (first,), (second,) = whole["temperatures"], spread["temperatures"]
    assert (whole["input"], whole["species"], whole["duration"]) == ("crystal.cif", ["C10H8"], 60)
    assert whole["reorganization_energies"][0]["in_use"] == pytest.approx(0.19, abs=0.03)
    assert first["mobility"] is None and "too short for a mobility" in first["notes"][0]
    assert first["trajectories"] == 2 and first["msd"][-1] > 0
    for name in ("tensor", "msd", "ipr"):
        assert np.array(second[name]) == pytest.approx(np.array(first[name]), rel=1e-4, abs=1e-9)
    assert (tmp_path / "polaron.gif").read_bytes().startswith(b"GIF")
