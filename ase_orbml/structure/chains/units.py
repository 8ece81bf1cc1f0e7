"""Find the sites for `cut="auto"`: a molecule's chromophores, and the repeat units of a conjugated chain.

A block is what no single cut can part: a ring system, or atoms joined by multiple bonds.
"""

from collections import defaultdict

import numpy as np

from ase_orbml.structure.bonding.bonds import degrees
from ase_orbml.structure.bonding.graphs import neighbour_lists, span
from ase_orbml.structure.bonding.rings import Rings
from ase_orbml.structure.chains.repeats import Chain, System
from ase_orbml.structure.periodic import Pairs, connect, split_bonds
from ase_orbml.structure.single import MAX_SITE_ATOMS

# In bonds. Dodecathiophene spans 37.
LONGEST_UNCUT_CHAIN = 55
# Porphyrin's inner ring has 16 atoms.
_LARGEST_RING = 18
# A system of so few conjugated atoms, beside one of twice as many, is a side group: a phenyl or an ester.
_LARGEST_SIDE_GROUP = 8
# (element, neighbours) of the atoms that lend a neighbour's π system a lone pair or an empty orbital.
_DONORS = {(5, 3), (7, 3), (8, 1), (8, 2), (9, 1), (16, 2), (17, 1), (34, 2), (35, 1)}


def find_units(
    numbers: np.ndarray, bonds: Pairs, orders: np.ndarray, wanted: np.ndarray, chains: bool = True
) -> list[list[int]]:
    """The heavy atoms of each site, in the molecules that have more than one or are too large for one.

    A site keeps the first atom of each side chain. Without `chains`, only overlong chains are cut.
    """
    degree = degrees(len(numbers), bonds)
    origins = np.zeros((len(numbers), 3))
    molecule, _, endless_molecule = connect(origins, bonds)
    length = _spans(molecule, bonds[wanted[bonds.i]])
    oversized = (length > LONGEST_UNCUT_CHAIN) | (np.bincount(molecule)[molecule] > MAX_SITE_ATOMS)

    inner = (numbers[bonds.i] > 1) & (numbers[bonds.j] > 1) & wanted[bonds.i]
    bonds, orders = bonds[inner], orders[inner]
    conjugated = _conjugated(numbers, degree, bonds, orders)
    along = conjugated[bonds.i] & conjugated[bonds.j]
    cyclic = Rings(bonds.ends, bonds.vectors, _LARGEST_RING).cyclic()
    # A terminal atom, such as a halogen, cannot be a site of its own.
    fixed = cyclic | (orders > 1) | (along & (np.minimum(degree[bonds.i], degree[bonds.j]) == 1))
    system, _, endless = connect(origins, bonds[fixed | along])
    block = connect(origins, bonds[fixed])[0]

    size = np.bincount(system, conjugated, len(numbers))[system]
    largest = np.zeros(len(numbers))
    np.maximum.at(largest, molecule, size)
    is_site = (size > _LARGEST_SIDE_GROUP) | ((size > 0) & (2 * size >= largest[molecule]))
    site = np.where(is_site, system, -1)

    part, is_unit = _parts(system, block, bonds[fixed | along], bonds[cyclic])
    may_be_cut = is_site & (chains | oversized | endless)
    may_be_cut &= np.isin(system, system[part != system])
    for atoms, _, own in split_bonds(system, bonds[(fixed | along) & may_be_cut[bonds.i]]):
        first = atoms[0]
        chain = Chain(
            System(numbers[atoms], degree[atoms], own, np.searchsorted(atoms, part[atoms]), is_unit[atoms])
        )
        reach = span(neighbour_lists(len(atoms), own.ends), 0)
        too_long = endless[first] or reach > LONGEST_UNCUT_CHAIN or len(atoms) > MAX_SITE_ATOMS
        # Side chains can make a polymer of a backbone that would fit one site without them.
        is_backbone = 2 * reach > length[first]
        if too_long or ((chains or is_backbone) and chain.repeats()):
            site[atoms] = atoms[chain.units()]
    _keep_stubs(site, block, bonds)

    members = defaultdict(list)
    for atom in np.flatnonzero(site >= 0).tolist():
        members[site[atom]].append(atom)
    counts = np.bincount([molecule[atoms[0]] for atoms in members.values()], minlength=len(numbers))
    is_cut = (counts[molecule] > 1) | oversized | endless_molecule
    return [atoms for atoms in members.values() if is_cut[atoms[0]]]


def _spans(molecule: np.ndarray, bonds: Pairs) -> np.ndarray:
    """Per atom, the bonds that its molecule spans, or 0 if it has too few atoms for that to matter."""
    spans = np.zeros(len(molecule), int)
    large = np.bincount(molecule)[molecule] > LONGEST_UNCUT_CHAIN
    for atoms, _, own in split_bonds(molecule, bonds[large[bonds.i]]):
        spans[atoms] = span(neighbour_lists(len(atoms), own.ends), 0)
    return spans


def _conjugated(numbers: np.ndarray, degree: np.ndarray, bonds: Pairs, orders: np.ndarray) -> np.ndarray:
    unsaturated = np.zeros(len(numbers), bool)
    unsaturated[bonds.i[orders > 1]] = unsaturated[bonds.j[orders > 1]] = True
    beside = np.zeros(len(numbers), bool)
    beside[bonds.i[unsaturated[bonds.j]]] = beside[bonds.j[unsaturated[bonds.i]]] = True
    donor = np.array([kind in _DONORS for kind in zip(numbers.tolist(), degree.tolist())])
    return unsaturated | (beside & donor)


def _parts(
    system: np.ndarray, block: np.ndarray, bonds: Pairs, ring_bonds: Pairs
) -> tuple[np.ndarray, np.ndarray]:
    """The `part` and `is_unit` of `System`. Where no rings carry a chain, each of its blocks is a unit."""
    ringed = np.isin(block, block[ring_bonds.i])
    linker, _, endless = connect(np.zeros((len(block), 3)), bonds[~ringed[bonds.i] & ~ringed[bonds.j]])
    is_unit = ringed | endless | ~np.isin(system, system[ringed])
    return np.where(is_unit, block, linker), is_unit


def _keep_stubs(site: np.ndarray, block: np.ndarray, bonds: Pairs) -> None:
    """A lone saturated atom beside just one site joins it: a methyl shifts the levels as a chain does."""
    arms = bonds.both_ways()
    lone = np.bincount(block, minlength=len(site))[block] == 1
    arms = arms[(site[arms.i] < 0) & lone[arms.i] & (site[arms.j] >= 0)]
    arms = arms[np.bincount(arms.i, minlength=len(site))[arms.i] == 1]
    site[arms.i] = site[arms.j]
