import networkx as nx
import numpy as np
import pytest
from ase import Atoms
from rdkit import Chem
from samples import NAPHTHALENE, THIOPHENE, from_smiles, moved, polythiophene, rattled, shuffled, wrapped

from ase_orbml import HamiltonianBuilder
from ase_orbml.structure.bonding import bonds, smarts
from ase_orbml.structure.bonding import orders as bond_orders
from ase_orbml.structure.molecules import find_topology, single_molecule, whole_molecules


def formulas(frame, **options):
    return [atoms.get_chemical_formula() for atoms in whole_molecules(frame, find_topology(frame, **options))]


RINGS = [list(range(7 * k, 7 * k + 5)) for k in range(4)]


@pytest.mark.parametrize("cut", [THIOPHENE, "c-c", "s[c:1]-!@[c:2]s", RINGS])
@pytest.mark.parametrize("endless", [False, True])
def test_a_chain_becomes_capped_rings(cut, endless):
    frame = wrapped(polythiophene(4, endless=endless))
    topology = find_topology(frame, cut=cut)
    assert [group.species.key for group in topology.groups] == [
        single_molecule(from_smiles(THIOPHENE), label="thiophene")[0].key
    ]
    assert topology.bonded.tolist() == sorted([[0, 1], [1, 2], [2, 3]] + [[0, 3]] * endless)
    assert topology.bonded_atoms[0].tolist() == [3, 7]
    for site in whole_molecules(frame, topology):
        assert site.get_all_distances()[5:, :5].min(1) == pytest.approx(1.083, abs=0.002)


def test_the_shortest_endless_chain_and_a_long_shuffled_one(rng):
    assert find_topology(polythiophene(2, endless=True), cut="c-!@c").bonded.tolist() == [[0, 1], [0, 1]]
    for endless in (False, True):
        topology = find_topology(shuffled(polythiophene(120, endless=endless), rng), cut=THIOPHENE)
        assert (topology.n_molecules, len(topology.groups), len(topology.bonded)) == (120, 1, 119 + endless)


def test_side_chains_go_and_other_molecules_stay():
    frame = from_smiles("CCc1ccc(s1)CCc1cccs1") + moved(from_smiles(NAPHTHALENE), [0, 0, 9])
    assert formulas(frame, cut=THIOPHENE) == ["C4H4S", "C4H4S", "C10H8"]
    assert not len(find_topology(frame, cut=THIOPHENE).bonded)
    assert formulas(frame, cut="c-C", select="C4H4S") == ["C4H4S", "C4H4S"]
    assert formulas(polythiophene(4), cut=RINGS[1] + RINGS[2]) == ["C8H6S2"]


def test_sites_on_one_bridging_atom_count_as_bonded():
    topology = find_topology(from_smiles("c1ccc(s1)N(c1cccs1)c1cccs1"), cut=THIOPHENE)
    assert topology.bonded.tolist() == [[0, 1], [0, 2], [1, 2]]


def test_a_polymer_is_never_one_site_by_default():
    for frame, message in [
        (polythiophene(4, endless=True), "endless"),
        (polythiophene(20), "polymer chain"),
        (polythiophene(150), "limit is 1,000"),
    ]:
        with pytest.raises(ValueError, match=f"{message}.*cut="):
            find_topology(frame)
    with pytest.raises(ValueError, match="polymer chain"):
        find_topology(polythiophene(20) + moved(from_smiles("CCO"), [0, 0, 9]), cut="C-O")
    assert formulas(polythiophene(12)) == ["C48H26S12"]
    assert formulas(polythiophene(20), molecules=[0] * 142) == ["C80H42S20"]


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ("c1cc(", "not a valid SMARTS"),
        ("c1ccoc1", "matches nothing"),
        ("c1ccsc1-c1cccs1", "overlap at atom"),
        ("[c:1]s[c:2]", "two bonded atoms"),
        ([[0, 4, 3]], "only a single bond"),
        ([[0, 1], [1, 2]], "more than once"),
        ([], "empty"),
    ],
)
def test_bad_cuts(cut, message):
    with pytest.raises(ValueError, match=message):
        find_topology(polythiophene(4), cut=cut)


