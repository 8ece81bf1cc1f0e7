"""Bonding that one π orbital an atom describes badly, in words for a warning."""

import numpy as np
from ase.data import chemical_symbols
from rdkit import Chem

from ase_orbml.structure.bonding.orders import bond_orders
from ase_orbml.structure.periodic import Pairs

CHARGE_SEPARATION = "a zwitterionic or diradical π system"
CUMULATED = "the cumulated double bonds "
# The bonds that these elements form in a neutral closed shell.
_VALENCES = {6: 4, 7: 3, 8: 2, 16: 2, 34: 2}
# Charged, between two double bonds, or with more bonds than its valence.
_ODD_ATOM = Chem.MolFromSmarts("[!+0,$([X2](=*)=*),#15&!v3,#16&!v2,#34&!v2]")


def is_ordinary(formula: Chem.Mol) -> bool:
    """Whether a closed-shell formula shows at a glance that it has no `unusual_bonding`."""
    return not formula.HasSubstructMatch(_ODD_ATOM)


def unusual_bonding(numbers: np.ndarray, bonds: np.ndarray) -> set[str]:
    """A molecule's cumulated double bonds and any charge separation. Hydrogens are among the atoms."""
    pairs = Pairs(bonds[:, 0], bonds[:, 1], np.zeros((len(bonds), 3)), np.zeros(len(bonds)))
    orders = bond_orders(numbers, pairs, np.ones(len(numbers), bool))
    partners = np.bincount(bonds.ravel(), minlength=len(numbers))
    doubles = bonds[orders == 2]
    motifs = set()
    for centre in np.flatnonzero(
        (np.bincount(doubles.ravel(), minlength=len(numbers)) == 2) & (partners == 2)
    ):
        ends = doubles[(doubles == centre).any(1)].sum(1) - centre
        # A chain of them is not an allene.
        left, right = sorted(
            chemical_symbols[numbers[end]] + "=" * int(np.sum(doubles == end) > 1) for end in ends
        )
        left = left[::-1] if left.endswith("=") else left
        motifs.add(f"{CUMULATED}{left}={chemical_symbols[numbers[centre]]}={right}")
    if _has_loose_electrons(numbers, bonds, orders, partners):
        motifs.add(CHARGE_SEPARATION)
    return motifs


def _has_loose_electrons(
    numbers: np.ndarray, bonds: np.ndarray, orders: np.ndarray, partners: np.ndarray
) -> bool:
    """Whether valences stay open, other than those that a pair of neighbouring formal charges explains."""
    used = np.bincount(bonds.ravel(), np.repeat(orders, 2), len(numbers))
    loose = np.maximum([_VALENCES.get(number, 0) for number in numbers.tolist()] - used, 0).sum()
    # Boron chelates and ammonium groups.
    explained = np.sum((partners == 4) & np.isin(numbers, (5, 7)))
    for end, centre in (bonds.T, bonds.T[::-1]):
        terminal = (partners[end] == 1) & (numbers[end] > 1)
        on_nitrogen = terminal & (numbers[centre] == 7)
        # Nitro groups and N-oxides; azides, diazo groups and isocyanides; thiophosphoryl groups.
        explained += np.sum(on_nitrogen & (numbers[end] == 8) & (orders == 1))
        explained += 2 * np.sum(on_nitrogen & (numbers[end] < 8) & (partners[centre] == 2))
        explained += np.sum(terminal & (numbers[centre] == 15) & (used[end] == 1))
    return bool(loose > explained)
