from samples import crystal

from ase_orbml.cli.main import main


def test_bench_prints_each_row_it_is_asked_for(tmp_path, monkeypatch, capsys):
    clock = iter(range(100, 0, -1))
    for module in ("suite", "rivals"):
        monkeypatch.setattr(
            f"ase_orbml.bench.{module}.seconds", lambda job, *_, **__: (job(), next(clock))[1]
        )
    monkeypatch.setattr("ase_orbml.bench.suite.MATERIAL_ATOMS", 300)
    monkeypatch.setattr("ase_orbml.bench.materials.MATERIALS", {"thiophene": "c1ccsc1"})
    monkeypatch.setattr("ase_orbml.md.naphthalene_melt", crystal)
    monkeypatch.setattr("ase_orbml.bench.rivals.force_field_step", lambda frame: 1.0)
    crystal().repeat((2, 1, 1)).write(tmp_path / "frame.extxyz")
    parts = ["build", "paper", "scaling", "memory", "openmm"]
    assert main(["bench", str(tmp_path / "frame.extxyz"), "--steps", "5", "--only", *parts]) == 0
    printed = capsys.readouterr().out
    for row in (
        "4 sites",
        "0 meV from a fresh builder",
        "the paper's network, float32",
        "400 molecules",
        "5 builds",
        "build: thiophene, electrons",
    ):
        assert row in printed
    assert "skipped" not in printed
