"""The one reader of the pairs that a query is about: new edges, edges to test, and pairs to score."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pglite._support.arrays import Rows
from pglite._support.machine import thread_count
from pglite.errors import ConfigError, DataError, printable
from pglite.graph.adjacency import Adjacency, EdgeBlock
from pglite.graph.building import build_adjacency
from pglite.graph.edge_type import EdgeEnds
from pglite.graph.node_type import NODE_TYPE, NodeType, find_nodes, type_codes
from pglite.graph.relations.catalog import given_facts, named_numbers
from pglite.graph.relations.triples import Facts, Triples
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.edges.edge_cells import EdgeBatch
from pglite.loaders.edges.edge_checks import check_files
from pglite.loaders.edges.edge_files import EdgeReader
from pglite.loaders.inputs import EdgeInput, Inputs
from pglite.loaders.load import load_part
from pglite.loaders.node_types import NodeTypes
from pglite.loaders.report import Findings, require_ok
from pglite.model.contents import Contents
from pglite.model.queries.ids import unknown_id
from pglite.model.queries.ways import Way, find_ends
from pglite.options.inputs import InputOptions
from pglite.sources import NO_EDGES, Source, resolve


def query_inputs(
    contents: Contents,
    edges: Source | None,
    flags: Mapping[str, object],
    edge_ends: Sequence[EdgeEnds] | None = None,
    nodes: Source | None = None,
) -> tuple[Inputs, InputOptions]:
    """The inputs as the model reads them. `edge_ends` give the types of the ends that nothing else gives any.

    They default to the model's, if an unseen user could otherwise pass for an item of the same id.
    """
    # With `directed`, the sources stay apart from the targets.
    settled = {"id_type": contents.nodes.id_type, "task": contents.manifest.recipe.task, "directed": True}
    inputs, options = resolve(NO_EDGES if edges is None else edges, {**flags, **settled, "nodes": nodes})
    if edge_ends is None:
        edge_ends = contents.manifest.edge_ends if contents.types_share_ids else []
    schema = contents.manifest.schema
    relate = contents.manifest.relate
    has_relations = relate is not None and len(relate.catalog) > 1
    if not has_relations and options.relation_column not in (None, "none"):
        raise ConfigError("--relation-column needs a model that has several relations")
    if flags.get("weighted") and relate is not None and relate.settings.form != "tastes":
        raise ConfigError(f"--weighted has no effect on new edges of a model that is scored by {relate.settings.form}")
    typed = [
        replace(_with_types(each, edge_ends), schema=schema, asks_relations=has_relations) for each in inputs.edges
    ]
    return Inputs(typed, inputs.nodes, schema=schema), options


def read_pairs(
    contents: Contents, source: Source, flags: Mapping[str, object], end_types: EdgeEnds, *, is_tested: bool
) -> tuple[Adjacency, int]:
    """The edges between the model's nodes, from source to target, and the number of all edges.

    `end_types` are for the ends that have none. If it `is_tested`, edges of other types and dislikes are left out.
    """
    nodes = contents.nodes
    inputs, options = query_inputs(contents, source, flags, [] if any(end_types) else None)
    graph = load_part(replace(inputs, nodes=[]), options).graph
    sources, targets = (
        _in_model(graph, nodes.of_type(name, prefix), nodes.of_type(name if is_tested else None, prefix))
        for name, prefix in zip(end_types, ("--type: ", "--among: "), strict=True)
    )
    pairs = [block.ends for edge_type in graph.edge_types for block in edge_type.blocks(weighted=False)]
    if not is_tested:
        pairs += [edge_type.disliked for edge_type in graph.edge_types if edge_type.disliked is not None]
    blocks = [EdgeBlock(ends[(sources[ends[:, 0]] >= 0) & (targets[ends[:, 1]] >= 0)], None) for ends in pairs]
    del pairs  # The adjacency needs their memory.
    n_nodes = len(nodes.statuses)
    return build_adjacency(blocks, (sources, targets), n_nodes, directed=True, weighted=False), graph.n_edges


def read_triples(
    contents: Contents, source: Source, flags: Mapping[str, object], way: Way | None, *, is_chosen: bool = False
) -> tuple[Triples | None, int]:
    """The triples between the model's nodes, and the number of all edges. Those that name no relation have the `way`.

    Without one, it gives None if no edge names any. If its relation `is_chosen`, the edges of others are left out.
    """
    assert contents.manifest.relate is not None
    catalog = contents.manifest.relate.catalog
    nodes = contents.nodes
    edge_ends = None if way is None or not contents.types_share_ids else [(way.source_type.name, way.target_type.name)]
    inputs, options = query_inputs(contents, source, flags, edge_ends)
    graph = load_part(replace(inputs, nodes=[]), options).graph
    if way is None and all(named_numbers(each, catalog, allows_unknown=True) is None for each in graph.edge_types):
        return None, graph.n_edges
    in_model = _in_model(graph, nodes.types, nodes.types)
    usual = None if way is None or way.number is None else way.number >> 1
    codes = type_codes(nodes.types)[in_model]
    heads, relations, tails, _ = given_facts(graph, catalog, usual, codes, nodes.names, allows_unknown=True)
    facts = Facts(in_model[heads], relations, in_model[tails])
    is_wanted = (relations == usual) | (not is_chosen)
    facts = facts.take(is_wanted & (relations >= 0) & (facts.heads >= 0) & (facts.tails >= 0))
    return Triples.of(facts, len(nodes.statuses), len(catalog)), int(is_wanted.sum())


def stream_pairs(
    contents: Contents, path: str, flags: Mapping[str, object], end_types: EdgeEnds
) -> Iterator[tuple[Rows, Rows, Rows | None]]:
    """Yield the sources, targets and any relations of all rows, in order. A bad line or unknown id is a DataError."""
    nodes = contents.nodes
    inputs, options = query_inputs(contents, path, flags, [end_types])
    findings = Findings(max_bad_rows=0, is_query=True)
    spaces = NodeTypes(nodes.id_type, contents.manifest.schema.id_types)
    for source in inputs.edges:
        reader = EdgeReader(replace(source, use="pairs"), spaces.for_ends, findings)
        for batches in filter(None, reader.read(thread_count(options.threads))):
            if findings.failed:
                break
            # A file that names each pair's types comes as a batch for each two types.
            order = np.argsort(np.concatenate([pairs.batch.lines for pairs in batches]), kind="stable")
            names = list(reader.how.attributes.relation_names)
            relations = [_relations(contents, pairs, names) for pairs in batches]
            # Unless a flag, a config or the file gives the types, a row has those of its relation.
            are_implied = source.types_are_defaults and "source_type" not in (
                reader.how.first.roles if reader.how.first else ()
            )
            sources, targets = (
                np.concatenate(
                    [
                        _find(contents, pairs, side, own if are_implied else None)
                        for pairs, own in zip(batches, relations, strict=True)
                    ]
                )
                for side in (0, 1)
            )
            named = [own for own in relations if own is not None]
            yield sources[order], targets[order], np.concatenate(named)[order] if named else None
        check_files([] if findings.failed else reader.files, findings)
    require_ok(findings.report(0, 0, {}, strict=False))


def _with_types(edges: EdgeInput, edge_ends: Sequence[EdgeEnds]) -> EdgeInput:
    """Give each untyped end the type that it has in all of `edge_ends`, if they agree."""
    source, target = edges.types
    sources = {known_source for known_source, known_target in edge_ends if target in (None, known_target)}
    targets = {known_target for known_source, known_target in edge_ends if source in (None, known_source)}
    if source is None and len(sources) == 1:
        source = sources.pop()
    if target is None and len(targets) == 1:
        target = targets.pop()
    return replace(edges, types=(source, target), types_are_defaults=edges.types == (None, None))


def _in_model(graph: TypedGraph, for_untyped: list[NodeType], for_typed: list[NodeType]) -> Rows:
    """For each node of the graph, the model's node among those candidates, or -1."""
    found = [np.empty(0, np.int32)]
    for own in graph.node_types:
        alike = for_untyped if own.name == NODE_TYPE else [each for each in for_typed if each.name == own.name]
        found.append(find_nodes(alike, own.ids) if alike else np.full(len(own.ids), -1, np.int32))
    return np.concatenate(found)


def _relations(contents: Contents, pairs: EdgeBatch, names: list[str]) -> Rows | None:
    places = pairs.attributes.relations
    if places is None or contents.manifest.relate is None:
        return None
    numbers = np.zeros(len(names), np.int32)
    for place, row in zip(*np.unique(places, return_index=True), strict=True):
        numbers[place] = contents.manifest.relate.catalog.number_of(names[place], DataError, f"{_where(pairs, row)}: ")
    return numbers[places]


def _where(pairs: EdgeBatch, row: int) -> str:
    return printable(f"{pairs.batch.reading.file}, line {pairs.batch.line(row)}")


def _find(contents: Contents, pairs: EdgeBatch, side: int, relations: Rows | None) -> Rows:
    """With `relations`, those tell the types."""
    type_name = pairs.types[side] if relations is None else None
    ids = pairs.ends[side].to_array()
    found = (
        find_nodes(contents.nodes.of_type(type_name), ids)
        if relations is None
        else find_ends(contents, ids, relations, side)
    )
    if (found < 0).any():
        row = int(found.argmin())
        raise DataError(f"{_where(pairs, row)}: {unknown_id(str(ids[row].as_py()), type_name)}")
    return found
