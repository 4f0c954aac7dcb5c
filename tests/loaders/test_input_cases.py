"""The cases in inputs/cases.json. Each stands for a kind of file that users of graph tools have reported."""

import json
from pathlib import Path

import pytest
from support import QUICK, command

import pglite

INPUTS = Path(__file__).parents[1] / "inputs"
CASES = json.loads((INPUTS / "cases.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=[" ".join([case["source"], *case["args"]]) for case in CASES])
def test_case(case, monkeypatch, tmp_path):
    monkeypatch.chdir(INPUTS)
    done = command("validate", case["source"], *case["args"], "--json")
    report = json.loads(done.stdout)
    options = {case["args"][0][2:]: (case["args"][1:] or [True])[0]} if case["args"] else {}
    if "ids" in case:
        assert (done.returncode, report["nodes"], report["edges"]) == (0, len(case["ids"]), case["edges"])
        assert bool(report["problems"]) == case.get("warns", False)
        ids = pglite.train(case["source"], tmp_path / "out", **options, **QUICK).embeddings()["id"]
        assert sorted(map(str, ids.to_pylist())) == sorted(case["ids"])
        return
    errors = [problem for problem in report["problems"] if problem["severity"] == "error"]
    assert done.returncode == 1
    assert [error["line"] for error in errors] == (case["error_lines"] or [None])
    with pytest.raises(pglite.DataError) as caught:
        pglite.train(case["source"], tmp_path / "out", **options)
    assert all(error["message"] in str(caught.value) for error in errors)
    assert not list(tmp_path.iterdir())
