"""The conjugation network: relax the bond graph, solve a learned Hückel model, and correct its levels."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from ase_orbml.models.conjugation.convergence import LEAST_REPULSION, fading, gain
from ase_orbml.models.conjugation.graph import N_BOND_FEATURES, PERIODS, VALENCE_ELECTRONS, Batch
from ase_orbml.models.conjugation.huckel import N_ORBITAL_MIXES, Orbitals, TextbookParameters, solve
from ase_orbml.models.conjugation.readout import Readout, Result
from ase_orbml.models.conjugation.shape import (
    N_ATOM_SHAPES,
    N_BOND_SHAPES,
    STRETCH,
    STRETCH_UNIT,
    TWIST,
    TWIST_SCALE,
)

_BOND_WIDTH = 32
_MOST_NEIGHBOURS = 6
# Å. The size of an atom's charge cloud, which keeps the Coulomb kernel finite.
_CLOUD = 1.4
# How fast the logarithm of a hopping falls with the bond's relative length.
_HOPPING_DECAY = 2.8
_FIELD_CHANNELS = 4


class Output(NamedTuple):
    """`result`, the (n, width) features of the `atoms`, and the predicted shapes at the minimum."""

    result: Result
    atoms: Tensor
    atom_shapes: Tensor
    bond_shapes: Tensor


class State(NamedTuple):
    """Features: (n, width) of the atoms, and (e, _BOND_WIDTH) of the arms."""

    atoms: Tensor
    bonds: Tensor


class Start(NamedTuple):
    """What no weight enters, so that an ensemble works it out once: the textbook's Hückel model, solved."""

    coulomb: Tensor
    levels: Tensor
    hoppings: Tensor
    orbitals: Orbitals


class ConjugationNetwork(nn.Module):
    """Three stages of message passing along bonds, with an eigenproblem before the first and the last.

    Args:
        n_levels: the levels of theory that get a HOMO and a LUMO.
        width: features on each atom.
        relaxing, tuning, correcting: the layers of the stages that predict the relaxed geometry, the Hückel
            parameters at a geometry, and the corrections to the Hückel levels.
        converging: whether results converge as a chain grows. Files of formats up to 6 lack that.
    """

    def __init__(
        self,
        n_levels: int,
        *,
        width: int = 96,
        relaxing: int = 2,
        tuning: int = 2,
        correcting: int = 3,
        converging: bool = True,
    ) -> None:
        super().__init__()
        self.converging = converging
        self.embedding = Embedding(width)
        self.textbook = TextbookParameters()
        self.first_orbitals = OrbitalInput(width, converging)
        self.relaxing = Stage(width, relaxing)
        self.geometry = Geometry(width)
        self.tuning = Stage(width, tuning)
        self.field = Field(width)
        self.huckel = HuckelParameters(width)
        self.final_orbitals = OrbitalInput(width, converging)
        self.correcting = Stage(width, correcting)
        self.readout = Readout(width, n_levels, converging)

    def start(self, batch: Batch) -> Start:
        levels, hoppings = self.textbook(batch)
        coulomb = torch.rsqrt(batch.distances.square() + _CLOUD**2)
        if self.converging:
            coulomb = coulomb * fading(batch.distances)
        return Start(coulomb, levels, hoppings, solve(batch, levels, hoppings, self.converging))

    def forward(self, batch: Batch, start: Start | None = None) -> Output:
        coulomb, levels, hoppings, _ = start = start or self.start(batch)
        state = self._relaxing_state(batch, start)
        state, relaxed, bond_shapes = self.geometry(batch, state)
        state = self.tuning(batch, state)
        state, potential = self.field(batch, state, coulomb)
        levels, hoppings = self.huckel(batch, state, levels + potential, hoppings, bond_shapes)
        orbitals = solve(batch, levels, hoppings, self.converging)
        state, repulsions = self.final_orbitals(batch, state, orbitals, coulomb)
        atoms = layer_normed(self.correcting(batch, state).atoms)
        return Output(self.readout(batch, atoms, orbitals, repulsions), atoms, *relaxed)

    def relaxed_bonds(self, batch: Batch) -> Tensor:
        """`Output.bond_shapes` alone."""
        return self.geometry.relaxed_bond(batch, self._relaxing_state(batch, self.start(batch)))

    def _relaxing_state(self, batch: Batch, start: Start) -> State:
        state, _ = self.first_orbitals(batch, self.embedding(batch), start.orbitals, start.coulomb)
        return self.relaxing(batch, state)


