"""Vectors for nodes that a model has not seen."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._arrays import Floats, Rows, to_arrow
from pglite._machine import slices
from pglite.config import InputOptions, TrainOptions, check_options
from pglite.errors import ConfigError, DataError, quoted
from pglite.graph.adjacency import build_adjacency
from pglite.graph.node_type import NODE_TYPE, NodeType, all_ids, find_nodes, type_codes
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.inputs import Inputs, NodeInput
from pglite.loaders.load import load_part
from pglite.model import estimates
from pglite.model.contents import Contents
from pglite.model.edge_ends import EdgeEnds, share_ids, typed_by_column
from pglite.model.node_vectors import INFERRED, UNTRAINED, NodeVectors, embeddings_table
from pglite.model.slot_parts import SlotParts, softsign
from pglite.sources import Source, as_data, resolve

OPTIONS = ("weighted", "delimiter", "header", "columns", "encoding", "node_id_column", "threads")

log = logging.getLogger("pglite")


@dataclass(frozen=True)
class _Group:
    """Nodes of the input, in the order of the result."""

    ids: pa.Array
    codes: NDArray[np.int16]  # places in Nodes.types, or one past them for a type that nothing tells
    in_model: Rows  # -1 for a new node


def infer(
    contents: Contents, known: NodeVectors, nodes: Source, edges: Source, given: Mapping[str, object]
) -> pa.Table:
    listed, linked = _load(contents, known, nodes, edges, given)
    if not listed.n_nodes + linked.n_nodes:
        return embeddings_table(
            all_ids(known.types)[:0], np.empty(0, np.int16), [], known.vectors[:0], known.statuses[:0]
        )
    groups = [_identify(own, known, is_edge_end=False) for own in listed.node_types]
    places = _add_edge_ends(linked, listed, known, groups)
    in_model, codes = np.concatenate([g.in_model for g in groups]), np.concatenate([g.codes for g in groups])

    vectors, statuses = (
        np.zeros((len(codes), contents.recipe.dim), np.float32),
        np.full(len(codes), UNTRAINED, np.uint8),
    )
    found = in_model[in_model >= 0]
    vectors[in_model >= 0], statuses[in_model >= 0] = known.vectors[found], known.statuses[found]
    fixed, guessed = statuses != UNTRAINED, np.zeros(len(codes), np.bool_)
    names = [*(each.name for each in known.types), NODE_TYPE]
    slot_parts = _slot_parts(contents, listed)
    for own in listed.node_types:
        new = (own.start + np.flatnonzero(~fixed[own.nodes])).astype(np.int32)
        for code in np.unique(codes[new]):
            _guess(contents, slot_parts, names[code], new[codes[new] == code], vectors, guessed)
    has_vector = fixed | guessed
    if linked.n_edges:
        edges, weighted = linked.undirected, linked.undirected.weights is not None
        _check_old_pairs(linked, groups, places, known, contents.edge_ends, has_nodes=listed.n_nodes > 0)
        adjacency = build_adjacency(
            list(edges.blocks(weighted)), (places, places), len(codes), directed=True, weighted=weighted
        )
        has_vector = estimates.spread(vectors, fixed, guessed, adjacency)
    statuses[has_vector & ~fixed] = INFERRED
    if contents.recipe.smooth:
        vectors[~fixed] = estimates.unit(vectors[~fixed])
    else:
        estimates.shorten(vectors, np.flatnonzero(~fixed), estimates.length_limits(known)[codes[~fixed]])

    shown = ~fixed | (np.arange(len(codes)) < listed.n_nodes)
    ids = pa.concat_arrays([each.ids for each in groups]).filter(to_arrow(shown))
    _report(slot_parts.n_unknown, statuses[shown], fixed[shown], codes[shown] == len(known.types))
    table = embeddings_table(ids, codes[shown], names, vectors[shown], statuses[shown])
    return table.replace_schema_metadata({"unknown_slot_values": msgspec.json.encode(slot_parts.n_unknown)})


def _load(
    contents: Contents, known: NodeVectors, nodes: Source, edges: Source, given: Mapping[str, object]
) -> tuple[TypedGraph, TypedGraph]:
    """The nodes and the edges, each alone, since the model too has a say in an edge end's type."""
    flags = check_options(InputOptions, given, among=OPTIONS)
    flags["id_type"] = known.id_type
    if nodes is not None:
        flags.setdefault("node_id_column", contents.recipe.node_id_column)
    if edges is not None:
        inputs, options = resolve(as_data("--edges", edges), InputOptions, flags | {"nodes": nodes})
    elif nodes is None:
        raise ConfigError("infer needs nodes, edges or both")
    elif needless := sorted(flags.keys() & {"weighted", "delimiter", "header", "columns"}):
        raise ConfigError(f"--{needless[0]} is for edges, and none are given")
    else:
        inputs = Inputs([], [NodeInput(as_data("--nodes", nodes), options := TrainOptions(**flags))])
    as_trained = {"float_features": contents.recipe.float_features, "max_slot_values": contents.recipe.max_slot_values}
    options = msgspec.structs.replace(options, **as_trained)
    sources = [replace(each, options=msgspec.structs.replace(each.options, **as_trained)) for each in inputs.nodes]
    edge_inputs = inputs.edges
    if any(None in each.types for each in edge_inputs) and share_ids(known.types):
        edge_inputs = [typed_by_column(each, contents.edge_ends) for each in edge_inputs]
    try:
        return load_part(Inputs([], sources), options), load_part(Inputs(edge_inputs, []), options)
    except DataError as error:  # here the model has settled that
        raise DataError(str(error).replace("--id-type string", "--id-type string when training")) from None


