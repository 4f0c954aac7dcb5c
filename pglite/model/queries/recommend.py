"""Lists of the best targets that a source has no edge to."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from pglite._support.arrays import Rows
from pglite._support.machine import thread_count
from pglite.errors import ConfigError, DataError, printable, quoted, quoted_all
from pglite.graph.adjacency import Adjacency, build_adjacency
from pglite.graph.lookup import GivenIds
from pglite.graph.node_type import NodeLabels, NodeType, type_codes
from pglite.graph.ranking import Barred, Lists, TopK, barred_pairs
from pglite.model.contents import Contents
from pglite.model.edge_parts import SEEN
from pglite.model.queries.ids import IdFile, find_ids
from pglite.model.queries.infer import extend
from pglite.model.queries.lists import candidates, checked_k, list_tables, with_vectors
from pglite.model.queries.new_nodes import read_given
from pglite.options.declaration import check_options, flag
from pglite.options.inputs import query_options
from pglite.sources import Source
from pglite.vectors.given import GivenGraph

RECOMMEND_OPTIONS = query_options("weighted")

_NO_LIST = "has no edge to a node that the model knows, so it gets no list"

log = logging.getLogger("pglite")


def recommendation_tables(
    contents: Contents,
    ids: GivenIds | IdFile | None,
    edges: Source | None,
    node_type: str | None,
    among: str | None,
    k: int,
    given: Mapping[str, object],
) -> Iterator[pa.Table]:
    """The lists of `ids`, or of the sources of new `edges`, or else of all nodes of the type, in at least one table."""
    flags = check_options(RECOMMEND_OPTIONS, given)
    if edges is not None and ids is not None:
        raise ConfigError("expected only one of ids and --edges, found both")
    if edges is None and flags.keys() - {"threads"}:
        raise ConfigError(f"{flag(min(flags.keys() - {'threads'}))} needs --edges")
    n_threads = thread_count(flags.get("threads"))
    source_type = source_type_of(contents, node_type)
    queries = np.arange(source_type.nodes.start, source_type.nodes.stop, dtype=np.int32)
    if ids is not None:
        queries = find_ids(contents.nodes, ids, source_type.name)
    if isinstance(ids, IdFile) and not source_type.has(queries).all():
        raise DataError(
            f"{printable(ids.path)}: expected ids of the type {quoted(source_type.name)} only", advice="see --type"
        )
    if edges is None:
        return lists_of_nodes(contents, queries, source_type, among, k, n_threads)
    # --among says what to list. The new edges lead to what the type's edges lead to in the model.
    end_types = (source_type.name, _target_type(contents, source_type, None).name)
    top_k = _top_k(contents, source_type, among, k)
    return _lists_of_new(contents, read_given(contents, None, edges, flags, [end_types]), source_type, top_k, n_threads)


def source_type_of(contents: Contents, name: str | None) -> NodeType:
    """The type of that name, or else the one that the model's first edges start from."""
    if name is None and contents.typed_ends:
        name, _ = contents.typed_ends[0]
    types = contents.nodes.of_type(name)
    if len(types) > 1:
        names = quoted_all(contents.nodes.names)
        raise ConfigError(f"the model's edges name no source type, so give one of {names}", subject="--type")
    return types[0]


def lists_of_nodes(
    contents: Contents, queries: Rows, source_type: NodeType, among: str | None, k: int, n_threads: int
) -> Iterator[pa.Table]:
    seen = _seen(contents)
    queries = with_vectors(contents.labels, queries, contents.nodes.has_vector, _NO_LIST)
    top_k = _top_k(contents, source_type, among, k)
    return list_tables(contents, top_k, contents.labels, queries, partial(top_k.of_nodes, edges=[seen]), n_threads)


def _lists_of_new(
    contents: Contents, given: GivenGraph, source_type: NodeType, top_k: TopK, n_threads: int
) -> Iterator[pa.Table]:
    """A source that the model knows keeps its vector."""
    nodes = given.nodes
    has_type = nodes.codes == contents.nodes.names.index(source_type.name)
    # With --types the sources may stand in the second column.
    is_source = given.is_source & has_type if (given.is_source & has_type).any() else has_type
    if given.edges is None or not is_source.any():
        raise DataError(
            f"expected an edge from the type {quoted(source_type.name)} that is no dislike, found none",
            subject="--edges",
        )
    # Only known targets count, so that no list depends on who else is in the file.
    new = extend(contents, replace(given, edges=given.edges.filter(nodes.in_model[given.edges.neighbors] >= 0)))
    labels = NodeLabels([NodeType(source_type.name, nodes.ids, 0)])
    sources = np.flatnonzero(is_source).astype(np.int32)
    sources = with_vectors(labels, sources, new.is_fixed | new.has_estimate, _NO_LIST)
    n_unknown = int(((nodes.in_model < 0) & ~is_source).sum())
    if n_unknown:
        log.warning("targets of the new edges that the model does not know: %d", n_unknown)
    hiding = _hiding_edges(contents, given)
    seen = _seen(contents)

    def search(queries: Rows) -> Lists:
        in_model = nodes.in_model[queries]
        known = np.flatnonzero(in_model >= 0)
        places, old_targets = barred_pairs(in_model[known], [seen])
        new_places, new_targets = barred_pairs(queries, [hiding])
        new_targets = nodes.in_model[new_targets]
        barred = Barred(np.r_[known[places], new_places], np.r_[old_targets, new_targets])
        return top_k.of_queries(new.vectors[queries], barred)

    return list_tables(contents, top_k, labels, sources, search, n_threads)


def _hiding_edges(contents: Contents, given: GivenGraph) -> Adjacency:
    """The given edges that keep their target out of a list, as those of the same edge type do in the model."""
    edge_types = [each for each in given.linked.edge_types if each.name not in contents.manifest.unhidden_types]
    edge_types = [each.with_disliked(given.linked.n_nodes) for each in edge_types]
    blocks = [block for edge_type in edge_types for block in edge_type.blocks(weighted=False)]
    places = (given.places, given.places)
    return build_adjacency(blocks, places, len(given.nodes.ids), directed=False, weighted=False)


def _seen(contents: Contents) -> Adjacency:
    seen = contents.part(SEEN)
    if seen is None:
        raise ConfigError(
            "expected a model of --task recommend, which keeps the edges to leave out of its lists, found one of "
            "--task similarity",
            advice="train with that task, or ask for this model's neighbors",
        )
    return seen


def _top_k(contents: Contents, source_type: NodeType, among: str | None, k: int) -> TopK:
    _seen(contents)
    targets = _target_type(contents, source_type, among)
    k = min(checked_k(k), len(targets.ids))
    return TopK(contents.scorer, candidates(contents.nodes, targets.name), targets.nodes, k)


def _target_type(contents: Contents, source_type: NodeType, among: str | None) -> NodeType:
    """The type `among`, or else the other end of the first edge type that has the source's."""
    nodes = contents.nodes
    if among is not None:
        return nodes.of_type(among, "--among: ")[0]
    forward = [target for source, target in contents.typed_ends if source == source_type.name]
    backward = [source for source, target in contents.typed_ends if target == source_type.name]
    if forward or backward:
        return nodes.of_type((forward + backward)[0])[0]
    # No edge type names its ends, so this takes the type that most of the sources' edges lead to.
    seen = _seen(contents)
    targets = seen.neighbors[seen.offsets[source_type.nodes.start] : seen.offsets[source_type.nodes.stop]]
    return nodes.types[int(np.bincount(type_codes(nodes.types)[targets], minlength=1).argmax())]
