"""Edge files as people save them."""

import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import entries_of, read

import pglite

CLEAN = "1\t2\n2\t3\n3\t1\n"
EDGES = [(1, 2), (2, 3), (3, 1)]
NAMED = [("ann", "bob"), ("bob", "cy"), ("cy", "ann")]


@pytest.mark.parametrize(
    "text",
    [
        "1,2\r2,3\r3,1\r",
        "1|2\n2|3\n3|1",
        "1, 2\n2, 3\n3 ,1 \n",
        "1 \t 2\n2 3\n3\t\t1\n",
        "1,2,\n2,3,\n,,\n3,1,\n",
        "% konect\n1 2\n# later\n2 3\n3 1\n",
        "sep=;\nfrom;to\n1;2\n2;3\n3;1\n",
        "Report, 2026\nQ3,,\n\nsrc,dst\n1,2\n2,3\n3,1\n",
        "My edge list\nsource target\n1 2\n2 3\n3 1\n",
        "Target,Source\n2,1\n3,2\n1,3\n",
        "id,source,target,label\n7,1,2,x\n8,2,3,\n9,3,1,z\n",
        '"","from","to"\n"1",1,2\n"2",2,3\n"3",3,1\n',
        ",0,1\n0,1,2\n1,2,3\n2,3,1\n",
        "user_id,friend_id,from,to\n1,2,May,June\n2,3,May,June\n3,1,May,June\n",
        "#id,source,target\n7,1,2\n8,2,3\n9,3,1\n",
        ":START_ID(A),role,:END_ID(B)\n1,x,2\n2,x,3\n3,x,1\n",
        ",Unnamed: 0,user,friend\n0,0,1,2\n1,1,2,3\n2,2,3,1\n",
        "u\tv\n1.0\t2.00\n2\t3\n3\t1\n",
    ],
)
def test_reads_like_the_clean_file(write, text):
    assert read(write(text)) == (EDGES, [])


