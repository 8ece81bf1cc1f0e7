"""The joint network: the conjugation network at a given geometry, with what acts through space."""

from typing import Any

import torch
from torch import Tensor, nn

from ase_orbml.models.conjugation.graph import Batch
from ase_orbml.models.conjugation.huckel import N_ORBITAL_MIXES, Orbitals, solve
from ase_orbml.models.conjugation.network import (
    ConjugationNetwork,
    Output,
    Start,
    State,
    layer_normed,
    zeroed,
)
from ase_orbml.models.joint.contacts import N_MULTIPOLES, Contacts, padded

_CONTACT_WIDTH = 32
_MULTIPOLE_CHANNELS = 8
# These bring the elements of the frontier orbitals' and of the whole density matrix near one.
_ELEMENT_SCALES = (*[12.0] * N_ORBITAL_MIXES, 3.0)


class JointNetwork(ConjugationNetwork):
    """Its own terms start at zero, so that a trained conjugation network is its starting point.

    Args:
        n_levels, options: those of `ConjugationNetwork`.
        viewed_width, viewed_edges: the orbital network's features on each atom and each contact.
    """

    def __init__(self, n_levels: int, *, viewed_width: int, viewed_edges: int, **options: Any) -> None:
        super().__init__(n_levels, **options)
        width = self.embedding.table.shape[1]
        self.early_view = zeroed(nn.Linear(viewed_width, width))
        self.late_view = zeroed(nn.Linear(viewed_width, width))
        self.filters = nn.Linear(viewed_edges, 3 * _CONTACT_WIDTH, bias=False)
        self.early_contacts = ContactMessages(width)
        self.late_contacts = ContactMessages(width)
        self.multipoles = Multipoles(width)
        self.through_space = ThroughSpace(width, self.converging)

    def at_geometry(self, batch: Batch, contacts: Contacts, start: Start | None = None) -> Output:
        coulomb, levels, hoppings, _ = start = start or self.start(batch)
        # The relaxed shapes are only the zero of the strains here, so their stage stays as it is.
        with torch.no_grad():
            state = self._relaxing_state(batch, start)
        state, relaxed, bond_shapes = self.geometry(batch, state)
        early, middle, late = self.filters(contacts.edges).chunk(3, dim=1)
        atoms = state.atoms + self.early_view(contacts.atoms)
        state = self.tuning(batch, State(self.early_contacts(contacts, atoms, early), state.bonds))
        state, of_charges = self.field(batch, state, coulomb)
        state, of_multipoles = self.multipoles(batch, state, contacts.kernels)
        levels, hoppings = self.huckel(
            batch, state, levels + of_charges + of_multipoles, hoppings, bond_shapes
        )
        orbitals, overlaps = self.through_space(batch, contacts, state.atoms, middle, levels, hoppings)
        atoms = self.late_contacts(contacts, state.atoms, late, overlaps) + self.late_view(contacts.atoms)
        state, repulsions = self.final_orbitals(batch, State(atoms, state.bonds), orbitals, coulomb)
        atoms = layer_normed(self.correcting(batch, state).atoms)
        return Output(self.readout(batch, atoms, orbitals, repulsions), atoms, *relaxed)


class ContactMessages(nn.Module):
    """Each atom hears those that it touches, bonded or not."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.send = nn.Linear(width, _CONTACT_WIDTH)
        self.receive = zeroed(nn.Linear(_CONTACT_WIDTH, width))

    def forward(
        self, contacts: Contacts, atoms: Tensor, filters: Tensor, added: Tensor | float = 0
    ) -> Tensor:
        messages = filters * (self.send(layer_normed(atoms)).index_select(0, contacts.sender) + added)
        heard = messages.new_zeros(len(atoms), _CONTACT_WIDTH).index_add(0, contacts.receiver, messages)
        return atoms + self.receive(heard)


class Multipoles(nn.Module):
    """Learned dipoles and quadrupoles. Returns the state, and the (n,) shift of the atoms' levels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.shifting = zeroed(nn.Linear(width, N_MULTIPOLES))
        self.telling = nn.Linear(width, N_MULTIPOLES * _MULTIPOLE_CHANNELS)
        self.atom = zeroed(nn.Linear(N_MULTIPOLES * (_MULTIPOLE_CHANNELS + 1), width))

    def forward(self, batch: Batch, state: State, kernels: Tensor) -> tuple[State, Tensor]:
        normed = layer_normed(state.atoms)
        sources = [
            0.2 * self.shifting(normed)[..., None],
            self.telling(normed).unflatten(1, (N_MULTIPOLES, -1)),
        ]
        dense = kernels @ padded(batch, torch.cat(sources, dim=2)).transpose(1, 2)
        potentials = dense.transpose(1, 2).flatten(0, 1).index_select(0, batch.place)
        return State(state.atoms + self.atom(potentials.flatten(1)), state.bonds), potentials[..., 0].sum(1)


class ThroughSpace(nn.Module):
    """Solves the Hückel model with a hopping across each contact too.

    Also returns (c, _CONTACT_WIDTH) features of how the orbitals overlap there.
    """

    def __init__(self, width: int, converging: bool) -> None:
        super().__init__()
        self.converging = converging
        self.ends = nn.Linear(width, 2 * _CONTACT_WIDTH)
        self.hopping = nn.Parameter(torch.zeros(_CONTACT_WIDTH))
        self.overlaps = nn.Linear(len(_ELEMENT_SCALES), _CONTACT_WIDTH, bias=False)

    def forward(
        self, batch: Batch, contacts: Contacts, atoms: Tensor, filters: Tensor, levels: Tensor, bonded: Tensor
    ) -> tuple[Orbitals, Tensor]:
        i, j = contacts.receiver, contacts.sender
        near, far = self.ends(layer_normed(atoms)).chunk(2, dim=1)
        across = (filters * (1 + near.index_select(0, i) * far.index_select(0, j))) @ self.hopping
        # Each goes in both ways, which keeps the matrix symmetric.
        linked = batch._replace(own=torch.cat([batch.own, i, j]), other=torch.cat([batch.other, j, i]))
        orbitals = solve(linked, levels, torch.cat([bonded, across, across]), self.converging)
        elements = torch.cat([orbitals.bond_shares, orbitals.bond_orders[:, None]], dim=1)
        on_bonds, on_contacts, _ = elements.split([len(bonded), len(i), len(i)])
        overlaps = self.overlaps(on_contacts * elements.new_tensor(_ELEMENT_SCALES))
        return orbitals._replace(bond_shares=on_bonds[:, :-1], bond_orders=on_bonds[:, -1]), overlaps
