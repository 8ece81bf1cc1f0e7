"""Stored weights under today's table of elements, and which of them a model has never trained."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ase_orbml.models.coupling.elements import ELEMENTS, TABLE

# The stored weights whose rows run over one element, or over an ordered pair of them.
_ELEMENT_AXES = {
    "embedding": 1,
    "table_atom": 1,
    "radial_element": 1,
    "table_hopping": 2,
    "table_mixing": 2,
    "table_contact": 2,
    "table_d": 2,
    "radial_pair": 2,
}
# The parts that a model may lack: how their weights' names begin, and their flags in `meta`.
_OPTIONAL = {"bonded": "through_bonds", "crossed": "homo_lumo"}
# The weights of radial functions, and how many sets of them a row holds. The d terms end each set.
_RADIAL_SETS = {
    **{f"{part}_{rows}": 1 for part in ("radial", "bonded") for rows in ("shared", "element", "pair")},
    "crossed_shared": 1,
    "crossed_element": 2,
}
# A model without them gives its old results while they stay zero.
_ADDED = (
    "out_charge",
    "contrast_atom",
    "contrast_hopping",
    "contact_atom",
    "contact_mixing",
    "out_d",
    "table_d",
)


def grown(arrays: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """A file's weights in today's `shapes`. It gives the same results for the elements that it had."""
    known = len(arrays["embedding"])
    rows = [row if row < known else ELEMENTS.index(TABLE[z].like or z) for row, z in enumerate(ELEMENTS)]
    weights = {
        name: np.zeros(shape, np.float32) for name, shape in shapes.items() if _flag(name) or name in _ADDED
    }
    weights |= arrays
    for name in _RADIAL_SETS.keys() & arrays:
        sets = arrays[name].reshape(*arrays[name].shape[:-1], _RADIAL_SETS[name], -1)
        padded = np.zeros((*sets.shape[:-1], shapes[name][-1] // _RADIAL_SETS[name]), np.float32)
        padded[..., : sets.shape[-1]] = sets
        weights[name] = padded.reshape(*sets.shape[:-2], -1)
    for name in _ELEMENT_AXES.keys() & arrays:
        axes = _ELEMENT_AXES[name]
        by_element = weights[name].reshape(*[known] * axes, -1)
        weights[name] = by_element[np.ix_(*[rows] * axes)].reshape(shapes[name])
    return weights


def untrained(name: str, shape: tuple[int, ...], meta: Mapping[str, Any]) -> np.ndarray:
    """A mask of the weights that have no part in the results of the model that `meta` describes."""
    if (flag := _flag(name)) and not meta.get(flag):
        return np.ones(shape, bool)
    if name not in _ELEMENT_AXES:
        return np.zeros(shape, bool)
    is_new = ~np.isin(ELEMENTS, meta["elements"])
    rows = is_new if _ELEMENT_AXES[name] == 1 else (is_new[:, None] | is_new).ravel()
    return rows.repeat(np.prod(shape) // len(rows)).reshape(shape)


def _flag(name: str) -> str | None:
    return _OPTIONAL.get(name.partition("_")[0])
