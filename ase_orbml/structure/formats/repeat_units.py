"""A polymer's repeat unit, as a molecule with a wildcard atom at each of its two open ends."""

from rdkit import Chem

# The substance groups whose atoms are all written out. Any other kind is a bracket round a repeat unit.
_WRITTEN_OUT = ("SUP", "MUL", "DAT", "COM", "MIX", "FOR")
_REMEDY = "write one whole repeat unit with a * at each end, or an oligomer with all its atoms"
_OPEN_END = Chem.AtomFromSmarts("[#0]")


def open_ends(molecule: Chem.Mol) -> list[Chem.Atom]:
    return list(molecule.GetAtomsMatchingQuery(_OPEN_END))


def is_repeat_unit(molecule: Chem.Mol) -> bool:
    """Of a molecule that `check_open_ends` accepts."""
    return len(molecule.GetAtomsMatchingQuery(_OPEN_END)) > 0


def has_brackets(molecule: Chem.Mol) -> bool:
    return bool(_brackets(molecule) or molecule.HasProp("_molLinkNodes"))


def check_open_ends(molecule: Chem.Mol) -> None:
    """Wildcards must be the two ends of a repeat unit."""
    ends = open_ends(molecule)
    if not ends:
        return
    if len(ends) != 2:
        raise ValueError(f"the molecule has {len(ends)} wildcard atom(s): cap open ends, or {_REMEDY}")
    if any(end.HasProp("_MolFileRLabel") for end in ends):
        raise ValueError(f"the molecule has the wildcards of substituents, R: draw them, or {_REMEDY}")
    bonds = [bond for end in ends for bond in end.GetBonds()]
    are_ends = all(end.GetDegree() == 1 and end.GetNeighbors()[0].GetAtomicNum() > 1 for end in ends)
    if not are_ends or bonds[0].GetBondType() != bonds[1].GetBondType():
        raise ValueError(f"the molecule's two wildcard atoms do not stand for one bond: {_REMEDY}")


def with_open_ends(molecule: Chem.Mol) -> Chem.Mol:
    """What the molecule's polymer brackets hold, if it has any. The end groups outside them are dropped."""
    if not has_brackets(molecule):
        return molecule
    bracket = _plain_bracket(molecule)
    cuts = _crossing_bonds(molecule, bracket)
    inside = bracket.GetAtoms()[0]
    whole = Chem.RWMol(molecule)
    Chem.ClearMolSubstanceGroups(whole)
    cut = Chem.FragmentOnBonds(whole, cuts, dummyLabels=[(0, 0)] * len(cuts))
    members: list[tuple[int, ...]] = []
    pieces = list(Chem.GetMolFrags(cut, asMols=True, sanitizeFrags=False, fragsMolAtomMapping=members))
    if len(pieces) != 3:
        raise ValueError(f"the brackets of the repeat unit are not part of one open chain: {_REMEDY}")
    unit = pieces.pop(next(k for k, atoms in enumerate(members) if inside in atoms))
    if any(map(_is_unsaturated, pieces)) and not _is_unsaturated(unit):
        raise ValueError(f"the repeat unit in brackets is only a side chain or a spacer: {_REMEDY}")
    Chem.SanitizeMol(unit)
    return unit


def _brackets(molecule: Chem.Mol) -> list[Chem.SubstanceGroup]:
    return [own for own in Chem.GetMolSubstanceGroups(molecule) if own.GetProp("TYPE") not in _WRITTEN_OUT]


def _plain_bracket(molecule: Chem.Mol) -> Chem.SubstanceGroup:
    """The one bracket of a linear chain of unstated length, whose units are joined head to tail."""
    brackets = _brackets(molecule)
    if len(brackets) != 1 or molecule.HasProp("_molLinkNodes") or brackets[0].GetProp("TYPE") != "SRU":
        raise ValueError(f"the molecule has several repeat units, or one of a special kind: {_REMEDY}")
    (bracket,) = brackets
    stated = bracket.GetPropsAsDict()
    if any(map(str.isdigit, str(stated.get("LABEL", "")))):
        raise ValueError(f"the repeat unit in brackets has a stated count: {_REMEDY}")
    if len(_crossing_bonds(molecule, bracket)) != 2 or str(stated.get("CONNECT", "")).upper() == "HH":
        raise ValueError(f"the repeat unit in brackets is not joined head to tail by one bond: {_REMEDY}")
    return bracket


def _crossing_bonds(molecule: Chem.Mol, bracket: Chem.SubstanceGroup) -> list[int]:
    """RDKit's own list is incomplete for a CXSMILES. A bracket need not list its hydrogens."""
    inside = set(bracket.GetAtoms())
    crossing = [
        bond
        for bond in molecule.GetBonds()
        if (bond.GetBeginAtomIdx() in inside) != (bond.GetEndAtomIdx() in inside)
    ]
    if len(crossing) > 2:
        crossing = [bond for bond in crossing if not _is_to_hydrogen(bond)]
    return [bond.GetIdx() for bond in crossing]


def _is_to_hydrogen(bond: Chem.Bond) -> bool:
    return 1 in (bond.GetBeginAtom().GetAtomicNum(), bond.GetEndAtom().GetAtomicNum())


def _is_unsaturated(piece: Chem.Mol) -> bool:
    return any(bond.GetBondTypeAsDouble() > 1 for bond in piece.GetBonds())
