"""From atom and edge features to tight-binding parameters; `reference.Parameters` gives their meaning.

Each head adds a learned table by element and a readout of the features to a textbook value. Both start at
zero, so an untrained network is ordinary tight binding. The scales set how fast training moves each term
away from there. Stored weights assume every constant here.

One minimal basis cannot follow both the filled and the empty levels. So each carrier has a Hamiltonian of its
own: a `contrast` is taken from the readout for holes, and added for electrons.
"""

import torch
from torch import Tensor, nn

from ase_orbml.models.coupling.batch import GraphBatch
from ase_orbml.models.coupling.elements import ELEMENTS, TEXTBOOK_LEVELS
from ase_orbml.models.coupling.encoders import empty_weights
from ase_orbml.models.coupling.graph import CARRIERS, MOST_STEPS

# A readout sums many features, so it is damped to move about as fast as a table's one entry.
ATOM_READOUT_SCALE = 0.2
EDGE_READOUT_SCALE = 0.3

# eV, for each carrier. A long-range corrected gap is wider than tight binding's, so empty levels move up.
TEXTBOOK_SHIFTS = [0, 3.8]
# eV per unit of output: levels vary by a few eV.
LEVEL_SCALE = 2
# The share of a coefficient in its atom's s, outer p and inner p amplitudes. The two p add up to about one.
TEXTBOOK_GAINS = [0.3, 0.4, 0.55]
GAIN_SCALE = 0.2

# A block's five Slater-Koster numbers, as the network gives them.
SS, SP, PS, PI, SIGMA = range(5)
BLOCK = 5
# A block acts on the edge's far atom or on its own.
SIDES = 2
# Each number has a value at the edge's typical length, and a slope away from it.
COEFFICIENTS = 2
# eV. The block of a bond of TEXTBOOK_LENGTH, in Å: two covalent radii of carbon.
TEXTBOOK_BOND = [-5.5, 5.5, -5.5, -2.6, 6.2]
TEXTBOOK_LENGTH = 1.52
# Longer kinds of bond are weaker by this power. Those to hydrogen are short but no stronger, hence the floor.
WEAKENING_POWER = 1.5
SHORTEST_LENGTH = 1.4
# The slope over the value: a stretched bond's integrals fall off a little faster than 1 / length².
TEXTBOOK_SLOPE = 0.3
# Atoms two or three bonds apart interact far less than bonded ones.
UNBONDED_SCALE = 0.35

# eV Å: 0.03 e for each unit of output.
CHARGE_SCALE = 0.432

# Neighbours only correct an atom's amplitudes, so their share is small.
MIXING_SCALE = 0.1
# Only labelled pairs train the contact terms. Their readouts learn slowly, lest they learn those by heart.
CONTACT_TABLE_SCALE = 2
CONTACT_READOUT_SCALE = 0.1
# The outer and the inner one.
SHELLS = 2
MIXING_SHAPE = torch.Size((len(CARRIERS), SHELLS, SIDES, BLOCK))
# The d shell needs only the three numbers of a block that give a p.
D_SHAPE = torch.Size((len(CARRIERS), 1, SIDES, BLOCK - PS))


