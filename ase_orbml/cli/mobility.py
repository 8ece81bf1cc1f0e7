"""orbml mobility FILE"""

import argparse
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from ase_orbml.cli import input_options
from ase_orbml.extras import require
from ase_orbml.hamiltonian.storage import is_hamiltonian_file
from ase_orbml.output import check_new, replacing
from ase_orbml.progress import fingerprint

FORMAT = 1
_THEORY_OPTIONS = (
    *("theory", "temperature", "reorganization_energy", "outer_reorganization_energy", "fluctuation_time"),
    *("material", "static", "temperatures", "fields", "device"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "No option is needed. Repeat the command to continue a run that was stopped."
    parser.add_argument("input", type=Path, help="a crystal, a film, a trajectory, or a Hamiltonian file")
    parser.add_argument("-o", "--output", type=Path, help="a JSON file for the tensors and their grounds")
    parser.add_argument("--report", type=Path, help="an HTML page with the packing, disorder and mobility")
    parser.add_argument("--plot", type=Path, help="an image of the mobility in the ab plane")
    parser.add_argument("--overwrite", action="store_true", help="replace existing output")
    theory = parser.add_argument_group("theory")
    theory.add_argument(
        "--theory", choices=("marcus", "jortner", "localization"), help="default: the one that holds"
    )
    theory.add_argument("--temperature", type=float, default=300.0, metavar="K", help="default: 300")
    theory.add_argument(
        "--reorganization-energy",
        type=lambda text: _by_formula(text) if "=" in text else float(text),
        metavar="EV",
        help="the whole λ of a hop, or inner ones as C10H8=0.18,... (default: predicted)",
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
    theory.add_argument("--static", action="store_true", help="give a crystal no thermal motion")
    for name, unit in (("temperatures", "K"), ("fields", "V/CM")):
        theory.add_argument(
            f"--{name}", type=float, nargs="+", default=[], metavar=unit, help="also give hopping at these"
        )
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
    input_options.add_builder_options(parser)


def run(args: argparse.Namespace) -> None:
    if not args.input.is_file():
        raise ValueError(f"{args.input} does not exist, or is not a file")
    for path in filter(None, [args.output, args.plot, args.report]):
        check_new(path, args.overwrite)
    if args.plot and args.plot.suffix not in (".png", ".pdf", ".svg"):
        raise ValueError(f"the plot's name must end in .png, .pdf or .svg, unlike {args.plot}")
    if args.plot or args.report:
        require("matplotlib", "plots")

    from ase_orbml.transport import charge_mobility

    options = {name: getattr(args, name) for name in _THEORY_OPTIONS} | input_options.builder_options(args)
    source: Any = args.input
    if not is_hamiltonian_file(source):
        source = input_options.saying_if_open(input_options.frames_from(source, args), source)
    result = charge_mobility(
        source, frames=args.frames, checkpoint=_checkpoint(args), progress=True, **options
    )
    if args.output:
        summary = result.summary()
        of_energies = {name: summary["options"][name] for name in ("vibrations", "offsets", "electrostatics")}
        content = {"format": FORMAT, "reorganization_energy": args.reorganization_energy, **of_energies}
        with replacing(args.output) as path:
            path.write_text(json.dumps(content | summary, indent=2) + "\n")
    print(result)
    if args.plot:
        _write_plot(args.plot, list(result.theories.values()))
    if args.report:
        from ase_orbml.analysis import write_report

        title = f"{result.mobility.carrier.capitalize()} mobility of {args.input.name}"
        write_report(result, args.report, title=title)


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


def _write_plot(path: Path, results: list[Any]) -> None:
    from ase_orbml.analysis import plot_mobility

    figure = require("matplotlib.figure", "plots").Figure((4.5, 4.5), layout="constrained")
    ax = figure.add_subplot(polar=True)
    for result in results:
        plot_mobility(result, ax=ax)
    figure.savefig(path, dpi=150)