def _check_old_pairs(
    linked: TypedGraph,
    groups: list[_Group],
    places: Rows,
    known: NodeVectors,
    edge_ends: list[EdgeEnds],
    *,
    has_nodes: bool,
) -> None:
    """An end that was looked up by its id alone may be a new node that has the id of a known one of another type."""
    if NODE_TYPE not in linked.type_names or len(known.types) == 1:
        return
    # A node file says which nodes are new. Without one, shared ids leave every pair of known ends in doubt.
    if not has_nodes and share_ids(known.types):
        edge_ends = []
    if any(None in ends for ends in edge_ends):
        return
    codes = np.concatenate([np.where(group.in_model >= 0, group.codes, -1) for group in groups])[places]
    is_joined = np.zeros((len(known.types) + 1,) * 2, np.bool_)
    is_joined[-1, :] = is_joined[:, -1] = True
    for source, target in edge_ends:
        if source in known.names and target in known.names:
            pair = known.names.index(source), known.names.index(target)
            is_joined[pair] = is_joined[pair[::-1]] = True
    sources, targets = linked.undirected.sources(), linked.undirected.neighbors
    wrong = np.flatnonzero(~is_joined[codes[sources], codes[targets]])
    if len(wrong):
        ends = sources[wrong[0]], targets[wrong[0]]
        ids = all_ids(linked.node_types)
        found = " and ".join(f"the {quoted(known.names[codes[end]])} {quoted(str(ids[end].as_py()))}" for end in ends)
        raise DataError(
            f"by their ids an edge joins {found}, but one of them may be a new node of another type; "
            "name the edges' types in a config, or list the new nodes with their types"
        )


def _identify(own: NodeType, known: NodeVectors, *, is_edge_end: bool) -> _Group:
    names = [each.name for each in known.types]
    untyped = own.name == NODE_TYPE and (is_edge_end or NODE_TYPE not in names)
    among = [each for each in known.types if untyped or each.name == own.name]
    if not among or (len(among) > 1 and not is_edge_end):
        found = "nodes without a type" if among else quoted(own.name)
        raise DataError(f"expected one of the model's node types ({', '.join(map(quoted, names))}), found {found}")
    in_model = find_nodes(among, own.ids)
    found_codes = np.searchsorted([each.start for each in known.types], in_model, "right") - 1
    default = names.index(among[0].name) if len(among) == 1 else len(names)
    return _Group(own.ids, np.where(in_model >= 0, found_codes, default).astype(np.int16), in_model)


