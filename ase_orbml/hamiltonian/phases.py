"""Tracked orbitals as users see them: one row a site, in axes that turn with the molecule."""

from typing import TYPE_CHECKING

import numpy as np

from ase_orbml.kernels.system import LAB_DIRECTION, System, Template

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


def _shape(system: System) -> tuple[int, int]:
    return len(system.molecule), 4 * max(part.group.atoms.shape[1] for part in system.parts)


def join_signatures(system: System, by_part: list[np.ndarray]) -> np.ndarray:
    rows = np.zeros(_shape(system), np.float32)
    for sites, signatures in zip(system.sites, by_part):
        rows[sites, : signatures.shape[2]] = signatures
    return rows


def split_signatures(system: System, rows: np.ndarray) -> list[np.ndarray]:
    rows = np.asarray(rows, np.float32)
    if rows.shape != _shape(system) or not np.isfinite(rows).all():
        raise ValueError(
            f"these signatures are not this builder's: it needs finite ones of the shape {_shape(system)}"
        )
    return [
        rows[sites, : 4 * part.group.atoms.shape[1]].copy() for sites, part in zip(system.sites, system.parts)
    ]


def atom_weights(by_part: list[np.ndarray]) -> list[np.ndarray]:
    squares = [np.square(signatures, dtype=float).mean(1) for signatures in by_part]
    weights = [own.reshape(len(own), -1, 4).sum(2) for own in squares]
    return [own / own.sum(1, keepdims=True) for own in weights]


def basis_change(system: System, now: list[np.ndarray], before: list[np.ndarray] | None) -> "csr_matrix":
    """The rotation nearest to the overlaps of each molecule's present and earlier orbitals."""
    from scipy.sparse import csr_matrix

    entries = []
    for k, sites in enumerate(system.sites):
        turn = np.eye(sites.shape[1])
        if before is not None and sites.shape[1] > 1:
            left, _, right = np.linalg.svd(now[k].astype(float) @ before[k].transpose(0, 2, 1))
            turn = left @ right
        entries.append(
            [array.ravel() for array in np.broadcast_arrays(turn, sites[:, :, None], sites[:, None])]
        )
    values, rows, columns = map(np.concatenate, zip(*entries))
    return csr_matrix((values, (rows, columns)), shape=(len(system.molecule),) * 2)


def turning_gradient(
    template: Template, positions: np.ndarray, signatures: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The derivative of the sum of `weights` times `basis_change`, through the turning of the atoms' axes.

    positions and the result: (copies, n, 3). signatures: (copies, k, 4n). weights: (copies, k, k).
    """
    frames = template.frames[: template.n_heavy]
    p = signatures.reshape(*signatures.shape[:2], -1, 4)[:, :, : template.n_heavy, 1:].astype(float)
    # About each atom's own axes.
    roll, pitch, yaw = (
        np.cross(np.einsum("cmn,cnax->cmax", weights, p), p).sum(1).transpose(2, 0, 1)[..., None]
    )

    centre, first, second = (positions[:, atoms] for atoms in frames.T)
    has_plane = frames[:, 2:] >= 0
    length = np.linalg.norm(first - centre, axis=2, keepdims=True)
    along = (first - centre) / length
    other = np.where(has_plane, second - centre, LAB_DIRECTION)
    normal = np.cross(along, other)
    height = np.sqrt(np.square(normal).sum(2, keepdims=True) + 1e-12)
    normal /= height
    on_second = roll / height * normal
    on_first = yaw * np.cross(normal, along) - pitch * normal - (along * other).sum(2)[..., None] * on_second
    on_first /= length
    on_second *= has_plane

    gradient = np.zeros(positions.shape)
    for atoms, pull in zip(frames.T, (-on_first - on_second, on_first, on_second)):
        np.add.at(gradient.swapaxes(0, 1), atoms, pull.swapaxes(0, 1))
    return gradient
