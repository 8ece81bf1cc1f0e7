"""orbml train orbital"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ase_orbml.cli.options import add_output
from ase_orbml.output import check_new


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "A killed run resumes from OUTPUT.checkpoint when the same command is repeated."
    parser.add_argument("data", nargs="*", type=Path, help="npz data sets with a split column")
    add_output(parser, "the model file")
    parser.add_argument("--config", type=Path, help="a TOML recipe; the options below override it")
    parser.add_argument(
        "--folder", type=Path, action="append", default=[], help="look here too for the recipe's files"
    )
    parser.add_argument("--basis", help="the basis set of DATA, if the files name none")
    parser.add_argument("--xc", action="append", help="use only this functional's labels in DATA")
    parser.add_argument("--start", metavar="MODEL", help='fine-tune this model file, or "shipped"')
    parser.add_argument("--device", default="cpu", help="cpu or cuda (default: cpu)")

    network = parser.add_argument_group("network")
    network.add_argument(
        "--network",
        choices=["equivariant", "schnet", "schnetpack.SchNet", "schnetpack.PaiNN"],
        help="default: equivariant, like the shipped model; the others are baselines",
    )
    network.add_argument("--readout", choices=["set2set", "sum", "average"], help="of a baseline")
    network.add_argument("--width", type=int, help="features on each atom")
    network.add_argument("--layers", type=int, help="interactions")

    schedule = parser.add_argument_group("schedule")
    schedule.add_argument(
        "--steps", type=int, help="of the equivariant network (default: 2000, or 500 with --start)"
    )
    schedule.add_argument("--epochs", type=int, help="of a baseline, at most (default: 1000)")
    schedule.add_argument("--seconds", type=float, help="train for this long")
    schedule.add_argument(
        "--learning-rate", type=float, help="default: 2.5e-3, 5e-4 with --start, 1e-4 for a baseline"
    )
    schedule.add_argument(
        "--accelerate", choices=["none", "graph", "compile"], help="on a GPU (default: graph)"
    )
    schedule.add_argument("--seed", type=int)


def run(args: Namespace) -> None:
    from ase_orbml.models.orbital.model import OrbitalModel
    from ase_orbml.training.orbital.fit import train
    from ase_orbml.training.orbital.recipe import Recipe, Source

    check_new(args.output, args.overwrite)
    recipe = Recipe.read(args.config) if args.config else Recipe(sources=[])
    extra = [Source(file=str(path.absolute()), basis=args.basis, functionals=args.xc) for path in args.data]
    network = recipe.network | _given(args, "readout", "width", "layers")
    if args.network == "equivariant":
        network["kind"] = "equivariant"
    elif args.network:
        network |= {"kind": "baseline", "trunk": args.network}
    schedule = {name: v for name, v in recipe.schedule.items() if name != "seconds" or args.steps is None}
    recipe = replace(
        recipe,
        sources=[*recipe.sources, *extra],
        network=network,
        schedule=schedule | _given(args, "steps", "epochs", "seconds", "learning_rate", "accelerate", "seed"),
        folders=[*recipe.folders, *args.folder, *(path.parent for path in args.data)],
    )
    start = OrbitalModel.read(None if args.start == "shipped" else args.start) if args.start else None
    checkpoint = Path(f"{args.output}.checkpoint")
    model = train(recipe, start=start, checkpoint=checkpoint, device=args.device, progress=True)
    model.to_file().write(args.output)
    print(f"Wrote {args.output}, with {'; '.join(map(str, model.offered))}")
    for level in model.offered:
        if np.isnan(model.half_widths[model.levels.index(level)]).all():
            print(f"{level} has no uncertainties: they need at least nine validation rows")


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}
