"""What the conjugation model is trained on: data sets with geometries, and tables of SMILES."""

import csv
import gzip
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rdkit import Chem

from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.models.conjugation.graph import BondGraph, perceive_graphs
from ase_orbml.models.conjugation.readout import PROPERTIES
from ase_orbml.models.joint.contacts import split_views, viewed
from ase_orbml.models.levels import Level
from ase_orbml.models.orbital.model import OrbitalModel
from ase_orbml.models.orbital.network import Output
from ase_orbml.training.orbital.recipe import Source, find_file, read_with_geometries


@dataclass(frozen=True, kw_only=True)
class GraphSource(Source):
    """A data set, or a CSV file with the columns `smiles`, `split`, `homo`, `lumo` and any of PROPERTIES.

    Attributes:
        xc: the functional of a CSV file's labels.
        description: their level of theory, as reports should name it.
        hybrid_minima, gga_minima: regular expressions for the ids of the rows whose geometry was relaxed with
            such a functional. Only those rows teach the levels of a bare bond graph. A CSV file has no ids,
            so either key holds for all its rows.
        given: how often such a row is shown with its geometry.
        most_rows: use a random sample of this many training rows.
    """

    xc: str = ""
    description: str = ""
    hybrid_minima: str | None = None
    gga_minima: str | None = None
    given: float = 0.3
    most_rows: int | None = None


@dataclass(frozen=True)
class Rows:
    """m molecules of one source. Unknown labels are NaN.

    Attributes:
        energies: (m, len(levels), 2); properties: (m, len(PROPERTIES)).
        relaxed, gga: (m,) whether the labels are those of a minimum, and of a GGA functional's.
        local_levels: for each molecule, those of its heavy atoms, if the source has them.
    """

    source: GraphSource
    levels: list[Level]
    graphs: list[BondGraph]
    energies: np.ndarray
    properties: np.ndarray
    relaxed: np.ndarray
    gga: np.ndarray
    local_levels: list[np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.graphs)

    @property
    def has_geometry(self) -> bool:
        return any(graph.positions is not None for graph in self.graphs[:1])


def read_rows(
    source: GraphSource, folders: Sequence[Path], split: str, viewer: OrbitalModel | None = None
) -> Rows:
    """The rows of one split. With a `viewer`, they are the joint network's, and all show their geometry."""
    if ".csv" in Path(source.file).suffixes:
        if viewer:
            raise ValueError(f"{source.file} has no geometries, and this model needs them")
        return _table_rows(source, find_file(source.file, folders), split)
    data = read_with_geometries(source.file, folders).split(split)
    if source.most_rows is not None:
        data = data.select(np.sort(np.random.default_rng(0).permutation(len(data))[: source.most_rows]))
    if source.basis is not None:
        data = replace(data, basis=source.basis.lower())
    rows = _geometry_rows(source, data)
    if viewer is None:
        return rows
    outputs: list[Output] = []
    viewer.predict(data.numbers, data.positions, data.n_atoms, outputs)
    graphs: list[BondGraph] = list(map(viewed, rows.graphs, split_views(outputs)))
    return replace(rows, graphs=graphs, relaxed=np.zeros_like(rows.relaxed))


def _geometry_rows(source: GraphSource, data: MoleculeSet) -> Rows:
    def matching(pattern: str | None) -> np.ndarray:
        names = data.columns.get("id", np.arange(len(data)))
        return np.array([pattern is not None and bool(re.search(pattern, str(k))) for k in names], bool)

    local = None
    if "local_levels" in data.atom_columns:
        levels = data.atom_columns["local_levels"].astype(np.float32)
        spans = map(slice, data.starts[:-1], data.starts[1:])
        local = [levels[span][data.numbers[span] > 1] for span in spans]
    functionals = [xc for xc in data.functionals if source.functionals is None or xc in source.functionals]
    gga = matching(source.gga_minima)
    return Rows(
        source,
        [Level(xc, data.basis, source.auxiliary) for xc in functionals],
        perceive_graphs(data.numbers, data.positions, data.n_atoms),
        np.array([data.labels(xc) for xc in functionals], np.float32)
        .reshape(len(functionals), len(data), 2)
        .swapaxes(0, 1),
        np.full((len(data), len(PROPERTIES)), np.nan, np.float32),
        gga | matching(source.hybrid_minima),
        gga,
        local,
    )


def _table_rows(source: GraphSource, path: Path, split: str) -> Rows:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file)
        if missing := {"smiles", "split"} - set(reader.fieldnames or ()):
            raise ValueError(f"{path} needs the column {' and '.join(sorted(missing))}, separated by commas")
        records = [record for record in reader if record["split"] == split][: source.most_rows]
    graphs = []
    for record in records:
        if (molecule := Chem.MolFromSmiles(record["smiles"])) is None:
            raise ValueError(f"{path} holds an invalid SMILES: {record['smiles']!r}")
        graphs.append(BondGraph.from_molecule(molecule))

    def columns(names: Sequence[str]) -> np.ndarray:
        values = [[float(record.get(name) or "nan") for name in names] for record in records]
        return np.array(values, np.float32).reshape(-1, len(names))

    level = Level(source.xc.lower(), (source.basis or "").lower(), source.auxiliary)
    relaxed = np.ones(len(records), bool)
    gga = np.full(len(records), source.gga_minima is not None)
    return Rows(
        source, [level], graphs, columns(["homo", "lumo"])[:, None], columns(PROPERTIES), relaxed, gga
    )
