"""Lists of the best targets for sources: those that the model knows, and sessions."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._support.arrays import Rows, to_arrow
from pglite.errors import ConfigError, DataError, printable, quoted, require_among
from pglite.graph.adjacency import Adjacency, EdgeBlock
from pglite.graph.building import adjacency_of
from pglite.graph.entries import Entries
from pglite.graph.lookup import GivenIds, IdIndex, as_ids
from pglite.graph.node_type import NodeLabels, NodeType, find_nodes
from pglite.graph.ranking import Barred, Lists, Queries, Scorer, TopK, by_answer_counts, by_counts, listed_in
from pglite.graph.sessions import Sessions
from pglite.graph.times.recency import recent_popularity
from pglite.model.contents import Contents
from pglite.model.edge_parts import DISLIKED
from pglite.model.queries.ids import IdFile, look_up
from pglite.model.queries.lists import Answers, Places, SearchRequest, checked_k, is_small, list_tables, with_lists
from pglite.model.queries.sessions import as_ids_of, read_rows
from pglite.model.queries.ways import Way, scorer_of, seen_by, targets_of, triples_of, way_for
from pglite.options.declaration import check_options, flag
from pglite.options.inputs import query_options
from pglite.sources import Source

RECOMMEND_OPTIONS = query_options("weighted", "time_column", "relation_column")

Unknown = Literal["fail", "skip", "popular"]
UNKNOWN = get_args(Unknown)

_NO_LIST = "has no edge to a node that the model knows, so it gets no list"
_ONLY_FOR_EDGES = ("weighted", "time_column", "relation_column")

log = logging.getLogger("pglite")


@dataclass(frozen=True)
class ListRequest(SearchRequest):
    exclude: Source | None = None
    include_seen: bool = False
    explain: bool = False
    unknown: str = "fail"
    relation: str | None = None
    reverse: bool = False


class _Askers(NamedTuple):
    """The sources of one request. Each array has an entry for each."""

    source_type: NodeType
    labels: NodeLabels
    numbers: Rows  # This is its number in `labels`.
    nodes: Rows  # This is its node in the model, or -1.
    is_served: NDArray[np.bool_]  # The model can tell something of it.
    sessions: Sessions | None = None
    hidden: Adjacency | None = None  # These are the targets that its session keeps out of its list.


def recommendation_tables(
    contents: Contents,
    ids: GivenIds | IdFile | None,
    edges: Source | None,
    request: ListRequest,
    given: Mapping[str, object],
) -> Iterator[pa.Table]:
    """The lists of `ids`, or of the sources of new `edges`, or else of all nodes of the type, in at least one table."""
    flags = check_options(RECOMMEND_OPTIONS, given) if given else {}
    if (
        is_small(ids, request)
        and not request.explain
        and not any(stage.needs_all_vectors for stage in contents.manifest.stages)
    ):
        contents = contents.for_few_queries()
    _check_request(contents, ids, edges, request, flags)
    way = way_for(contents, request.relation, request.reverse, request.node_type, request.among, ids)
    source_type = way.source_type
    target_type = way.target_type
    k = min(checked_k(request.k), sum(len(each.ids) for each in way.target_types))
    top_k = TopK(scorer_of(contents, way.number), way.candidates(contents, request.filters), way.span, k)
    if edges is None:
        askers = _known_askers(contents, ids, source_type, request)
    else:
        askers = _session_askers(contents, edges, flags, way, request)
    places = np.arange(len(askers.nodes))
    if request.unknown != "popular":
        needs_any = request.unknown == "fail"
        places = with_lists(askers.labels, askers.numbers, askers.is_served, _NO_LIST, needs_any=needs_any)
    bars: list[tuple[Adjacency, NDArray[np.integer]]] = (
        [] if askers.hidden is None else [(askers.hidden, np.arange(len(askers.nodes)))]
    )
    if request.include_seen or way.number is not None:
        bars.append((contents.once(_disliked, bool((way.number or 0) & 1)), askers.nodes))
    if way.is_default and not request.include_seen:
        # This also holds the edges of runs that came before the model had relations.
        bars.append((seen_by(contents), askers.nodes))
    if request.exclude is not None:
        layout = {name: value for name, value in flags.items() if edges is None or name in ("encoding", "threads")}
        bars.append(_excluded(contents, request.exclude, layout, (source_type, target_type), askers))

    def search(top_k: TopK, queries: Queries, chosen: NDArray[np.intp]) -> Lists:
        rows = np.arange(len(chosen))
        nodes = askers.nodes[chosen]
        own_bars = [(lists, places[chosen]) for lists, places in bars]
        if way.number is not None and not request.include_seen:
            own_bars.append((triples_of(contents).answers(nodes, way.number), rows))
        return top_k.of_queries(queries, listed_in(own_bars, *([] if way.has_loops else [Barred(rows, nodes)])))

    def answer(top_k: TopK, part: Places) -> Answers:
        chosen = places[part]
        is_served = askers.is_served[chosen]
        served = chosen[is_served]
        if askers.sessions is None:
            queries = top_k.scorer.ask(askers.nodes[served])
        else:
            queries = top_k.scorer.ask_after(askers.sessions.take(served))
        targets, scores = search(top_k, queries, served)
        if len(served) < len(chosen):
            others = chosen[~is_served]
            by_popularity = TopK(
                contents.once(_by_popularity, source_type.name, target_type.name, way.number), top_k.usable, way.span, k
            )
            fallback = search(by_popularity, Queries(np.ones((len(others), 1), np.float32)), others)
            in_order = np.argsort(np.r_[served, others])
            targets, scores = (np.vstack(both)[in_order] for both in zip((targets, scores), fallback, strict=True))
        columns = {}
        if request.explain:
            columns["because"] = _because(contents, askers, chosen, targets, way)
        if request.unknown == "popular":
            columns["fallback"] = to_arrow(~is_served[np.nonzero(targets >= 0)[0]])
        return Answers((targets, scores), columns)

    return list_tables(
        contents, top_k, askers.labels, askers.numbers[places], answer, flags.get("threads"), request.approximate
    )


def _check_request(
    contents: Contents, ids: object, edges: Source | None, request: ListRequest, flags: Mapping[str, object]
) -> None:
    if edges is not None and ids is not None:
        raise ConfigError("expected only one of ids and --edges, found both")
    for name in flags.keys() - {"threads"} if edges is None else ():
        if request.exclude is None or name in _ONLY_FOR_EDGES:
            raise ConfigError(f"{flag(name)} needs --edges")
    require_among("ways", request.unknown, UNKNOWN, "--unknown: ")
    seen_by(contents)
    if flags.get("time_column", "none") != "none" and contents.scorer.events is None:
        raise ConfigError("--time-column needs a model that has learned from times")


def _known_askers(
    contents: Contents, ids: GivenIds | IdFile | None, source_type: NodeType, request: ListRequest
) -> _Askers:
    has_vector = contents.has_vector
    if ids is None:
        nodes = np.arange(source_type.nodes.start, source_type.nodes.stop, dtype=np.int32)
        return _Askers(source_type, contents.labels, nodes, nodes, has_vector[nodes])
    if (
        request.unknown != "fail"
        and isinstance(ids, list | tuple)
        and not isinstance(ids, IdFile)
        and not all(type(each) is int and each >= 0 for each in ids)
    ):
        ids = list(map(str, ids))  # A guest's id may be of any kind.
    found = look_up(contents.nodes, ids, source_type.name)
    nodes = found.nodes
    if request.unknown == "fail":
        found.require_known(source_type.name, advice="--unknown skip or popular would go on")
    is_known = nodes >= 0
    if isinstance(ids, IdFile) and not source_type.has(nodes[is_known]).all():
        message = f"expected ids of the type {quoted(source_type.name)} only"
        raise DataError(f"{printable(ids.path)}: {message}", advice="see --type")
    if not is_known.all() and request.unknown == "popular":
        return _Askers(source_type, *_labelled(contents, source_type, found.ids), nodes, is_known & has_vector[nodes])
    if not is_known.all():
        first = quoted(str(found.ids[int(is_known.argmin())].as_py()))
        log.warning("ids that the model lacks, which get no list: %d, such as %s", np.count_nonzero(~is_known), first)
    nodes = nodes[is_known]
    return _Askers(source_type, contents.labels, nodes, nodes, has_vector[nodes])


def _session_askers(
    contents: Contents,
    edges: Source,
    flags: Mapping[str, object],
    way: Way,
    request: ListRequest,
) -> _Askers:
    """Only targets that the model knows count, so that no list depends on who else is in the file."""
    source_type, target_type = types = way.source_type, way.usual_type
    has_vector = contents.has_vector
    known_events = contents.scorer.events
    roles = ["relation"] if known_events is None else ["relation", "time"]
    rows = read_rows(contents, edges, flags, types, "--edges", roles, is_reversed=request.reverse)
    if rows.n_unknown:
        log.warning("targets of the new edges that the model does not know: %d", rows.n_unknown)
    nodes = find_nodes([source_type], rows.keys) if rows.has_keys else np.full(1, -1, np.int32)
    with_vectors = np.where(has_vector[nodes], nodes, np.int32(-1))
    is_used = rows.is_liked & (rows.targets >= 0) & has_vector[rows.targets]
    if known_events is not None and rows.times is not None:
        # A caller may send a source's whole day, of which the model has seen a part.
        is_used &= ~known_events.has_at(with_vectors[rows.owners], rows.targets, rows.times)
    ways = np.where(rows.ways < 0, np.int32(way.number or 0), rows.ways)
    is_event = is_used & target_type.has(rows.targets)
    if way.number is None:
        seen = seen_by(contents).offsets
        n_old = np.where(with_vectors >= 0, seen[nodes + 1] - seen[nodes], 0)
        hides = rows.hides
        is_event &= hides
    else:
        n_old = np.diff(triples_of(contents).around(with_vectors)[0])
        hides = ways == way.number
    by_way = (
        {}
        if known_events is None or way.number is None
        else {own: rows.events(is_event & (ways == own)) for own in set(ways.tolist())}
    )
    sessions = Sessions(
        source_type,
        with_vectors,
        n_old,
        rows.lists(is_used),
        rows.events(is_event),
        ways[rows.in_order(is_used)],
        by_way,
    )
    hidden = rows.lists(hides & ~rows.is_liked if request.include_seen else hides)
    is_served = (with_vectors >= 0) | (sessions.edges.degrees() > 0)
    return _Askers(source_type, *_labelled(contents, source_type, rows.keys), nodes, is_served, sessions, hidden)


def _labelled(contents: Contents, source_type: NodeType, ids: pa.Array) -> tuple[NodeLabels, Rows]:
    """Labels for sources that the model may lack. Their ids are integers if those of the model are, and they can be."""
    ids = as_ids_of(source_type, ids)
    ids = ids.cast(pa.large_string()) if contents.nodes.id_type == "string" else ids
    return NodeLabels([NodeType(source_type.name, ids, 0)]), np.arange(len(ids), dtype=np.int32)


def _excluded(
    contents: Contents, pairs: Source, flags: Mapping[str, object], types: tuple[NodeType, NodeType], askers: _Askers
) -> tuple[Adjacency, Rows]:
    """The targets of each key, and each asker's place among the keys. Rows without a key hold for all."""
    rows = read_rows(contents, pairs, flags, types, "--exclude", [])
    lists = rows.lists(np.ones(len(rows.owners), np.bool_))
    if rows.n_unknown and not len(lists.neighbors):
        log.warning("--exclude has no target that the model knows, so it leaves nothing out")
    if not rows.has_keys:
        return lists, np.zeros(len(askers.nodes), np.int32)
    places = IdIndex(rows.keys).find(as_ids(askers.labels.ids(askers.numbers)))
    if not (places >= 0).any() and not (find_nodes(types[:1], rows.keys) >= 0).any():
        log.warning(
            "--exclude has no key of a source that is known or asked for, such as %s", quoted(str(rows.keys[0].as_py()))
        )
    return lists, places


