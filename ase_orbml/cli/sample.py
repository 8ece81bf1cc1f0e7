"""orbml sample"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import ase.io
from tqdm import tqdm

from ase_orbml.cli.input_options import (
    add_reader_options,
    add_site_options,
    frames_from,
    saying_if_open,
    site_options,
)
from ase_orbml.cli.options import add_output
from ase_orbml.labelling.sampling import DEFAULT_SHELLS, distance_scan, orientation_scan, sample_pairs
from ase_orbml.output import check_new, replacing

SCANS = {"distance": distance_scan, "orientation": orientation_scan}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="a trajectory or a crystal")
    add_output(parser, "the dimers, as extended XYZ")
    parser.add_argument("-n", "--count", type=int, default=100, help="pairs to draw (default: %(default)s)")
    parser.add_argument(
        "--shell",
        type=float,
        nargs=3,
        action="append",
        metavar=("INNER", "OUTER", "SHARE"),
        help="centre-of-mass distances and their share; may be repeated (default: 3 5 0.4, 5 10 0.6)",
    )
    parser.add_argument("--scan", choices=SCANS, help="write a scan of each pair: 9 distances or 72 turns")
    parser.add_argument(
        "--split",
        choices=("train", "valid", "test"),
        help="the pairs' use (default: train, and test for scans)",
    )
    parser.add_argument("--seed", type=int, default=0)
    add_reader_options(parser)
    add_site_options(parser)


def run(args: Namespace) -> None:
    check_new(args.output, args.overwrite, [args.input])
    if args.output.suffix not in (".xyz", ".extxyz"):
        raise ValueError(f"the output is extended XYZ: name it {args.output.with_suffix('.extxyz')}")
    shells = args.shell or DEFAULT_SHELLS
    source = saying_if_open(frames_from(args.input, args, separate=True), args.input)
    frames = tqdm(source, unit="frame", disable=None)
    dimers = sample_pairs(frames, args.count, shells=shells, seed=args.seed, **site_options(args))
    for inner, outer, _ in shells:
        count = sum(inner <= dimer.info["distance"] < outer for dimer in dimers)
        print(f"{count} pairs at {inner:g} to {outer:g} Å", file=sys.stderr)
    if len(dimers) < args.count:
        print(f"the input has only {len(dimers)} distinct pairs, not {args.count}", file=sys.stderr)
    if args.scan:
        dimers = [step for k, dimer in enumerate(dimers) for step in SCANS[args.scan](dimer, str(k))]
    for dimer in dimers:
        dimer.info["split"] = args.split or ("test" if args.scan else "train")
    with replacing(args.output) as partial, partial.open("w", encoding="utf-8") as file:
        ase.io.write(file, dimers, format="extxyz")
