"""A trajectory's last state as a cube file."""

from copy import copy

import numpy as np

from ase_orbml.hamiltonian.export.cube import write_cube
from ase_orbml.output import PathLike
from ase_orbml.structure.molecules import frame_bonds
from ase_orbml.structure.periodic import connect, minimum_image, reduced_lattice
from ase_orbml.transport.polaron.plan import Plan

# The share of the charge that is drawn, and the grid's spacing in Å.
_DRAWN, _SPACING = 0.99, 0.3


def write_last_state(path: PathLike, plan: Plan, records: dict[str, np.ndarray], overwrite: bool) -> None:
    """The molecules are gathered around the charge, which the cell's faces would otherwise cut."""
    state, positions = records["last_state"], records["last_positions"]
    supercell = plan.supercell
    builder = copy(plan.builder)
    builder.restore(records["last_signatures"])
    peak = builder.build(positions).centers[abs(state).argmax()]
    roots = connect(supercell.positions, frame_bonds(supercell))[0]
    arms = positions[roots] - peak
    builder.build(
        positions - arms + minimum_image(arms, reduced_lattice(supercell.cell.array, supercell.pbc))
    )
    order = np.argsort(-abs(state))
    drawn = state.copy()
    drawn[order[np.searchsorted(np.square(state[order]).cumsum(), _DRAWN) + 1 :]] = 0
    write_cube(path, builder, drawn, spacing=_SPACING, overwrite=overwrite)
