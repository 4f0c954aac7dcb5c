"""The objects that `train`, `validate` and `load_graph` take in place of a path."""

import subprocess
import sys

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from support import DATA, QUICK, entries_of, nodes_of, rows_of, slots_of

import pglite

PAIRS = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)]
WEIGHTS = [1.0, 2.0, 0.5, 4.0, 1.0]
TRIPLES = [(*pair, weight) for pair, weight in zip(PAIRS, WEIGHTS, strict=True)]
COLUMNS = dict(zip(("source", "target"), np.array(PAIRS).T.tolist(), strict=True))


def weighted_graph():
    graph = nx.Graph()
    graph.add_weighted_edges_from(TRIPLES)
    return graph


@pytest.mark.parametrize(
    "make",
    [
        lambda: PAIRS,
        lambda: [list(pair) for pair in PAIRS],
        lambda: set(PAIRS),
        lambda: iter(PAIRS),
        lambda: np.array(PAIRS),
        lambda: np.array(PAIRS, np.float64),
        lambda: np.array(PAIRS).astype(str),
        lambda: np.array(PAIRS, [("src", int), ("dst", int)]),
        lambda: [{"from": source, "to": target} for source, target in PAIRS],
        lambda: nx.Graph(PAIRS),
        lambda: nx.Graph(PAIRS).edges,
        lambda: nx.Graph(PAIRS).edges(data=True),
        lambda: nx.to_scipy_sparse_array(nx.Graph(PAIRS)),
        lambda: sparse.coo_matrix((np.ones(5), np.array(PAIRS).T), (4, 4)),
        lambda: {"edges": COLUMNS},
        lambda: {"edges": PAIRS},
        lambda: {"edges": [{"path": pa.table(COLUMNS), "columns": ["source", 2]}]},
    ],
)
def test_each_object_gives_the_same_graph(make):
    assert pglite.validate(make(), strict=True).ok
    assert entries_of(pglite.load_graph(make())) == entries_of(pglite.load_graph(COLUMNS))


@pytest.mark.parametrize(
    "source",
    [
        TRIPLES,
        np.array(TRIPLES),
        weighted_graph(),
        weighted_graph().edges(data=True),
        nx.to_scipy_sparse_array(weighted_graph()),
    ],
)
def test_weights_are_used_when_asked_for_and_otherwise_reported(source):
    expected = entries_of(pglite.load_graph(COLUMNS | {"weight": WEIGHTS}, weighted=True))
    assert entries_of(pglite.load_graph(source, weighted=True)) == expected
    assert list(pglite.validate(source).counts) == ["unused-weights"]


def test_a_networkx_graph_keeps_its_direction_repeats_and_lone_nodes():
    graph = nx.MultiDiGraph([(1, "b"), (1, "b"), ("b", -3)])
    graph.add_node("alone")
    loaded = pglite.load_graph(graph)
    assert loaded.ids().to_pylist() == ["-3", "1", "alone", "b"]
    assert entries_of(loaded) == [("1", "b"), ("1", "b"), ("b", "-3")]
    assert len(entries_of(pglite.load_graph(graph, directed=False))) == 6


def test_the_rows_and_columns_of_a_matrix_are_two_kinds_unless_it_is_square():
    matrix = sparse.csr_matrix([[1, 0, 0], [1, 1, 0]])
    assert nodes_of(pglite.load_graph(matrix)) == [("column", 0), ("column", 1), ("column", 2), ("row", 0), ("row", 1)]
    square = pglite.load_graph(sparse.csr_matrix(np.ones((2, 2))), types=["user", "item"])
    assert (square.node_types, square.n_edges) == (["item", "user"], 4)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (np.zeros((2, 9), int), "transpose"),
        (np.zeros((9, 9), int), "scipy sparse"),
        ([(1, 2), (3,)], "row 2"),
        (["ab", "cd"], "row 1"),
        (nx.grid_2d_graph(2, 2), "convert_node_labels_to_integers"),
        (nx.Graph([(1, "1")]), "spelled alike"),
        ([(1, 2), (3, None)], "line 2"),
        ({"edges": [{"path": PAIRS, "sorce": "user"}]}, "sorce"),
        ({"edges": sparse.csr_matrix(np.ones((2, 3)))}, "source and target"),
        (7, "found int"),
    ],
)
def test_an_object_that_holds_no_graph_is_refused(source, words):
    with pytest.raises(pglite.PgliteError, match=words):
        pglite.load_graph(source)


