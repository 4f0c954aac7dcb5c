"""Finds the second copies that PGLBox's sharding script writes, from the data alone.

The script puts each line in part `source % 1000`. With symmetry it also puts it in part `target % 1000`, unless it is a
self-loop. Where both are one part, that part has the line twice.
"""

import re
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite.graph.adjacency import EdgeBlock
from pglite.loaders.ids import Ids

N_PARTS = 1000
IN_SOURCE_PART, IN_TARGET_PART, IN_BOTH, SELF_LOOP = range(4)


class Copies(NamedTuple):
    keep: NDArray[np.bool_]
    n_unmatched: int  # lines whose twin is missing
    is_doubtful: bool  # no line has its twin in another part, so the twins could be true repeats


def places(file: str, source_ids: Ids, target_ids: Ids) -> NDArray[np.uint8] | None:
    """Why each line would lie in this file, or None if some line rules out that the folder is sharded."""
    name = re.fullmatch(r"part-([0-9]{1,9})(\.\w+)*", PurePath(file).name)
    if not name or (sources := source_ids.integers()) is None or (targets := target_ids.integers()) is None:
        return None
    in_source, in_target = (ids % np.uint64(N_PARTS) == int(name[1]) for ids in (sources, targets))
    if not (in_source | in_target).all():
        return None
    conditions = [sources == targets, in_source & in_target, in_source]
    return np.select(conditions, [SELF_LOOP, IN_BOTH, IN_SOURCE_PART], IN_TARGET_PART).astype(np.uint8)


def find_copies(edges: EdgeBlock, placed: NDArray[np.uint8]) -> Copies | None:
    """Which lines of a sharded folder to keep, or None if it was sharded without copies.

    An edge counts as often as the part that has it more often, so a true repeat stays and a missing twin loses nothing.
    """
    pairs = edges.ends.view(np.int64).reshape(-1)
    weights = np.zeros(len(pairs), np.float32) if edges.weights is None else edges.weights
    order = np.argsort(pairs) if edges.weights is None else np.lexsort((weights, pairs))
    pairs, weights, placed = pairs[order], weights[order], placed[order]
    starts = np.flatnonzero(np.r_[True, (pairs[1:] != pairs[:-1]) | (weights[1:] != weights[:-1])])
    by_source, by_target, by_both, loops = (
        np.add.reduceat(placed == place, starts, dtype=np.int64) for place in range(4)
    )

    crosses_parts = bool(by_source.any() or by_target.any())
    if crosses_parts:
        has_copies = bool(np.minimum(by_source, by_target).any())
    else:
        has_copies = bool(by_both.any()) and not (by_both % 2).any()
    if not has_copies:
        return None
    n_kept = np.maximum(by_source, by_target) + (by_both + 1) // 2 + loops
    sizes = np.diff(np.r_[starts, len(pairs)])
    keep = np.empty(len(pairs), np.bool_)
    keep[order] = np.arange(len(pairs)) < np.repeat(starts + n_kept, sizes)
    return Copies(keep, int(np.abs(by_source - by_target).sum() + (by_both % 2).sum()), not crosses_parts)
