"""orbml polaron STRUCTURE -o OUT.json"""

import argparse
import json
from itertools import islice
from pathlib import Path

from ase_orbml.cli import input_options
from ase_orbml.cli.options import add_workers
from ase_orbml.extras import require
from ase_orbml.output import check_new, replacing

FORMAT = 2
PASSED_ON = (
    *("temperatures", "trajectories", "precision", "duration", "time_step", "slowing", "warming", "size"),
    *("repeats", "reorganization_energy", "seed", "workers", "cluster", "device"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Times are in fs. Repeat the command to continue a run that was stopped."
    parser.add_argument("input", type=Path, help="a crystal, or a periodic box of a film")
    parser.add_argument("-o", "--output", type=Path, help="the JSON file (default: polaron.json)")
    parser.add_argument(
        "--plot", type=Path, help="an image of the MSD, and of the mobility against temperature"
    )
    parser.add_argument("--animation", type=Path, help="a GIF of the first trajectory")
    parser.add_argument(
        "--cube", help="a cube file of the state on which that trajectory ends, with its signs"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace existing output")
    parser.set_defaults(output=Path("polaron.json"))
    group = parser.add_argument_group("ensemble")
    group.add_argument(
        "--temperatures", type=float, nargs="+", default=[300.0], metavar="K", help="default: 300"
    )
    group.add_argument(
        "--precision",
        type=float,
        help="run until the mobility's relative error is this small (default: 0.15, without --trajectories)",
    )
    group.add_argument(
        "--trajectories", type=int, help="at each temperature; with --precision, at most so many"
    )
    for name, default, meaning in (
        ("duration", 2000.0, "of a trajectory"),
        ("time-step", 5.0, "of its dynamics"),
        ("slowing", 6.0, "divides the frequencies of the molecules' own vibrations"),
        ("warming", 1000.0, "of the run before it"),
        ("size", 250, "the least number of molecules in a crystal's supercell"),
        ("seed", 0, "of the random numbers"),
    ):
        group.add_argument(
            f"--{name}", type=type(default), default=default, help=f"{meaning} (default: {default:g})"
        )
    group.add_argument("--repeats", type=int, nargs=3, metavar="N", help="of the cell, in place of --size")
    group.add_argument("--reorganization-energy", type=float, metavar="EV", help="default: predicted")
    group.add_argument(
        "--electrostatics",
        action=argparse.BooleanOptionalAction,
        help="the surroundings' shift (default: on)",
    )
    add_workers(parser)
    input_options.add_reader_options(parser)
    input_options.add_builder_options(parser)


def run(args: argparse.Namespace) -> None:
    for path in filter(None, [args.output, args.plot, args.animation, args.cube]):
        check_new(path, args.overwrite)
    for path, suffixes in ((args.plot, (".png", ".pdf", ".svg")), (args.animation, (".gif",))):
        if path and path.suffix not in suffixes:
            raise ValueError(f"{path} must end in {' or '.join(suffixes)}")
        if path:
            require("matplotlib", "plots")
    crystal, *others = islice(input_options.frames_from(args.input, args), 2)
    if others:
        raise ValueError(f"{args.input} holds several frames: pick one with --frames")

    from ase_orbml import analysis
    from ase_orbml.transport import polaron_mobility

    options = {name: getattr(args, name) for name in PASSED_ON} | input_options.builder_options(args)
    result = polaron_mobility(crystal, checkpoint=f"{args.output}.progress", progress=True, **options)
    with replacing(args.output) as path:
        path.write_text(
            json.dumps({"format": FORMAT, "input": str(args.input), **result.summary()}, indent=2) + "\n"
        )
    print(result, *filter(len, [result.axes()]), sep="\n\n")
    if args.plot:
        figure = require("matplotlib.figure", "plots").Figure((11, 3.4), layout="constrained")
        analysis.plot_polaron(result, ax=figure.subplots(ncols=3))
        figure.savefig(args.plot, dpi=150)
    if args.animation:
        analysis.animate_polaron(result, args.animation)
    if args.cube:
        result.write_cube(args.cube, overwrite=args.overwrite)
