from collections import Counter, defaultdict

import numpy as np
import pytest
from support import DATA, assert_frequencies, entries_of

import pglite
from pglite._core import alias
from pglite._machine import StopFlag
from pglite.config import TrainOptions
from pglite.graph.sampling import negative_table, walk_tables
from pglite.graph.walks import MAX_POSITIONS, WalkPlan
from pglite.training.passes import PassPlan

# A repeated edge, a self-loop, triangles, a leaf, and when directed a dead end.
EDGES = [(0, 1, 1), (0, 1, 2), (1, 2, 0.5), (2, 0, 3), (2, 3, 1), (3, 3, 2), (3, 1, 4), (1, 0, 1), (3, 4, 0.25)]


def graph_of(edges, **options):
    return pglite.load_graph(dict(zip(("src", "dst", "weight"), zip(*edges, strict=True), strict=False)), **options)


def plan_of(graph, threads, **options):
    options = TrainOptions(**options)
    return PassPlan(graph, WalkPlan(graph._routes(options), options, threads), options)


def walks_of(graph, n_walks, length, p=1, q=1, seed=0, first=0):
    starts = np.flatnonzero(graph._walkable.degrees()).astype(np.int32)
    return walk_tables([(graph._walkable, 0)], p, q, 1).walker().walk(starts, seed, first, n_walks, length)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.25), (0.1, 0.5), (1e6, 1e6), (50, 200), (1, 1e-3)])
def test_steps_follow_node2vec(directed, weighted, p, q):
    graph = graph_of(EDGES, directed=directed, weighted=weighted)
    out = defaultdict(Counter)
    for source, target, *weight in entries_of(graph):
        out[source][target] += weight[0] if weighted else 1
    firsts, seconds = defaultdict(Counter), defaultdict(Counter)
    for walk, length in zip(*(part.tolist() for part in walks_of(graph, 20_000, 5, p, q)), strict=True):
        firsts[walk[0]][walk[1]] += 1
        for at in range(2, length):
            seconds[walk[at - 2], walk[at - 1]][walk[at]] += 1
    for start, counts in firsts.items():
        assert_frequencies(counts, out[start])
    for (previous, current), counts in seconds.items():
        bias = {node: 1 / p if node == previous else 1 if node in out[previous] else 1 / q for node in out[current]}
        assert_frequencies(counts, {node: weight * bias[node] for node, weight in out[current].items()})


def test_the_stop_flag_ends_walks():
    stop = StopFlag()
    walker = walk_tables([(graph_of(EDGES)._walkable, 0)], 1, 1, 1).walker(stop)
    stop.set()
    assert walker.walk(np.zeros(1, np.int32), 0, 0, 3, 50)[1].tolist() == [1, 1, 1]


def test_a_dead_end_gives_a_shorter_walk():
    walks, lengths = walks_of(graph_of([(0, 1), (1, 2)], directed=True), 2, 6)
    assert sorted(walk[:n].tolist() for walk, n in zip(walks, lengths, strict=True)) == [[0, 1, 2], [1, 2]]


@pytest.mark.parametrize("n_nodes", [2, 5, 64, 257])
def test_each_round_starts_once_from_every_node(n_nodes):
    rounds = walks_of(graph_of([(i, i + 1) for i in range(n_nodes - 1)]), 3 * n_nodes, 2)[0][:, 0].reshape(3, -1)
    assert (np.sort(rounds) == np.arange(n_nodes)).all()
    assert n_nodes < 64 or len({tuple(each) for each in rounds}) == 3


def test_a_walk_depends_only_on_the_seed_and_its_number():
    graph = graph_of(EDGES, weighted=True)
    walks = walks_of(graph, 100, 12, 0.5, 2)[0]
    np.testing.assert_array_equal(walks[37:80], walks_of(graph, 43, 12, 0.5, 2, first=37)[0])
    assert (walks != walks_of(graph, 100, 12, 0.5, 2, seed=1)[0]).any()


def test_passes_do_not_depend_on_threads_and_differ_by_epoch():
    def content(threads, epoch):
        graph = pglite.load_graph(DATA / "edges.tsv", threads=threads)
        work = plan_of(graph, threads, epochs=2).make(epoch, 3)
        return work.nodes[work.walks].tolist(), work.nodes[work.pool].tolist(), work.radii.tolist(), work.lr

    assert content(1, 0) == content(4, 0)
    assert all(first != second for first, second in zip(content(1, 0), content(1, 1), strict=True))


def test_a_pass_is_bounded_however_many_walks_there_are():
    plan = plan_of(graph_of(EDGES), 1, walks=1_000_000)
    assert plan.make(0, 0).walks.size <= MAX_POSITIONS
    assert plan.make(0, plan.n_passes - 1).lr < plan.make(0, 0).lr / 100


def test_negatives_go_by_degree_to_three_quarters():
    graph = graph_of([*EDGES, (7, 8, 0)], weighted=True)
    counts = Counter(
        alias.draw(negative_table(graph._walkable, np.array([0, graph.n_nodes]), 0.75), 1, 200_000).tolist()
    )
    assert_frequencies(counts, {node: s**0.75 for node, s in enumerate(graph._walkable.strengths()) if s})


@pytest.mark.parametrize("seed", range(20))
def test_an_alias_table_holds_exactly_its_weights(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, 60))
    weights = [rng.random(n), np.ones(n) * 0.1, 10 ** rng.uniform(-30, 30, n), rng.integers(1, 4, n)][seed % 4]
    weights, table = weights.astype(np.float32), np.empty(n, alias.ALIAS_DTYPE)
    alias.fill_tables(np.array([0, n]), np.arange(n, dtype=np.int32), weights, table)
    shares = (table["keep"] + np.bincount(table["other"], 1 - table["keep"].astype(float), n)) / n
    np.testing.assert_allclose(shares, weights / weights.sum(dtype=float), atol=1e-6)
