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
# These are the reasons for which a line can be in a part.
IN_SOURCE_PART, IN_TARGET_PART, IN_BOTH, SELF_LOOP = range(4)


class Copies(NamedTuple):
    """The second copies in a sharded folder."""

    keep: NDArray[np.bool_]
    n_unmatched: int  # This many lines lack their copy.
    is_doubtful: bool  # No line has its copy in another part, so the copies could be true repeats.


def part_reasons(file: str, source_ids: Ids, target_ids: Ids) -> NDArray[np.uint8] | None:
    """The reason why each line is in this part, or None if the file cannot be a part of a sharded folder."""
    name = re.fullmatch(r"part-([0-9]{1,9})(\.\w+)*", PurePath(file).name)
    if not name:
        return None
    sources = source_ids.integers()
    targets = target_ids.integers()
    if sources is None or targets is None:
        return None
    part = int(name[1])
    in_source = sources % np.uint64(N_PARTS) == part
    in_target = targets % np.uint64(N_PARTS) == part
    if not (in_source | in_target).all():
        return None
    conditions = [sources == targets, in_source & in_target, in_source]
    return np.select(conditions, [SELF_LOOP, IN_BOTH, IN_SOURCE_PART], IN_TARGET_PART).astype(np.uint8)


def find_copies(edges: EdgeBlock, reasons: NDArray[np.uint8]) -> Copies | None:
    """Which lines of a sharded folder to keep, or None if it was sharded without copies.

    An edge counts as often as the part that has it more often, so a true repeat stays and a missing twin loses nothing.
    """
    pairs = edges.ends.view(np.int64).reshape(-1)
    weights = np.zeros(len(pairs), np.float32) if edges.weights is None else edges.weights
    order = np.argsort(pairs) if edges.weights is None else np.lexsort((weights, pairs))
    pairs = pairs[order]
    weights = weights[order]
    reasons = reasons[order]

    # Equal lines now stand together. Count how many in each group are there for each reason.
    differs = (pairs[1:] != pairs[:-1]) | (weights[1:] != weights[:-1])
    starts = np.flatnonzero(np.r_[True, differs])
    by_source = np.add.reduceat(reasons == IN_SOURCE_PART, starts, dtype=np.int64)
    by_target = np.add.reduceat(reasons == IN_TARGET_PART, starts, dtype=np.int64)
    by_both = np.add.reduceat(reasons == IN_BOTH, starts, dtype=np.int64)
    loops = np.add.reduceat(reasons == SELF_LOOP, starts, dtype=np.int64)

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
    n_unmatched = int(np.abs(by_source - by_target).sum() + (by_both % 2).sum())
    return Copies(keep, n_unmatched, is_doubtful=not crosses_parts)