@pytest.mark.parametrize(
    ("text", "options", "edges", "warnings"),
    [
        ("source,target\nann,bob\nbob,cy\ncy,ann\n", {}, NAMED, []),
        ("Friends\nfrom,to\nann,bob\nbob,cy\ncy,ann\n", {}, NAMED, []),
        ("ann,bob\nbob,cy\ncy,ann\n", {}, NAMED, []),
        ("who,whom\nann,bob\nbob,cy\ncy,ann\n", {}, None, [("ambiguous", 1)]),
        ("who,whom\nann,bob\nbob,cy\ncy,ann\n", {"header": False}, [*NAMED, ("who", "whom")], []),
        ("ann,bob\ncy,di\ned,flo\ngus,hal\n", {}, [("ann", "bob"), ("cy", "di"), ("ed", "flo"), ("gus", "hal")], []),
        ("farm,crop\nf1,c1\nf1,c2\nf2,c1\n", {}, [("f1", "c1"), ("f1", "c2"), ("f2", "c1")], []),
        ("who,whom\nann,bob\nbob,cy\ncy,ann\n", {"header": True}, NAMED, []),
        ("Friends\nwho,whom\nann,bob\nbob,cy\ncy,ann\n", {"header": True}, NAMED, []),
        ("who,whom\nann,bob\nbob,cy\ncy,ann\n", {"columns": "who,whom"}, NAMED, []),
        ("from,to\nto,x\n", {"header": False}, [("from", "to"), ("to", "x")], []),
        ("node_1,node_2\nnode_2,node_3\n", {}, [("node_1", "node_2"), ("node_2", "node_3")], []),
        ("user_1,item_2\nuser_37,item_2\n", {}, [("user_1", "item_2"), ("user_37", "item_2")], []),
        ("src,dst\nann,bob\nsrc,dst\n", {}, None, [("ambiguous", None)]),
        ("who,whom\n1,2\n2,3\n3,1\n", {}, EDGES, []),
        ("ann\tbob\n#tag\tbob\n", {}, None, [("comment-like-row", 2)]),
        ("# two words\nann bob\n# more words\n", {}, [("ann", "bob")], []),
        ('ann\tbob\n"#tag"\t"b""ob"\n', {"header": False}, [("#tag", 'b"ob'), ("ann", "bob")], []),
        ("1 2 5\n2 3 6\n3 1 7\n", {}, EDGES, [("unused-weights", 1)]),
        ("1 2 5\n2 3 6\n3 1 7\n", {"columns": "1,2"}, EDGES, []),
        ("ann likes bob\nbob likes cy\n", {}, NAMED[:2], []),
        ("ann likes bob\nbob likes cy\ncy sees ann often\n", {"columns": "1,3"}, NAMED, []),
        ("1:2\n2:3\n3:1\n", {"delimiter": ":"}, EDGES, []),
        ("x,1\n2,3\n4,1\n", {}, [("2", "3"), ("4", "1"), ("x", "1")], []),
        ("# FromNodeId\tToNodeId\n" + CLEAN, {"header": True}, EDGES, []),
        ("u,1\nuser,item\nv,2\n", {}, None, [("ambiguous", 2)]),
        ("color,src,dst\n#ff0000,1,2\nred,2,3\n", {}, None, [("comment-like-row", 2)]),
        ("order,src,dst\n#1001,1,2\n#1002,2,3\n#1002,3,1\n", {}, EDGES, []),
        ("order_id,sku\n#1001,a\n#1002,b\n", {}, [("#1001", "a"), ("#1002", "b")], []),
        ("A1001,a\n#1002,b\nA1003,a\n", {}, None, [("comment-like-row", 2)]),
        ("user,item\nuser1,item1\nuser2,item1\n", {}, [("user1", "item1"), ("user2", "item1")], []),
        ("head,relation,tail\ndrug-0,treats,disease-0\n", {}, [("drug-0", "disease-0")], []),
        ("who,does,what\nf1,sows,c1\nf1,sows,c2\nf2,sows,c1\n", {}, [("f1", "c1"), ("f1", "c2"), ("f2", "c1")], []),
        ("ann bob {'a': 1, 'b': 2}\nbob cy {'a': 1, 'b': 2}\ncy ann {}\n", {}, NAMED, []),
        ("a b 0,5\na b 0,x\n", {}, None, [("ambiguous", None)]),
        ('"","V1","V2"\n"1","ann","bob"\n"2","bob","cy"\n"3","cy","ann"\n', {}, NAMED, []),
        ("user_a,item_a\nuser_c,item_a\n", {}, [("user_a", "item_a"), ("user_c", "item_a")], []),
        ("src,dst,time,rating\n1,2,99,5\n", {"weighted": True}, [(1, 2, 5)], []),
        ("007\t7\n7\t-7\n", {}, [("007", "7"), ("7", "-7")], []),
        ("1\t2\n2\tx\n", {"id_type": "string"}, [("1", "2"), ("2", "x")], []),
        ("w,a,b\n.5,1,2\n", {"weighted": True, "columns": "a,B,w"}, [(1, 2, 0.5)], []),
        ("src,dst,time,weight\n1,2,99,25e-2\n", {"weighted": True}, [(1, 2, 0.25)], []),
    ],
)
def test_guesses_are_right_or_refused_and_options_override_them(write, text, options, edges, warnings):
    assert read(write(text), **options) == (edges, warnings)


