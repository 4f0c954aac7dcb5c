"""What frames, Parquet, Arrow and JSON lines hold beyond plain columns."""

import json
import subprocess
import sys
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import nodes_of, read, slots_of

import pglite
from pglite._core.parsing.text import Limit
from pglite.loaders.files import arrow_files
from pglite.loaders.files.input_file import InputFile

UUIDS = [uuid.UUID(int=3**70 + number) for number in range(4)]


@pytest.fixture(params=["table", "parquet", "arrow", "arrows"])
def stored(request):
    """stored(table) is the table in one of the forms that pglite opens."""

    def stored(table):
        name = f"table.{request.param}"
        if request.param == "table":
            return table
        if request.param == "parquet":
            pq.write_table(table, name)
        else:
            with (pa.ipc.new_file if request.param == "arrow" else pa.ipc.new_stream)(name, table.schema) as writer:
                writer.write_table(table)
        return name

    return stored


def indexed(columns, *levels):
    return pa.table(columns, metadata={"pandas": json.dumps({"index_columns": levels})})


def columns_of(source):
    with arrow_files.open_arrow(InputFile(source, source) if isinstance(source, str) else source) as table:
        whole = pa.Table.from_batches(table.batches(range(len(table.schema)), 2))
        assert whole.schema.types == table.schema.types == table.head.schema.types
        assert whole.to_pydict() == table.head.to_pydict()
    return list(whole.to_pydict().items())


def test_an_index_comes_first(stored):
    source = stored(indexed({"n": [3, 4], "author": [1, 2], "coauthor": [2, 1]}, "author", "coauthor"))
    assert [name for name, _ in columns_of(source)] == ["author", "coauthor", "n"]
    assert read(source, weighted=True)[0] == [(1, 2, 3), (2, 1, 4)]


def test_a_named_range_becomes_a_column_only_while_it_fits_the_rows(stored):
    table = indexed({"tag": ["a", "b", "c"]}, {"kind": "range", "name": "id", "start": 5, "stop": 0, "step": -2})
    assert columns_of(stored(table)) == [("id", [5, 3, 1]), ("tag", ["a", "b", "c"])]
    graph = pglite.load_graph([(1, 3), (3, 5)], nodes=stored(table))
    assert slots_of(graph) == {("node", 1): {"tag": ["c"]}, ("node", 3): {"tag": ["b"]}, ("node", 5): {"tag": ["a"]}}
    assert not pglite.validate([(1, 3)], nodes=stored(table.slice(1))).ok


def test_the_row_numbers_of_a_filtered_frame_shift_no_column(stored):
    table = indexed({"a": [1, 2], "b": [2, 3], "__index_level_0__": [0, 7]}, "__index_level_0__")
    assert read(stored(table), columns="1,2")[0] == [(1, 2), (2, 3)]


def test_uuids_and_bytes_become_text(stored):
    raw = pa.array([each.bytes for each in UUIDS] + [None], pa.binary(16))
    words = ["ann", "zoë", "", "bo", None]
    columns = {
        "plain": raw,
        "typed": pa.ExtensionArray.from_storage(pa.uuid(), raw),
        "bytes": pa.array(words).cast(pa.binary()),
        "coded": pa.array(words).cast(pa.binary()).dictionary_encode(),
        "lists": pa.array([[UUIDS[0].bytes], None, [], [], [UUIDS[1].bytes] * 2], pa.list_(pa.binary(16))),
        "blob": pa.array([b"\xff"] * 5),
    }
    texts = [*map(str, UUIDS), ""]
    expected = [texts, texts, words, words, [texts[:1], None, [], [], texts[1:2] * 2], [b"\xff"] * 5]
    assert columns_of(stored(pa.table(columns))) == list(zip(columns, expected, strict=True))


def test_bytes_that_stop_being_text_are_an_error():
    (problem,) = pglite.validate({"src": [b"a"] * 2000 + [b"\xff"], "dst": ["b"] * 2001}).problems
    assert (problem.code, "'src'" in problem.message) == ("encoding", True)


def test_booleans_are_spelled_as_text():
    arrow_files.require_scalar(pa.field("liked", pa.bool_()))
    assert arrow_files.as_text(pa.array([True, False, None])).to_pylist() == ["true", "false", ""]


def test_a_table_of_uuids_is_opened_without_pandas():
    ids = pa.array([each.bytes for each in UUIDS], pa.binary(16))
    pq.write_table(pa.table({"src": ids, "dst": ids[::-1]}), "edges.parquet")
    program = "import sys, pglite; print(pglite.load_graph('edges.parquet').n_edges, 'pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "4 False\n"


@pytest.mark.parametrize("large", [2**63, 2**64 - 1])
def test_json_integers_keep_every_digit(write, large):
    rows = [{"src": 1, "dst": large, "weight": 1e30}, {"src": large, "dst": 2, "weight": 0.5}]
    edges = write("\n\n".join(map(json.dumps, rows)), "edges.jsonl")
    assert read(edges, weighted=True) == ([(1, large, pytest.approx(1e30)), (large, 2, 0.5)], [])
    rows = [{"id": large, "tags": [large, 1]}, {"id": 1}, {"id": 2, "tags": []}]
    graph = pglite.load_graph(edges, nodes=write("\n".join(map(json.dumps, rows)), "nodes.jsonl"))
    assert slots_of(graph)["node", large] == {"tags": [large, 1]}


def test_json_ids_past_uint64_are_text_and_rounded_ones_are_refused(write):
    graph = pglite.load_graph(write(f'{{"src": {10**30 + 1}, "dst": -5}}', "a.jsonl"), id_type="string")
    assert [node_id for _, node_id in nodes_of(graph)] == ["-5", str(10**30 + 1)]
    rounded = write(f'{{"src": 1, "dst": {2**63}}}\n{{"src": 1, "dst": 1.2345678901234567e19}}', "b.jsonl")
    assert read(rounded) == (None, [("bad-id", 2)])


@pytest.mark.parametrize(
    ("make_lines", "code", "line"),
    [
        (lambda: ['{"note": "' + "x" * Limit.MAX_LINE_BYTES + '"}'], "line-too-long", 2),
        (lambda: ['{"a":' + "[" * 10**6], "format", 2),
        (lambda: ['{"a":' * 10**5 + "1" + "}" * 10**5], "format", 2),
        (lambda: ['{"a":', *["["] * 10**5], "format", 102),
        (lambda: [f'{{"k{number}": 1}}' for number in range(20_000)], "format", 10_000),
        (lambda: [f'{{"a": {{"k{number % 5000}": 1}}}}' for number in range(20_000)], "format", None),
    ],
)
def test_json_that_would_cost_far_more_than_its_size_is_refused(write, make_lines, code, line):
    name = write("\n".join(['{"src": 1, "dst": 2}', *make_lines()]), "edges.jsonl")
    assert read(name) == (None, [(code, line)])


def test_brackets_and_colons_inside_json_strings_do_not_count(write):
    notes = [f'\\"k{number}": {"[" * 200}\\' for number in range(11_000)]
    name = write("\n".join(json.dumps({"src": 1, "dst": 2, "note": note}) for note in notes), "edges.jsonl")
    assert pglite.validate(name).edges == len(notes)
