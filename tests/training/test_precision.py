"""--precision 16: rows that are stored in 16 bits and computed in 32."""

import json
from pathlib import Path

import numpy as np
import pytest
from pipeline.test_resume import model_files, stopped_run
from support import DATA, QUICK, call, group_accuracy, report_of, sample_edges, vectors_of

import pglite
from pglite.model import store

RAW = {"dim": 24, "walks": 4, "walk_length": 20, "smooth": 0, "threads": 1}


def center_rows(output):
    table = store.open_model(Path(output)).read_table("node", "center")
    return table.get(np.sort(table.keys()))[0]


@pytest.mark.parametrize("options", [{}, {"optimizer": "adam", "lr": 0.01}, {"shared_table": True, "clip": 0.3}])
def test_the_vectors_are_those_of_32_bits_but_for_rounding(kernel, options):
    narrow, wide = (vectors_of(pglite.train(sample_edges(), precision=bits, **RAW, **options)) for bits in (16, 32))
    assert narrow.dtype == np.float32
    assert 0 < np.linalg.norm(narrow - wide) < 0.15 * np.linalg.norm(wide)


def test_steps_too_small_to_change_a_value_still_add_up(kernel):
    options = RAW | {"walks": 40, "shared_table": True, "init_range": 1}
    moves = []
    for bits in (16, 32):
        start, end = (pglite.train(sample_edges(), precision=bits, lr=lr, **options) for lr in (1e-12, 2e-5))
        moves.append(vectors_of(end) - vectors_of(start))
    is_large = np.abs(vectors_of(start)) > 0.5  # Such values are 0.004 apart, and a step is far less than that.
    narrow, wide = (move[is_large] for move in moves)
    assert narrow @ wide / (wide @ wide) == pytest.approx(1, abs=0.05)


def test_a_model_stores_half_the_bytes_and_keeps_its_quality():
    for bits in (16, 32):
        assert group_accuracy(pglite.train(sample_edges(), str(bits), precision=bits)) > 0.9
    sizes = [Path(f"{bits}/model/space-0/center/shard-00000.arrow").stat().st_size for bits in (16, 32)]
    assert sizes[1] - sizes[0] == pytest.approx(600 * 128 * 2, abs=200)
    versions = [
        json.loads(Path(f"{bits}/model/space-0/center/manifest.json").read_text())["version"] for bits in (16, 32)
    ]
    assert versions == [2, 2]
    assert not (center_rows("16").view(np.uint32) & 0xFFFF).any()
    assert call("info", "16").returncode == 0


def test_a_checkpoint_resumes_exactly(monkeypatch):
    options = QUICK | {"precision": 16, "threads": 1, "epochs": 2, "optimizer": "adagrad"}
    pglite.train(DATA / "config.yaml", "whole", **options)
    stopped_run(monkeypatch, DATA / "config.yaml", 1, **options)
    pglite.train(DATA / "config.yaml", "out", resume=True, **options)
    assert report_of()["resumed_at"]["epochs"] == 1
    assert model_files("out") == model_files("whole")


@pytest.mark.parametrize(("first", "second"), [(16, 16), (16, 32), (32, 16)])
def test_a_warm_start_goes_on_from_either_precision(first, second):
    pglite.train(sample_edges(), "first", precision=first, **RAW)
    pglite.train(sample_edges(), "out", warm_start="first", precision=second, lr=1e-12, **RAW)
    np.testing.assert_allclose(center_rows("out"), center_rows("first"), rtol=2**-8 if first > second else 1e-6)


def test_the_memory_estimate_counts_the_smaller_rows():
    edges = {"source": np.arange(100_000), "target": np.arange(100_000) + 1}
    wide, narrow = (pglite.validate(edges, precision=bits).summary["training_memory"]["bytes"] for bits in (32, 16))
    assert wide - narrow == pytest.approx(100_000 * 2 * 128 * 2, rel=0.1)


@pytest.mark.parametrize("options", [{"device": "cuda"}, {"task": "recommend"}])
def test_what_cannot_use_16_bits_refuses_them(options):
    with pytest.raises(pglite.ConfigError, match="--precision 16 cannot be used with"):
        pglite.train("absent.tsv", precision=16, **options)
