"""orbml mobility FILE [FILE or FOLDER ...]"""

import argparse
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from ase_orbml.cli import input_options
from ase_orbml.cli.options import add_workers
from ase_orbml.extras import require
from ase_orbml.hamiltonian.storage import is_hamiltonian_file
from ase_orbml.output import check_new, replacing
from ase_orbml.progress import fingerprint

FORMAT = 1
_THEORY_OPTIONS = (
    *("theory", "temperature", "reorganization_energy", "outer_reorganization_energy", "fluctuation_time"),
    *("material", "static", "temperatures", "fields", "carrier_density", "seed", "device"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "No option is needed. Repeat the command to continue a run that was stopped."
    parser.add_argument(
        "inputs",
        type=Path,
        nargs="+",
        metavar="INPUT",
        help="a crystal, a film, a trajectory or a Hamiltonian file; or several files and folders to rank",
    )
    parser.add_argument("-o", "--output", type=Path, help="a JSON file for one result, or a ranked .csv file")
    parser.add_argument(
        "--report", type=Path, help="an HTML page with figures and methods (for a .csv file, beside it)"
    )
    parser.add_argument("--plot", type=Path, help="an image of the mobility in the ab plane")
    parser.add_argument("--overwrite", action="store_true", help="replace existing output")
    add_workers(parser)
    theory = parser.add_argument_group("theory")
    theory.add_argument(
        "--theory",
        choices=("kubo", "golden-rule", "marcus", "jortner", "localization"),
        help="default: kubo for a crystal that moves, golden-rule for a film, marcus for a --static crystal",
    )
    theory.add_argument("--temperature", type=float, default=300.0, metavar="K", help="default: 300")
    theory.add_argument(
        "--reorganization-energy",
        type=lambda text: _by_formula(text) if "=" in text else float(text),
        metavar="EV",
        help="the inner λ of a hop, or each species' as C10H8=0.18,... (default: predicted)",
    )
    theory.add_argument(
        "--outer-reorganization-energy",
        type=float,
        metavar="EV",
        help="the surroundings' (default: measured)",
    )
    theory.add_argument(
        "--fluctuation-time",
        type=float,
        metavar="FS",
        help="τ of transient localisation (default: measured)",
    )
    theory.add_argument(
        "--material", choices=("crystal", "film"), help="what a single frame is (default: told by its order)"
    )
    theory.add_argument("--static", action="store_true", help="give a single frame no thermal motion")
    scans = {
        "temperatures": ("K", " (for one --report: 50 K either side)"),
        "fields": ("V/CM", " (for a film's --report: up to 8.1e5)"),
    }
    for name, (unit, default) in scans.items():
        theory.add_argument(
            f"--{name}",
            type=float,
            nargs="+",
            default=[],
            metavar=unit,
            help=f"also give the mobility at these{default}",
        )
    theory.add_argument(
        "--carrier-density",
        type=float,
        metavar="PER_CM3",
        help="in a film (default: 1e14, as in time of flight)",
    )
    theory.add_argument("--seed", type=int, default=0, help="of the thermal motion (default: 0)")
    energies = parser.add_argument_group("site energies")
    energies.add_argument(
        "--electrostatics",
        action=argparse.BooleanOptionalAction,
        help="the surroundings' shift (default: on)",
    )
    energies.add_argument("--polarization", choices=("induced", "none"), help="default: induced")
    input_options.add_charges_option(energies)
    energies.add_argument(
        "--vibrations",
        action="store_const",
        const=True,
        help="keep each molecule's own orbital energy (default: that at standard bond lengths)",
    )
    energies.add_argument(
        "--offsets", type=_by_formula, metavar="C10H8=0.1,...", help="eV added to the carrier's energy"
    )
    input_options.add_reader_options(parser)
    input_options.add_builder_options(parser, (*input_options.CARRIERS, "both"))


def run(args: argparse.Namespace) -> None:
    options = {name: getattr(args, name) for name in _THEORY_OPTIONS} | input_options.builder_options(args)
    first, *others = args.inputs
    wants_table = args.output is not None and args.output.suffix.lower() == ".csv"
    if others or first.is_dir() or args.carrier == "both" or wants_table:
        if args.output and not wants_table:
            raise ValueError(
                f"several crystals or carriers make a table: end its name in .csv, unlike {args.output}"
            )
        _rank(args, options)
    else:
        _solve(first, args, options)


def _rank(args: argparse.Namespace, options: dict[str, Any]) -> None:
    from ase_orbml.analysis import rank_crystals

    if args.plot:
        raise ValueError("--plot draws one crystal: a ranking's comparison is in its --report")
    ranking = rank_crystals(
        args.inputs,
        args.output,
        reading=input_options.reader_options(args),
        checkpoint=_checkpoint(args),
        progress=True,
        command=args.command_line,
        **{name: getattr(args, name) for name in ("report", "workers", "cluster", "overwrite")},
        **options,
    )
    print(ranking)
    faults = dict.fromkeys((row["name"], row["reason"]) for row in ranking.rows if row["status"] != "ranked")
    for name, reason in faults:
        input_options.print_note(f"{name}: {reason}")
    if ranking.counts["failed"] == len(ranking.rows):
        raise ValueError("every file failed")


def _solve(path: Path, args: argparse.Namespace, options: dict[str, Any]) -> None:
    if not path.is_file():
        raise ValueError(f"{path} does not exist, or is not a file")
    if args.cluster:
        raise ValueError("--cluster shares out the crystals of a ranking: give several, or -o NAME.csv")
    for written in filter(None, [args.output, args.plot, args.report]):
        check_new(written, args.overwrite)
    if args.plot and args.plot.suffix not in (".png", ".pdf", ".svg"):
        raise ValueError(f"the plot's name must end in .png, .pdf or .svg, unlike {args.plot}")
    if args.plot or args.report:
        require("matplotlib", "plots")

    from ase_orbml.transport import charge_mobility

    options["trends"] = bool(args.report)
    source: Any = path
    if not is_hamiltonian_file(path):
        source = input_options.saying_if_open(input_options.frames_from(path, args), path)
    result = charge_mobility(
        source, frames=args.frames, checkpoint=_checkpoint(args), progress=True, **options
    )
    if args.output:
        _write_json(args, result.summary())
    print(result)
    if args.plot:
        _write_plot(args.plot, result)
    if args.report:
        from ase_orbml.analysis import write_report

        title = f"{result.mobility.carrier.capitalize()} mobility of {path.name}"
        write_report(result, args.report, title=title, command=args.command_line)


def _write_json(args: argparse.Namespace, summary: dict[str, Any]) -> None:
    from ase_orbml.analysis.methods import methods

    of_energies = {name: summary["options"][name] for name in ("vibrations", "offsets", "electrostatics")}
    content = {
        "format": FORMAT,
        "reorganization_energy": args.reorganization_energy,
        **of_energies,
        **summary,
    }
    content["command"] = args.command_line
    content["methods"], content["references"] = methods([summary])
    with replacing(args.output) as path:
        path.write_text(json.dumps(content, indent=2) + "\n")


def _checkpoint(args: argparse.Namespace) -> Path | None:
    """Beside the output, or else in the user's cache folder if that can be written."""
    if args.output:
        return Path(f"{args.output}.progress")
    folder = user_cache_path() / "ase_orbml"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    job = fingerprint(repr({name: value for name, value in vars(args).items() if name != "run"}), os.getcwd())
    return folder / f"{job}.progress" if os.access(folder, os.W_OK) else None


def _by_formula(text: str) -> dict[str, float]:
    try:
        return {name.strip(): float(value) for name, value in (item.split("=") for item in text.split(","))}
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be like C10H8=0.1,C14H10=0.05, not {text!r}") from None


def _write_plot(path: Path, result: Any) -> None:
    from ase_orbml.analysis import plot_mobility

    figure = require("matplotlib.figure", "plots").Figure((4.5, 4.5), layout="constrained")
    if result.holds:
        plot_mobility(result.mobility, ax=figure.add_subplot(polar=True))
    else:
        figure.text(0.5, 0.5, "No theory applies here, so none is plotted.", ha="center")
    figure.savefig(path, dpi=150)
