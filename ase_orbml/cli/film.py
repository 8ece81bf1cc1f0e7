"""orbml film SMILES [SMILES or FILE ...] -o FILM.extxyz"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ase_orbml.cli.options import add_output
from ase_orbml.output import check_new, replacing


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Repeat the command to continue a run that was stopped. Then run `orbml mobility` on the film."
    )
    parser.add_argument("inputs", nargs="+", metavar="MOLECULE", help="a SMILES, or a file of one species")
    add_output(parser, "the film, as extended XYZ")
    blend = parser.add_mutually_exclusive_group()
    for name, basis in (("weights", "weight"), ("moles", "mole")):
        blend.add_argument(
            f"--{name}",
            type=float,
            nargs="+",
            metavar="PART",
            help=f"a blend's parts by {basis}, such as 94 6",
        )
    parser.add_argument(
        "--molecules", type=int, metavar="N", help="default: about 10,000 atoms, and at least 100 molecules"
    )
    parser.add_argument("--temperature", type=float, default=300.0, metavar="K", help="default: 300")
    parser.add_argument("--cooling-time", type=float, metavar="PS", help="from the melt (default: 40)")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)"
    )
    parser.add_argument("--threads", type=int, metavar="N", help="of the CPU (default: all)")


def run(args: Namespace) -> None:
    check_new(args.output, args.overwrite, args.inputs)
    if args.output.suffix not in (".xyz", ".extxyz"):
        raise ValueError(f"the output is extended XYZ: name it {args.output.with_suffix('.extxyz')}")

    import ase.io

    from ase_orbml.md.film.making import COOLING_TIME, amorphous_film

    film = amorphous_film(
        args.inputs,
        weight_fractions=args.weights,
        mole_fractions=args.moles,
        count=args.molecules,
        cooling_time=COOLING_TIME if args.cooling_time is None else args.cooling_time,
        checkpoint=Path(f"{args.output}.progress"),
        progress=True,
        **{name: getattr(args, name) for name in ("temperature", "seed", "device", "threads")},
    )
    with replacing(args.output) as partial, partial.open("w", encoding="utf-8") as file:
        ase.io.write(file, film, format="extxyz")
    counts = " + ".join(map(str, film.info["counts"]))
    print(f"{counts} molecules in a box of {film.cell[0, 0]:.1f} Å, at {film.info['density']:.3f} g/cm³")
