"""Dispatch to one module per command. Each has `add_arguments(parser)` and `run(args)`."""

import argparse
import io
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from ase_orbml import __version__
from ase_orbml.cli.options import file_options, named_files
from ase_orbml.output import run_scope

COMMANDS = {
    "predict": "HOMO, LUMO and gap of the molecules in a file",
    "screen": "rank and filter many molecules by their levels and reorganisation energies",
    "pair": "rank the pairs of a file of donors and a file of acceptors",
    "couple": "the transfer coupling of two molecules",
    "hamiltonian": "the tight-binding Hamiltonian of every frame, as HDF5",
    "export": "a Hamiltonian file's pairs, Wannier90 files, orbitals or couplings against time",
    "film": "an amorphous film of one molecule or a blend, from SMILES or files",
    "mobility": "the mobility of a crystal, a film or a trajectory",
    "polaron": "the mobility of a crystal's polaron, by an ensemble of surface-hopping runs",
    "sample": "draw molecule pairs from a trajectory, for labelling",
    "label": "DFT orbital energies and couplings",
    "convert": "turn a published data set or checkpoint into this package's formats",
    "split": "one train, validation and test split across data sets",
    "train orbital": "a HOMO and LUMO model",
    "train conjugation": "a model of levels and reorganisation energies, from a SMILES or a geometry",
    "train joint": "the model that the shipped levels of a given geometry rest on",
    "train charges": "a model of partial charges, from electrostatic potentials",
    "train coupling": "a coupling model, from scratch or by fine-tuning",
    "train coulomb": "a Coulomb-matrix coupling baseline",
    "evaluate orbital": "errors of a HOMO and LUMO model",
    "evaluate coupling": "errors and physical checks of a coupling model",
    "bench": "time the Hamiltonian builder against its baselines",
}
GROUPS = {"train": "train a model", "evaluate": "measure a model against labels"}


def make_parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    """Only the command that `argv` names is imported, so that the others cost no start-up time."""
    parser = argparse.ArgumentParser(prog="orbml", description="Energies are in eV and lengths in angstrom.")
    parser.add_argument("--version", action="version", version=__version__)
    menus = {"": parser.add_subparsers(required=True, metavar="COMMAND")}
    for name, summary in COMMANDS.items():
        group, _, word = name.rpartition(" ")
        if group not in menus:
            menu = menus[""].add_parser(group, help=GROUPS[group], description=GROUPS[group])
            menus[group] = menu.add_subparsers(required=True, metavar="MODEL")
        command = menus[group].add_parser(word, help=summary, description=summary, allow_abbrev=False)
        words = name.split()
        if list(argv[: len(words)]) == words:
            module = import_module(f"ase_orbml.cli.{'_'.join(words)}")
            module.add_arguments(command)
            typed = shlex.join([parser.prog, *argv])
            command.set_defaults(run=module.run, file_options=file_options(command), command_line=typed)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A redirected output on Windows has no λ.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = make_parser(argv).parse_args(argv)
        with run_scope(*named_files(args)):
            args.run(args)
        sys.stdout.flush()
    except (ValueError, OSError, ImportError) as error:
        print(f"orbml: error: {error}", file=sys.stderr)
        _drop_unwritable_output()
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _drop_unwritable_output() -> None:
    """On a full disk or a closed pipe, Python would try again as it exits, and report the error twice."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()