@pytest.mark.parametrize(
    ("content", "options", "problem", "words"),
    [
        ("A title\nand more of it here\n1,2\n2,3\n3,1\n", {}, ("missing-field", 1), "A title"),
        ("1 2\n2 3 4 5\n3 1\n", {}, ("extra-field", 2), "found more"),
        ("1\t12a\n2\t3\n", {}, ("bad-id", 1), "--id-type string"),
        ("1,2\n#N/A,3\n", {}, ("bad-id", 2), "a null"),
        ("#DIV/0!,3\n1,2\n", {}, ("bad-id", 1), "a null"),
        ("1,1\xa0033\n", {}, ("bad-id", 1), "xa0"),
        ("target,weight\na,1\n", {}, ("ambiguous", 1), "--columns target,weight"),
        ("1,040\t1,041\n", {}, ("bad-id", 1), "'1,040'"),
        ("NULL\t1\n2\t3\n", {}, ("bad-id", 1), "a null"),
        ("NaN,NaN\n2,3\n", {}, ("bad-id", 1), "a null"),
        ("1.2E+18,1.3E+18\n", {}, ("bad-id", 1), "lost digits"),
        ("1,2\n9007199254740992.0,1\n", {}, ("bad-id", 2), "lost digits"),
        ("1,2\n02,1\n", {}, ("bad-id", 2), "leading zero"),
        ("a,b\n", {"id_type": "int"}, ("bad-id", 1), "'a'"),
        ('a,b\nb,"c\nc,a\n', {}, ("bad-quote", 2), "end in a quote"),
        ("1\t2\t0,5\n", {"weighted": True}, ("bad-weight", 1), "decimal point"),
        ("1,2,1e-60\n", {"weighted": True}, ("bad-weight", 1), "float32"),
        ("1,2\n", {"weighted": True}, ("columns", 1), "weights"),
        ("a,b\n1,2\n", {"columns": "a,c"}, ("columns", 1), "'c'"),
        ("a,b\nb,é\n".encode("cp1252"), {}, ("encoding", 2), "--encoding"),
        (CLEAN.encode("utf-16")[:-1], {}, ("encoding", None), "utf-16"),
        (b"a,b\n\x81,c\n", {"encoding": "cp1252"}, ("encoding", None), "cp1252"),
        ("# nothing\n\nsrc,dst\n", {}, ("no-edges", None), "none"),
        pytest.param("a,b\nb," + "c" * 4097, {}, ("id-too-long", 2), "4,096", id="long id"),
        pytest.param("1,2\n" + "3" * 30_000_000, {}, ("line-too-long", 2), "4,194,304", id="endless line"),
        pytest.param("1,2\n3," + " " * 2**22 + "4\n", {}, ("line-too-long", 2), "4,194,304", id="long line"),
    ],
)
def test_refusals_name_the_line_and_the_cause(write, content, options, problem, words):
    report = pglite.validate(write(content), **options)
    first = next(each for each in report.problems if each.severity == "error")
    assert (report.ok, first.file, (first.code, first.line)) == (False, "edges.txt", problem)
    assert words in first.message


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_another_encoding(write, encoding):
    assert read(write("é,b\nb,é\n".encode(encoding)), encoding=encoding) == ([("b", "é"), ("é", "b")], [])


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("bz2", "bz2"), ("zst", "zstd"), ("lz4", "lz4")])
def test_compressed_files_whole_and_cut(write, suffix, codec):
    name = f"edges.tsv.{suffix}"
    with pa.output_stream(name, compression=codec) as stream:
        stream.write(CLEAN.encode())
    assert read(name) == (EDGES, [])
    assert read(write(Path(name).read_bytes()[:-5], name)) == (None, [("unreadable", None)])


@pytest.mark.parametrize("source", ["parts", "parts/*", "parts/**/[a-c].*", "{uri}/parts", "{uri}/parts/*"])
def test_folders_globs_and_uris(write, source):
    write("src,dst\n1,2\n", "parts/a.csv")
    write(gzip.compress(b"2 3\n"), "parts/day=2/b.gz")
    pq.write_table(pa.table({"src": [3], "dst": [1]}), "parts/c.parquet")
    write("junk", "parts/_SUCCESS")
    write("junk", "parts/_temporary/a.csv")
    write("junk", "parts/.a.csv.crc")
    assert read(source.format(uri=Path.cwd().as_uri())) == (EDGES, [])


@pytest.mark.parametrize("source", ["absent", "absent/*.tsv", "{uri}/absent", "nosuchscheme://x/y"])
def test_a_source_without_files_is_an_error(source):
    assert read(source.format(uri=Path.cwd().as_uri()))[1] in ([("no-file", None)], [("unreadable", None)])


