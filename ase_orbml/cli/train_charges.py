"""orbml train charges"""

from argparse import ArgumentParser, Namespace

from ase_orbml.cli.recipes import add_recipe, train_from_recipe


def add_arguments(parser: ArgumentParser) -> None:
    add_recipe(parser)


def run(args: Namespace) -> None:
    from ase_orbml.training.charges.fit import ChargeSource, train

    train_from_recipe(args, train, ChargeSource)
    print(f"Wrote {args.output}")
