"""The stage that runs a GNN's layers."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._core.kernels.neighbor_draws import NeighborLists
from pglite._core.optimizers import largest
from pglite._support.arrays import string_array, to_arrow, to_numpy
from pglite._support.machine import thread_count
from pglite.errors import DataError, quoted, quoted_all
from pglite.graph.adjacency import EdgeBlock
from pglite.graph.building import build_adjacency
from pglite.graph.edge_type import EdgeType
from pglite.graph.neighbor_sampler import lists_of
from pglite.loaders.files.cells import from_lengths
from pglite.training.gnn.layers import Weights
from pglite.training.gnn.network import LayerInputs, Network, layers_for
from pglite.training.gnn.recipe import GnnRecipe, Relation
from pglite.training.gnn.relations import relation_lists
from pglite.training.trainer import Diverged
from pglite.vectors import estimates
from pglite.vectors.given import GivenGraph
from pglite.vectors.node_vectors import CARRIED
from pglite.vectors.parts import Part, as_arrays, as_columns
from pglite.vectors.stage import NewNodes, Stage, Work


def _weights_to_columns(weights: Weights) -> dict[str, pa.Array]:
    lengths = np.array([len(values) for values in weights.values()])
    values = from_lengths(lengths, to_arrow(np.concatenate(list(weights.values()))))
    return {"name": string_array(weights), "values": values}


def _weights_from_columns(columns: dict[str, pa.Array]) -> Weights:
    rows = zip(columns["name"], columns["values"], strict=True)
    return {name.as_py(): to_numpy(values.values) for name, values in rows}


def _inputs_to_columns(inputs: LayerInputs) -> dict[str, pa.Array]:
    hidden = {f"layer-{layer}": rows for layer, rows in enumerate(inputs.hidden)}
    return as_columns({"degree": inputs.degrees, **hidden})


def _inputs_from_columns(columns: dict[str, pa.Array]) -> LayerInputs:
    degrees, *hidden = as_arrays(columns).values()
    return LayerInputs(degrees, hidden)


DENSE_WEIGHTS = Part("dense_weights", _weights_to_columns, _weights_from_columns)
LAYER_INPUTS = Part("layer_inputs", _inputs_to_columns, _inputs_from_columns)


class Convolve(Stage):
    """What the earlier stages made of a node is only the input of layers over its neighbourhood."""

    gnn: GnnRecipe
    extends: bool  # No later stage moves the vectors, so the layers can serve new nodes.

    def apply(self, work: Work) -> None:
        graph = work.job.graph
        layers = layers_for(self.gnn, work.options.dim, work.tables.dense)
        network = Network(self.gnn, layers, relation_lists(graph, self.gnn.relations), graph.walkable.degrees())
        inputs = network.encode_all(work.nodes.vectors, work.nodes.has_vector, work.job.n_threads)
        if not np.isfinite(largest(work.nodes.vectors)):
            raise Diverged(work.options, "some vectors are NaN or huge")
        if self.extends:
            work.parts[LAYER_INPUTS] = inputs

    def carry(self, work: Work) -> None:
        nodes = work.nodes
        is_carried = nodes.statuses == CARRIED
        if not self.extends or (len(is_carried) == work.job.graph.n_nodes and not is_carried.any()):
            return
        today = work.parts[LAYER_INPUTS]
        places = nodes.matching(work.job.graph.node_types)
        joined = LayerInputs(np.zeros(len(is_carried), np.int64), [nodes.vectors.copy() for _ in today.hidden])
        for whole, part in zip(joined.columns(), today.columns(), strict=True):
            whole[places] = part
        last = work.job.last
        if last is not None and (old := last.read(LAYER_INPUTS)) is not None:
            places = nodes.matching(last.labels.types)
            rows = np.flatnonzero((places >= 0) & is_carried[places])
            for whole, part in zip(joined.columns(), old.columns(), strict=True):
                whole[places[rows]] = part[rows]
        work.parts[LAYER_INPUTS] = joined

    def extend(self, new: NewNodes) -> None:
        """Known nodes keep what the layers made of them in the last run."""
        stored = new.part(LAYER_INPUTS)
        if stored is None:
            return
        given = new.given
        known = given.nodes.in_model[new.is_fixed]
        hidden = [new.vectors.copy(), *(np.zeros_like(new.vectors) for _ in stored.hidden[1:])]
        for rows, stored_rows in zip(hidden, stored.hidden, strict=True):
            rows[new.is_fixed] = stored_rows[known]
        if given.edges is not None:
            estimates.spread(hidden[0], new.is_fixed, new.has_estimate, given.edges)
        new.spread()  # A node of no known type has no layers, and keeps this estimate.

        lists, degrees = _lists(given, self.gnn.relations, new.known.names)
        degrees[new.is_fixed] = stored.degrees[known]
        nodes = np.flatnonzero(new.has_estimate & (given.nodes.codes < len(new.known.types))).astype(np.int32)
        layers = layers_for(self.gnn, new.recipe.dim, new.part(DENSE_WEIGHTS) or {})
        Network(self.gnn, layers, lists, degrees).encode(nodes, hidden, new.vectors, thread_count(None))

    def facts(self) -> dict[str, object]:
        gnn = self.gnn
        return {"gnn": f"{gnn.layer}, fanouts {','.join(map(str, gnn.fanouts))}, {len(gnn.relations)} relations"}


def _lists(
    given: GivenGraph, relations: Sequence[Relation], type_names: list[str]
) -> tuple[list[NeighborLists], NDArray[np.int64]]:
    """The given edges of each relation, and each node's number of them."""
    n_nodes = len(given.nodes.codes)
    weighted = given.linked.is_weighted
    degrees = np.zeros(n_nodes, np.int64)
    lists = []
    for relation in relations:
        blocks: list[EdgeBlock] = []
        for edge_type in given.linked.edge_types:
            blocks += _edges_in(relation, edge_type, given, relations, type_names, weighted)
        edges = build_adjacency(blocks, (given.places, given.places), n_nodes, directed=True, weighted=weighted)
        degrees += edges.degrees()
        lists.append(lists_of(edges, slice(0, n_nodes)))
    return lists, degrees


def _edges_in(
    relation: Relation,
    edge_type: EdgeType,
    given: GivenGraph,
    relations: Sequence[Relation],
    type_names: list[str],
    weighted: bool,
) -> Iterator[EdgeBlock]:
    """The edges that join the relation's node types. They need its name only if several relations join those."""
    names = [other.name for other in relations if (other.source, other.target) == (relation.source, relation.target)]
    if edge_type.name != relation.name and any(edge_type.name == other.name for other in relations):
        return
    if relation.source not in type_names or relation.target not in type_names:
        return
    wanted = [type_names.index(relation.source), type_names.index(relation.target)]
    codes = given.nodes.codes[given.places]
    for block in (edge_type if relation.directed else edge_type.both_ways()).blocks(weighted):
        own = block.take((codes[block.ends] == wanted).all(axis=1))
        if len(own.ends) and len(names) > 1 and edge_type.name not in names:
            raise DataError(
                f"expected edges from a {quoted(relation.source)} to a {quoted(relation.target)} to have one of the "
                f"model's names ({quoted_all(names)}), found {quoted(edge_type.name)}",
                advice="name them in a config",
            )
        yield own
