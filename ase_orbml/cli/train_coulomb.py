"""orbml train coulomb"""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path

from ase_orbml.cli.options import add_output
from ase_orbml.data.pairs import PairSet
from ase_orbml.output import check_new
from ase_orbml.tables import Table
from ase_orbml.training.baselines.fit import fit_coulomb
from ase_orbml.training.baselines.settings import CHOICES, CoulombSettings

HELP = {
    "method": "a dense network, or kernel ridge regression",
    "features": "the whole Coulomb matrix, or its intermolecular block",
    "carrier": "the orbital whose coupling is learned",
    "loss": "what training and the search minimise",
    "kernel": "the kernels that cross-validation chooses from",
    "batch_sizes": "the network's batch sizes to try",
    "ratios": "the ratios of learning rate to batch size to try",
    "epochs": "at most, for each trial",
    "patience": "epochs without a better validation loss before a trial stops",
    "max_pairs": "train on a random subset of this size",
    "seed": "for the subset, the folds and the weights",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Repeat the command to continue a network's training after it was stopped."
    parser.add_argument(
        "labels", type=Path, nargs="+", help="coupling label files (.npz) of one kind of dimer"
    )
    add_output(parser, "the model file (.safetensors)")
    for name, text in HELP.items():
        default = getattr(CoulombSettings, name)
        kind: dict = {"choices": CHOICES[name]} if name in CHOICES else {"type": int, "metavar": "N"}
        if isinstance(default, tuple):
            kind |= {"nargs": "+", "type": type(default[0])}
        parser.add_argument(
            f"--{name.replace('_', '-')}", default=default, help=f"{text} (default: {default})", **kind
        )
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda, for the network")


def run(args: Namespace) -> None:
    check_new(args.output, args.overwrite, args.labels)
    settings = CoulombSettings(
        **{option.name: getattr(args, option.name) for option in fields(CoulombSettings)}
    )
    sets = [PairSet.read(path) for path in args.labels]
    checkpoint = Path(f"{args.output}.progress")
    model = fit_coulomb(sets, settings, device=args.device, checkpoint=checkpoint, progress=True)
    model.write(args.output)
    trials = sorted(model.meta["trials"], key=lambda trial: trial["loss"])[:10]
    columns = {name: [trial[name] for trial in trials] for name in trials[0] if name not in ("loss", "mae")}
    columns["validation MAE (meV)"] = [1e3 * trial["mae"] for trial in trials]
    print(Table(f"The best settings on {model.meta['pairs']} pairs; the first is in {args.output}", columns))