@pytest.mark.parametrize(
    "smiles",
    [
        "N#Cc1ccc(cc1)C=Cc1ccc([N+](=O)[O-])cc1",
        "O=C1N(C)C(c2cccs2)=C2C(=O)N(C)C=C12",
        "CS(=O)(=O)c1ccc2cccc2cc1",
    ],
)
def test_patterns_see_the_chemistry_that_rdkit_sees(smiles, rng):
    atoms = shuffled(from_smiles(smiles), rng)
    found = bonds.choose_bonds(atoms.numbers, bonds.find_contacts(atoms.numbers, atoms.positions, []))
    wanted = np.ones(len(atoms), bool)
    orders = bond_orders.bond_orders(atoms.numbers, found, wanted)
    pattern = Chem.MolToSmarts(Chem.MolFromSmiles(smiles))
    matches, _ = smarts.find_matches(atoms.numbers, found, orders, wanted, pattern)
    assert matches == [tuple(np.flatnonzero(atoms.numbers > 1))]


def test_the_matching_is_as_large_as_that_of_networkx():
    for seed in range(100):
        graph, mate = nx.gnm_random_graph(16, 22, seed), {}
        for vertex in graph:
            if vertex not in mate:
                bond_orders._augment(vertex, graph.adj, mate)
        assert all(mate[b] == a and graph.has_edge(a, b) for a, b in mate.items())
        assert len(mate) == 2 * len(nx.max_weight_matching(graph, maxcardinality=True))


def hexylthiophenes(count):
    return "".join(f"c{k % 2 + 1}c(CCCCCC)cc(s{k % 2 + 1})" for k in range(count)) + "[H]"


@pytest.mark.parametrize(
    ("smiles", "sites"),
    [
        (hexylthiophenes(3), ["C5H6S"] * 3),
        ("c1ccccc1" + "/C=C/c1ccc(cc1)" * 2 + "[H]", ["C6H6", "C8H8", "C8H8"]),
        ("c1ccc2ccccc2c1CCCCc1cc2ccccc2s1", ["C11H10", "C9H8S"]),
        ("c1ccsc1Cc1cccs1", ["C4H4S"] * 2),
        ("C=C" * 4, ["C2H4"] * 4),
        ("c1ccc2ccccc2c1C(c1ccccc1)CCOc1ccc2ccccc2c1", ["C10H8", "C11H10O", "C6H6"]),
    ],
)
def test_auto_finds_repeat_units_and_chromophores(smiles, sites, rng):
    assert sorted(formulas(shuffled(from_smiles(smiles), rng), cut="auto")) == sites


@pytest.mark.parametrize(
    "smiles",
    [
        "c1ccccc1-c1c2ccccc2c(-c2ccccc2)c2ccccc12",
        "CCCCc1ccc2c(c1)sc1c3ccc(CCCC)cc3sc21",
        "c1ccc2cc3c(cc2c1)-c1ccccc1C3(c1ccccc1)CC(=O)OC",
        "c1cc2cc3ccc(cc4ccc(cc5ccc(cc1n2)[nH]5)n4)[nH]3",
        "CCO",
    ],
)
def test_auto_leaves_one_chromophore_whole(smiles):
    atoms = from_smiles(smiles)
    assert formulas(atoms, cut="auto") == [atoms.get_chemical_formula()]


def test_auto_cuts_endless_and_long_chains_and_chromophores_leaves_short_ones():
    for chain in (
        polythiophene(2, endless=True),
        wrapped(polythiophene(6, endless=True)),
        polythiophene(150),
    ):
        assert formulas(chain, cut="auto") == ["C4H4S"] * int((chain.numbers == 16).sum())
    assert formulas(polythiophene(6), cut="chromophores") == ["C24H14S6"]


IMINE = "c1ccccc1" + "/C=N/c1ccc(cc1)" * 3
CHAINS = {
    IMINE: 4,
    "c1ccccc1" + "/C=C(C#N)/c1ccc(cc1)" * 3: 4,
    "c1ccccc1" + "/C=C/c1ccc(cc1)" * 3: 4,
    "c1ccccc1/C=N/c1ccc(cc1)/N=C/c1ccc(cc1)/C=N/c1ccccc1": 4,
    "N#Cc1ccc(cc1)" + "C#Cc1ccc(cc1)" * 2: 3,
    "c1ccccc1" + "N(c2ccccc2)c1ccc(cc1)" * 2: 5,
}


def site_atoms(frame, order, cut="auto"):
    """The atoms of each site, with those that its caps replace, as `frame` numbers them."""
    groups = find_topology(frame[order], cut=cut).groups
    return {frozenset(order[atoms].tolist()) for group in groups for atoms in group.atoms}


