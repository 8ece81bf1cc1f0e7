"""How far the coupling network is from a batch of DFT orbitals, energies and couplings."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ase_orbml.kernels import reference
from ase_orbml.models.coupling.graph import CARRIERS
from ase_orbml.models.coupling.network import CouplingNetwork
from ase_orbml.training.coupling.batches import Batch
from ase_orbml.training.pair_rows import MIN_SPACING

# For each carrier, DFT's LABELLED levels are matched to the model's first CANDIDATES, whose order may differ.
LABELLED = 3
CANDIDATES = 5
# For each carrier, frontier first. The levels behind it only lend more labels.
LEVEL_WEIGHTS = ((1.0, 0.35, 0.2), (1.0, 0.25, 0.1))
# A minimal basis cannot follow diffuse empty orbitals. Above this level, in eV, they count for little.
DIFFUSE_LEVEL = 3
DIFFUSE_SHARPNESS = 3
DIFFUSE_DISCOUNT = 0.8

# The overlap that a match gives up for each place out of DFT's order, which settles ties.
ORDER_PENALTY = 0.03
# Keeps a match well-posed where two of the model's orbitals look alike at the probes.
RIDGE = 0.02
# Larger than any overlap or penalty: it rules out the levels that a tiny molecule lacks.
FORBIDDEN = 1e6

# Amplitudes change by this share of `depth_gains` for each eV from the frontier, up to MOST_DEPTH eV.
DEPTH_SCALE = 0.1
MOST_DEPTH = 3
# A coupling's error counts against a floor in eV plus a share of its block's size, so weak pairs matter too.
ERROR_FLOOR = 0.01
ERROR_SHARE = 0.5
# Of the couplings between a filled and an empty level, beside those that carry charge.
CROSSED_WEIGHT = 0.5


class _Levels(NamedTuple):
    """One carrier's CANDIDATES levels of the model.

    exists, energies: (molecules, CANDIDATES).
    amplitudes: (molecules, n, 7, CANDIDATES), for the couplings. values: (molecules, probes, CANDIDATES).
    """

    exists: Tensor
    energies: Tensor
    amplitudes: Tensor
    values: Tensor


def losses(network: CouplingNetwork, batch: Batch, softness: float) -> tuple[dict[str, Tensor], Tensor]:
    """Summed loss terms, and (carriers, 6) sums for the frontier levels' errors: see `summarise`."""
    a, b = batch.members.T
    placed = batch.positions[b] @ batch.rotations.mT + batch.shifts
    arms = placed[:, None] - batch.positions[a][:, :, None]
    elements = batch.graphs.elements
    # A bonded pair's first molecule takes its rows from the second half of the table.
    through_space = network.radial()
    tables = torch.cat([through_space, network.bonded()], 1)
    rows = elements[a] + tables.shape[2] * batch.bonded[:, None]
    terms = dict.fromkeys(("orbital", "energy", "coupling"), arms.new_zeros(()))
    sums = []
    sides = []
    for carrier, levels in enumerate(_solve(network, batch, softness)):
        weight = _level_weights(batch.energies[:, carrier], levels.exists, carrier)
        wanted = batch.energies[:, carrier].nan_to_num()
        target = batch.values[:, carrier]
        mix = alignment(levels.values, target, levels.energies, levels.exists, softness)

        shape_error = (levels.values @ mix - target).norm(dim=1) / (target.norm(dim=1) + 1e-9)
        terms["orbital"] = terms["orbital"] + (weight * shape_error).sum()

        sorted_error = (levels.energies[:, :LABELLED] - wanted).abs()
        matched_error = ((levels.energies[..., None] * mix**2).sum(1) - wanted).abs()
        terms["energy"] = terms["energy"] + (weight * (sorted_error + matched_error)).sum() / 2

        aligned = (levels.amplitudes.flatten(1, 2) @ mix).unflatten(1, levels.amplitudes.shape[1:3])
        aligned = aligned * _depth_factors(network.depth_gains[carrier], wanted)
        side_a = aligned.index_select(0, a)
        side_b = _turned(aligned.index_select(0, b), batch.rotations)
        predicted = reference.couplings(tables[carrier], rows, elements[b], arms, side_a, side_b)
        label = batch.couplings[:, carrier]
        error = (predicted - label).abs()
        terms["coupling"] = terms["coupling"] + _relative(error, label, weight[a], weight[b])
        sides.append((side_a, weight[a]) if carrier == 0 else (side_b, weight[b]))

        apart = (wanted[:, 0] - wanted[:, 1]).abs() > MIN_SPACING
        scored = apart[a] & apart[b] & (batch.bonded == 0)
        of_molecules = apart, apart * shape_error[:, 0], apart * sorted_error[:, 0]
        of_pairs = scored, scored * error[:, 0, 0], scored * label[:, 0, 0].abs()
        sums += [part.sum() for part in (*of_molecules, *of_pairs)]

    (filled, of_filled), (empty, of_empty) = sides
    predicted = reference.couplings(
        network.crossed(through_space), elements[a], elements[b], arms, filled, empty
    )
    label = batch.couplings[:, len(CARRIERS)]
    of_filled = CROSSED_WEIGHT * of_filled * (batch.bonded[:, None] == 0)
    terms["coupling"] = terms["coupling"] + _relative((predicted - label).abs(), label, of_filled, of_empty)
    return terms, torch.stack(sums).detach().view(len(CARRIERS), -1)


