"""The formats and dialects in which other tools write edges."""

import gzip
import io
import lzma
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from scipy import io as scipy_io
from scipy import sparse
from support import nodes_of, read

import pglite
from pglite._core.parsing.edge_parser import EdgeChunk

EDGES = [(5, 6), (5, 8), (6, 7), (7, 8), (8, 6)]
WEIGHTS = [0.5, 1, 2.25, 4, 1]
WEIGHTED = [(*edge, weight) for edge, weight in zip(EDGES, WEIGHTS, strict=True)]
TABLE = pa.table({"src": [edge[0] for edge in EDGES], "dst": [edge[1] for edge in EDGES]})


def lines(template, rows=EDGES):
    return "".join(template.format(*row, number=number) + "\n" for number, row in enumerate(rows, 1))


def zipped(**members):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return archive.getvalue()


def parquet_bytes():
    file = io.BytesIO()
    pq.write_table(TABLE, file)
    return file.getvalue()


JSON_LINES = lines('{{"to": {1}, "from": {0}, "note": {{"n": {number}}}}}')


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.dat", lines("{}::{}")),
        ("000000_0", lines("{}\x01{}")),
        ("a.txt", lines("{:.18e} {:.18e}")),
        ("a.txt", lines("({}, {})")),
        ("a.txt", lines("[{},{}],").replace("\n", "\r\n")),
        ("a.txt", lines("{} {} {{}}")),
        ("a.txt", lines("{}\t{}\t{{'color': 'red', 'n': [1, 2]}}")),
        ("a.txt", "src dst\n" + lines("{number}0 {} {}")),
        ("a.txt", "5\n" + lines("{} {}")),
        ("a.txt", "8 8 5\n" + lines("{} {}")),
        ("a.txt", '"giver" "taker"\n' + lines('"{number}" {} {}')),
        ("a.tsv", "\t0\t1\n" + lines("{number}\t{}\t{}")),
        ("a.csv", 'src,dst,"long\nname"\n' + lines('{},{},"said ""hi"",\r\n\n# 1,2,\nbye"')),
        ("a.csv", 'src,dst\n5,"[6, 8]"\n6,[7]\n7,[8]\n8,[6]\n'),
        ("a.adjlist", "# by hand\n5 6 8\n6 7\n7 8\n8 6\n"),
        ("a.txt", "5: 6, 8\n6: 7\n7: 8\n8: 6\n"),
        ("a.mtx", "%%MatrixMarket matrix coordinate pattern general\n%\n9 9 5\n" + lines("{} {}")),
        ("a.csv", ("src\tdst\r\n" + lines("{}\t{}")).encode("utf-16")),
        ("a.csv", ("\ufeff" + lines("{},{}")).encode("utf-16-be")),
        ("a.txt.xz", lzma.compress(lines("{} {}").encode())),
        ("a.zip", zipped(**{"x/1.csv": lines("{},{}", EDGES[:2]), "x/2.csv": lines("{},{}", EDGES[2:])})),
        ("a.zip", zipped(**{"a.parquet": parquet_bytes(), "__MACOSX/._a.parquet": "junk"})),
        ("000000_0", parquet_bytes()),
        ("a.parquet.gzip", parquet_bytes()),
        ("a.jsonl", "\ufeff" + JSON_LINES),
        ("part-00000", JSON_LINES),
        ("a.json.gz", gzip.compress(JSON_LINES.encode())),
    ],
    ids=lambda value: value if len(value) < 16 else "",
)
def test_reads_like_the_clean_file(write, name, content):
    assert read(write(content, name)) == (EDGES, [])


