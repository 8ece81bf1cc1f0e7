"""Options that several commands share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

# The options that name what a command writes. Every other file is an input, which no output may replace.
OUTPUTS = ("output", "plot", "report", "animation", "cube")
# An option names a file if it has `type=Path`, or one of these.
FILE_METAVARS = ("FILE", "MODEL")


def add_output(parser: ArgumentParser, help: str) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, help=help)
    parser.add_argument("--overwrite", action="store_true", help="replace existing output")


def add_workers(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--workers", type=int, metavar="N", help="local processes (default: chosen for the job)"
    )
    group.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler, such as tcp://host:8786")


def file_options(parser: ArgumentParser) -> list[str]:
    """The options that name a file, though their values may be plain text."""
    return [action.dest for action in parser._actions if action.metavar in FILE_METAVARS]


def named_files(args: Namespace) -> tuple[list[Path], list[Path]]:
    """A command's inputs and its outputs."""
    inputs: list[Path] = []
    outputs: list[Path] = []
    for name, given in vars(args).items():
        kinds = (Path, str) if name in (*OUTPUTS, *args.file_options) else Path
        values = given if isinstance(given, list) else [given]
        files = outputs if name in OUTPUTS else inputs
        files += [Path(value) for value in values if isinstance(value, kinds)]
    return inputs, outputs
