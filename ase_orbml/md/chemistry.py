"""What the force field's rules ask of a bond graph: hybridisation, and which rings are flat."""

from itertools import combinations

import numpy as np

from ase_orbml.models.conjugation.graph import VALENCE_ELECTRONS
from ase_orbml.structure.bonding.graphs import arm_lists
from ase_orbml.structure.bonding.orders import bond_orders
from ase_orbml.structure.bonding.rings import Rings
from ase_orbml.structure.periodic import Pairs

# Porphyrin's inner ring has 16 atoms.
_LARGEST_MACROCYCLE = 18


class Chemistry:
    """Of a frame's atoms and bonds.

    Attributes:
        around: per atom, its neighbours. extra: its π bonds.
        straight, flat: per atom, whether it is linear, and whether it has a p orbital that conjugates.
        orders: per bond, 1, 2 or 3. cyclic, macrocyclic: whether a small ring holds it, or only a large one.
        rings: for each angle (left, centre, right) that has one, the atoms of its ring from `centre` on.
        rigid: the bonds of rings that conjugation or their size holds flat.
        antiaromatic: the other bonds of conjugated rings, which gain nothing from being flat.
    """

    def __init__(self, numbers: np.ndarray, bonds: Pairs) -> None:
        self.numbers: list[int] = numbers.tolist()
        self.atoms = range(len(numbers))
        self.ends: list[list[int]] = bonds.ends.tolist()
        self._arms = arm_lists(len(numbers), bonds.ends)
        self.around = [[other for other, _ in arms] for arms in self._arms]
        self.orders: list[int] = bond_orders(numbers, bonds, numbers > 0).tolist()
        self.extra = [sum(self.orders[bond] - 1 for _, bond in arms) for arms in self._arms]
        self.straight = [len(own) == 2 and self._is_straight(atom) for atom, own in enumerate(self.around)]
        self.flat = [self._is_flat(atom) for atom in self.atoms]

        search = Rings(bonds.ends, bonds.vectors)
        self.cyclic = search.cyclic()
        self.macrocyclic = Rings(bonds.ends, bonds.vectors, _LARGEST_MACROCYCLE).cyclic() & ~self.cyclic
        self.rings: dict[tuple[int, int, int], tuple[int, ...]] = {}
        found = {}
        for centre, arms in enumerate(self._arms):
            for (left, first), (right, second) in combinations(arms, 2):
                if not (self.cyclic[first] and self.cyclic[second]):
                    continue
                path = search.through_angle(centre, first, second)
                ring = tuple(atom for atom, _ in path)
                if ring and not self._has_a_chord(ring):
                    self.rings[left, centre, right] = ring
                    found[frozenset(bond for _, bond in path)] = ring
        self._in_small_odd_ring = {bond for own in found if len(own) in (3, 5) for bond in own}
        self._in_hexagon = {bond for own in found if len(own) == 6 for bond in own}
        self.rigid = {bond for own, ring in found.items() if self._is_rigid(ring, own) for bond in own}
        conjugated = (own for own, ring in found.items() if all(self.flat[atom] for atom in ring))
        self.antiaromatic = {bond for own in conjugated for bond in own} - self.rigid

    def bond(self, atom: int, neighbour: int) -> int:
        return next(bond for other, bond in self._arms[atom] if other == neighbour)

    def is_carbonyl(self, atom: int) -> bool:
        return any(self.numbers[other] == 8 and len(self.around[other]) == 1 for other in self.around[atom])

    def is_pyramidal(self, atom: int) -> bool:
        """Whether it is an amine's nitrogen whose lone pair would make its ring antiaromatic."""
        if self.numbers[atom] != 7 or len(self.around[atom]) != 3:
            return False
        is_amide = any(self.is_carbonyl(other) for other in self.around[atom])
        return not is_amide and sum(bond in self.antiaromatic for _, bond in self._arms[atom]) == 2

    def _is_straight(self, atom: int) -> bool:
        ends = [len(self.around[other]) == 1 and self.numbers[other] in (6, 7) for other in self.around[atom]]
        return self.numbers[atom] == 6 or (self.numbers[atom] == 7 and any(ends))

    def _is_flat(self, atom: int) -> bool:
        number, count = self.numbers[atom], len(self.around[atom])
        if not 1 < count < 4 or self.straight[atom] or (count == 3 and number > 10):
            return False
        return VALENCE_ELECTRONS[number] < 5 or any(self.extra[own] for own in (atom, *self.around[atom]))

    def _has_a_chord(self, ring: tuple[int, ...]) -> bool:
        """Whether it is only the rim of two rings, as pentalene's eight atoms are."""
        return any(sum(other in ring for other in self.around[atom]) > 2 for atom in ring)

    def _is_rigid(self, ring: tuple[int, ...], bonds: frozenset[int]) -> bool:
        """Hückel's rule: a conjugated ring of more than five atoms is flat with up to six π electrons."""
        if len(ring) < 6:
            return True
        if not all(self.flat[atom] or self.straight[atom] for atom in ring):
            return False
        electrons = sum(self._pi_electrons(atom) for atom in ring)
        # An odd count is evened out by a neighbouring ring: in azulene, the small one takes an electron.
        if electrons == 7:
            return len(ring) == 6 or not bonds.isdisjoint(self._in_small_odd_ring)
        # Between two benzene rings, which keep their electrons, a tropone is a boat.
        is_robbed = len(ring) > 6 and len(bonds & self._in_hexagon) > 1
        return electrons < 7 and (not is_robbed or any(self.numbers[atom] == 5 for atom in ring))

    def _pi_electrons(self, atom: int) -> int:
        """Those that the atom gives to its ring. A double bond out of all rings draws them away."""
        outwards = (self.orders[bond] > 1 and not self.cyclic[bond] for _, bond in self._arms[atom])
        if self.numbers[atom] == 5 or any(outwards):
            return 0
        return 1 if self.extra[atom] or VALENCE_ELECTRONS[self.numbers[atom]] < 5 else 2
