"""Drives `reference.py` over one trajectory, in double precision and with gradients by autograd.

It is the definition that the compiled engines are tested against, and is written to be read, not to be fast.
"""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ase_orbml.arrays import to_host
from ase_orbml.kernels import reference
from ase_orbml.kernels.engine import HostEngine, Signatures
from ase_orbml.kernels.faults import raise_fault
from ase_orbml.kernels.system import (
    ANCHOR_SHARE,
    CLASH,
    DEGENERATE,
    JOINED,
    LAB_DIRECTION,
    SAME_EDGE,
    STRETCH_LIMITS,
    ArrayOrTensor,
    Box,
    Lattice,
    Part,
    Sparse,
    System,
    Template,
    Weights,
)


class _Molecule(NamedTuple):
    """One molecule's k signed orbitals.

    whole: (n, 3) atoms. matrix: (k, k) its Hamiltonian between the orbitals, without `Template.shift`.
    amplitudes: (n, 7, k). signature: (k, 4n).
    """

    template: Template
    whole: Tensor
    center: np.ndarray
    matrix: Tensor
    amplitudes: Tensor
    signature: np.ndarray


class _Frame(NamedTuple):
    positions: Tensor
    box: Box
    molecules: list[_Molecule]


class _Build(NamedTuple):
    positions: np.ndarray
    box: Box
    signatures: Signatures
    pairs: np.ndarray
    shifts: np.ndarray
    energies: np.ndarray
    couplings: np.ndarray


