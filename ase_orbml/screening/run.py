"""Screen a file of molecules into a ranked CSV file and an HTML report."""

import csv
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from ase_orbml import __version__
from ase_orbml.cluster import available_cores, in_batches, parallel_map
from ase_orbml.output import PathLike, check_new, replacing, run_scope, spreadsheet_text
from ase_orbml.progress import Progress, file_digest, fingerprint
from ase_orbml.screening.candidates import read_candidates
from ase_orbml.screening.columns import FIELDS, LEVELS, STATUSES, Record
from ase_orbml.screening.ledger import Ledger, open_ledger
from ase_orbml.screening.report import render_report
from ase_orbml.screening.scoring import Method, load_calculator, score_batch
from ase_orbml.screening.selection import Selection, Window
from ase_orbml.tables import Table, Tabulated

FAILURES_SHOWN = 100


@dataclass(frozen=True, repr=False)
class Screening(Tabulated):
    """The outcome of `screen`. It prints as a table of the best rows.

    Attributes:
        counts: the number of rows that `passed`, were `filtered` and `failed`.
        best, failed: the CSV file's first rows that passed and that failed, as dicts by column.
        shown: the quantities in the table: the levels, and those that were filtered or ranked by.
    """

    counts: dict[str, int]
    best: list[Record]
    failed: list[Record]
    shown: tuple[str, ...] = tuple(LEVELS)

    def table(self) -> Table:
        """The ranks, names and energies in eV of `best`."""
        names = ["rank", "name", *(name + end for name in self.shown for end in ("", "_uncertainty"))]
        names += ["caution"] * any(record["caution"] for record in self.best)
        title = ", ".join(f"{count:,} {status}" for status, count in self.counts.items())
        return Table(title, {name: [record[name] for record in self.best] for name in names})