class Embedding(nn.Module):
    """An element is its group plus its period plus a remainder, so a rare one borrows from its neighbours."""

    groups: Tensor
    periods: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("groups", torch.tensor(VALENCE_ELECTRONS, dtype=torch.int64), persistent=False)
        self.register_buffer("periods", torch.tensor(PERIODS, dtype=torch.int64), persistent=False)
        # Elements, groups, periods, hydrogens, heavy neighbours, π electrons.
        self.sizes = (len(PERIODS), 9, 8, _MOST_NEIGHBOURS + 1, _MOST_NEIGHBOURS + 1, 3)
        self.table = nn.Parameter(0.4 * torch.randn(sum(self.sizes), width))
        self.gga = nn.Parameter(torch.zeros(width))
        self.bond = nn.Linear(N_BOND_FEATURES, _BOND_WIDTH)
        self.rings = nn.Linear(N_BOND_FEATURES, width, bias=False)

    def forward(self, batch: Batch) -> State:
        kinds = (
            batch.numbers,
            self.groups[batch.numbers],
            self.periods[batch.numbers],
            batch.hydrogens.clamp_max(_MOST_NEIGHBOURS),
            batch.degrees.clamp_max(_MOST_NEIGHBOURS),
            batch.pi_electrons,
        )
        atoms = self.rings(_sum_arms(batch, batch.bond_features) / 2)
        for kind, table in zip(kinds, self.table.split(self.sizes)):
            atoms = atoms + table.index_select(0, kind)
        gga = (batch.gga * ~batch.given)[batch.molecule, None]
        return State(atoms + gga * self.gga, self.bond(batch.bond_features))


class Stage(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Interaction(width) for _ in range(layers))

    def forward(self, batch: Batch, state: State) -> State:
        for layer in self.layers:
            state = layer(batch, state)
        return state


class Interaction(nn.Module):
    """Each atom hears its neighbours, through a gate that the bond and both atoms set."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.ends = nn.Linear(width, width + 2 * _BOND_WIDTH)
        self.gate = nn.Linear(_BOND_WIDTH, width)
        self.expand = nn.Linear(2 * width, 2 * width)
        self.contract = nn.Linear(width, width)

    def forward(self, batch: Batch, state: State) -> State:
        normed = layer_normed(state.atoms)
        sent, near, far = self.ends(normed).split([normed.shape[1], _BOND_WIDTH, _BOND_WIDTH], dim=1)
        bonds = silu(state.bonds + near.index_select(0, batch.own) + far.index_select(0, batch.other))
        heard = _sum_arms(batch, self.gate(bonds) * sent.index_select(0, batch.other))
        heard = heard * torch.rsqrt(1 + 0.25 * heard.square().mean(1, keepdim=True))
        gate, value = self.expand(torch.cat([normed, heard], dim=1)).chunk(2, dim=1)
        return State(state.atoms + self.contract(silu(gate) * value), state.bonds + 0.3 * bonds)


class OrbitalInput(nn.Module):
    """Tells atoms and bonds of the orbitals. Also returns (m, 3) Coulomb integrals of the HOMO and LUMO."""

    def __init__(self, width: int, converging: bool) -> None:
        super().__init__()
        self.converging = converging
        self.atom = nn.Linear(4 * N_ORBITAL_MIXES + 7, width, bias=False)
        self.bond = nn.Linear(2 * N_ORBITAL_MIXES + 1, _BOND_WIDTH, bias=False)

    def forward(
        self, batch: Batch, state: State, orbitals: Orbitals, coulomb: Tensor
    ) -> tuple[State, Tensor]:
        frontier = orbitals.densities[:, :2]
        potentials = _potential(batch, coulomb, torch.cat([frontier, orbitals.charges[:, None]], dim=1))
        products = torch.cat([frontier * potentials[:, :2], frontier[:, :1] * potentials[:, 1:2]], dim=1)
        repulsions = products.new_zeros(len(batch.sizes), 3).index_add(0, batch.molecule, products)
        if self.converging:
            homo, lumo = gain(repulsions[:, :2].clamp_min(1e-4), LEAST_REPULSION).unbind(1)
            repulsions = repulsions * torch.stack([homo, lumo, (homo * lumo).sqrt()], dim=1)
            potentials = potentials * torch.stack([homo, lumo, torch.ones_like(homo)], dim=1)[batch.molecule]
        gains = orbitals.gains[batch.molecule]
        densities = gains * orbitals.densities + 1e-3
        # The factors bring each input's spread near one.
        shares = 12 * gains[batch.own] * orbitals.bond_shares
        atoms = [
            4 * densities.sqrt(),
            densities.log() / 2 + 2,
            _sum_arms(batch, shares),
            (orbitals.edges[batch.molecule] + 3.5) / 2,
            5 * orbitals.charges[:, None],
            10 * potentials,
            10 * repulsions[batch.molecule] - 2.5,
        ]
        bonds = [shares, (shares.square() + 0.01).sqrt(), 6 * orbitals.bond_orders[:, None] - 3]
        updated = State(
            state.atoms + self.atom(torch.cat(atoms, 1)), state.bonds + self.bond(torch.cat(bonds, 1))
        )
        return updated, repulsions


class BondHead(nn.Module):
    """`outputs` numbers for each arm, which start at zero."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.ends = nn.Linear(width, 4 * _BOND_WIDTH)
        self.bond = nn.Linear(_BOND_WIDTH, 2 * _BOND_WIDTH, bias=False)
        self.out = zeroed(nn.Linear(2 * _BOND_WIDTH, outputs))

    def forward(self, batch: Batch, state: State) -> Tensor:
        near, far = self.ends(layer_normed(state.atoms)).chunk(2, dim=1)
        hidden = self.bond(state.bonds) + near.index_select(0, batch.own) + far.index_select(0, batch.other)
        return self.out(silu(hidden))


