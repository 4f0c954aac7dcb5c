"""Packed files and quotes that could lose rows without a word."""

import bz2
import lzma
import random

import pyarrow as pa
import pytest
from support import read, slots_of

import pglite
from pglite.loaders.files import chunks

FIRST = [(node, node + 1) for node in range(300)]
SECOND = [(node, node + 1) for node in range(300, 600)]
CODECS = {"gz": "gzip", "zst": "zstd", "lz4": "lz4"}


def packed(edges, suffix):
    text = "".join(f"{source}\t{target}\n" for source, target in edges).encode()
    if suffix in CODECS:
        return pa.compress(text, CODECS[suffix], asbytes=True)
    return {"xz": lzma, "bz2": bz2}[suffix].compress(text)


@pytest.mark.parametrize("n_zeros", [0, 4, 200_000])
def test_padded_xz_streams_are_read_whole(write, n_zeros):
    streams = [packed(FIRST, "xz"), packed([], "xz"), packed(SECOND, "xz"), b""]
    assert read(write(bytes(n_zeros).join(streams), "edges.tsv.xz")) == (FIRST + SECOND, [])


def test_an_xz_file_of_many_reads_is_read_whole(write):
    rng = random.Random(0)
    edges = [(rng.randrange(10**6), rng.randrange(10**6)) for _ in range(100_000)]
    assert pglite.validate(write(packed(edges, "xz") * 2, "edges.tsv.xz")).edges == 200_000


@pytest.mark.parametrize("suffix", ["xz", "bz2", *CODECS])
def test_a_damaged_second_stream_is_an_error(write, suffix):
    first = packed(FIRST, suffix)
    second = packed(SECOND, suffix)
    assert read(write(first + second, f"edges.tsv.{suffix}")) == (FIRST + SECOND, [])
    for tail in [second[:1], second[:20], second[:-1], b"?" + second[1:], bytes(4) + second[4:], b"1\t2\n"]:
        edges, problems = read(write(first + tail, f"edges.tsv.{suffix}"))
        assert (edges, problems[-1]) == (None, ("unreadable", None))


def with_stray_quotes(delimiter, ids, n_between, ending="\n"):
    notes = ["fine", '"great', *["fine"] * n_between, 'fits 12"', "fine"]
    rows = [("id", "other_id", "note")]
    rows += [(ids.format(number), ids.format(number + 1), note) for number, note in enumerate(notes)]
    return "".join(delimiter.join(row) + ending for row in rows)


@pytest.mark.parametrize("delimiter", [",", ";", "|", "\t", "\x01", "::"])
@pytest.mark.parametrize("ids", ["{}", "n{}"])
@pytest.mark.parametrize("n_between", [0, 1, 70])
def test_rows_between_stray_quotes_are_not_swallowed(write, monkeypatch, delimiter, ids, n_between):
    for chunk_bytes, ending in [(7, "\n"), (40, "\r\n"), (300, "\r"), (1 << 20, "\n")]:
        monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
        name = write(with_stray_quotes(delimiter, ids, n_between, ending))
        as_nodes = pglite.validate([(ids.format(0), ids.format(2))], nodes=name)
        for report in (pglite.validate(name, columns="1,2"), as_nodes):
            errors = [(each.code, each.line) for each in report.problems if each.severity == "error"]
            assert errors == [("bad-quote", 3)]
        assert pglite.validate(name, columns="1,2", max_bad_rows=1).edges == n_between + 3


@pytest.mark.parametrize(
    "text",
    [
        '1,2,a\n"x,3,b\ny,4,c\nz",5,d\n',
        '1,2,a\n2,3,"cut, off\n3,4,b\n\n4,5,c\n5,6,12"\n',
        '1,2,a,b\n2,3,"x, y","so\n3,4,a,b\n4,5,a,12"\n',
    ],
)
def test_stray_quotes_are_found_in_any_column(write, text):
    options = {"columns": "1,2", "id_type": "string", "header": False, "delimiter": text[1]}
    assert read(write(text), **options) == (None, [("bad-quote", 2)])


@pytest.mark.parametrize(("delimiter", "other"), [",|", ",;", ";,", "|,", " ,"])
@pytest.mark.parametrize("chunk_bytes", [7, 1 << 20])
def test_a_quote_after_another_delimiter_is_text(write, monkeypatch, delimiter, other, chunk_bytes):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    notes = [f'a{other}"b', "c", 'd"', "e"] * 30
    rows = [delimiter.join([str(node), str(node + 1), note]) for node, note in enumerate(notes)]
    name = write("\n".join([delimiter.join(["id", "dst", "note"]), *rows, f"999{delimiter}x{delimiter}f\n"]))
    assert read(name, columns="id,dst") == (None, [("bad-id", 122)])
    assert pglite.validate(name, columns="id,dst", max_bad_rows=1).edges == 120
    as_nodes = pglite.validate([(1, 2)], nodes=name, node_id_column="id")
    assert delimiter == " " or as_nodes.files[0]["rows"] == 121


@pytest.mark.parametrize("chunk_bytes", [7, 40, 1 << 20])
@pytest.mark.parametrize("cells", ['a,"code\tone\n\ttwo"', 'a|"b,"one\ntwo"'])
def test_only_the_files_own_delimiter_says_where_a_row_ends(write, monkeypatch, chunk_bytes, cells):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    rows = [f"{source},{target},{'a,b' if source % 3 else cells}\n" for source, target in FIRST]
    assert read(write("id,dst,tag,note\n" + "".join(rows)), columns="id,dst") == (FIRST, [])


@pytest.mark.parametrize(
    "review",
    ["Great\nfast, cheap, good", "Meh\nfast,cheap,good", "Born\n1984, in May, I think", "[1,2,\n3,4,5]", "a\n\nb"],
)
def test_text_over_several_lines_is_one_field(write, review):
    name = write(f'id,dst,note\n1,2,"{review}"\n2,1,fine\n')
    assert read(name, columns="id,dst") == ([(1, 2), (2, 1)], [])
    assert len(slots_of(pglite.load_graph([(1, 2)], nodes=name))) == 2
