"""The tables of a mobility's report, rounded for print. Each is None where it does not apply."""

from collections.abc import Iterable

import numpy as np
from ase.geometry import cell_to_cellpar

from ase_orbml.tables import Table
from ase_orbml.transport.mobility.result import MobilityResult

_MEAN = "mean mobility (cm²/Vs)"


def by_direction(result: MobilityResult) -> Table | None:
    if result.mobility.is_isotropic:
        return None
    table = result.mobility.table()
    values = _texts(table["mobility (cm²/Vs)"], ".3g")
    if "standard error" in table.columns:
        values = _with_errors(values, _texts(table["standard error"], ".2g"))
    name = "cm²/Vs" + " ± s.e." * ("standard error" in table.columns)
    return Table(table.title, {"direction": table["direction"], name: values, "x y z": table["x y z"]})


def by_conditions(result: MobilityResult) -> Table | None:
    if (scan := result.scan) is None:
        return None
    columns = {"T (K)": _texts(scan["temperature (K)"], "g")}
    if scan["field (V/cm)"].any():
        columns["field (V/cm)"] = _texts(scan["field (V/cm)"], "g")
    names = {"highest": "highest", "a": "a", "b": "b", "c*": "c*", _MEAN: "mean"}
    columns |= {short: _texts(scan[name], ".3g") for name, short in names.items() if name in scan.columns}
    if not scan["valid"].all():
        columns["theory applies"] = ["yes" if own else "no" for own in scan["valid"]]
    return Table(
        "In cm²/Vs, by " + ("temperature and field" if scan["field (V/cm)"].any() else "temperature"), columns
    )


def cell(result: MobilityResult) -> Table:
    h = result.given
    lengths, angles = np.split(cell_to_cellpar(h.cell), 2)
    columns = {f"{axis} (Å)": f"{own:.3f}" for axis, own, periodic in zip("abc", lengths, h.pbc) if periodic}
    columns |= {f"{name} (°)": f"{own:.2f}" for name, own in zip("αβγ", angles)}
    columns["molecules"] = str(h.molecule.max() + 1)
    return Table("The cell", {name: [text] for name, text in columns.items()})


def pairs(result: MobilityResult) -> Table | None:
    if (table := result.pairs) is None:
        return None
    columns: dict[str, Iterable] = {
        name: table[name] for name in ("molecules", "vector (a b c)", "neighbours")
    }
    columns["distance (Å)"] = _texts(table["distance (Å)"], ".2f")
    values = _texts(table["V (meV)"], ".1f")
    if "σ (meV)" in table.columns:
        columns["V ± σ (meV)"] = _with_errors(values, _texts(table["σ (meV)"], ".1f"))
    else:
        columns["V (meV)"] = values
    return Table(table.title, columns)


def reorganization(result: MobilityResult) -> Table | None:
    if not result.reorganization_energies:
        return None
    formulas, inner = zip(*result.reorganization_energies)
    energies = {"inner λ": list(inner)}
    if result.split:
        energies |= {f"its {part} part": [own[part] for own in result.split] for part in ("fast", "slow")}
    energies["outer λ"] = [result.outer_reorganization_energy] * len(inner)
    columns = {name: _texts(1e3 * np.array(own), ".0f") for name, own in energies.items()}
    return Table("Reorganisation energies, in meV", {"molecule": formulas, **columns})


def _texts(values: Iterable[float], style: str) -> list[str]:
    return [format(value, style) for value in values]


def _with_errors(values: Iterable[str], errors: Iterable[str]) -> list[str]:
    return [f"{value} ± {error}" for value, error in zip(values, errors)]
