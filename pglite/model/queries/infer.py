"""Vectors for nodes that a model has not seen."""

import logging
from collections.abc import Mapping

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import to_arrow
from pglite._support.machine import one_blas_thread
from pglite.errors import quoted, quoted_all
from pglite.graph.node_type import NODE_TYPE
from pglite.graph.slots import FloatSlot
from pglite.graph.typed_graph import TypedGraph
from pglite.model.contents import Contents
from pglite.model.queries.new_nodes import read_given
from pglite.sources import Source
from pglite.vectors.features.node_features import NodeFeatures, SlotSource, features_of
from pglite.vectors.features.stages import BASIS
from pglite.vectors.given import GivenGraph
from pglite.vectors.node_vectors import INFERRED, UNTRAINED, embeddings_table
from pglite.vectors.stage import NewNodes

log = logging.getLogger("pglite")


def infer(contents: Contents, nodes: Source, edges: Source, options: Mapping[str, object]) -> pa.Table:
    known = contents.nodes
    given = read_given(contents, nodes, edges, options)
    codes = given.nodes.codes
    type_names = [*known.names, NODE_TYPE]
    new = extend(contents, given)
    vectors = new.vectors
    is_fixed = new.is_fixed
    statuses = np.where(new.has_estimate, INFERRED, UNTRAINED).astype(np.uint8)
    statuses[is_fixed] = known.statuses[given.nodes.in_model[is_fixed]]
    n_unknown = new.features.n_unknown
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
def extend(contents: Contents, given: GivenGraph) -> NewNodes:
    """A vector for each given node: the model's if it has one, or else what the model's stages make of it."""
    known = contents.nodes
    recipe = contents.manifest.recipe
    in_model = given.nodes.in_model
    is_fixed = (in_model >= 0) & (known.statuses[in_model] != UNTRAINED)
    vectors = np.zeros((len(in_model), recipe.dim), np.float32)
    vectors[is_fixed] = known.vectors[in_model[is_fixed]]
    features = _features(contents, given.listed)
    new = NewNodes(given, known, recipe, contents.part, features, vectors, is_fixed, np.zeros_like(is_fixed))
    for stage in contents.manifest.stages:
        stage.extend(new)
    return new


def _features(contents: Contents, listed: TypedGraph) -> NodeFeatures:
    recipe = contents.manifest.recipe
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
        log.warning("the model was not trained with these slots: %s", quoted_all(unused))
    features = features_of(recipe, sources, floats, contents.part(BASIS))
    for words in features.filler_warnings():
        log.warning("%s", words)
    return features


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
