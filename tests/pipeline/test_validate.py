import csv
from pathlib import Path

import pytest
from support import QUICK, problems_of

import pglite

BAD = '1\t2\n2\tx\n3\n3\t4\n"4\t5\n'


def rows_in(path):
    with Path(path).open(newline="") as file:
        return [(row["line"], row["code"], row["row"]) for row in csv.DictReader(file, delimiter="\t")]


def test_the_first_few_of_each_code_are_shown_and_the_rest_counted(write):
    source = write("1 2\n" + "1 x\n" * 500 + "7\n")
    report = pglite.validate(source)
    assert problems_of(report) == [*(("bad-id", line) for line in range(2, 12)), ("missing-field", 502)]
    assert report.counts == {"bad-id": 500, "missing-field": 1}
    with pytest.raises(pglite.DataError, match="and 490 more"):
        pglite.load_graph(source)


def test_one_broken_file_does_not_hide_the_others_problems(write):
    write(b"\xff", "parts/a")
    write("1 2\n3\n", "parts/b")
    assert [(Path(each.file).name, each.code) for each in pglite.validate("parts").problems] == [
        ("a", "encoding"),
        ("b", "missing-field"),
    ]


@pytest.mark.parametrize(("directed", "n_duplicates"), [(False, 3), (True, 2)])
def test_the_summary(write, directed, n_duplicates):
    nodes = write("n\t1\ta:1,2\nn\t2\nn\t9\ta:3\n", "nodes")
    summary = pglite.validate(write("1 2\n1 2\n2 1\n3 3\n3 3\n"), nodes=nodes, directed=directed).summary
    assert summary["node_types"] == {"n": {"nodes": 4, "ids": "int"}}
    assert [summary[name] for name in ("duplicate_edges", "self_loops", "isolated_nodes", "missing_nodes")] == [
        n_duplicates, 2, 1, 1,
    ]  # fmt: skip
    assert (summary["degree"]["min"], summary["degree"]["max"]) == (0, 4 if directed else 3)
    assert summary["slots"] == {"a": {"kind": "int", "nodes": 2, "values": 3, "distinct": 3}}


def test_the_memory_estimate_grows_with_dim(write):
    source = write("".join(f"{node} {node + 1}\n" for node in range(9999)))
    small, large = (pglite.validate(source, dim=dim).summary["training_memory"]["bytes"] for dim in (512, 1024))
    assert large - small == 10_000 * 2 * 512 * 4


def test_bad_rows_up_to_the_limit_are_skipped_and_written_with_reasons(write):
    expected = [("2", "bad-id", "2\tx"), ("3", "missing-field", "3"), ("5", "bad-quote", '"4\t5')]
    report = pglite.validate(write(BAD), max_bad_rows=3, bad_rows="rejects.tsv")
    assert (report.ok, report.edges, len(problems_of(report, "warning"))) == (True, 2, 3)
    assert rows_in("rejects.tsv") == expected
    assert len(pglite.train("edges.txt", "out", max_bad_rows=3, **QUICK).embeddings()) == 4
    assert rows_in("out/bad_rows.tsv") == expected


@pytest.mark.parametrize("name", ["out/bad_rows.tsv", "out/skipped.tsv"])
def test_bad_rows_named_inside_the_output_are_published_with_it(write, name):
    for text, n_bad in ((BAD, 3), ("1 2\n2 x\n", 1)):
        pglite.train(write(text), "out", max_bad_rows=3, bad_rows=name, overwrite=True, **QUICK)
        assert len(rows_in(name)) == n_bad


def test_one_bad_row_too_many_fails_and_writes_nothing(write):
    report = pglite.validate(write(BAD), max_bad_rows=2)
    assert (report.ok, problems_of(report, "error")[-1]) == (False, ("too-many-bad-rows", None))
    assert list(Path().iterdir()) == [Path("edges.txt")]


def test_a_cut_file_is_never_a_bad_row(write):
    assert not pglite.validate(write(b"\x1f\x8b\x08\0", "edges.gz"), max_bad_rows=100).ok


def test_the_list_of_bad_rows_never_replaces_another_file(write):
    with pytest.raises(pglite.ConfigError, match="not a list of bad rows"):
        pglite.validate(write(BAD), max_bad_rows=3, bad_rows="edges.txt")
    assert Path("edges.txt").read_text() == BAD


def test_the_list_of_bad_rows_never_replaces_an_output(write):
    with pytest.raises(pglite.ConfigError, match="part of a model"):
        pglite.train(write(BAD), "out", max_bad_rows=3, bad_rows="out/report.json")


def test_strict_training_refuses_what_strict_validation_does(write):
    assert not pglite.validate(write("1 2 3\n"), strict=True).ok
    with pytest.raises(pglite.DataError, match="unused-weights"):
        pglite.train("edges.txt", strict=True)
