"""Vectors for nodes that a model has not seen."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows, to_arrow
from pglite._support.machine import one_blas_thread, slices
from pglite.errors import quoted
from pglite.graph.node_type import NODE_TYPE
from pglite.graph.slots import FloatSlot
from pglite.graph.typed_graph import TypedGraph
from pglite.model import estimates
from pglite.model.contents import Contents
from pglite.model.gnn_infer import encode_new_nodes
from pglite.model.new_nodes import GivenGraph, read_given
from pglite.model.node_vectors import INFERRED, UNTRAINED, NodeVectors, embeddings_table
from pglite.sources import Source
from pglite.training.encoder import SlotSource, encoder_for
from pglite.training.features.mix import own_share
from pglite.training.features.node_features import NodeFeatures

_PART_NODES = 1 << 13

log = logging.getLogger("pglite")


class Estimates(NamedTuple):
    vectors: Floats
    statuses: NDArray[np.uint8]
    is_fixed: NDArray[np.bool_]  # It marks the nodes that keep the model's vector.
    n_unknown_values: dict[str, int]


def infer(
    contents: Contents, known: NodeVectors, nodes: Source, edges: Source, options: Mapping[str, object]
) -> pa.Table:
    given = read_given(contents, known, nodes, edges, options)
    codes = given.nodes.codes
    type_names = [*known.names, NODE_TYPE]
    vectors, statuses, is_fixed, n_unknown = estimate(contents, known, given)
    if not len(codes):
        return embeddings_table(given.nodes.ids, codes, type_names, vectors, statuses)
    is_shown = ~is_fixed
    is_shown[: given.listed.n_nodes] = True
    shown = given.order[is_shown[given.order]]
    _report(n_unknown, statuses[shown], is_fixed[shown], codes[shown] == len(known.types))
    ids = given.nodes.ids.take(to_arrow(shown))
    table = embeddings_table(ids, codes[shown], type_names, vectors[shown], statuses[shown])
    return table.replace_schema_metadata({"unknown_slot_values": msgspec.json.encode(n_unknown)})


@one_blas_thread()
def estimate(contents: Contents, known: NodeVectors, given: GivenGraph) -> Estimates:
    """A vector for each given node: the model's if it has one, or else one from its features and its neighbours."""
    vectors, statuses = _known_vectors(known, given.nodes.in_model)
    is_fixed = statuses != UNTRAINED
    features = _features(contents, given.listed)
    from_features = _encode_features(contents, given, features, [*known.names, NODE_TYPE], is_fixed, vectors)
    layer_inputs = contents.layer_inputs()
    slot_parts = None if layer_inputs is None else vectors.copy()
    has_vector = is_fixed | from_features
    if given.edges is not None:
        has_vector = estimates.spread(vectors, is_fixed, from_features, given.edges, own_share(contents.mix))
    if layer_inputs is not None and slot_parts is not None:
        encode_new_nodes(contents, layer_inputs, given, known.names, slot_parts, is_fixed, from_features, vectors)
    statuses[has_vector & ~is_fixed] = INFERRED
    if contents.recipe.smooth:
        vectors[~is_fixed] = estimates.unit(vectors[~is_fixed])
    else:
        limits = estimates.length_limits(known, contents.recipe.task)
        estimates.shorten(vectors, np.flatnonzero(~is_fixed), limits[given.nodes.codes[~is_fixed]])
    return Estimates(vectors, statuses, is_fixed, features.n_unknown)


def _known_vectors(known: NodeVectors, in_model: Rows) -> tuple[Floats, NDArray[np.uint8]]:
    """The model's vectors and statuses, with untrained zeros for new nodes."""
    vectors = np.zeros((len(in_model), known.vectors.shape[1]), np.float32)
    statuses = np.full(len(in_model), UNTRAINED, np.uint8)
    is_known = in_model >= 0
    vectors[is_known] = known.vectors[in_model[is_known]]
    statuses[is_known] = known.statuses[in_model[is_known]]
    return vectors, statuses


def _features(contents: Contents, listed: TypedGraph) -> NodeFeatures:
    recipe = contents.recipe
    sources = []
    floats = {}
    unused = []
    for name, slot in listed.slots.items():
        if name not in recipe.feature_names:
            unused.append(name)
        elif isinstance(slot, FloatSlot):
            floats[name] = slot
        else:
            sources.append(SlotSource(name, slot, contents.table(name, "slot"), contents.dictionary(name)))
    if unused:
        log.warning("the model was not trained with these slots: %s", ", ".join(map(quoted, unused)))
    features = encoder_for(recipe).features(sources, floats, contents.basis())
    for words in features.filler_warnings():
        log.warning("%s", words)
    return features


def _encode_features(
    contents: Contents,
    given: GivenGraph,
    features: NodeFeatures,
    type_names: list[str],
    is_fixed: NDArray[np.bool_],
    vectors: Floats,
) -> NDArray[np.bool_]:
    """Set the vectors of the listed nodes that are not fixed. Returns which nodes got one from their features."""
    from_features = np.zeros(len(vectors), np.bool_)
    for node_type in given.listed.node_types:
        new = (node_type.start + np.flatnonzero(~is_fixed[node_type.nodes])).astype(np.int32)
        codes = given.nodes.codes[new]
        for code in np.unique(codes):
            of_type = new[codes == code]
            for part in slices(len(of_type), _PART_NODES):
                nodes = of_type[part]
                vectors[nodes], from_features[nodes] = _encode(contents, features, type_names[code], nodes)
    return from_features


def _encode(
    contents: Contents, features: NodeFeatures, node_type: str, nodes: Rows
) -> tuple[Floats, NDArray[np.bool_]]:
    zeros = np.zeros((len(nodes), contents.recipe.dim), np.float32)
    slot_map = contents.slot_map(node_type)
    if slot_map is None and not contents.recipe.smooth:
        return encoder_for(contents.recipe).encode(nodes, [zeros], features)
    if slot_map is None:  # No trained node of the type had features.
        return zeros, np.zeros(len(nodes), np.bool_)
    has_inputs = features.have_inputs(nodes)
    vectors = estimates.from_features(features.inputs(nodes), slot_map) * has_inputs[:, None]
    if contents.recipe.smooth:
        vectors = estimates.unit(vectors)
    return vectors, has_inputs & vectors.any(axis=1)


def _report(
    n_unknown: Mapping[str, int],
    statuses: NDArray[np.uint8],
    is_fixed: NDArray[np.bool_],
    is_untyped: NDArray[np.bool_],
) -> None:
    n_inferred = (statuses[~is_fixed] == INFERRED).sum()
    log.info("nodes inferred: %s; nodes that keep the model's vectors: %s", f"{n_inferred:,}", f"{is_fixed.sum():,}")
    if is_fixed.all():
        log.warning("the input has no node that is new to the model")
    for name, count in n_unknown.items():
        log.warning("values of the slot %s that the model does not know, and are left out: %d", quoted(name), count)
    n_untrained = (statuses == UNTRAINED).sum()
    if n_untrained:
        log.warning("nodes with no known slot value and no way to a known node, which stay untrained: %d", n_untrained)
    if is_untyped.any():
        words = "new edge ends that no node file gives a type, which get the type %r: %d"
        log.warning(words, NODE_TYPE, is_untyped.sum())
