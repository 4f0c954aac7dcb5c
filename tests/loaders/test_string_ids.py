"""String ids are looked up on the parsing threads, and sorted by their leading bytes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from support import entries_of

import pglite
from pglite._core.string_index import StringIndex
from pglite.loaders.files import chunks
from pglite.loaders.ids import IdSpace, ids_from_text


@pytest.mark.parametrize("prefix", ["", "https://example.org/é/"])
def test_nodes_are_in_the_order_of_their_bytes(prefix):
    tails = ["a", "ab", "abcdefgh", "abcdefghb", "abcdefgha", "abcdefgi", "é", "z", "Z", "中", "a b", "abcdefg"]
    ids = [prefix + tail for tail in ([""] if prefix else []) + tails]
    graph = pglite.load_graph({"source": ids, "target": ids[::-1]})
    assert graph.ids().to_pylist() == sorted(ids, key=str.encode)


@pytest.mark.parametrize("threads", [1, 8])
def test_many_chunks_on_many_threads_give_the_files_edges(write, monkeypatch, threads):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2000)
    rng = np.random.default_rng(0)
    # New ids keep coming, so the index grows while other threads read it.
    numbers = rng.integers(0, np.arange(1, 40_001)[:, None], (40_000, 2))
    edges = sorted({(f"user_{source}", f"user_{target}") for source, target in numbers}, key=lambda _: rng.random())
    path = write("".join(f"{source}\t{target}\n" for source, target in edges))
    assert entries_of(pglite.load_graph(path, directed=True, threads=threads)) == sorted(edges)


def test_an_empty_id_is_looked_up_without_reading_a_byte():
    """Only a build with bounds checks can fail this, such as that of scripts/sanitize.py."""
    rows = np.zeros(2, np.int32)
    StringIndex().find(np.zeros(3, np.int64), np.empty(0, np.uint8), rows)
    assert rows.tolist() == [-1, -1]


def test_lookups_outlive_the_growth_of_the_table():
    """Freeing the old table lets another thread run. A lookup that still pointed at it would crash."""
    ids, _ = ids_from_text(pa.array(map(str, range(600_000)), pa.large_string()), as_string=True)
    first = ids.take(slice(20_000))
    with ThreadPoolExecutor(1) as pool:
        for _ in range(10):
            space = IdSpace("string")
            space.add(first)
            adding = pool.submit(space.add, ids)
            while not adding.done():
                assert (space.look_up(first).known_rows == np.arange(20_000)).all()
