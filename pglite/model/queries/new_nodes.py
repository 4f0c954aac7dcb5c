"""Reads the nodes and edges that are given to a trained model, and finds which of them it knows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Rows, to_arrow
from pglite.errors import ConfigError, DataError, quoted, quoted_all
from pglite.graph.building import build_adjacency
from pglite.graph.node_type import NODE_TYPE, NodeType, all_ids, find_nodes, type_codes
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.load import Loaded, load_part
from pglite.model.contents import Contents
from pglite.model.queries.given_features import require_features
from pglite.model.queries.pairs import query_inputs
from pglite.options.declaration import Trait, check_options, flag, having
from pglite.options.inputs import query_options
from pglite.sources import Source
from pglite.vectors.given import GivenGraph, GivenNodes
from pglite.vectors.node_vectors import NodeVectors

INFER_OPTIONS = query_options("weighted", "node_id_column", "relation_column")


def read_given(contents: Contents, nodes: Source, edges: Source, given: Mapping[str, object]) -> GivenGraph:
    known = contents.nodes
    from_nodes, from_edges = _load(contents, nodes, edges, check_options(INFER_OPTIONS, given))
    assert from_nodes.order is not None
    assert from_edges.order is not None
    listed = from_nodes.graph
    linked = from_edges.graph
    groups = [_identify(node_type, known, is_edge_end=False) for node_type in listed.node_types]
    places = _add_edge_ends(linked, listed, known, groups)
    if not groups:
        groups.append(GivenNodes(all_ids(known.types)[:0], np.empty(0, np.int16), np.empty(0, np.int32)))
    joined = GivenNodes(
        pa.concat_arrays([group.ids for group in groups]),
        np.concatenate([group.codes for group in groups]),
        np.concatenate([group.in_model for group in groups]),
    )
    # A node that the model lists without a vector is placed as a new one is.
    needs_vector = (joined.in_model < 0) | ~known.has_vector[joined.in_model]
    require_features(contents.manifest.recipe, from_nodes, known.names, np.where(needs_vector, joined.codes, -1))
    ends = places[from_edges.order]
    order = np.concatenate([from_nodes.order, ends[ends >= listed.n_nodes]])
    if not linked.n_edges:
        return GivenGraph(listed, joined, None, order, linked, places)
    known_codes = np.where(joined.in_model >= 0, joined.codes, -1)[places]
    _check_known_pairs(linked, known_codes, contents, has_nodes=listed.n_nodes > 0)
    weighted = linked.undirected.weights is not None
    blocks = list(linked.undirected.blocks(weighted))
    adjacency = build_adjacency(blocks, (places, places), len(joined.ids), directed=True, weighted=weighted)
    return GivenGraph(listed, joined, adjacency, order, linked, places)


def _load(contents: Contents, nodes: Source, edges: Source, flags: dict[str, Any]) -> tuple[Loaded, Loaded]:
    """The nodes and the edges, each alone, since the model too has a say in an edge end's type."""
    recipe = contents.manifest.recipe
    if edges is None and nodes is None:
        raise ConfigError("infer needs nodes, edges or both")
    needless = sorted(flags.keys() & having(INFER_OPTIONS, Trait.ON_EDGES).keys())
    if edges is None and needless:
        raise ConfigError(f"{flag(needless[0])} is for edges, and none are given")
    if nodes is not None:
        flags.setdefault("node_id_column", recipe.node_id_column)
    inputs, options = query_inputs(contents, edges, flags, nodes=nodes)
    if contents.scorer.events is not None:
        inputs = replace(inputs, edges=[replace(each, use="histories") for each in inputs.edges])
    as_trained: dict[str, Any] = {
        "float_features": recipe.float_features,
        "max_slot_values": recipe.max_slot_values,
        "split_slots": recipe.split_slots,
    }
    # A few new nodes are too few to tell floats from keys by, so the model says which slot is which.
    widths = dict.fromkeys(contents.manifest.names("slot"), 0) | recipe.floats
    options = replace(options, **as_trained).declaring(widths)
    node_inputs = [replace(each, options=replace(each.options, **as_trained)) for each in inputs.nodes]
    from_nodes = load_part(replace(inputs, edges=[], nodes=node_inputs), options)
    return from_nodes, load_part(replace(inputs, nodes=[]), options)


