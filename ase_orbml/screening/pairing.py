"""Rank every pair of a donor and an acceptor by the levels of the two relaxed molecules."""

import csv
from collections.abc import Iterator
from functools import partial

import numpy as np
from tqdm import tqdm

from ase_orbml.cluster import in_batches
from ase_orbml.output import PathLike, check_new, replacing, run_scope, spreadsheet_text
from ase_orbml.screening.candidates import read_candidates
from ase_orbml.screening.columns import Record
from ase_orbml.screening.scoring import Method, score_batch
from ase_orbml.tables import Table

MAX_PAIRS = 1_000_000
# Each is the first of these levels less the second. A level is a side and a column of its records.
DIFFERENCES = {
    "interface_gap": (("acceptor", "lumo"), ("donor", "homo")),
    "homo_offset": (("donor", "homo"), ("acceptor", "homo")),
    "lumo_offset": (("donor", "lumo"), ("acceptor", "lumo")),
}
SIDES = ("donor", "acceptor")
_OFFSETS = ("homo_offset", "lumo_offset")
_OF_A_MOLECULE = ("homo", "lumo", "smiles", "row", "caution")
FIELDS = (
    *("rank", *SIDES),
    *(name + end for end in ("", "_uncertainty") for name in DIFFERENCES),
    *("status", "reason", "borderline"),
    *(f"{side}_{name}" for name in _OF_A_MOLECULE for side in SIDES),
)
_ROWS_SHOWN = 10


@run_scope()
def rank_pairs(
    donors: PathLike,
    acceptors: PathLike,
    output: PathLike,
    *,
    offset_min: float = 0.0,
    target: float | None = None,
    xc: str = "b3lyp",
    basis: str = "def2-svp",
    smiles_column: str | None = None,
    name_column: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Table:
    """Write a CSV file with a line for each donor with each acceptor, and one for each row that failed.

    Args:
        donors, acceptors: files of molecules, as for `screen`.
        output: the CSV file.
        offset_min: a pair passes if the donor's HOMO and LUMO both lie this far above the acceptor's, in eV.
        target: rank by the distance of the interface gap, from the donor's HOMO to the acceptor's LUMO, from
            this energy in eV. By default the widest comes first.
        xc, basis, smiles_column, name_column: as for `screen`.
        overwrite: replace existing output.
        progress: show progress bars.

    Returns:
        The ten best pairs, under the counts of all.

    Raises:
        ValueError: an option is bad, the output exists, a file has no usable molecule, or pairs are too many.
    """
    if not np.isfinite([offset_min, target or 0]).all():
        raise ValueError("the least offset and the target must be finite energies")
    check_new(output, overwrite, [donors, acceptors])
    paths = dict(zip(SIDES, (donors, acceptors)))
    read = partial(read_candidates, smiles_column=smiles_column, name_column=name_column)
    sizes = {side: sum(1 for _ in read(path)) for side, path in paths.items()}
    if (count := sizes["donor"] * sizes["acceptor"]) > MAX_PAIRS:
        raise ValueError(f"there are {count:,} pairs, and the limit is {MAX_PAIRS:,}: screen each file first")
    method = Method(xc=xc, basis=basis, relax=True)
    scored: dict[str, list[Record]] = {}
    failures: list[Record] = []
    for side, path in paths.items():
        candidates = tqdm(read(path), f"{side}s", sizes[side], disable=None if progress else True)
        batches = in_batches(candidates, method.batch_size)
        records = [record for batch in batches for record in score_batch(method, batch)]
        scored[side] = [record for record in records if record["status"] == "scored"]
        failed = [record for record in records if record["status"] == "failed"]
        if not scored[side]:
            cause = f": the first row failed because {failed[0]['reason']}" if failed else ""
            raise ValueError(f"{path} holds no usable molecules{cause}")
        failures += [{**_molecule(side, own), "status": "failed", "reason": own["reason"]} for own in failed]

    best: list[Record] = []
    counts = {"passed": 0, "filtered": 0}
    with replacing(output) as table, table.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, FIELDS)
        writer.writeheader()
        for pair in _ranked(scored, offset_min, target):
            counts[pair["status"]] += 1
            writer.writerow(_safe(pair))
            if pair["rank"] and len(best) < _ROWS_SHOWN:
                best.append(pair)
        writer.writerows(map(_safe, failures))
    title = (
        f"{counts['passed']:,} pairs passed, {counts['filtered']:,} filtered, {len(failures):,} rows failed"
    )
    return Table(title, {name: [pair[name] for pair in best] for name in ("rank", *SIDES, *DIFFERENCES)})


def _ranked(scored: dict[str, list[Record]], offset_min: float, target: float | None) -> Iterator[Record]:
    """The pairs that pass, and then the others."""
    members = dict(zip(SIDES, np.indices([len(scored[side]) for side in SIDES]).reshape(2, -1)))

    def column(side: str, name: str) -> np.ndarray:
        return np.array([record[name] for record in scored[side]])[members[side]]

    values = {}
    for name, (upper, lower) in DIFFERENCES.items():
        values[name] = (column(*upper) - column(*lower)).round(3)
        # As if the two molecules' errors were independent.
        widths = (column(side, f"{level}_uncertainty") for side, level in (upper, lower))
        values[f"{name}_uncertainty"] = np.hypot(*widths).round(3)
    is_filtered = np.min([values[name] for name in _OFFSETS], axis=0) < offset_min
    key = -values["interface_gap"] if target is None else abs(values["interface_gap"] - target)
    for rank, k in enumerate(np.lexsort((key, is_filtered)), 1):
        pair: Record = {name: float(own[k]) for name, own in values.items()}
        for side in SIDES:
            pair |= _molecule(side, scored[side][members[side][k]])
        too_small = [f"{name} below {offset_min:g}" for name in _OFFSETS if pair[name] < offset_min]
        near = [name for name in _OFFSETS if abs(pair[name] - offset_min) < pair[f"{name}_uncertainty"]]
        pair.update(rank=None if too_small else rank, status="filtered" if too_small else "passed")
        yield pair | {"reason": " and ".join(too_small), "borderline": " ".join(near)}


def _molecule(side: str, record: Record) -> Record:
    return {side: record["name"], **{f"{side}_{name}": record.get(name) for name in _OF_A_MOLECULE}}


def _safe(record: Record) -> Record:
    return {name: spreadsheet_text(cell) if isinstance(cell, str) else cell for name, cell in record.items()}
