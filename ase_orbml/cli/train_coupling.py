"""orbml train coupling"""

import tomllib
from argparse import ArgumentParser, Namespace
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ase_orbml.cli.options import add_output
from ase_orbml.extras import require
from ase_orbml.output import check_new


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Repeat the command to continue a run that was stopped. Rows marked test are never used."
    parser.add_argument("labels", type=Path, nargs="*", help="coupling label files (.npz)")
    add_output(parser, "the model file (.safetensors)")
    parser.add_argument(
        "--config",
        type=Path,
        help="a TOML file of settings and label files, such as labels/couplings/recipe.toml",
    )
    parser.add_argument("--start", metavar="MODEL", help='fine-tune this model file, or "shipped"')
    parser.add_argument("--epochs", type=int, help="passes over the labels")
    parser.add_argument("--seconds", type=float, help="finish within this time, whatever the epochs")
    parser.add_argument("--validation", type=float, help="the share of species and of pairs to watch only")
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda")


def run(args: Namespace) -> None:
    require("pyscf", "labels")
    from ase_orbml.data.molecules import MoleculeSet
    from ase_orbml.data.pairs import PairSet
    from ase_orbml.models.coupling.model import SHIPPED
    from ase_orbml.training.coupling.fit import FINE_TUNING, Settings, fit

    options = tomllib.loads(args.config.read_text("utf-8-sig")) if args.config else {}
    paths = [args.config.parent / name for name in options.pop("labels", [])] + args.labels
    local = [args.config.parent / name for name in options.pop("local_levels", [])]
    left_out = tuple(options.pop("leave_out", []))
    if unknown := options.keys() - {field.name for field in fields(Settings)}:
        raise ValueError(f"{args.config} has unknown settings: {', '.join(sorted(unknown))}")
    if not paths:
        raise ValueError("name the label files, or a --config that lists them")
    given = {name: getattr(args, name) for name in ("epochs", "seconds", "validation")}
    options |= {name: value for name, value in given.items() if value is not None}
    settings = replace(FINE_TUNING if args.start else Settings(), **options)
    start = SHIPPED if args.start == "shipped" else args.start
    checkpoint = Path(f"{args.output}.progress")
    check_new(args.output, args.overwrite, [*paths, *local, *filter(None, [start])])
    sets = [PairSet.read(path) for path in paths]
    local_levels = [
        data.select(np.array([not name.startswith(left_out) for name in data.columns["id"]]))
        for data in map(MoleculeSet.read, local)
    ]
    model = fit(
        sets,
        local_levels=local_levels,
        start=start,
        settings=settings,
        checkpoint=checkpoint,
        device=args.device,
        report=tqdm.write,
    )
    model.write(args.output)