def _relative(error: Tensor, label: Tensor, of_rows: Tensor, of_columns: Tensor) -> Tensor:
    """The weighted sum of (p, LABELLED, LABELLED) errors, each against the size of its block."""
    scale = ERROR_FLOOR + ERROR_SHARE * label.square().mean((1, 2), keepdim=True).sqrt()
    return (of_rows[:, :, None] * of_columns[:, None] * error / scale).sum()


def _solve(network: CouplingNetwork, batch: Batch, softness: float) -> list[_Levels]:
    """The model's levels of each carrier."""
    layout = batch.graphs.layout
    unit, lengths = reference.edge_geometry(layout, batch.positions)
    rank = torch.arange(CANDIDATES, device=unit.device)
    contacts = network.mixing.contact(batch.graphs)
    found = []
    for own, contact, places in zip(network(batch.graphs), contacts, (-1 - rank, rank)):
        indices = batch.n_occupied[:, None] + places
        exists = (indices >= 0) & (indices < batch.n_basis[:, None])
        matrices = reference.hamiltonians(layout, own, batch.positions, unit, lengths)
        energies, vectors = reference.eigenstates(matrices, indices * exists, softness)
        coefficients = reference.atom_coefficients(layout, vectors)
        amplitudes = reference.amplitudes(layout, own.gains, own.mixing, unit, coefficients)
        shape = reference.amplitudes(layout, own.gains, own.mixing - contact, unit, coefficients)
        shifted = energies + own.shifts[:, None]
        found.append(_Levels(exists, shifted, amplitudes, orbital_values(batch, shape)))
    return found


def orbital_values(batch: Batch, amplitudes: Tensor) -> Tensor:
    """(molecules, n, 7, k) amplitudes to (molecules, probes, k) weighted values."""
    from_s = batch.gaussians[:, 0] @ amplitudes[:, :, 0]
    # p . (probe - atom) is taken apart, so that each half sums over the atoms in one matrix product.
    p = reference.p_vectors(amplitudes)
    at_atoms = (p * batch.positions[:, :, None, :, None]).sum(3, keepdim=True)
    moments = torch.cat([p, -at_atoms], 3)
    fields = (batch.gaussians[:, 1:] @ moments.transpose(1, 2).flatten(3)).sum(1).unflatten(2, (4, -1))
    from_p = (fields[:, :, :3] * batch.probes[..., None]).sum(2) + fields[:, :, 3]
    return from_s + from_p


@torch.no_grad()
def alignment(predicted: Tensor, target: Tensor, energies: Tensor, exists: Tensor, softness: float) -> Tensor:
    """(molecules, CANDIDATES, LABELLED): each DFT orbital as a unit combination of the model's.

    Signs are free, and so is mixing with levels within about `softness` of the best match.
    """
    size = predicted.norm(dim=1) + 1e-12
    predicted = predicted / size[:, None]
    overlap = predicted.mT @ normalize(target, dim=1)
    rank = torch.arange(CANDIDATES, device=size.device)
    out_of_order = (rank[:, None] - rank[:LABELLED]).abs()
    best = (overlap.abs() - ORDER_PENALTY * out_of_order - FORBIDDEN * ~exists[..., None]).argmax(1)

    # Least squares, with a steep penalty on levels far from the best one.
    distance = (energies[:, None] - energies.gather(1, best)[..., None]) / softness
    penalty = RIDGE + distance**4 + FORBIDDEN * ~exists[:, None]
    normal_matrix = (predicted.mT @ predicted)[:, None] + torch.diag_embed(penalty)
    mix = torch.linalg.solve_ex(normal_matrix, overlap.mT[..., None])[0][..., 0].mT
    return normalize(mix / size[..., None], dim=1)


def _level_weights(labelled: Tensor, exists: Tensor, carrier: int) -> Tensor:
    """(molecules, LABELLED), from DFT's energies. It is zero for a level that either side lacks."""
    known = exists[:, :LABELLED] & labelled.isfinite()
    diffuse = torch.sigmoid(DIFFUSE_SHARPNESS * (labelled.nan_to_num() - DIFFUSE_LEVEL))
    return known * labelled.new_tensor(LEVEL_WEIGHTS[carrier]) * (1 - DIFFUSE_DISCOUNT * diffuse)


def _depth_factors(gains: Tensor, energies: Tensor) -> Tensor:
    """(molecules, 1, 7, LABELLED). Deeper orbitals couple more per overlap; the frontier's factor is 1."""
    slopes = DEPTH_SCALE * gains[reference.SHELL_OF_AMPLITUDE, None]
    depths = (energies - energies[:, :1]).clamp(-MOST_DEPTH, MOST_DEPTH)
    return 1 + slopes * depths[:, None, None]


def _turned(amplitudes: Tensor, rotations: Tensor) -> Tensor:
    """(p, n, 7, k) amplitudes of molecules that are turned by (p, 3, 3) rotations."""
    p = rotations[:, None, None] @ reference.p_vectors(amplitudes)
    return torch.cat([amplitudes[:, :, :1], p.flatten(2, 3)], 2)


def summarise(sums: Tensor) -> str:
    lines = []
    for carrier, (molecules, shape, energy, pairs, error, size) in zip(CARRIERS, sums.tolist()):
        molecules = max(molecules, 1)
        pairs = max(pairs, 1)
        lines.append(
            f"{carrier} orbital {shape / molecules:.1%}, level {energy / molecules * 1e3:.0f} meV, "
            f"V {error / pairs * 1e3:.2f} of {size / pairs * 1e3:.1f} meV"
        )
    return "; ".join(lines)