def _because(contents: Contents, askers: _Askers, chosen: NDArray[np.intp], targets: Rows, way: Way) -> pa.Array:
    """For each filled place of the lists, the node of its source's history that adds most to its score."""
    scorer = scorer_of(contents, way.number)
    causes = np.full(targets.shape, -1, np.int32)
    for row, place in enumerate(chosen):
        listed = targets[row, targets[row] >= 0]
        if not askers.is_served[place] or not len(listed):
            continue
        alone = np.array([place])
        if askers.sessions is None:
            session = Sessions.idle(askers.source_type, askers.nodes[alone])
        else:
            session = askers.sessions.take(alone)
        if way.number is None:
            linked = listed_in([(contents.once(_liked), session.nodes)]).nodes
        else:
            linked = np.unique(triples_of(contents).around(session.nodes)[2])
        nodes, credits = map(np.concatenate, zip(*scorer.credits(session, linked, listed), strict=True))
        is_history = way.usual_type.has(nodes) | way.has_operators
        if is_history.any():
            totals = Entries(np.array([0, is_history.sum()]), nodes[is_history], credits[is_history]).summed()
            causes[row, : len(listed)] = totals.nodes[totals.values.argmax(axis=0)]
    causes = causes[targets >= 0]
    ids = contents.labels.ids(np.maximum(causes, 0))
    return pc.if_else(to_arrow(causes >= 0), ids, pa.nulls(len(causes), ids.type))


