"""What the commands that train from a TOML recipe share."""

import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ase_orbml.cli.options import add_output
from ase_orbml.output import check_new


def add_recipe(parser: ArgumentParser) -> None:
    parser.epilog = "A killed run resumes from OUTPUT.checkpoint when the same command is repeated."
    parser.add_argument("recipe", type=Path, help="a TOML file that names the data sets")
    add_output(parser, "the model file")
    parser.add_argument(
        "--folder", type=Path, action="append", default=[], help="look here too for the recipe's files"
    )


def train_from_recipe(args: Namespace, train: Callable[..., Any], source_type: type) -> Any:
    """Train, write and return the model."""
    from ase_orbml.training.orbital.recipe import Recipe

    recipe = Recipe.read(args.recipe, source_type)
    recipe = replace(recipe, folders=[*recipe.folders, *args.folder])
    check_new(args.output, args.overwrite)
    checkpoint = Path(f"{args.output}.checkpoint")
    model = train(recipe, checkpoint=checkpoint, progress=True)
    model.to_file().write(args.output)
    shutil.rmtree(checkpoint)
    return model