class ReferenceEngine(HostEngine):
    """An `Engine` in plain PyTorch. Its time grows with the square of the number of sites."""

    def __init__(self, system: System, box: Box) -> None:
        super().__init__(system, box)
        self._last: _Build | None = None

    def build(self, positions: ArrayOrTensor, box: Box) -> Callable[[], Sparse]:
        frame = self._solve(positions, box, self.signatures)
        rows = []
        values = []
        for i, j in combinations_with_replacement(range(len(self.system.molecule)), 2):
            for shift in self._shifts_in_reach(frame, i, j):
                value, weight = self._coupling(frame, i, j, shift)
                if weight > 0:
                    rows.append((i, j, *shift))
                    values.append(float(value * weight))
        pairs, shifts = np.hsplit(np.array(rows, np.int64).reshape(-1, 5), [2])
        signatures = self._signatures_of(frame)
        self._accept(box, signatures)
        energies = np.concatenate([_site_energies(molecule) for molecule in frame.molecules])
        kept = pairs.copy(), shifts.copy(), energies.copy(), np.array(values)
        self._last = _Build(frame.positions.numpy(force=True), box, signatures, *kept)

        centers = self._centers(frame)
        cell = to_host(box.cell).copy()
        result = Sparse(
            site_energies=energies,
            centers=centers,
            molecule=self.system.molecule.copy(),
            pairs=pairs,
            shifts=shifts,
            vectors=centers[pairs[:, 1]] + shifts @ cell - centers[pairs[:, 0]],
            couplings=np.array(values),
            cell=cell,
        )
        return lambda: result

    def couplings(
        self,
        positions: ArrayOrTensor,
        box: Box,
        pairs: ArrayOrTensor,
        wait: bool = True,
        shifts: ArrayOrTensor | None = None,
    ) -> np.ndarray:
        frame = self._solve(positions, box, self.signatures)
        centers = self._centers(frame)
        values = np.zeros(len(pairs))
        for row, (i, j) in enumerate(pairs.tolist()):
            images, distances = _images(centers[j] - centers[i], box.lattice, np.ones(3))
            shift = images[distances.argmin()] if shifts is None else to_host(shifts)[row]
            if self.system.molecule[i] != self.system.molecule[j] or shift.any():
                value, weight = self._coupling(frame, i, j, tuple(shift))
                values[row] = float(value * weight)
        self._accept(box, self._signatures_of(frame))
        return values

    def orbitals(self, positions: ArrayOrTensor, box: Box) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each molecule's (k,) orbital energies and (n, 7, k) amplitudes. The tracked signs stay."""
        molecules = self._solve(positions, box, self.signatures).molecules
        return [(own.template.direction * _site_energies(own), to_host(own.amplitudes)) for own in molecules]

    def geometry(self) -> tuple[np.ndarray, list[np.ndarray]]:
        assert self._last is not None
        frame = self._solve(self._last.positions, self._last.box, self._last.signatures)
        local = [to_host(molecule.whole) - molecule.center for molecule in frame.molecules]
        return self._centers(frame), self._by_part(local)

    def pairs(self) -> np.ndarray:
        assert self._last is not None
        return self._last.pairs

    def solution(self) -> tuple[np.ndarray, np.ndarray, Signatures]:
        assert self._last is not None
        return self._last.energies, self._last.couplings, self._last.signatures

    @torch.enable_grad()
    def gradient(self, weights: Weights, diabatic: bool) -> np.ndarray:
        assert self._last is not None
        positions, box, signatures, pairs, shifts, _, _ = self._last
        frame = self._solve(positions, box, signatures, diabatic=diabatic, differentiable=True)
        terms = []
        for (i, j), shift, on_pair in zip(pairs, shifts, weights.pairs.tolist()):
            value, weight = self._coupling(frame, i, j, tuple(shift))
            terms.append(on_pair * value * weight)
        for part, on_copies in zip(self.system.parts, weights.levels):
            for molecule, on_matrix in zip(part.group.molecules, on_copies):
                weighted = _double(on_matrix) * frame.molecules[molecule].matrix
                terms.append(weighted.sum() if diabatic else weighted.trace())
        for part, on_copies in zip(self.system.parts, weights.atoms or ()):
            for molecule, on_atoms in zip(part.group.molecules, on_copies):
                terms.append((_double(on_atoms) * frame.molecules[molecule].whole).sum())
        return torch.autograd.grad(terms, frame.positions)[0].numpy()

    def _solve(
        self,
        positions: ArrayOrTensor,
        box: Box,
        previous: Signatures | None,
        *,
        diabatic: bool = False,
        differentiable: bool = False,
    ) -> _Frame:
        x = _double(positions).requires_grad_(differentiable)
        found = {}
        for k, part in enumerate(self.system.parts):
            for copy, molecule in enumerate(part.group.molecules):
                whole = _make_whole(part, copy, x, box.lattice)
                if whole is None:
                    raise_fault(self.system, x, box.cell)
                before = None if previous is None else previous[k][copy]
                found[molecule] = _solve_molecule(part, whole, before, diabatic)
        return _Frame(x, box, [found[molecule] for molecule in sorted(found)])

    def _by_part(self, by_molecule: list[np.ndarray]) -> list[np.ndarray]:
        return [np.array([by_molecule[m] for m in part.group.molecules]) for part in self.system.parts]

    def _signatures_of(self, frame: _Frame) -> Signatures:
        return self._by_part([molecule.signature for molecule in frame.molecules])

    def _centers(self, frame: _Frame) -> np.ndarray:
        return np.array([molecule.center for molecule in frame.molecules])[self.system.molecule]

    def _shifts_in_reach(self, frame: _Frame, i: int, j: int) -> list[tuple[int, ...]]:
        """The images of site j >= i that may touch site i, in lexical order. Each pair stands once."""
        a, b = (frame.molecules[self.system.molecule[site]] for site in (i, j))
        reach = self.system.cutoff + _radius(a) + _radius(b)
        spans = np.ceil(reach * np.linalg.norm(frame.box.lattice.dual, axis=0))
        shifts, distances = _images(b.center - a.center, frame.box.lattice, spans)
        near = sorted(map(tuple, shifts[distances < reach].tolist()))
        if i == j:
            return [shift for shift in near if shift > (0, 0, 0)]
        return [shift for shift in near if a is not b or any(shift)]

    def _coupling(self, frame: _Frame, i: int, j: int, shift: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Site i with an image of site j: the two-centre sum, and the weight that the cutoff gives it."""
        first, second = self.system.molecule[[i, j]]
        a, b = frame.molecules[first], frame.molecules[second]
        cell = to_host(frame.box.cell)
        arms = b.whole + _double(np.array(shift) @ cell) - a.whole[:, None]
        clearance = _clearance(a.template, b.template, arms)
        is_cut_bond = clearance < JOINED and second in self.system.bonded[first]
        if clearance < 1 and not is_cut_bond:
            raise_fault(self.system, frame.positions, cell, np.array([i, j]))
        table = self.system.bonded_table if is_cut_bond else self.system.table
        if table is None:
            return 0 * arms.sum(), 0 * arms.sum()
        block = reference.couplings(
            _double(table),
            torch.tensor(a.template.elements)[None],
            torch.tensor(b.template.elements)[None],
            arms[None],
            a.amplitudes[None],
            b.amplitudes[None],
        )[0]
        row, column = np.array([i, j]) - np.searchsorted(self.system.molecule, [first, second])
        weight = reference.contact_weight(arms[None], self.system.cutoff)[0]
        return block[row, column], weight


def survey(template: Template, copies: np.ndarray, windows: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """For (copies, n, 3) molecules, the frontier eigenvalue and (copies, windows) the levels that near it.

    Equivalent edges get equal lengths first. That removes the splitting which vibrations cause, and keeps the
    molecule's own.
    """
    layout, parameters = _unpack(template)
    classes = template.edge_classes
    spectra = []
    for whole in copies:
        positions = _double(whole)[None]
        unit, lengths = reference.edge_geometry(layout, positions)
        inverse = 1 / to_host(lengths)
        mean = (np.bincount(classes, inverse) / np.bincount(classes))[classes]
        evened = _double(1 / np.where(abs(inverse - mean) < SAME_EDGE * mean, mean, inverse))
        spectra.append(
            torch.linalg.eigvalsh(reference.hamiltonians(layout, parameters, positions, unit, evened))[0]
        )
    own_side = to_host(torch.stack(spectra))[:, template.frontier :: template.direction]
    depths = abs(own_side - own_side[:, :1])
    return own_side[:, 0], (depths[:, :, None] < np.array(windows)).sum(1)


def _double(array: ArrayOrTensor) -> Tensor:
    return torch.tensor(to_host(array), dtype=torch.float64)


def _make_whole(part: Part, copy: int, positions: Tensor, lattice: Lattice) -> Tensor | None:
    """One molecule's (n, 3) atoms, each placed next to its parent. None if its bonds have changed."""
    template = part.template
    atoms = positions[part.group.atoms[copy]]
    placed = [atoms[0]]
    for atom in range(1, len(atoms)):
        parent = template.parents[atom]
        arm = atoms[atom] - atoms[parent]
        arm = arm - _double(np.rint(to_host(arm) @ lattice.dual) * lattice.periodic @ lattice.basis)
        if length := part.group.fixed_lengths[copy, atom]:
            stretch = length / arm.norm()
            if not STRETCH_LIMITS[0] < stretch < STRETCH_LIMITS[1]:
                return None
            arm = stretch * arm
        placed.append(placed[parent] + arm)
    whole = torch.stack(placed)
    ends = to_host(whole)[template.watched]
    squared = np.square(ends[:, 1] - ends[:, 0]).sum(1)
    return whole if ((template.limits[:, 0] < squared) & (squared < template.limits[:, 1])).all() else None


def _solve_molecule(part: Part, whole: Tensor, previous: np.ndarray | None, diabatic: bool) -> _Molecule:
    template = part.template
    layout, parameters = _unpack(template)
    unit, lengths = reference.edge_geometry(layout, whole[None])
    matrix = reference.hamiltonians(layout, parameters, whole[None], unit, lengths)
    _, vectors = reference.eigenstates(matrix, torch.tensor(part.levels)[None], DEGENERATE)
    frozen = vectors.detach()
    if diabatic:
        vectors = vectors - frozen @ (frozen.mT @ (vectors - frozen))
    coefficients = reference.atom_coefficients(layout, vectors)

    signature = _signature(template, to_host(whole), to_host(coefficients[0]))
    agreement = _anchor_values(template, signature) if previous is None else (signature * previous).sum(1)
    signs = np.where(agreement < 0, -1.0, 1.0)
    signed = frozen * _double(signs)
    amplitudes = reference.amplitudes(layout, parameters.gains, parameters.mixing, unit, coefficients)
    return _Molecule(
        template=template,
        whole=whole,
        center=template.masses @ to_host(whole),
        matrix=(signed.mT @ matrix @ signed)[0],
        amplitudes=amplitudes[0] * _double(signs),
        signature=(signs[:, None] * signature).astype(np.float32),
    )


def _unpack(template: Template) -> tuple[reference.Layout, reference.Parameters]:
    """A template as a batch of one molecule."""
    n_atoms = len(template.elements)
    layout = reference.Layout(
        edges=torch.tensor(template.edges),
        n_bonds=len(template.mixing),
        lengths=_double(template.lengths),
        slots=torch.tensor(reference.basis_slots(n_atoms, template.n_heavy, template.n_basis))[None],
        size=template.n_basis,
    )
    parameters = reference.Parameters(
        onsite=_double(template.onsite)[None],
        charges=_double(template.charges)[None],
        hopping=_double(template.hopping),
        gains=_double(template.gains)[None],
        mixing=_double(template.mixing),
        shifts=_double(np.array([template.shift])),
    )
    return layout, parameters


def _signature(template: Template, whole: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """(n, 4, k) to (k, 4n). Per atom: s, then p along its frame's first bond, across it, and normal."""
    centre, first, second = whole[template.frames.T]
    along = _unit(first - centre)
    normal = _unit(np.cross(along, np.where(template.frames[:, 2:] < 0, LAB_DIRECTION, second - centre)))
    axes = np.stack([along, np.cross(normal, along), normal], 1)
    turned = np.concatenate([coefficients[:, :1], axes @ coefficients[:, 1:]], 1)
    return turned.reshape(4 * len(whole), -1).T


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.square(vectors).sum(1, keepdims=True) + 1e-12)


def _anchor_values(template: Template, signature: np.ndarray) -> np.ndarray:
    """(k,) each orbital's component on the first anchor that is large enough."""
    candidates = signature[:, template.anchors]
    large = abs(candidates) > ANCHOR_SHARE * abs(candidates).max(1, keepdims=True)
    return candidates[np.arange(len(candidates)), large.argmax(1)]


def _site_energies(molecule: _Molecule) -> np.ndarray:
    return molecule.template.direction * (to_host(molecule.matrix).diagonal() + molecule.template.shift)


def _radius(molecule: _Molecule) -> float:
    return np.linalg.norm(to_host(molecule.whole) - molecule.center, axis=1).max()


def _images(arm: np.ndarray, lattice: Lattice, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cell shifts within `spans` steps of the rounded image of `arm`, and those images' distances."""
    around = product(*(range(-span, span + 1) for span in (spans * lattice.periodic).astype(np.int64)))
    steps = np.array(list(around)) - np.rint(arm @ lattice.dual) * lattice.periodic
    return steps.astype(np.int64) @ lattice.to_cell, np.linalg.norm(arm + steps @ lattice.basis, axis=1)


def _clearance(a: Template, b: Template, arms: Tensor) -> float:
    """The closest contact of two molecules, in units of the distance at which its atoms clash."""
    hydrogens_a, hydrogens_b = ((np.arange(len(t.elements)) >= t.n_heavy).astype(np.int64) for t in (a, b))
    limits = np.array(CLASH)[hydrogens_a[:, None] + hydrogens_b]
    return (np.linalg.norm(to_host(arms), axis=2) / limits).min()
