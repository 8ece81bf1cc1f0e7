"""orbml train conjugation"""

import shutil
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from ase_orbml.cli.options import add_output
from ase_orbml.output import check_new


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "A killed run resumes from OUTPUT.checkpoint when the same command is repeated."
    parser.add_argument("recipe", type=Path, help="a TOML file that names the data sets")
    add_output(parser, "the model file")
    parser.add_argument(
        "--folder", type=Path, action="append", default=[], help="look here too for the recipe's files"
    )
    parser.add_argument("--device", default="cpu", help="cpu or cuda (default: cpu)")


def run(args: Namespace) -> None:
    from ase_orbml.training.conjugation.fit import train
    from ase_orbml.training.conjugation.sources import GraphSource
    from ase_orbml.training.orbital.recipe import Recipe

    recipe = Recipe.read(args.recipe, GraphSource)
    recipe = replace(recipe, folders=[*recipe.folders, *args.folder])
    check_new(args.output, args.overwrite)
    checkpoint = Path(f"{args.output}.checkpoint")
    model = train(recipe, checkpoint=checkpoint, device=args.device, progress=True)
    model.to_file().write(args.output)
    shutil.rmtree(checkpoint)
    print(f"Wrote {args.output}, with {'; '.join(map(str, model.offered))}")