class Geometry(nn.Module):
    """Predicts the relaxed shapes, and tells atoms and bonds of them, or of the given ones.

    Returns the state, the relaxed shapes of atoms and arms, and the arms' shapes that were used.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.relaxed_atom = zeroed(nn.Linear(width, N_ATOM_SHAPES))
        self.relaxed_bond = BondHead(width, N_BOND_SHAPES)
        self.atom = nn.Linear(2 * (N_ATOM_SHAPES + N_BOND_SHAPES), width, bias=False)
        self.bond = nn.Linear(4 * N_BOND_SHAPES, _BOND_WIDTH, bias=False)

    def forward(self, batch: Batch, state: State) -> tuple[State, tuple[Tensor, Tensor], Tensor]:
        relaxed_atoms = self.relaxed_atom(layer_normed(state.atoms))
        relaxed_bonds = self.relaxed_bond(batch, state)
        given = batch.given[batch.molecule, None]
        atom_shapes = torch.where(given, batch.atom_shapes, relaxed_atoms)
        bond_shapes = torch.where(given[batch.own], batch.bond_shapes, relaxed_bonds)
        # A vibration is small beside the differences between kinds of atoms, so it is also given alone.
        atoms = torch.cat([atom_shapes / 2, given * (atom_shapes - relaxed_atoms.detach())], dim=1)
        strain = given[batch.own] * (bond_shapes - relaxed_bonds.detach())
        bonds = torch.cat([bond_shapes / 2, strain], dim=1)
        updated = State(
            state.atoms + self.atom(torch.cat([atoms, _sum_arms(batch, bonds) / 2], dim=1)),
            state.bonds + self.bond(torch.cat([bonds, _mirrored(bonds)], dim=1)),
        )
        return updated, (relaxed_atoms, relaxed_bonds), bond_shapes


class Field(nn.Module):
    """Learned charges, and their potential: the long reach of polar groups.

    Charge only moves along bonds, so that a molecule stays neutral. A kernel of shorter range stands for the
    atoms' own multipoles. Returns the state, and the (n,) shift of the atoms' levels.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.flow = BondHead(width, _FIELD_CHANNELS)
        self.multipoles = zeroed(nn.Linear(width, _FIELD_CHANNELS))
        self.atom = nn.Linear(2 * _FIELD_CHANNELS, width, bias=False)

    def forward(self, batch: Batch, state: State, coulomb: Tensor) -> tuple[State, Tensor]:
        flow = self.flow(batch, state)
        far = _potential(batch, coulomb, _sum_arms(batch, flow - _mirrored(flow)))
        near = _potential(batch, coulomb**3, self.multipoles(layer_normed(state.atoms)))
        atoms = state.atoms + self.atom(2 * torch.cat([far, near], dim=1))
        return State(atoms, state.bonds), far[:, 0] + near[:, 0]


class HuckelParameters(nn.Module):
    """The textbook's levels and hoppings, adapted to each atom's surroundings and to the geometry."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.level = zeroed(nn.Linear(width, 1))
        self.hopping = BondHead(width, 2)

    def forward(
        self, batch: Batch, state: State, levels: Tensor, hoppings: Tensor, shapes: Tensor
    ) -> tuple[Tensor, Tensor]:
        learned = torch.cat([self.hopping(batch, state), shapes[:, [STRETCH, TWIST]]], dim=1)
        gain, rigidity, stretch, twist = ((learned + _mirrored(learned)) / 2).unbind(1)
        size = torch.exp(torch.tanh(gain / 2) - _HOPPING_DECAY * STRETCH_UNIT * stretch.clamp(-10, 10))
        # The overlap of two p orbitals follows the cosine of their twist. σ orbitals keep it from vanishing.
        overlap = (1 - torch.sigmoid(rigidity + 3) * (twist / TWIST_SCALE).clamp(0, 1) + 1e-3).sqrt()
        return levels + self.level(layer_normed(state.atoms))[:, 0] / 2, hoppings * size * overlap


def layer_normed(atoms: Tensor) -> Tensor:
    return layer_norm(atoms, atoms.shape[1:])


def zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _mirrored(arms: Tensor) -> Tensor:
    """The values of the same bonds, seen from their other ends."""
    return arms.roll(len(arms) // 2, 0)


def _sum_arms(batch: Batch, arms: Tensor) -> Tensor:
    return arms.new_zeros(len(batch.numbers), arms.shape[1]).index_add(0, batch.own, arms)


def _potential(batch: Batch, kernel: Tensor, charges: Tensor) -> Tensor:
    """(n, c) of the (n, c) charges of the atom's own molecule."""
    m, width, _ = kernel.shape
    dense = charges.new_zeros(m * width, charges.shape[1]).index_copy(0, batch.place, charges)
    return (kernel @ dense.view(m, width, -1)).flatten(0, 1).index_select(0, batch.place)