def endless_ppv():
    """Two units a cell, on the lattice of graphene, with a little of a real chain's alternation."""
    ring = [(1.4 * np.cos(angle), 1.4 * np.sin(angle)) for angle in np.radians(60 * np.arange(6))]
    hydrogens = [1.77 * np.array(ring[k]) for k in (1, 2, 4, 5)] + [(3.4, -0.94), (2.99, 2.1)]
    unit = Atoms("C8H6", np.c_[[*ring, (2.86, 0), (3.53, 1.16), *hydrogens], np.zeros(14)])
    unit.cell, unit.pbc = [(6.39, 1.16, 0), (0, 0, 0), (0, 0, 0)], [True, False, False]
    return unit.repeat((2, 1, 1))


@pytest.mark.parametrize("smiles", [*CHAINS, None])
def test_the_units_do_not_depend_on_the_order_of_the_atoms(smiles, rng):
    frame = rattled(from_smiles(smiles) if smiles else wrapped(endless_ppv()), rng, 0.005)
    sites = site_atoms(frame, np.arange(len(frame)))
    assert len(sites) == CHAINS.get(smiles, 2)
    for _ in range(10):
        assert site_atoms(frame, rng.permutation(len(frame))) == sites


def test_an_imine_goes_with_the_ring_at_its_nitrogen_and_keeps_the_chains_level(rng):
    chain = from_smiles(IMINE)
    keys = {group.species.key for group in find_topology(chain, cut="auto").groups}
    assert keys == {single_molecule(from_smiles(s), label=s)[0].key for s in ("c1ccccc1", "C=Nc1ccccc1")}
    uncut = HamiltonianBuilder(chain).build(chain).site_energies.min()
    levels = []
    for _ in range(3):
        frame = shuffled(chain, rng)
        levels.append(np.linalg.eigvalsh(HamiltonianBuilder(frame, cut="auto").build(frame).to_dense())[0])
    # With the ring at its carbon, the level is 0.8 eV off.
    assert np.ptp(levels) < 1e-4 and levels[0] == pytest.approx(uncut, abs=0.25)


def test_an_endless_polyene_is_cut_at_its_long_bonds(rng):
    unit = Atoms("C2H2", [(0, 0, 0), (1.18, 0.66, 0), (0, -1.09, 0), (1.18, 1.75, 0)], cell=[2.47, 0, 0])
    unit.pbc = [True, False, False]
    frame = unit.repeat((4, 1, 1))
    sites = {frozenset(np.arange(4 * k, 4 * k + 4)) | {(4 * k - 3) % 16, (4 * k + 4) % 16} for k in range(4)}
    for _ in range(5):
        assert site_atoms(frame, rng.permutation(16)) == sites


def with_tails(core, holders, carbons):
    """A flat `core` whose hydrogens `holders` have become stretched alkyl chains."""
    atoms = core.copy()
    for hydrogen in holders:
        base = core.positions[np.argsort(core.get_distances(hydrogen, range(len(core))))[1]]
        arm = core.positions[hydrogen] - base
        arm /= np.linalg.norm(arm)
        along, across = 0.82 * arm + (0, 0, 0.57), 0.57 * arm - (0, 0, 0.82)
        for k in range(1, carbons + 2):
            place = base + 1.25 * k * along + 0.87 * (k % 2) * across
            outwards, sideways = (-1) ** (k + 1) * 0.63 * across, 0.89 * np.cross(along, across)
            if k <= carbons:
                atoms += Atoms("CH2", [place, place + outwards + sideways, place + outwards - sideways])
            else:
                atoms += Atoms("H", [0.72 * place + 0.28 * atoms.positions[-3]])
    del atoms[list(holders)]
    return atoms


def test_chromophores_cuts_whatever_side_chains_make_too_long_for_one_site(rng):
    # The backbone alone spans 49 bonds, and would fit.
    polymer = shuffled(with_tails(polythiophene(16), 7 * np.arange(16) + 5, 6), rng)
    assert polymer.get_chemical_formula() == "C160H226S16"
    assert formulas(polymer, cut="chromophores") == ["C5H6S"] * 16
    waxy = with_tails(polythiophene(3), [21, 22], 24)
    with pytest.raises(ValueError, match="polymer chain"):
        find_topology(waxy)
    assert formulas(waxy, cut="chromophores") == ["C14H12S3"]