def test_a_dict_is_a_config_whose_paths_may_be_frames():
    config = {
        "edges": [{"name": "buys", "source": "user", "target": "item", "path": pa.table(COLUMNS)}],
        "nodes": [{"type": "item", "path": {"id": [0, 1, 2, 3], "tag": ["a", "b", "a", "b"]}}],
        "dim": 8,
    }
    model = pglite.train(config, walks=1)
    assert model.vectors([0], node_type="user").shape == (1, 8)
    assert len(model.table("tag")) == 2


def test_a_loaded_graph_trains_as_its_files_do():
    options = QUICK | {"threads": 1, "holdout": 0.1}
    graph = pglite.load_graph(DATA / "config.yaml")
    from_files = pglite.train(DATA / "config.yaml", **options)
    for _ in range(2):
        assert rows_of(pglite.train(graph, **options)) == rows_of(from_files)
    for option in ({"weighted": True}, {"nodes": COLUMNS}, {"holdout_by": "time", "holdout": 0.1}):
        with pytest.raises(pglite.ConfigError, match="read already"):
            pglite.train(graph, **option)


def test_none_of_those_libraries_is_imported():
    program = (
        "import sys, pglite; pglite.load_graph([(1, 2)]); "
        "print(sorted({'networkx', 'scipy', 'torch'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("layout", ["dok", "lil", "csc", "coo", "dia", "bsr"])
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array])
def test_every_layout_of_a_sparse_matrix_is_read(kind, layout):
    matrix = kind(nx.to_scipy_sparse_array(nx.Graph(PAIRS))).asformat(layout)
    for source in (matrix, {"edges": matrix}, {"edges": [{"path": matrix}]}):
        assert entries_of(pglite.load_graph(source)) == entries_of(pglite.load_graph(COLUMNS))


@pytest.mark.parametrize("kind", [nx.Graph, nx.MultiGraph])
def test_an_undirected_graph_that_is_read_as_directed_has_both_directions(kind):
    graph = kind([(2, 1), (2, 1), (1, 3), (3, 3)])
    assert entries_of(pglite.load_graph(graph, directed=True)) == sorted(graph.to_directed().edges())


def test_the_index_of_a_pandas_frame_or_series_is_its_first_columns():
    pd = pytest.importorskip("pandas")
    log = pd.DataFrame({"author": [1, 1, 2], "coauthor": [2, 2, 3]})
    counts = log.groupby(["author", "coauthor"]).size()
    for source in (counts, counts.rename("n"), counts.to_frame("n")):
        assert entries_of(pglite.load_graph(source, weighted=True, directed=True)) == [(1, 2, 2), (2, 3, 1)]
    for source in (log, log[log.author > 0], log.set_index("author"), log.groupby("author").coauthor.apply(list)):
        assert entries_of(pglite.load_graph(source, directed=True)) == [(1, 2), (1, 2), (2, 3)]
    tags = pd.Series(["a", "b", "a"], pd.RangeIndex(1, 4, name="id"), name="tag")
    for nodes in (tags, tags.to_frame()):
        assert slots_of(pglite.load_graph(log, nodes=nodes))["node", 2] == {"tag": ["b"]}


def test_polars_frames_are_read_with_every_type_of_text():
    pl = pytest.importorskip("polars")
    for kind in (pl.String, pl.Categorical, pl.Enum(["a", "b", "c"]), pl.Binary):
        edges = pl.DataFrame({"src": ["a", "b"], "dst": [["b", "c"], ["c"]]}).cast({"src": kind, "dst": pl.List(kind)})
        nodes = pl.DataFrame({"id": ["a", "b", "c"], "tag": ["c", None, "a"], "tags": [["a", "b"], None, []]})
        nodes = nodes.cast({"id": kind, "tag": kind, "tags": pl.List(kind)})
        for graph in (
            pglite.load_graph(edges, nodes=nodes, directed=True),
            pglite.load_graph(edges.lazy(), nodes=nodes.lazy(), directed=True),
        ):
            assert entries_of(graph) == [("a", "b"), ("a", "c"), ("b", "c")]
            assert list(slots_of(graph).values()) == [{"tag": ["c"], "tags": ["a", "b"]}, {}, {"tag": ["a"]}]
