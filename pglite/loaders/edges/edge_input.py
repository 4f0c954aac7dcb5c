"""Reads one edge input whole, and settles what only all its rows can."""

import shlex
from collections.abc import Collection
from dataclasses import replace

import msgspec

from pglite._support.machine import thread_count
from pglite.errors import quoted
from pglite.loaders.edges import edge_checks
from pglite.loaders.edges.edge_files import EdgeReader
from pglite.loaders.edges.edge_list import EdgeList
from pglite.loaders.edges.input_reading import InputReading
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.node_types import NodeTypes
from pglite.loaders.reading.choice import Choice
from pglite.loaders.reading.kinds import USERS_AND_ITEMS, kinds_by_ids, named_kinds
from pglite.loaders.reading.schema import EdgeSchema, End, EndTypes
from pglite.loaders.report import Findings, Refusal, TrainingAdvice, log

_MOST_DISLIKED = 0.8


def _first_reading(source: EdgeInput) -> InputReading:
    """What the first rows of an edge input show. They are read twice for this, so a pipe shows nothing."""
    reader = EdgeReader(source, NodeTypes("string").for_ends, Findings(0))
    for _ in () if source.is_pipe else reader.read(1):
        if reader.how.first is not None:
            break
    return reader.how


def first_roles(source: EdgeInput) -> Collection[str] | None:
    first = _first_reading(source).first
    return None if first is None else first.roles.keys()


def first_ends(source: EdgeInput) -> list[End]:
    how = _first_reading(source)
    if how.first is None:
        return [End(name, False, "", []) for name in source.types]
    is_guessed = how.types != source.types and not source.known_schemas()
    ends = zip(how.types, how.first.ends, strict=True)
    return [End(name, is_guessed, profile.name or "", profile.values) for name, profile in ends]


def with_common_types(sources: list[EdgeInput]) -> list[EdgeInput]:
    """The headers of several inputs name their node types only if all do. Otherwise a user would be two nodes."""
    untyped = [replace(each, may_name_one_type=True) for each in sources if each.types == (None, None)]
    if len(sources) < 2 or not untyped:
        return sources
    ends = [[end.type for end in first_ends(each)] for each in untyped]
    has_two_kinds = len(untyped) < len(sources) or any(source != target for source, target in ends)
    are_named = has_two_kinds and all(None not in pair for pair in ends)
    return [replace(each, may_name_types=are_named, may_name_one_type=are_named) for each in sources]


def read_edges(
    source: EdgeInput, types: NodeTypes, findings: Findings, has_node_file: bool
) -> tuple[list[EdgeList], EdgeSchema | None]:
    """Read one edge input. It gives a list for each pair of node types that its rows name, and at least one."""
    by_types: dict[EndTypes, EdgeList] = {}

    def list_for(end_types: EndTypes) -> EdgeList:
        if end_types not in by_types:
            by_types[end_types] = EdgeList(source, end_types, types, findings, has_node_file=has_node_file)
        return by_types[end_types]

    declared = {name: space for name, space in types.spaces.items() if space.n_declared}
    reader = EdgeReader(source, types.for_ends, findings, declared)
    for batches in reader.read(thread_count(source.options.threads)):
        for edges in batches:
            list_for(edges.types).add(edges)
    schema = reader.how.finish()
    edge_lists = list(by_types.values()) or [list_for(source.types)]
    min_weight, time_unit = (schema.min_weight, schema.time_unit) if schema else (None, 1)
    for edge_list in edge_lists:
        edge_list.finish(min_weight, reader.how.time_row, time_unit, list(reader.how.attributes.relation_names))
    edge_checks.check_files(reader.files, findings)
    if schema is not None:
        _check_dislikes(edge_lists, schema, findings)
    if schema is not None and len(edge_lists) == 1 and not findings.failed:
        edge_checks.check_edges(reader.files, edge_lists[0], findings)
        if reader.how.first is not None and (
            kinds := _split(edge_lists[0], reader.how.first, schema, findings, has_node_file)
        ):
            schema = msgspec.structs.replace(schema, types=kinds)
    return edge_lists, schema