@pytest.mark.parametrize(
    "content",
    [
        lines("{}::{}::{}::98765432{number}", WEIGHTED),
        lines("{};{};{}", WEIGHTED).replace(".", ","),
        lines("({}, {}, {})", WEIGHTED),
        lines("{} {} {{'a': 'b', 'weight': np.float64({}), 'c': 9}}", WEIGHTED),
        lines("{} {} {{'weight': {}}}", WEIGHTED).replace("{'weight': 1}", "{}"),
        "%MatrixMarket matrix coordinate real general\n8 8 5\n" + lines("{} {} {}", WEIGHTED),
    ],
)
def test_weights_in_each_dialect(write, content):
    assert read(write(content), weighted=True) == (WEIGHTED, [])
    edges, problems = read("edges.txt")
    assert edges == EDGES
    assert [code for code, _ in problems] == ["unused-weights"] * ("Matrix" not in content)


def test_what_networkx_and_scipy_write():
    graph = nx.gnm_random_graph(30, 70, seed=1)
    graph.add_node(30)
    nx.set_edge_attributes(graph, {edge: sum(edge) / 4 for edge in graph.edges}, "weight")
    nx.write_edgelist(graph, "a.edgelist")
    assert read("a.edgelist", weighted=True) == (sorted(graph.edges(data="weight")), [])
    nx.write_adjlist(graph, "a.txt")
    assert read("a.txt") == (sorted(graph.edges), [])
    assert pglite.load_graph("a.txt").n_nodes == 31
    scipy_io.mmwrite("a.mtx", sparse.coo_matrix(nx.to_scipy_sparse_array(graph)), symmetry="symmetric")
    shifted = [(source + 1, target + 1, weight) for source, target, weight in graph.edges(data="weight")]
    assert read("a.mtx", weighted=True, directed=False) == read(shifted, weighted=True, directed=False)


@pytest.mark.parametrize(
    "text",
    [
        "%%MatrixMarket matrix coordinate real general\n3 3 3\n1 2 0.5\n2 1 0\n3 3 2\n",
        "%%MatrixMarket MATRIX Coordinate Integer Symmetric\n3 3 3\n2 1 4\n3 3 1\n3 1 0\n",
        "%%MatrixMarket matrix coordinate real skew-symmetric\n3 3 2\n2 1 -4\n3 2 1\n",
        "%%MatrixMarket matrix coordinate pattern general\n2 4 3\n1 1\n2 4\n1 2\n",
    ],
)
def test_matrix_market_has_the_entries_that_scipy_reads(write, text):
    rows, columns = scipy_io.mmread(write(text, "a.mtx")).nonzero()
    assert read("a.mtx") == (sorted(zip(rows + 1, columns + 1, strict=True)), [])


def test_matrix_market_keeps_to_its_size(write):
    banner = "%%MatrixMarket matrix coordinate pattern general\n"
    assert read(write(banner + "3 3 3\n1 2\n0 1\n2 4\n")) == (None, [("bad-id", 4), ("bad-id", 5)])
    for text in (banner + "2 3 2\n1 1\n2 1\n", "% bip unweighted\n1 1\n2 1\n"):
        assert nodes_of(pglite.load_graph(write(text))) == [("column", 1), ("row", 1), ("row", 2)]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e+05", 100_000),
        ("2.5e+07", 25_000_000),
        ("1.2345678E7", 12_345_678),
        ("1.0E7", 10**7),
        ("0.000000000000000000e+00", 0),
        ("1.234567890123000000e+12", 1_234_567_890_123),
        ("1.23457e+06", None),
        ("1.2E+11", None),
        ("1.550e+01", None),
        ("9.007199254740992000e+15", None),
        ("1e5", None),
    ],
)
def test_an_exponent_makes_an_integer_only_if_no_digit_can_be_lost(write, text, value):
    expected = (None, [("bad-id", 2)]) if value is None else ([(1, 2), (1, value)], [])
    edges, problems = read(write(f"1 2\n1 {text}\n"))
    assert (edges and sorted(edges, key=lambda edge: edge[1] != 2), problems) == expected


