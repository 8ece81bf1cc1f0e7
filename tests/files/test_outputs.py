"""No output replaces an input, and a full disk costs one line and no file."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ase_orbml.cli.main import COMMANDS, main
from ase_orbml.md import naphthalene, naphthalene_crystal
from ase_orbml.output import check_new, replacing, run_scope

# KEEP stands for an input that is also named as an output.
CLASHES = [
    "hamiltonian a.xyz --cut-atoms KEEP -o KEEP",
    "hamiltonian a.xtc --topology KEEP -o KEEP",
    "mobility a.xyz --reorganization-energy 0.2 --cut-atoms KEEP --plot KEEP",
    "sample a.xyz --cut-atoms KEEP -o KEEP",
    "couple a.xyz KEEP -o KEEP",
    "predict a.xyz KEEP -o KEEP",
    "screen a.csv --model KEEP -o out.csv --report KEEP",
    "pair a.csv KEEP -o KEEP",
    "export KEEP -o KEEP",
    "label KEEP -o KEEP",
    "convert alchemy a.zip --valid KEEP -o KEEP",
    "train orbital a.npz --start KEEP -o KEEP",
    "train coupling --config KEEP -o KEEP",
    "train coulomb KEEP -o KEEP",
    "train conjugation KEEP -o KEEP",
    "train joint KEEP -o KEEP",
    "train charges KEEP -o KEEP",
    "polaron KEEP -o KEEP",
    "polaron KEEP --cube KEEP",
    "film CCO KEEP --moles 1 1 -o KEEP",
    "evaluate orbital a.npz --model KEEP -o KEEP",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_refused(command, kept, message, capsys):
    Path(kept).parent.mkdir(exist_ok=True)
    Path(kept).write_text("c1ccccc1\n")
    assert main([*command.split(), "--overwrite"]) == 1
    assert message in capsys.readouterr().err
    assert Path(kept).read_text() == "c1ccccc1\n"


@pytest.mark.parametrize("command", CLASHES)
def test_no_option_is_replaced_by_an_output(command, capsys):
    assert_refused(command, "KEEP", "also an input", capsys)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("names", ["cut.txt -o link", "link -o cut.txt"])
def test_a_link_is_the_same_file(link, names, capsys):
    Path("cut.txt").touch()
    link("cut.txt", "link")
    assert_refused(f"hamiltonian a.xyz --cut-atoms {names}", "cut.txt", "also an input", capsys)


@pytest.mark.parametrize(
    ("command", "kept", "message"),
    [
        ("screen out.html -o out.csv", "out.html", "also an input"),
        ("evaluate coupling a.npz --model out/pairs.csv -o out", "out/pairs.csv", "also an input"),
        ("screen out.csv.progress -o out.csv", "out.csv.progress", "reserved"),
        ("screen a.smi -o out.csv --report out.csv.progress", "a.smi", "reserved"),
        ("train orbital a.npz --start out.checkpoint -o out", "out.checkpoint", "reserved"),
        ("mobility a.xyz -o out/../same.png --plot same.png", "out/a", "cannot both be"),
    ],
)
def test_derived_names_and_two_outputs(command, kept, message, capsys):
    assert_refused(command, kept, message, capsys)


def test_a_temporary_file_takes_no_other_files_name():
    Path("out.partial").write_text("input")
    with replacing("out") as partial:
        partial.write_text("output")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {
        "out.partial": "input",
        "out": "output",
    }


def test_an_input_that_no_option_names_is_kept():
    Path("listed.npz").write_text("input")
    with run_scope([Path()], ["listed.npz"]):
        check_new("listed.npz", overwrite=True)
        Path("listed.npz").read_bytes()
        with pytest.raises(ValueError, match="also an input"), replacing("listed.npz") as partial:
            partial.write_text("output")
    assert [path.read_text() for path in Path().iterdir()] == ["input"]


def test_an_old_output_is_replaced_though_an_options_word_is_its_name():
    naphthalene_crystal().write("crystal.extxyz")
    Path("hole").write_text("old")
    assert main(["hamiltonian", "crystal.extxyz", "--carrier", "hole", "-o", "hole", "--overwrite"]) == 0
    assert Path("hole").read_bytes().startswith(b"\x89HDF")


def test_every_command_that_writes_is_tried():
    tried = {name for name in COMMANDS for command in CLASHES if command.startswith(name)}
    assert COMMANDS.keys() - tried == {"bench", "split", "evaluate coupling"}


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced():
    os.mkfifo("pipe")
    with pytest.raises(ValueError, match="not a file"):
        check_new("pipe", overwrite=True)


def test_a_full_disk_names_the_output_and_keeps_the_old_one():
    Path("out").write_text("old")
    with pytest.raises(OSError, match="No space left on device: 'out'"), replacing("out") as partial:
        partial.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


def test_each_command_reports_a_full_disk_in_one_line():
    """A limit on the size of files stands in for the disk."""
    pytest.importorskip("resource")
    naphthalene_crystal().write("crystal.extxyz")
    naphthalene().write("molecule.xyz")
    commands = [
        "hamiltonian crystal.extxyz -o out.h5",
        "mobility crystal.extxyz --reorganization-energy 0.2 --static -o out.json",
        "sample crystal.extxyz -n 2 -o out.extxyz",
        "predict molecule.xyz -o out.csv",
    ]
    script = f"""
import io, os, resource, sys
from contextlib import redirect_stdout
from ase_orbml.cli.main import main

def run_all():
    with redirect_stdout(io.StringIO()):
        return [main([*command.split(), "--overwrite"]) for command in {commands}]

def contents():
    return {{name: open(name, "rb").read() for name in os.listdir()}}

assert run_all() == [0] * {len(commands)}
sys.stdout = open("printed.csv", "w")
before = contents()
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
assert run_all() == [1] * {len(commands)}
assert contents() == before
sys.exit(main(["predict", "molecule.xyz"]))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    errors = [line for line in result.stderr.splitlines() if "error" in line.lower()]
    reason = f"orbml: error: [Errno {errno.EFBIG}] {os.strerror(errno.EFBIG)}"
    assert errors == [*(f"{reason}: '{command.split()[-1]}'" for command in commands), reason]
