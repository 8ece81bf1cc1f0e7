"""orbml train conjugation"""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from ase_orbml.cli.recipes import add_recipe, train_from_recipe


def add_arguments(parser: ArgumentParser) -> None:
    add_recipe(parser)
    parser.add_argument("--start", type=Path, help="a model file of the same shape, to train further")
    parser.add_argument("--device", default="cpu", help="cpu or cuda (default: cpu)")


def run(args: Namespace) -> None:
    from ase_orbml.training.conjugation.fit import train
    from ase_orbml.training.conjugation.sources import GraphSource

    model = train_from_recipe(args, partial(train, start=args.start, device=args.device), GraphSource)
    print(f"Wrote {args.output}, with {'; '.join(map(str, model.offered))}")