def test_lists_in_a_table_give_an_edge_each_and_keep_a_node_without_any():
    table = {"user": ["a", "b", "c"], "items": [[1, 2], [], [2]], "weight": [2, 3, 4]}
    options = {"types": "user,item", "weighted": True}
    assert read(table, **options) == ([("a", 1, 2), ("a", 2, 2), ("c", 2, 4)], [])
    assert pglite.load_graph(table, **options).ids("user").to_pylist() == ["a", "b", "c"]
    assert read(table | {"items": [[1, 2], [3, -4], [2]]}, **options) == (None, [("bad-id", 2)])


def test_lines_are_counted_through_quoted_line_breaks(write):
    name = write('src,dst,note\n1,2,"a\nb"\n2,x,"c\nd"\n3,1,"never closed\n3,y,\n')
    assert read(name) == (None, [("bad-id", 4), ("bad-quote", 6), ("bad-id", 7)])
    pglite.validate(name, max_bad_rows=3)
    assert '2,x,""c\nd""' in Path("bad_rows.tsv").read_text()


def test_stray_quotes_in_tab_separated_text_swallow_no_row(write):
    assert read(write('1\t2\t"so\n2\t3\tyes\n3\t1\t5"\n')) == (None, [("bad-quote", 1)])


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
@pytest.mark.parametrize("by", [["src"], ["day", "dst"], ["day"]])
@pytest.mark.parametrize("source", ["root=x/table", "root=x/table/*=*"])
def test_a_partitioned_folder_keeps_its_columns(file_format, by, source):
    table = TABLE.append_column("day", pa.array(["mon", "mon", "a/b", None, "a/b"]))
    pyarrow.dataset.write_dataset(
        table, "root=x/table", format=file_format, partitioning=by, partitioning_flavor="hive"
    )
    assert read(source) == (EDGES, [])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.net", '% by Pajek\n*vertices 2\n1 "a"\n2 "b"\n*arcs\n1 2\n', "read_pajek"),
        ("a.txt", "\n".join(nx.generate_gml(nx.Graph(EDGES))), "GML"),
        ("a.xml", "\n".join(nx.generate_graphml(nx.Graph(EDGES))), "GraphML"),
        ("a.xml", "\n".join(nx.generate_gexf(nx.Graph(EDGES))), "GEXF"),
        ("a.dot", "digraph G {\n  a -> b\n}\n", "DOT"),
        ("a.col", "c note\np edge 2 1\ne 1 2\n", "DIMACS"),
        ("a.json", '{"nodes": [{"id": 1}], "links": [{"source": 1, "target": 1}]}', "node_link_graph"),
        ("a.json", '[{"source": 1, "target": 2}]', "json.load"),
        ("a.xlsx", zipped(sheet="x"), "CSV"),
        ("a.tar.gz", gzip.compress(b"x"), "unpack"),
        ("a.mtx", "%%MatrixMarket matrix array real general\n1 1\n1\n", "mmread"),
        ("a.mtx", "%%MatrixMarket matrix coordinate pattern general\n9 9 6\n" + lines("{} {}"), "6 entries"),
        ("a.txt", "7\n" + lines("{} {}"), "count of the 5 rows"),
        ("a.xz", lzma.compress(b"1 2\n" * 99)[:-9], "in full"),
        ("a.zip", zipped(a="1 2\n")[:-9], "in full"),
    ],
    ids=lambda value: value if len(value) < 16 else "",
)
def test_what_is_not_read_is_named(write, name, content, words):
    report = pglite.validate(write(content, name))
    assert not report.ok
    assert [words in problem.message for problem in report.problems] == [True]


@pytest.mark.parametrize(
    ("content", "code", "words", "remedy"),
    [
        ("4 5\n" + lines("{} {}"), "ambiguous", "count", {"header": True}),
        ("8 8 5\n" + lines("{} {} 1"), "ambiguous", "count", {"header": True}),
        ("0,1\n" + lines("{},{}"), "ambiguous", "--header", {"header": True}),
    ],
)
def test_a_first_line_that_may_be_no_edge_is_refused(write, content, code, words, remedy):
    (problem,) = [each for each in pglite.validate(write(content)).problems if each.code != "unused-weights"]
    assert (problem.code, words in problem.message) == (code, True)
    assert read("edges.txt", **remedy)[0] == EDGES


