"""Every released format version has a small model in tests/models, which must open whole for good."""

import json
import shutil
from pathlib import Path

import pytest
from support import ROOT, call, rows_of

import pglite
from pglite.model import store
from pglite.model.manifest import VERSION

MODELS = ROOT / "tests/models"


@pytest.mark.parametrize(
    "version",
    [
        *range(1, VERSION + 1),
        *(path.name.removeprefix("version-") for path in sorted(MODELS.glob("version-*-*"))),
    ],
)
def test_a_kept_model_opens_whole(version):
    if str(version).endswith("gnn"):
        pytest.importorskip("torch")
    shutil.copytree(MODELS / f"version-{version}", "kept")
    expected, model = json.loads(Path("kept/expected.json").read_text()), pglite.load("kept/out")
    assert model.embeddings().to_pydict() == expected["embeddings"]
    assert model.infer("kept/new.tsv")["embedding"].to_pylist() == [pytest.approx(expected["inferred"], abs=1e-5)]
    if "lists" in expected:
        scores = model.recommend(edges=[("bo", 3), ("zoe", 5)], k=3, **expected.get("asked", {}))["score"].to_pylist()
        assert scores == pytest.approx(expected["lists"], abs=1e-4)
    stored = store.open_model(Path("kept/out"))
    for name, rows in expected["tables"].items():
        table = stored.read_table(*name.split("/"))
        assert dict(zip(map(str, table.keys()), table.get(table.keys())[0].tolist(), strict=True)) == rows
    assert call("info", "kept/out").returncode == call("report", "kept/out").returncode == 0

    finished = pglite.train("kept/config.yaml", "kept/out", warm_start="kept/out", resume=True)
    assert finished.embeddings().equals(model.embeddings())
    warm = pglite.train("kept/config.yaml", "kept/out", warm_start="kept/out", expire_after=9)
    assert rows_of(warm).keys() == rows_of(model).keys()