def _disliked(contents: Contents, is_reversed: bool = False) -> Adjacency:
    pairs = contents.part(DISLIKED) or Adjacency.empty(len(contents.has_vector))
    if not is_reversed:
        return pairs
    blocks = [EdgeBlock(block.ends[:, ::-1].copy(), None) for block in pairs.blocks(weighted=False)]
    return adjacency_of(blocks, pairs.n_nodes, directed=True, weighted=False)


def _liked(contents: Contents) -> Adjacency:
    return seen_by(contents).without(contents.once(_disliked))


def _by_popularity(contents: Contents, source_name: str, target_name: str, way: int | None) -> Scorer:
    """It scores a target by its count among the sources' edges: the recent one, if the model has their times."""
    events = scorer_of(contents, way).own_events
    (source_type,) = contents.nodes.of_type(source_name)
    (target_type,) = contents.nodes.of_type(target_name)
    if events is not None and len(events) and target_type.has(events.targets[:1]).all():
        return by_counts(recent_popularity(events)[:, 1])
    if way is not None:
        return by_answer_counts(contents.once(_answer_counts), way, len(contents.has_vector))
    liked = contents.once(_liked)
    return by_counts(np.bincount(targets_of(source_type, liked), minlength=liked.n_nodes))


def _answer_counts(contents: Contents) -> Entries:
    return triples_of(contents).answer_counts()
