import networkx as nx
import numpy as np
import pytest

from ase_orbml.models.conjugation.walks import SMALLEST_RING, count_rings
from ase_orbml.structure.bonding.graphs import neighbour_lists, span
from ase_orbml.structure.bonding.rings import Rings

GRAPHS = [nx.gnm_random_graph(24, 29, seed) for seed in range(40)]


def ring_size(graph, path, removed):
    """Of the smallest ring that continues `path` without the `removed` nodes and edges."""
    rest = nx.restricted_view(graph, *removed)
    if not nx.has_path(rest, path[0], path[-1]):
        return 0
    size = nx.shortest_path_length(rest, path[0], path[-1]) + len(path) - 1
    return size if size <= 8 else 0


def test_rings_are_those_of_networkx():
    for graph in GRAPHS:
        bonds = np.array(graph.edges)
        rings = Rings(bonds)
        sizes = [ring_size(graph, bond, ([], [bond])) for bond in graph.edges]
        assert rings.sizes().tolist() == sizes
        assert rings.cyclic().tolist() == [size > 0 for size in sizes]
        counts = count_rings(len(graph), bonds) > 0
        assert (counts.any(1) * (counts.argmax(1) + SMALLEST_RING)).tolist() == sizes
        (centre, left), (other, right) = bonds[:2]
        if centre == other:
            expected = ring_size(graph, (left, centre, right), ([centre], []))
            assert len(rings.through_angle(centre, 0, 1)) == expected


@pytest.mark.parametrize(("last", "size"), [(-2.0, 3), (1.0, 0)])
def test_a_path_to_an_image_is_no_ring(last, size):
    vectors = np.array([(1, 1, 0), (1, -1, 0), (last, 0, 0)])
    assert Rings(np.array([(0, 1), (1, 2), (2, 0)]), vectors).sizes().tolist() == [size] * 3


def test_the_span_is_the_diameter():
    for graph in GRAPHS:
        around_first = graph.subgraph(nx.node_connected_component(graph, 0))
        assert span(neighbour_lists(len(graph), np.array(graph.edges)), 0) == nx.diameter(around_first)