def _add_edge_ends(linked: TypedGraph, listed: TypedGraph, known: NodeVectors, groups: list[_Group]) -> Rows:
    """Add a group for the ends that are not listed nodes. Returns every end's place in the groups."""
    places, n_placed = np.empty(linked.n_nodes, np.int32), listed.n_nodes
    codes = np.array([group.codes[0] for group in groups], np.int16)  # of each listed type
    code_of = codes[type_codes(listed.node_types)]
    for own in linked.node_types:
        group = _identify(own, known, is_edge_end=True)
        among = [
            t
            for t, code in zip(listed.node_types, codes, strict=True)
            if own.name in (NODE_TYPE, known.types[code].name)
        ]
        found = find_nodes(among, own.ids) if among else np.full(len(own.ids), -1, np.int32)
        both = np.flatnonzero((found >= 0) & (group.in_model >= 0))
        for at in both[code_of[found[both]] != group.codes[both]][:1]:
            old, new = (quoted(known.types[code].name) for code in (group.codes[at], code_of[found[at]]))
            raise DataError(
                f"the edge end {quoted(str(own.ids[at].as_py()))} is a {old} in the model and a {new} in the node "
                "file; name the edges' types in a config"
            )
        rest = found < 0
        found[rest] = n_placed + np.arange(rest.sum())
        places[own.nodes], n_placed = found, n_placed + int(rest.sum())
        groups.append(_Group(own.ids.filter(to_arrow(rest)), group.codes[rest], group.in_model[rest]))
    return places


def _slot_parts(contents: Contents, listed: TypedGraph) -> SlotParts:
    slot_parts = SlotParts(contents.recipe.dim, contents.recipe.slot_pool)
    for name, slot in listed.slots.items():
        if name in contents.recipe.slots:
            slot_parts.add(name, slot, contents.table(name, "slot"), contents.dictionary(name))
    if unused := [name for name in listed.slots if name not in contents.recipe.slots]:
        log.warning("the model was not trained with these slots: %s", ", ".join(map(quoted, unused)))
    return slot_parts


def _guess(
    contents: Contents, slot_parts: SlotParts, node_type: str, nodes: Rows, vectors: Floats, guessed: NDArray[np.bool_]
) -> None:
    recipe, slot_map = contents.recipe, contents.slot_map(node_type)
    if recipe.smooth and slot_map is None:  # no trained node of the type had slots
        return
    for part in slices(len(nodes), 1 << 13):
        parts, has_slots = slot_parts.of(nodes[part])
        if slot_map is not None:
            parts = estimates.from_slots(parts, slot_map)
        else:
            parts = (softsign(parts) if recipe.softsign else parts) + (recipe.slot_weight - 1) * parts
        vectors[nodes[part]], guessed[nodes[part]] = parts * has_slots[:, None], has_slots & parts.any(axis=1)


def _report(
    n_unknown: Mapping[str, int], statuses: NDArray[np.uint8], fixed: NDArray[np.bool_], untyped: NDArray[np.bool_]
) -> None:
    log.info(
        "inferred %s nodes; %s keep the model's vectors",
        f"{(statuses[~fixed] == INFERRED).sum():,}",
        f"{fixed.sum():,}",
    )
    if fixed.all():
        log.warning("the input has no node that is new to the model")
    for name, count in n_unknown.items():
        log.warning("values of the slot %s that the model does not know, and are left out: %d", quoted(name), count)
    if n_left := int((statuses == UNTRAINED).sum()):
        log.warning("nodes with no known slot value and no way to a known node, which stay untrained: %d", n_left)
    if untyped.any():
        log.warning("new edge ends that no node file gives a type, which get the type %r: %d", NODE_TYPE, untyped.sum())
