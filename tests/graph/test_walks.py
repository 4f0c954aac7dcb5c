from collections import Counter, defaultdict

import numpy as np
import pytest
from support import DATA, assert_frequencies, entries_of, group_accuracy, sample_edges

import pglite
from pglite._core import alias
from pglite._support.machine import StopFlag
from pglite.graph.walking.sampling import negative_table, negative_weights, walk_tables
from pglite.graph.walking.walks import MAX_POSITIONS, WalkPlan
from pglite.methods.choice import options_from
from pglite.training.skipgram.passes import PassPlan

# A repeated edge, a self-loop, triangles, a leaf, and when directed a dead end.
EDGES = [(0, 1, 1), (0, 1, 2), (1, 2, 0.5), (2, 0, 3), (2, 3, 1), (3, 3, 2), (3, 1, 4), (1, 0, 1), (3, 4, 0.25)]


def graph_of(edges, **options):
    return pglite.load_graph(dict(zip(("src", "dst", "weight"), zip(*edges, strict=True), strict=False)), **options)


def plan_of(graph, threads, **options):
    options = options_from(options)
    return PassPlan(graph._graph, WalkPlan(graph._graph.routes(options), options, threads), options)


def walks_of(graph, n_walks, length, p=1, q=1, seed=0, first=0):
    starts = np.flatnonzero(graph._graph.walkable.degrees()).astype(np.int32)
    return walk_tables([(graph._graph.walkable, 0)], p, q, 1).walker().walk(starts, seed, first, n_walks, length)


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
    walker = walk_tables([(graph_of(EDGES)._graph.walkable, 0)], 1, 1, 1).walker(stop)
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


def negative_counts(graph):
    type_offsets = np.array([0, graph.n_nodes])
    table = negative_table(negative_weights(graph._graph.undirected, type_offsets, 0.75, 1), type_offsets)
    return Counter(alias.draw(table, 1, 200_000).tolist())


def test_negatives_go_by_degree_to_three_quarters_in_a_graph_that_mixes_well():
    rng = np.random.default_rng(0)
    edges = [(a, b, rng.random() * (1 + a) * (1 + b)) for a in range(30) for b in range(a)]
    graph = graph_of([*edges, (70, 80, 0)], weighted=True)
    assert_frequencies(
        negative_counts(graph), {n: s**0.75 for n, s in enumerate(graph._graph.walkable.strengths()) if s}
    )


@pytest.mark.parametrize(
    "extra",
    [[(100, 101, 1e9)], [(100, 101, 1)] * 100_000, [(100, 100, 1e9)], [(0, 100, 1), (100, 101, 1e9)]],
    ids=["heavy edge", "repeated edge", "heavy loop", "attached heavy edge"],
)
def test_no_part_of_a_graph_takes_most_negatives(extra):
    counts = negative_counts(graph_of([*((a, (a + 1) % 100, 1) for a in range(100)), *extra], weighted=True))
    assert counts[100] + counts[101] < 0.1 * counts.total()


@pytest.mark.parametrize("shared_table", [False, True])
def test_a_heavy_edge_does_not_spoil_the_other_vectors(shared_table):
    edges = sample_edges()
    heavy = {"source": [*edges["source"], 9000], "target": [*edges["target"], 9006]}
    heavy["weight"] = [1] * len(edges["source"]) + [1e9]
    options = {"dim": 32, "walks": 3, "walk_length": 40, "smooth": 0, "threads": 1, "shared_table": shared_table}
    expected = group_accuracy(pglite.train(edges, **options))
    assert group_accuracy(pglite.train(heavy, weighted=True, **options)) > expected - 0.02


@pytest.mark.parametrize("weighted", [False, True])
def test_a_step_from_a_hub_is_exact_when_nearly_every_trial_is_rejected(weighted):
    n_leaves = 100_000
    star = {"src": np.zeros(n_leaves, int), "dst": np.arange(1, n_leaves + 1), "weight": np.ones(n_leaves)}
    walks = walks_of(pglite.load_graph(star, weighted=weighted), n_leaves, 20, 1e6, 1e6)[0]
    leaves = walks[walks[:, 0] > 0][:, 2::2]
    assert_frequencies(Counter(((leaves - 1) % 10).flat), dict.fromkeys(range(10), 1))


@pytest.mark.parametrize("seed", range(20))
def test_an_alias_table_holds_exactly_its_weights(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, 60))
    weights = [rng.random(n), np.ones(n) * 0.1, 10 ** rng.uniform(-30, 30, n), rng.integers(1, 4, n)][seed % 4]
    weights, table = weights.astype(np.float32), np.empty(n, alias.ALIAS_DTYPE)
    alias.fill_tables(np.array([0, n]), np.arange(n, dtype=np.int32), weights, table)
    shares = (table["keep"] + np.bincount(table["other"], 1 - table["keep"].astype(float), n)) / n
    np.testing.assert_allclose(shares, weights / weights.sum(dtype=float), atol=1e-6)