@pytest.mark.parametrize("labels", ["id,target\n5,1\n6,2\n", "5,1\n6,2\n"])
def test_a_file_of_labels_among_the_parts_is_refused(write, labels):
    write("src,dst\n" + lines("{},{}"), "set/edges.csv")
    write(labels, "set/a_labels.csv")
    report = pglite.validate("set")
    assert not report.ok
    assert "set/a_labels.csv" in str(report.problems[0])
    assert pglite.validate("set/edges*").ok


@pytest.mark.parametrize(
    ("ids", "code", "words"),
    [
        (["\\N"], "empty-id", "\\N"),
        (["NULL"], "empty-id", "NULL"),
        (["nan"], "empty-id", "nan"),
        (["NA", "NA", "NA"], "odd-id", "3 edges"),
        (["(1", "1)"], "odd-id", "bracket"),
        (["12|13"], "odd-id", "list"),
        (["101", "101.0"], "similar-ids", "'101' and '101.0'"),
        (["Bo", "bo"], "similar-ids", "'Bo' and 'bo'"),
        (["caf\u00e9", "cafe\u0301"], "similar-ids", "cafe\\u0301"),
        (["a b", "a\u00a0b"], "similar-ids", "xa0"),
        (["ab", "ab\u200b"], "similar-ids", "u200b"),
    ],
)
def test_odd_ids_are_refused_unless_they_are_asked_for(ids, code, words):
    pairs = [("x", "y"), *(("x", each) for each in ids)]
    (problem,) = pglite.validate(pairs).problems
    assert (problem.code, words in problem.message) == (code, True)
    # Only letter case is often meant to tell ids apart.
    assert (problem.severity == "warning") == (ids == ["Bo", "bo"])
    assert set(pglite.load_graph(pairs, id_type="string").ids().to_pylist()) == {"x", "y", *ids}
    assert pglite.validate(pairs, id_type="string", strict=True).ok


def test_a_float_that_lost_digits_is_no_id_however_it_prints():
    assert read({"src": [1, 1], "dst": np.array([2, 1e10], np.float32)}) == (None, [("bad-id", 2)])


def test_networkx_names_with_spaces_are_refused(write):
    (problem,) = pglite.validate(write("Ann E1 {}\nBo Lee E1 {}\nCy Roe E2 {'weight': 2}\n")).problems
    assert (problem.code, problem.line, "if names hold spaces" in problem.message) == ("format", 2, True)


@pytest.mark.parametrize("n_nodes", [5, 300])
def test_a_dense_adjacency_matrix_is_refused(n_nodes):
    matrix = np.roll(np.eye(n_nodes, dtype=int), 1, axis=1)
    np.savetxt("matrix.txt", matrix, "%d")
    for source in ("matrix.txt", {str(node): column for node, column in enumerate(matrix.T)}):
        (problem,) = pglite.validate(source).problems
        assert "adjacency matrix" in problem.message
    assert pglite.validate("matrix.txt", columns="1,2").ok


def test_quotes_after_commas_in_a_file_of_tabs_lose_no_edge(write):
    rows = ['a\tb,"c', "d\te", "f\tg", 'h\ti",j', *(f"node {number}\tnode x" for number in range(20))]
    assert pglite.load_graph(write("\n".join(rows) + "\n"), delimiter="tab", header=False).n_edges == 24


@pytest.mark.parametrize("delimiter", b"\t; ")
def test_the_parser_outlives_a_quote_that_only_seems_to_continue_a_row(delimiter):
    text = b'user,items,weight\n1,"[2, ],2\n3,[4],0\n3]",1\n2,[],2\n3,[4],0\n'
    chunk = EdgeChunk(np.array(bytearray(text)), delimiter, (0, 1, -1), 2, 9, (True, True))
    assert chunk.n_lines == 6