def _identify(given: NodeType, known: NodeVectors, *, is_edge_end: bool) -> GivenNodes:
    is_untyped = given.name == NODE_TYPE and (is_edge_end or NODE_TYPE not in known.names)
    candidates = [node_type for node_type in known.types if is_untyped or node_type.name == given.name]
    if not candidates or (len(candidates) > 1 and not is_edge_end):
        expected = quoted_all(known.names)
        found = "nodes without a type" if candidates else quoted(given.name)
        raise DataError(f"expected one of the model's node types ({expected}), found {found}")
    in_model = find_nodes(candidates, given.ids)
    known_codes = np.searchsorted([node_type.start for node_type in known.types], in_model, "right") - 1
    new_code = known.names.index(candidates[0].name) if len(candidates) == 1 else len(known.names)
    ids = given.ids.cast(pa.large_string()) if known.id_type == "string" else given.ids
    return GivenNodes(ids, np.where(in_model >= 0, known_codes, new_code).astype(np.int16), in_model)


def _add_edge_ends(linked: TypedGraph, listed: TypedGraph, known: NodeVectors, groups: list[GivenNodes]) -> Rows:
    """Add a group for each type's ends that are not listed nodes. Returns every end's place in the groups."""
    codes_of_types = np.array([group.codes[0] for group in groups], np.int16)
    listed_codes = codes_of_types[type_codes(listed.node_types)]
    places = np.empty(linked.n_nodes, np.int32)
    n_placed = listed.n_nodes
    for ends in linked.node_types:
        group = _identify(ends, known, is_edge_end=True)
        candidates = []
        for node_type, code in zip(listed.node_types, codes_of_types, strict=True):
            if ends.name in (NODE_TYPE, known.names[code]):
                candidates.append(node_type)
        found = find_nodes(candidates, ends.ids) if candidates else np.full(len(ends.ids), -1, np.int32)

        in_both = np.flatnonzero((found >= 0) & (group.in_model >= 0))
        conflicts = in_both[listed_codes[found[in_both]] != group.codes[in_both]]
        if len(conflicts):
            first = conflicts[0]
            old_type = quoted(known.names[group.codes[first]])
            new_type = quoted(known.names[listed_codes[found[first]]])
            raise DataError(
                f"the edge end {quoted(str(ends.ids[first].as_py()))} is a {old_type} in the model and a {new_type} "
                "in the node file",
                advice="name the edges' types in a config",
            )

        is_unlisted = found < 0
        n_unlisted = int(is_unlisted.sum())
        found[is_unlisted] = n_placed + np.arange(n_unlisted)
        places[ends.nodes] = found
        n_placed += n_unlisted
        ids = group.ids.filter(to_arrow(is_unlisted))
        groups.append(GivenNodes(ids, group.codes[is_unlisted], group.in_model[is_unlisted]))
    return places


def _check_known_pairs(linked: TypedGraph, codes: NDArray[np.int16], contents: Contents, *, has_nodes: bool) -> None:
    """Refuse an edge between two known nodes whose types no edge of the model joins.

    An end that was looked up by its id alone may be a new node that has the id of a known one of another type.
    `codes` has each end's type in the model, or -1 for a new node.
    """
    known = contents.nodes
    edge_ends = contents.manifest.edge_ends
    if NODE_TYPE not in linked.type_names or len(known.types) == 1:
        return
    # A node file says which nodes are new. Without one, shared ids leave every pair of known ends in doubt.
    if not has_nodes and contents.types_share_ids:
        edge_ends = []
    if any(None in ends for ends in edge_ends):
        return
    n_codes = len(known.types) + 1
    may_join = np.zeros((n_codes, n_codes), np.bool_)
    may_join[-1, :] = True
    for source, target in edge_ends:
        if source in known.names and target in known.names:
            may_join[known.names.index(source), known.names.index(target)] = True
    may_join |= may_join.T
    sources = linked.undirected.sources()
    targets = linked.undirected.neighbors
    wrong = np.flatnonzero(~may_join[codes[sources], codes[targets]])
    if len(wrong):
        ids = all_ids(linked.node_types)
        ends = (sources[wrong[0]], targets[wrong[0]])
        found = " and ".join(f"the {quoted(known.names[codes[end]])} {quoted(str(ids[end].as_py()))}" for end in ends)
        raise DataError(
            f"by their ids an edge joins {found}, but one of them may be a new node of another type",
            advice="name the edges' types in a config, or list the new nodes with their types",
        )