@pytest.mark.parametrize("kind", [pa.int8(), pa.uint64(), pa.float64(), pa.string(), pa.large_string(), "dictionary"])
def test_parquet_arrow_and_tables_in_memory(kind):
    columns = [pa.array(column) for column in zip(*EDGES, strict=True)]
    columns = [each.dictionary_encode() if kind == "dictionary" else each.cast(kind) for each in columns]
    table = pa.table({"dst": columns[1], "src": columns[0]})
    pq.write_table(table, "edges.parquet")
    with pa.ipc.new_file("edges.arrow", table.schema) as writer:
        writer.write_table(table, 2)
    for source in (table, table.to_batches()[0], "edges.parquet", "edges.arrow"):
        assert read(source) == (EDGES, [])


@pytest.mark.parametrize(
    ("targets", "problems"),
    [
        ([1, None, -3], [("empty-id", 2), ("bad-id", 3)]),
        ([1.5, 2.0**53, float("nan")], [("bad-id", 1), ("bad-id", 2), ("bad-id", 3)]),
        (np.array([1, 2**24, 3], np.float32), [("bad-id", 2)]),
        ([{"a": 1}] * 3, [("columns", None)]),
    ],
)
def test_arrow_ids_never_pass_through_a_float_or_a_null(targets, problems):
    assert read({"src": [1, 2, 3], "dst": targets}) == (None, problems)


def test_arrow_weights_are_checked():
    table = {"src": [1] * 5, "dst": [2] * 5, "weight": [1, -1, None, 1e39, 0]}
    expected = [("bad-weight", 2), ("bad-weight", 3), ("bad-weight", 4), ("zero-weight", 5)]
    assert read(table, weighted=True) == (None, expected)


def test_an_empty_parts_header_is_known_from_the_other_parts(write):
    for name, rows in (("a", ""), ("b", CLEAN), ("c", "")):
        write("giver\ttaker\n" + rows, f"parts/{name}")
    assert read("parts") == (EDGES, [])


def test_parts_with_their_columns_in_another_order_are_read_by_name(write):
    write("user,item\n1,2\n", "parts/a")
    write("item,user\n3,2\n", "parts/b")
    assert read("parts") == ([(1, 2), (2, 3)], [])


def test_a_folder_with_deleted_rows_is_refused(write):
    write(CLEAN, "table/part-0")
    write("{}", "table/_delta_log/0.json")
    assert read("table") == (None, [("format", None)])


def test_decimals_are_integers_and_a_nan_is_no_name():
    decimals = pa.array([0, 2]).cast(pa.decimal128(38, 10))
    assert read({"src": decimals, "dst": [1, 1]}) == ([(0, 1), (2, 1)], [])
    assert read({"src": ["a", "b"], "dst": [1, float("nan")]}) == (None, [("bad-id", 2)])


def test_a_cut_parquet_file_is_an_error(write):
    pq.write_table(pa.table({"src": [1], "dst": [2]}), "edges.parquet")
    assert read(write(Path("edges.parquet").read_bytes()[:-9], "edges.parquet")) == (None, [("unreadable", None)])


@pytest.mark.parametrize("name", [None, "edges.arrow", "edges.arrows"])
def test_categories_of_polars_and_streams_read_like_plain_strings(name):
    plain = {"src": ["a", "b", "a"], "dst": ["b", "c", "c"]}
    words, codes = pa.array(["a", "b", "c"], pa.string_view()), {"src": [0, 1, 0], "dst": [1, 2, 2]}
    table = pa.table(
        {key: pa.DictionaryArray.from_arrays(pa.array(own, "uint32"), words) for key, own in codes.items()}
    )
    if name is not None:
        with pa.ipc.new_stream(name, table.schema) as writer:
            writer.write_table(table, 2)
    graph = pglite.load_graph(name or table, nodes={"id": words, "kind": table["dst"]})
    assert entries_of(graph) == entries_of(pglite.load_graph(plain))
    assert graph.pull_slots(table["src"])["kind"].values.tolist() == [0, 1, 0]
