"""Which edges --holdout takes if they have times."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import report_of, timed_frame

import pglite
from pglite.graph.edge_type import EdgeRows
from pglite.graph.times.cut import cut_by_time

RANDOM = np.random.default_rng(0)
HASHES = RANDOM.integers(0, 2**64, 500, np.uint64)


def cut(sources, times, share=0.1):
    edges = EdgeRows(np.int32(sources), np.int32(sources), np.float64(times), None)
    (is_later,), moment = cut_by_time([edges], share, HASHES)
    baskets = np.column_stack([sources, times])
    assert not {*map(tuple, baskets[is_later])} & {*map(tuple, baskets[~is_later])}
    return is_later, moment


def test_real_times_are_cut_at_one_moment_between_baskets():
    times = RANDOM.integers(0, 300, 2000).repeat(5)
    is_later, moment = cut(RANDOM.integers(0, 500, 2000).repeat(5), times)
    assert is_later.tolist() == (times >= moment).tolist()
    assert is_later.mean() == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("kind", ["counts", "bursts"])
def test_each_source_has_its_own_moment_if_one_for_all_would_test_few(kind):
    sources = np.arange(500).repeat(RANDOM.geometric(0.03, 500) + 5)
    times = np.arange(len(sources)) - (sources.searchsorted(sources) if kind == "counts" else 0)
    is_later, moment = cut(sources, times // 2)
    assert moment is None
    assert is_later.mean() == pytest.approx(0.1, abs=0.01)
    assert len(np.unique(sources[is_later])) > 300
    assert len(np.unique(sources[~is_later])) == 500


def test_a_recommender_is_judged_on_the_future_against_the_stronger_popularity():
    times = np.arange(8000)
    log = np.column_stack([RANDOM.integers(0, 900, 8000), times // 200 * 2 + RANDOM.integers(0, 60, 8000), times])
    options = {"task": "recommend", "dim": 16, "holdout": 0.1}
    pglite.train(timed_frame(log), "out", min_lift=0.5, **options)
    held = pq.read_table("out/held_out.parquet").to_pandas().query("source_type == 'user'")
    pairs = {*map(tuple, log[7200:, :2].tolist())} - {*map(tuple, log[:7200, :2].tolist())}
    assert {*zip(held["source"], held["target"], strict=True)} == pairs
    scores = report_of()["scores"]["held_out"]
    assert scores["recent_popularity"]["recall"] > 2 * scores["popularity"]["recall"]
    assert report_of()["gate"][0]["value"] == scores["recall"] / scores["recent_popularity"]["recall"]
    with pytest.raises(pglite.GateError, match="and recent popularity's is"):
        pglite.train(timed_frame(log), min_lift=1.5, **options)
