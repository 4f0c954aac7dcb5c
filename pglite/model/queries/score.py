"""Scores for given pairs, and for triples."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from pglite._support.arrays import Floats, Rows, named, to_arrow
from pglite.errors import DataError
from pglite.graph.edge_type import EdgeEnds
from pglite.graph.lookup import GivenIds, as_ids, is_one_id
from pglite.graph.node_type import type_codes
from pglite.graph.relations.triples import run_starts
from pglite.model.contents import Contents
from pglite.model.queries.ids import FoundIds, find_ids
from pglite.model.queries.pairs import stream_pairs
from pglite.model.queries.ways import find_ends, scorer_of, way_for
from pglite.options.declaration import check_options
from pglite.options.inputs import InputOptions, query_options
from pglite.vectors.node_vectors import UNTRAINED

SCORE_OPTIONS = query_options("relation_column")

_Pairs: TypeAlias = tuple[Rows, Rows, Rows | None]  # These are sources, targets, and the numbers of any relations.

log = logging.getLogger("pglite")


def score_ids(
    contents: Contents, sources: GivenIds, targets: GivenIds, types: object, relation: GivenIds | None
) -> Floats:
    flags = check_options(SCORE_OPTIONS, {"types": types})
    relate = contents.manifest.relate
    relations = None
    if relate is not None and relation is not None and not is_one_id(relation):
        relations = np.array([relate.catalog.number_of(name) for name in as_ids(relation).to_pylist()], np.int32)
        relation = None
    columns = [as_ids(sources), as_ids(targets)]
    lengths = [len(ids) for ids, given in zip(columns, (sources, targets), strict=True) if not is_one_id(given)]
    if len(set(lengths)) > 1:
        raise ValueError(f"expected a target for each of {lengths[0]:,} sources, found {lengths[1]:,}")
    n_pairs = max(lengths, default=1 if relations is None else len(relations))
    if relations is not None and len(relations) != n_pairs:
        raise ValueError(f"expected a relation for each of {n_pairs:,} pairs, found {len(relations):,}")
    ends = []
    for side, (ids, type_name) in enumerate(zip(columns, _pair_types(contents, flags, relation), strict=True)):
        places = np.arange(n_pairs) % max(len(ids), 1)
        if relations is None or types is not None:
            ends.append(find_ids(contents.nodes, ids, type_name)[places])
        else:
            each = ids.take(to_arrow(places))
            ends.append(FoundIds(each, find_ends(contents, each, relations, side), None).require_known(None))
    ((_, scores),) = _scored(contents, [(ends[0], ends[1], relations)], relation)
    return scores


def score_tables(
    contents: Contents, path: str, relation: str | None, given: Mapping[str, object]
) -> Iterator[pa.Table]:
    """Yield tables of source, any relation that the file has, target and score, at least one."""
    flags = check_options(SCORE_OPTIONS, given)
    relate = contents.manifest.relate
    pairs = stream_pairs(contents, path, flags, _pair_types(contents, flags, relation))
    is_empty = True
    for (sources, targets, relations), scores in _scored(contents, pairs, relation):
        columns = {"source": contents.labels.ids(sources)}
        if relate is not None and relations is not None:
            columns["relation"] = named(relations, list(relate.catalog.numbers))
        columns |= {"target": contents.labels.ids(targets), "score": to_arrow(scores)}
        if len(scores):
            is_empty = False
            yield pa.Table.from_arrays(list(columns.values()), list(columns))
    if is_empty:
        nothing = contents.labels.ids(np.empty(0, np.int32))
        yield pa.Table.from_arrays([nothing, nothing, to_arrow(np.empty(0, np.float32))], ["source", "target", "score"])


def _scored(contents: Contents, pieces: Iterable[_Pairs], relation: object) -> Iterator[tuple[_Pairs, Floats]]:
    statuses = contents.nodes.statuses
    n_untrained = 0
    for pairs in pieces:
        sources, targets, relations = pairs
        if relations is not None and relation is not None:
            raise DataError(
                "expected pairs, since --relation is given, found a column of relations", advice="leave out one of them"
            )
        is_untrained = (statuses[sources] == UNTRAINED) | (statuses[targets] == UNTRAINED)
        n_untrained += int(is_untrained.sum())
        ways = _ways(contents, sources, targets, relation) if relations is None else 2 * relations
        scores = np.empty(len(sources), np.float32)
        order = np.argsort(ways, kind="stable")
        for own in np.split(order, np.flatnonzero(run_starts(ways[order])))[1:]:
            scores[own] = scorer_of(contents, None if ways[own[0]] < 0 else int(ways[own[0]])).pairs(
                sources[own], targets[own]
            )
        scores[is_untrained] = 0
        yield pairs, scores
    if n_untrained:
        log.warning("pairs with an untrained node, which score 0: %d", n_untrained)


def _ways(contents: Contents, sources: Rows, targets: Rows, relation: object) -> Rows:
    """The way by which a list would score each pair, or -1 for none."""
    ways = np.full(len(sources), -1, np.int32)
    if contents.manifest.relate is not None:
        names = contents.nodes.names
        codes = contents.once(_type_codes)
        pair_codes = codes[sources] * len(names) + codes[targets]
        for code in np.unique(pair_codes).tolist():
            number = way_for(contents, relation, False, names[code // len(names)], names[code % len(names)]).number
            ways[pair_codes == code] = -1 if number is None else number
    return ways


def _type_codes(contents: Contents) -> Rows:
    return type_codes(contents.nodes.types).astype(np.int32)


def _pair_types(contents: Contents, flags: Mapping[str, Any], relation: object) -> EdgeEnds:
    """The types in which the two ids of a pair are looked up. None stands for any, or for those of its relation."""
    way = None if relation is None else way_for(contents, relation, False)
    given = InputOptions(types=flags.get("types")).end_types()
    if given is not None:
        for name in given:
            contents.nodes.of_type(name, "--types: ")
        return given
    if not contents.types_share_ids:
        return None, None
    if way is not None:
        return way.source_type.name, way.target_type.name
    return contents.typed_ends[0] if contents.typed_ends else (None, None)
