"""Scores for given pairs."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from pglite._support.arrays import Floats, Rows, to_arrow
from pglite.graph.edge_type import EdgeEnds
from pglite.graph.lookup import GivenIds, is_one_id
from pglite.model.contents import Contents
from pglite.model.queries.ids import find_ids
from pglite.model.queries.pairs import stream_pairs
from pglite.options.declaration import check_options
from pglite.options.inputs import InputOptions, query_options
from pglite.vectors.node_vectors import UNTRAINED

SCORE_OPTIONS = query_options()

log = logging.getLogger("pglite")


def score_ids(contents: Contents, sources: GivenIds, targets: GivenIds, types: object) -> Floats:
    source_type, target_type = _pair_types(contents, check_options(SCORE_OPTIONS, {"types": types}))
    source_nodes = find_ids(contents.nodes, sources, source_type)
    target_nodes = find_ids(contents.nodes, targets, target_type)
    if is_one_id(sources) or is_one_id(targets):
        source_nodes, target_nodes = map(np.array, np.broadcast_arrays(source_nodes, target_nodes))
    if len(source_nodes) != len(target_nodes):
        raise ValueError(f"expected a target for each of {len(source_nodes):,} sources, found {len(target_nodes):,}")
    ((_, _, scores),) = _scored(contents, [(source_nodes, target_nodes)])
    return scores


def score_tables(contents: Contents, path: str, given: Mapping[str, object]) -> Iterator[pa.Table]:
    """Yield tables of source, target and score, at least one."""
    flags = check_options(SCORE_OPTIONS, given)
    nothing = np.empty(0, np.int32)
    pairs = chain(stream_pairs(contents, path, flags, _pair_types(contents, flags)), [(nothing, nothing)])
    for number, (sources, targets, scores) in enumerate(_scored(contents, pairs)):
        if len(scores) or not number:
            columns = [contents.labels.ids(sources), contents.labels.ids(targets), to_arrow(scores)]
            yield pa.Table.from_arrays(columns, ["source", "target", "score"])


def _scored(contents: Contents, pairs: Iterable[tuple[Rows, Rows]]) -> Iterator[tuple[Rows, Rows, Floats]]:
    statuses = contents.nodes.statuses
    n_untrained = 0
    for sources, targets in pairs:
        n_untrained += int(((statuses[sources] == UNTRAINED) | (statuses[targets] == UNTRAINED)).sum())
        yield sources, targets, contents.scorer.pairs(sources, targets)
    if n_untrained:
        log.warning("pairs with an untrained node, which score 0: %d", n_untrained)


def _pair_types(contents: Contents, flags: Mapping[str, Any]) -> EdgeEnds:
    """The types in which the two ids of a pair are looked up. None stands for any."""
    named = InputOptions(types=flags.get("types")).end_types()
    if named is not None:
        for name in named:
            contents.nodes.of_type(name, "--types: ")
        return named
    return contents.typed_ends[0] if contents.typed_ends and contents.types_share_ids else (None, None)