class AtomHead(nn.Module):
    """Each atom's levels and gains, and each molecule's shift of its eigenvalues.

    Args:
        width: features per atom.
    """

    # The s and p levels, a shift for each carrier, and three gains for each carrier.
    OUTPUTS = (2, len(CARRIERS), 3 * len(CARRIERS))

    def __init__(self, width: int) -> None:
        super().__init__()
        self.readout = empty_weights(width, sum(self.OUTPUTS))
        self.contrast = empty_weights(width, self.OUTPUTS[0])
        self.by_element = empty_weights(len(ELEMENTS), sum(self.OUTPUTS))

    def forward(self, atoms: Tensor, batch: GraphBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Each carrier's `Parameters.onsite`, `gains` and `shifts`, from (molecules, n, width) features."""
        outputs = ATOM_READOUT_SCALE * atoms @ self.readout + self.by_element[batch.elements]
        levels, shifts, gains = outputs.split(self.OUTPUTS, 2)
        levels = _by_carrier(levels, ATOM_READOUT_SCALE * atoms @ self.contrast)
        onsite = atoms.new_tensor(TEXTBOOK_LEVELS)[batch.elements] + LEVEL_SCALE * levels
        gains = gains.unflatten(2, (len(CARRIERS), -1)).movedim(2, 0)
        gains = atoms.new_tensor(TEXTBOOK_GAINS) + GAIN_SCALE * gains
        mean_shift = (shifts * batch.mask[..., None]).sum(1) / batch.mask.sum(1, keepdim=True)
        shifts = atoms.new_tensor(TEXTBOOK_SHIFTS) + LEVEL_SCALE * mean_shift
        return onsite, gains, shifts.T


class ChargeHead(nn.Module):
    """Each atom's charge, as the sum of what its bonds move. So every part of a molecule is nearly neutral.

    Args:
        width: features per edge.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.readout = empty_weights(width)

    def forward(self, bonds: Tensor, batch: GraphBatch) -> Tensor:
        """`Parameters.charges`, from (bonds, width) features."""
        pulled = CHARGE_SCALE * (bonds @ self.readout)
        moved = pulled - pulled.index_select(0, batch.reverse[: len(bonds)])
        charges = moved.new_zeros(batch.mask.numel()).index_add(0, batch.layout.edges[: len(bonds), 0], moved)
        return charges.view_as(batch.mask)


class HoppingHead(nn.Module):
    """Each edge's terms in the molecule's Hamiltonian, which they keep symmetric.

    Args:
        width: features per edge.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        outputs = SIDES * BLOCK * COEFFICIENTS
        self.readout = empty_weights(width, outputs)
        self.contrast = empty_weights(width, outputs)
        self.by_elements_and_steps = empty_weights(len(ELEMENTS) ** 2 * MOST_STEPS, outputs)

    def forward(self, edges: Tensor, batch: GraphBatch) -> Tensor:
        """Each carrier's `Parameters.hopping`, from (e, width) features."""
        is_bond = batch.steps == 1
        kinds = MOST_STEPS * batch.element_pairs + batch.steps - 1
        readouts = EDGE_READOUT_SCALE * torch.cat([self.readout, self.contrast], 1)
        shared, contrast = (edges @ readouts).chunk(2, 1)
        outputs = _by_carrier(shared + self.by_elements_and_steps.index_select(0, kinds), contrast)
        outputs = outputs * torch.where(is_bond, 1.0, UNBONDED_SCALE)[:, None]
        far, own = outputs.unflatten(2, (SIDES, BLOCK, COEFFICIENTS)).unbind(2)

        lengths = batch.layout.lengths.clamp(min=SHORTEST_LENGTH)
        strength = is_bond * (TEXTBOOK_LENGTH / lengths) ** WEAKENING_POWER
        textbook = strength[:, None, None] * edges.new_tensor(TEXTBOOK_BOND)[:, None]
        far = far + textbook * edges.new_tensor([1, TEXTBOOK_SLOPE])

        # Seen from the edge's other end, s and p change places and the direction turns round.
        opposite = far.index_select(1, batch.reverse)[:, :, [SS, PS, SP, PI, SIGMA]]
        far = (far + opposite * edges.new_tensor([1, -1, -1, 1, 1])[:, None]) / 2
        # On one atom, ps is sp transposed.
        own = own[:, :, [SS, SP, SP, PI, SIGMA]]
        return _sigma_to_delta(torch.stack([far, own], 2).mT).mT


class MixingHead(nn.Module):
    """How each bond mixes its two atoms' coefficients into the amplitudes of its own atom.

    Args:
        width: features per edge.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.readout = empty_weights(width, MIXING_SHAPE.numel())
        self.by_elements = empty_weights(len(ELEMENTS) ** 2, MIXING_SHAPE.numel())

    def forward(self, bonds: Tensor, batch: GraphBatch) -> Tensor:
        """Each carrier's `Parameters.mixing`, from (bonds, width) features."""
        tabled = self.by_elements.index_select(0, batch.element_pairs[: len(bonds)])
        outputs = bonds @ (EDGE_READOUT_SCALE * self.readout) + tabled
        return _mixing_blocks(outputs, outputs.new_zeros(len(bonds), D_SHAPE.numel()))


class ContactHead(nn.Module):
    """What the gains and the mixing have for the couplings' sake, beyond the orbital's shape.

    A coupling is an overlap weighted by the potential, and that depends on each atom's surroundings.
    The d amplitudes are all of this kind: they say where near its atom an orbital meets the other's tail.

    Args:
        width: features per atom and per edge.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_atoms = empty_weights(width, AtomHead.OUTPUTS[2])
        self.from_bonds = empty_weights(width, MIXING_SHAPE.numel())
        self.by_elements = empty_weights(len(ELEMENTS) ** 2, MIXING_SHAPE.numel())
        self.d_from_bonds = empty_weights(width, D_SHAPE.numel())
        self.d_by_elements = empty_weights(len(ELEMENTS) ** 2, D_SHAPE.numel())

    def forward(self, atoms: Tensor, bonds: Tensor, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        """Each carrier's additions to `Parameters.gains` and `mixing`."""
        gains = GAIN_SCALE * CONTACT_READOUT_SCALE * (atoms @ self.from_atoms)
        readout = CONTACT_READOUT_SCALE * torch.cat([self.from_bonds, self.d_from_bonds], 1)
        table = CONTACT_TABLE_SCALE * torch.cat([self.by_elements, self.d_by_elements], 1)
        outputs = bonds @ readout + table.index_select(0, batch.element_pairs[: len(bonds)])
        mixing = _mixing_blocks(*outputs.split([MIXING_SHAPE.numel(), D_SHAPE.numel()], 1))
        return gains.unflatten(2, (len(CARRIERS), -1)).movedim(2, 0), mixing


def _mixing_blocks(of_p: Tensor, of_d: Tensor) -> Tensor:
    shells = of_p.unflatten(1, MIXING_SHAPE), nn.functional.pad(of_d.unflatten(1, D_SHAPE), (PS, 0))
    return _sigma_to_delta(MIXING_SCALE * torch.cat(shells, 2).movedim(1, 0))


def _by_carrier(shared: Tensor, contrast: Tensor) -> Tensor:
    return torch.stack([shared - contrast, shared + contrast])


def _sigma_to_delta(blocks: Tensor) -> Tensor:
    """The network speaks of sigma and pi, since flat molecules need only pi. Kernels use their difference."""
    return torch.cat([blocks[..., :SIGMA], blocks[..., SIGMA, None] - blocks[..., PI, None]], -1)
