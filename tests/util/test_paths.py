import random

import networkx as nx
import numpy as np
import pytest

import memplan
from memplan import _native
from memplan.util.errors import InternalError
from memplan.util.paths import has_detour, has_path, missing_waits, pair_array
from memplan.util.ragged import ragged
from memplan.verifier.reachability import leads_to, unawaited_users
from places import SAMPLES


@pytest.mark.parametrize(
    ("nodes", "edges", "reach"), [(12, 20, 12), (300, 250, 300), (400, 900, 6), (1500, 3000, 90), (3000, 7000, 400)]
)
def test_path_queries_agree_with_networkx(nodes, edges, reach):
    rng = random.Random(nodes)
    pairs = [(u := rng.randrange(nodes), u + rng.randint(1, reach)) for _ in range(edges)]
    queries = pairs + [(u := rng.randrange(nodes), u + rng.randint(-1, 4 * reach)) for _ in range(5000)]
    graph = nx.DiGraph(pairs)
    graph.add_nodes_from(range(nodes))
    below = {node: nx.descendants(graph, node) for node in graph}
    detours = [any(v in below[step] for step in graph[u]) for u, v in queries]
    for stretch in (1, 30, 300):  # nodes that are close in number take another way than distant ones
        links, asked = stretch * pair_array(pairs), stretch * pair_array(queries)
        assert has_detour(links, asked).tolist() == detours
        assert has_path(links, asked).tolist() == [v in below[u] for u, v in queries]
        assert leads_to(links, *asked.T).tolist() == [v in below[u] for u, v in queries]
    assert 0 < sum(detours) < len(detours)


@pytest.mark.parametrize("seed", range(10))
def test_missing_waits_around_a_join(seed):
    rng = random.Random(seed)
    pairs = [(reader, 10) for reader in range(10)] + [(10, writer) for writer in range(11, 21)]
    pairs = [pair for pair in pairs if rng.random() < 0.93]
    graph = nx.DiGraph(pairs)
    graph.add_nodes_from(range(21))
    missing = missing_waits(pair_array(pairs), ragged([range(10)]), pair_array([(0, task) for task in range(21)]))
    assert missing.tolist() == [[t, u] for t in range(21) for u in range(10) if t not in nx.descendants(graph, u)]
    found = unawaited_users(pair_array(pairs), ragged([range(10)]), np.zeros(21, np.int64), np.arange(21))
    assert found.tolist() == missing.tolist()


def test_a_bug_in_the_planners_path_queries_does_not_reach_the_verifier(monkeypatch):
    monkeypatch.setattr(_native, "detours", lambda edges, queries: np.ones(len(queries), np.int64))
    with pytest.raises(InternalError, match="nothing makes it wait"):
        memplan.plan(memplan.load(SAMPLES / "pipeline.json"))
