"""One batch of candidates to one record each: the work that is spread over processes."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.formula import Formula
from rdkit import Chem, rdBase
from rdkit.Chem.rdMolDescriptors import CalcMolFormula

from ase_orbml.calculators import formulas
from ase_orbml.calculators.orbital import OrbitalCalculator
from ase_orbml.calculators.relaxed import bond_graph, formula_graph, property_table
from ase_orbml.md.conformers import lowest_conformer
from ase_orbml.models.conjugation.graph import BondGraph
from ase_orbml.screening import geometry
from ase_orbml.screening.candidates import Candidate
from ase_orbml.screening.columns import QUANTITIES, SMALL_SPLITTING, VALUES, Record, wide_intervals
from ase_orbml.structure.bonding.drawn import atomic_numbers
from ase_orbml.structure.checks import check_elements
from ase_orbml.structure.formats.repeat_units import is_repeat_unit

DEFAULT_CONFORMERS = 3


@dataclass(frozen=True)
class Method:
    """All that a record depends on. `digest` tells a replaced model file from the old one."""

    xc: str
    basis: str
    model: str | None = None
    digest: str = ""
    device: str = "cpu"
    conformers: int | None = None
    relax: bool | None = None
    require: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.conformers is not None and self.conformers < 1:
            raise ValueError(f"the number of conformers must be at least 1, not {self.conformers}")
        if self.conformers is not None and self.relax:
            raise ValueError(
                "pass --relax for the relaxed molecule or --conformers for a conformer, not both"
            )
        for pattern in self.require + self.exclude:
            with rdBase.BlockLogs():
                if not pattern or Chem.MolFromSmarts(pattern) is None:
                    raise ValueError(f"{pattern!r} is not a valid SMARTS pattern")

    @property
    def takes_geometries(self) -> bool:
        """A geometry costs many times what a bond graph does."""
        return bool(self.conformers) or self.relax is False or load_calculator(self).needs_geometry

    @property
    def batch_size(self) -> int:
        return 16 if self.takes_geometries else 128

    @property
    def rows_per_worker(self) -> int:
        """Fewer take less time than a new process needs to load the model."""
        return 64 if self.takes_geometries else 2048


@dataclass(frozen=True)
class _Ready:
    """A checked molecule. Without `atoms` its levels are the relaxed ones. Properties need `graph`."""

    record: Record
    atoms: Atoms | None
    graph: BondGraph | None


@lru_cache(maxsize=1)
def load_calculator(method: Method) -> OrbitalCalculator:
    calculator = OrbitalCalculator(xc=method.xc, basis=method.basis, model=method.model, device=method.device)
    if method.relax and calculator.needs_geometry:
        raise ValueError(f"the model {method.model} needs a geometry: leave out --relax, or --model")
    return calculator


def score_batch(method: Method, candidates: list[Candidate]) -> list[Record]:
    calculator = load_calculator(method)
    records: list[Record] = [{"row": c.row, "name": c.name, "status": "scored"} for c in candidates]
    ready: list[_Ready] = []
    for candidate, record in zip(candidates, records):
        try:
            with rdBase.BlockLogs():
                ready += filter(None, [_prepare(candidate, record, method, calculator)])
        except (ValueError, RuntimeError) as error:
            record.update(status="failed", reason=" ".join(str(error).split())[:300])
    if relaxed := [(row.record, row.graph) for row in ready if row.atoms is None and row.graph is not None]:
        _fill(relaxed, calculator.relaxed_levels([graph for _, graph in relaxed]))
    if known := [(row.record, row.graph) for row in ready if row.atoms is not None and row.graph is not None]:
        _fill(known, property_table(calculator.property_model.properties([graph for _, graph in known])))
    if placed := [(row.record, row.atoms) for row in ready if row.atoms is not None]:
        _fill(placed, calculator.predict([atoms for _, atoms in placed]))
    for row in ready:
        row.record["caution"] = _caution(row.record)
    return records


def _fill(rows: list, table: dict[str, np.ndarray]) -> None:
    columns = {name: table[name].round(3).tolist() for name in VALUES if name in table}
    for k, (record, _) in enumerate(rows):
        record.update({name: column[k] for name, column in columns.items()})
        if "unfamiliar" in table and table["unfamiliar"][k]:
            record["unfamiliar"] = str(table["unfamiliar"][k])


def _caution(record: Record) -> str:
    wide = wide_intervals(record)
    names = "all" if len(wide) == len(QUANTITIES) else " ".join(wide)
    notes = [f"wide interval: {names}"] if wide else []
    if record.get("singlet_triplet", np.inf) < SMALL_SPLITTING:
        notes.append("singlet_triplet is small, but its size is not known")
    if motif := record.pop("unfamiliar", ""):
        notes.append(f"unfamiliar: {motif}")
    return "; ".join(notes)


def _prepare(
    candidate: Candidate, record: Record, method: Method, calculator: OrbitalCalculator
) -> _Ready | None:
    """Describe the molecule in `record`, and check it unless a pattern rules it out."""
    can_relax = method.conformers is None and not calculator.needs_geometry
    keeps_geometry = method.relax is False or not can_relax
    molecule, atoms = _read(candidate, record, keeps_geometry)
    drawn = molecule
    if atoms is not None:
        calculator.check(atoms)
        molecule = molecule or geometry.perceive(atoms)
    if molecule is not None and "smiles" not in record:
        record["smiles"] = _canonical(molecule)
    if reason := _ruled_out(molecule, method):
        record.update(status="filtered", reason=reason)
        return None
    given = drawn or atoms
    assert given is not None
    graph_of = partial(bond_graph, given) if drawn is None else partial(formula_graph, drawn)
    if drawn is not None and is_repeat_unit(drawn):
        if calculator.needs_geometry:
            raise ValueError("this model needs a geometry, and an endless chain has none: give an oligomer")
        record.update(formula=f"({CalcMolFormula(drawn).replace('*2', '')})n", geometry="endless chain")
        return _Ready(record, None, graph_of(calculator.elements))
    if not keeps_geometry or (atoms is None and can_relax):
        graph = graph_of(calculator.elements)
        record.update(formula=_formula(graph), geometry="relaxed")
        return _Ready(record, None, graph)
    origin = "given"
    if atoms is None:
        assert molecule is not None
        # The conformer search would fail on a metal with a less useful reason.
        check_elements(atomic_numbers(molecule), calculator.elements, "the molecule")
        atoms, origin = lowest_conformer(_canonical(molecule), method.conformers or DEFAULT_CONFORMERS)
        calculator.check(atoms)
    record.update(formula=atoms.get_chemical_formula(), geometry=origin)
    # The levels' model may know more elements, and take larger molecules, than the properties' does.
    with suppress(ValueError):
        return _Ready(record, atoms, graph_of(calculator.property_model.elements))
    return _Ready(record, atoms, None)


def _read(candidate: Candidate, record: Record, keeps_geometry: bool) -> tuple[Chem.Mol | None, Atoms | None]:
    """The candidate's structural formula and its geometry, as far as it has them."""
    if candidate.kind == "unreadable":
        raise ValueError(candidate.text)
    if candidate.kind == "smiles":
        record["smiles"] = candidate.text[: formulas.MAX_SMILES_LENGTH]
        return formulas.parse_smiles(candidate.text), None
    if candidate.kind == "mol":
        molecule = formulas.parse_mol_block(candidate.text)
        has_geometry = keeps_geometry and not is_repeat_unit(molecule)
        return molecule, geometry.given_geometry(molecule) if has_geometry else None
    atoms = geometry.parse_xyz(candidate.text) if candidate.atoms is None else candidate.atoms
    record["formula"] = atoms.get_chemical_formula()
    return None, atoms


def _canonical(molecule: Chem.Mol) -> str:
    return Chem.MolToSmiles(Chem.RemoveHs(molecule))


def _formula(graph: BondGraph) -> str:
    counts = Counter(chemical_symbols[z] for z in graph.numbers.tolist())
    return Formula.from_dict(counts + Counter(H=int(graph.hydrogens.sum()))).format("hill")


def _ruled_out(molecule: Chem.Mol | None, method: Method) -> str:
    if not method.require + method.exclude:
        return ""
    if molecule is None:
        raise ValueError("no bond orders were found for the geometry, so patterns cannot be matched")
    molecule = Chem.RemoveHs(molecule)
    for patterns, wanted, verb in ((method.require, True, "lacks"), (method.exclude, False, "contains")):
        for pattern in patterns:
            if molecule.HasSubstructMatch(Chem.MolFromSmarts(pattern, mergeHs=True)) != wanted:
                return f"{verb} {pattern}"
    return ""
