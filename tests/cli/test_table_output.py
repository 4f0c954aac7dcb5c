"""Tables as CSV and TSV."""

import csv
import io
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import call

import pglite
from pglite.cli.outputs import write_tables

IDS = ["a\rb", "c\nd", "e\r\nf", 'g"h', "i,j", "k\tl", "m"]


def rows_in(text, delimiter):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("out.tsv", "\t"), (None, "\t")])
def test_every_id_is_read_back_exactly(name, delimiter, capsys):
    write_tables(iter([pa.table({"id": IDS, "score": [0.5] * len(IDS)})]), name and Path(name))
    text = Path(name).read_bytes().decode() if name else capsys.readouterr().out
    assert rows_in(text, delimiter) == [["id", "score"], *([each, "0.5"] for each in IDS)]
    assert text.endswith(f"\nm{delimiter}0.5\n")


def test_written_pairs_can_be_scored_again():
    pglite.train([("a\rb", "m"), ("m", "n")], "out", dim=4, walks=1)
    assert call("neighbors", "out", "m", "-o", "near.csv").returncode == 0
    scored = call("score", "out", "--pairs", "near.csv", "--columns", "1,3")
    assert {row[1] for row in rows_in(scored.stdout, "\t")[1:]} == {"a\rb", "n"}, scored.stderr


def test_a_bad_row_with_a_carriage_return_stays_one_row(write):
    pglite.validate(write("1,2\n2,3\nx\n3,4\n", "a\rb.csv"), max_bad_rows=1)
    _, row = rows_in(Path("bad_rows.tsv").read_bytes().decode(), "\t")
    assert row[0] == "a\rb.csv"


def test_a_long_table_is_written_in_little_memory():
    n_rows = 100_000
    table = pa.table({"id": np.arange(n_rows), "score": np.ones(n_rows, np.float32)})
    tracemalloc.start()
    write_tables(iter([table]), Path("out.csv"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 6e6
    assert Path("out.csv").read_text() == "id,score\n" + "".join(f"{row},1\n" for row in range(n_rows))