@run_scope()
def screen(
    path: PathLike,
    output: PathLike,
    *,
    report: PathLike | None = None,
    homo: Window = (None, None),
    lumo: Window = (None, None),
    gap: Window = (None, None),
    hole_reorganization: Window = (None, None),
    electron_reorganization: Window = (None, None),
    ionization_energy: Window = (None, None),
    electron_affinity: Window = (None, None),
    singlet: Window = (None, None),
    triplet: Window = (None, None),
    singlet_triplet: Window = (None, None),
    require: Sequence[str] = (),
    exclude: Sequence[str] = (),
    sort: str = "gap",
    target: float | None = None,
    descending: bool = False,
    top: int = 50,
    xc: str = "b3lyp",
    basis: str = "def2-svp",
    model: PathLike | None = None,
    device: str = "cpu",
    relax: bool | None = None,
    conformers: int | None = None,
    smiles_column: str | None = None,
    name_column: str | None = None,
    workers: int | None = 1,
    cluster: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Screening:
    """Predict, filter and rank the molecules of a file. A run that was stopped continues when it is repeated.

    Every row gets the levels of the DFT-relaxed molecule, so that rows from any source can be compared.
    A repeat unit gets those of its endless chain.

    Args:
        path: a table of SMILES, or a file of structures.
        output: the CSV file, with a line for every row of the input.
        report: the HTML report. By default, `output` with the suffix .html.
        homo, lumo, gap, hole_reorganization, electron_reorganization, ionization_energy, electron_affinity:
            (lowest, highest) in eV, with None for an open end.
        singlet, triplet, singlet_triplet: likewise, for the lowest excitation energies and their difference.
        require, exclude: SMARTS patterns that a molecule must have, and must not have.
        sort: the quantity to rank by, lowest first.
        target: rank by the distance from this energy, in eV.
        descending: highest first.
        top: how many molecules the report and the result hold.
        xc, basis, model, device: as for `OrbitalCalculator`.
        relax: False gives a 3D structure the levels of its own geometry. So do `conformers`, and a `model`
            that needs a geometry.
        conformers: give a SMILES the levels of the lowest of this many force-field conformers instead.
        smiles_column, name_column: a table's heading, or a column's number from 1.
        workers: local processes. None uses all cores on a long file.
        cluster: the address of a Dask scheduler, to use instead.
        overwrite: replace existing output.
        progress: show a progress bar.

    Returns:
        The counts by status, and the first rows that passed and that failed.

    Raises:
        ValueError: an option is bad, an output exists, or the file as a whole cannot be read. A bad row only
            fails, with its reason.

    Examples:
        >>> from pathlib import Path
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     _ = Path(folder, "in.smi").write_text("c1ccccc1 benzene\\nO=C1C=CC(=O)C=C1 quinone")
        ...     result = screen(Path(folder, "in.smi"), Path(folder, "out.csv"), lumo=(None, -3.0))
        >>> [row["name"] for row in result.best]
        ['quinone']
    """
    windows = {
        "homo": homo,
        "lumo": lumo,
        "gap": gap,
        "hole_reorganization": hole_reorganization,
        "electron_reorganization": electron_reorganization,
        "ionization_energy": ionization_energy,
        "electron_affinity": electron_affinity,
        "singlet": singlet,
        "triplet": triplet,
        "singlet_triplet": singlet_triplet,
    }
    selection = Selection(windows, sort, target, descending)
    output = Path(output)
    report = Path(report or output.with_suffix(".html"))
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}")
    if output.resolve() == report.resolve():
        raise ValueError(f"the CSV file and the report cannot both be {output}")
    for written in (output, report):
        check_new(written, overwrite, [path, *([model] if model else [])])
    patterns = [(given,) if isinstance(given, str) else tuple(given) for given in (require, exclude)]
    model_path, model_digest = (
        (str(Path(model).resolve()), file_digest(model)) if model else (None, __version__)
    )
    method = Method(xc, basis, model_path, model_digest, str(device), conformers, relax, *patterns)
    settings = repr(replace(method, device="", model=None))
    job = fingerprint(file_digest(path), smiles_column, name_column, settings, FIELDS)

    candidates = partial(read_candidates, path, smiles_column=smiles_column, name_column=name_column)
    total = sum(1 for _ in candidates())
    if not total:
        raise ValueError(f"{path} holds no molecules")
    about = _about(method)
    saved = Progress(f"{output}.progress", job)
    for piece in saved.of_other_jobs():
        if not overwrite:
            raise ValueError(
                f"{saved.folder} holds an unfinished run with other input or settings: "
                "repeat that command to finish it, or pass --overwrite"
            )
        piece.unlink()
    with open_ledger(saved) as ledger:
        done = len(ledger)
        if workers is None:
            worthwhile = (total - done) // method.rows_per_worker if device == "cpu" else 1
            workers = max(min(available_cores(), worthwhile), 1)
        batches = in_batches(islice(candidates(), done, None), method.batch_size)
        results = parallel_map(partial(score_batch, method), batches, workers=workers, address=cluster)
        bar = tqdm(total=total, initial=done, unit="molecule", disable=None if progress else True)
        with closing(results), bar:
            for records in results:
                ledger.add(records)
                bar.update(len(records))
        ledger.save()
        with replacing(output) as table:
            result = _write_table(table, ledger, selection, top)
        with replacing(report) as page:
            title = f"Screening of {Path(path).name}"
            text = render_report(title, about, selection, result.counts, result.best, result.failed)
            page.write_text(text, encoding="utf-8")
    return result


def _about(method: Method) -> str:
    calculator = load_calculator(method)
    # An imported model names no basis set.
    has_basis = (method.xc.lower(), method.basis.lower()) in calculator.levels
    level = f"{method.xc.upper()}/{method.basis}" if has_basis else method.xc.upper()
    source = f"the model {Path(method.model).name}" if method.model else "its shipped models"
    return (
        f"{level} orbital energies, predicted by ase_orbml {__version__} with {source}. Reorganisation "
        "energies (λ) and the vertical ionisation energies (IE), electron affinities (EA) and excitation "
        "energies (S1, T1) are those of "
        f"the relaxed molecule at {calculator.property_model.property_level}."
    )


def _write_table(path: Path, ledger: Ledger, selection: Selection, top: int) -> Screening:
    result = Screening(dict.fromkeys(STATUSES, 0), [], [], tuple(dict.fromkeys([*LEVELS, *selection.used])))
    kept = {"passed": (result.best, top), "failed": (result.failed, FAILURES_SHOWN), "filtered": ([], 0)}
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["rank", *FIELDS])
        for record in ledger.ranked(selection.judge, selection.key):
            status = record["status"]
            result.counts[status] += 1
            record = {"rank": result.counts[status] if status == "passed" else None, **record}
            writer.writerow(
                spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in record.values()
            )
            records, limit = kept[status]
            if len(records) < limit:
                records.append(record)
    return result
