"""Warnings count under --strict, advice can be followed, and users' text stays text."""

import csv
import pickle
import re
from pathlib import Path

import pytest
from support import QUICK, QUICK_FLAGS, call

import pglite


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("start_nodes: listed.tsv", "are not in the graph"),
        ("output_nodes: listed.tsv", "are not in the graph"),
        ("metapaths: user-user", "no metapath reaches"),
    ],
)
def test_strict_fails_on_a_warning_about_options(write, keys, words):
    write("1 2\n2 3\n", "follows.txt")
    write("1 7\n2 8\n", "buys.txt")
    write("user\t1\nuser\t99\n", "listed.tsv")
    edges = "[{path: follows.txt, source: user, target: user}, {path: buys.txt, source: user, target: item}]"
    config = write(f"edges: {edges}\n{keys}", "config.yaml")
    report = pglite.validate(config)
    assert (report.ok, report.counts, words in report.problems[0].message) == (True, {"option": 1}, True)
    assert not pglite.validate(config, strict=True).ok
    with pytest.raises(pglite.DataError, match=words):
        pglite.train(config, "out", strict=True, **QUICK)
    assert not Path("out").exists()


def test_strict_fails_on_an_unknown_key_of_pglbox(write):
    write("1\t2\n")
    config = write("etype2files: u2i:edges.txt\nwalk_lenn: 3", "config.yaml")
    assert not pglite.validate(config, strict=True).ok
    with pytest.raises(pglite.DataError, match="walk_lenn"):
        pglite.train(config, strict=True)


@pytest.mark.parametrize("text", ["1 2 0.5\n2 3 0.5\n", "1 2\nx y\n", "% bip\n1 2\n", "1,2,3,4\n"])
@pytest.mark.parametrize(
    "arguments",
    [
        ["eval", "out", "--edges"],
        ["eval", "out", "--columns=1,2,3", "--edges"],
        ["infer", "out", "-o=x.pq", "--edges"],
        ["score", "out", "--pairs"],
    ],
)
def test_a_command_advises_only_flags_that_it_has(write, capsys, text, arguments):
    pglite.train(write("1 2\n2 3\n3 1\n"), "out", **QUICK)
    advised = re.findall(
        r"(?<!train with )(--[a-z-]+)(?![a-z-]| string when training)", call(*arguments, write(text)).stderr
    )
    with pytest.raises(SystemExit):
        pglite.cli.main.run_command([arguments[0], "--help"])
    assert set(advised) <= set(re.findall(r"--[a-z-]+", capsys.readouterr().out))


def test_train_keeps_the_advice_that_eval_drops(write):
    assert "pass --weighted" in call("train", write("1 2 0.5\n2 3 0.5\n"), "-o", "out", *QUICK_FLAGS).stderr


def test_a_query_in_python_gets_advice_that_it_can_follow(write):
    model = pglite.train(write("1 2\n2 3\n3 1\n"), **QUICK)
    name = write("1 2\n2 3\n3 4\n4 5\n5 6\n6 x\n")
    with pytest.raises(pglite.DataError, match="pass --id-type string when training"):
        model.infer(edges=name)
    report = pglite.validate(name)
    (problem,) = report.problems
    assert problem.advice == "if ids are text, pass --id-type string"
    assert problem.message == f"expected an integer id, found 'x'; {problem.advice}"
    assert "advice" not in report.as_dict()["problems"][0]


def test_an_error_keeps_its_fields_across_processes():
    error = pglite.ConfigError("expected 1, found 2", advice="pass 1", subject="--dim")
    error.notes.append("a note")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.advice) == (pglite.ConfigError, "pass 1")
    assert str(copy) == "--dim: expected 1, found 2; pass 1\na note"


@pytest.mark.parametrize("cell", ["=1+1", "+SUM(A1)", "-2+3", "@SUM(A1)"])
def test_a_bad_row_is_no_formula(write, cell):
    pglite.validate(write(f"1,2\n2,3\n{cell},4\n", "=edges.csv"), max_bad_rows=1)
    with Path("bad_rows.tsv").open(newline="") as file:
        (row,) = csv.DictReader(file, delimiter="\t")
    assert (row["file"], row["row"]) == ("'=edges.csv", f"'{cell},4")


def test_a_table_for_programs_keeps_a_formula_exact_and_warns_once():
    pglite.train({"src": ["=1+1", "@x", "-5"], "dst": ["a", "a", "a"]}, "out", **QUICK)
    printed = call("neighbors", "out", "a")
    assert ("\t=1+1\t" in printed.stdout, printed.stderr.count("formula")) == (True, 1)
    assert call("export", "out", "--format=pglbox", "-o", "x.tsv").stderr.count("formula") == 1
    assert "\n=1+1\t" in Path("x.tsv").read_text()
    assert "formula" not in call("export", "out", "--format=pglbox", "-o", "x.txt").stderr


@pytest.mark.parametrize("source", [".", "*"])
@pytest.mark.parametrize("name", ["bad_rows.tsv", "rejected.tsv.gz"])
def test_a_folder_is_read_without_what_earlier_runs_left_in_it(write, source, name):
    write("1\t2\n2\t3\n3\tx\n")
    options = {"max_bad_rows": 1, "bad_rows": name}
    first = pglite.validate(source, **options)
    pglite.train(source, "out", **options | QUICK)
    again = pglite.validate(source, **options)
    assert (again.ok, again.edges, again.problems) == (True, 2, first.problems)
    assert sorted(each["file"] for each in again.files if "not read" in each["format"]) == sorted([name, "out"])


def test_bad_rows_name_the_way_on_where_there_is_one(write):
    path = write("1\t2\n2\t3\n3\n3\t1\n")
    with pytest.raises(pglite.DataError, match=r"pass --max-bad-rows 1$"):
        pglite.train(path)
    with pytest.raises(pglite.DataError, match=r"\[missing-field]$"):
        pglite.train(path, max_bad_rows=1).infer(edges=path)


def test_an_error_in_a_config_keeps_its_fields():
    with pytest.raises(pglite.ConfigError, match=r"^<config>: unknown option 'dimm'") as raised:
        pglite.train({"edges": [(1, 2)], "dimm": 3})
    assert raised.value.advice == "did you mean dim?"
