"""orbml train joint"""

from argparse import ArgumentParser, Namespace

from ase_orbml.cli.recipes import add_recipe, train_from_recipe


def add_arguments(parser: ArgumentParser) -> None:
    add_recipe(parser)


def run(args: Namespace) -> None:
    from ase_orbml.training.conjugation.sources import GraphSource
    from ase_orbml.training.joint.fit import train

    train_from_recipe(args, train, GraphSource)
    print(f"Wrote {args.output}")