def _split(
    edges: EdgeList, choice: Choice, schema: EdgeSchema, findings: Findings, has_node_file: bool
) -> tuple[str, str] | None:
    """Give the ends of an input without types two, if all its ids show two kinds of node."""
    source = edges.source
    is_object = any(ids is not None for ids in source.lone_nodes)
    is_settled = source.is_query or source.known_schemas() or is_object or edges.has_typed_ends
    if source.types != (None, None) or is_settled or not edges.n_edges:
        return None
    may_split = source.schema is None and not (has_node_file or source.is_one_of_several)
    try:
        kinds = _two_types(edges, choice, schema, may_split=may_split)
    except Refusal as refusal:
        if source.schema is None:
            findings.add_refusal(source.name, refusal)
        else:
            message = "the ends may be two kinds of node, but the model has one type and keeps it"
            findings.add("warning", "shared-ids", source.name, None, message)
        return None
    if kinds is not None:
        edges.split_sides(kinds)
    return kinds


def _check_dislikes(edge_lists: list[EdgeList], schema: EdgeSchema, findings: Findings) -> None:
    """Counts that are named as ratings would nearly all lie below the middle of their range."""
    n_disliked = sum(edges.n_disliked for edges in edge_lists)
    n_rows = n_disliked + sum(edges.n_edges for edges in edge_lists)
    source = edge_lists[0].source
    if schema.top_rating is not None and not source.known_schemas() and n_disliked > _MOST_DISLIKED * n_rows:
        message = f"{n_disliked:,} of {n_rows:,} ratings are below {schema.min_weight:g}, the middle of their scale"
        advice = f"pass --min-weight {schema.min_weight:g} if those are dislikes, or --min-weight 0 if all are likes"
        findings.add("error", "ambiguous", source.name, None, message, advice=TrainingAdvice(advice))
    elif n_disliked:
        rule = "a verdict of no, or a weight of 0 or less"
        if schema.min_weight is not None:
            rule = f"a rating below {schema.min_weight:g}" + ("" if source.is_query else "; see --min-weight")
        if "rating" in schema.columns and schema.min_weight == 0:
            rule = f"a negative {quoted(schema.columns['rating'].name or 'number')}"
        log.info("%s of %s rows are seen but not liked (%s)", f"{n_disliked:,}", f"{n_rows:,}", rule)


def _two_types(edges: EdgeList, choice: Choice, schema: EdgeSchema, *, may_split: bool) -> tuple[str, str] | None:
    """The two types that the ids of an input without any show. Unless it `may_split`, that is refused."""
    source = edges.source
    recommends = source.options.task == "recommend"
    if not named_kinds(*choice.ends) and not recommends:
        return None
    sides = edges.sides()
    has_stars = schema.top_rating is not None and choice.roles["rating"].name is None
    kinds = kinds_by_ids(*choice.ends, sides, has_stars=has_stars)
    # With one type, users would be recommended to users. But the tail of a triple may be the head of tomorrow's.
    are_triples = choice.places["source"] < choice.places.get("relation", -1) < choice.places["target"]
    has_two_sides = recommends and not (sides.share_ids or source.is_one_of_several or are_triples)
    kinds = kinds or (USERS_AND_ITEMS if has_two_sides else None)
    if may_split or kinds is None:
        return kinds
    if sides.share_ids or has_two_sides:
        found = "an id on both sides" if sides.share_ids else "one type for both, so lists would mix them"
        flags = f"--types {shlex.quote(','.join(kinds))} to tell them apart, or --types node,node to keep one type"
        raise Refusal("shared-ids", f"the ends are two kinds of node, but found {found}", advice=f"pass {flags}")
    return None
