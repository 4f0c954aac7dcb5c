"""A trained model, as train and load return it."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from threadpoolctl import threadpool_limits

from pglite._arrays import Floats, Rows
from pglite._machine import thread_count
from pglite.config import InputOptions, check_options
from pglite.errors import ConfigError, DataError, require_among
from pglite.graph.lookup import GivenIds, as_ids
from pglite.graph.node_type import NodeType, find_nodes
from pglite.model import store
from pglite.model.contents import Contents
from pglite.model.infer import infer
from pglite.model.neighbors import neighbor_tables
from pglite.model.node_vectors import NodeVectors, unknown_id
from pglite.model.recommend import EDGE_OPTIONS, Recommender, warn_of_untrained
from pglite.sources import Source
from pglite.tables.sparse_table import SparseTable


class Model:
    """Node embeddings and the tables behind them. Get one from pglite.train or pglite.load."""

    def __init__(self, embeddings: pa.Table, contents: Contents) -> None:
        self._embeddings = embeddings
        self._contents = contents

    def __repr__(self) -> str:
        return f"<Model of {len(self._embeddings):,} nodes, dim {self._contents.recipe.dim}>"

    def embeddings(self) -> pa.Table:
        """One row a node, with the columns id, type, embedding and status, as in embeddings.parquet."""
        return self._embeddings

    def infer(self, nodes: Source | None = None, edges: Source | None = None, **options: object) -> pa.Table:
        """Vectors for new nodes, from their slots in `nodes`, their `edges`, or both, with the columns of embeddings().

        There is a row for each node of `nodes`, and for each new end of an edge. A node that the model knows keeps its
        vector and status. The options say how the files are read: see docs/infer.md.
        """
        with threadpool_limits(1, "blas"):  # Its products are small, and `threads` must hold.
            return infer(self._contents, self._nodes, nodes, edges, options)

    def neighbors(
        self,
        ids: GivenIds,
        *,
        k: int = 10,
        node_type: str | None = None,
        among: str | None = None,
        metric: str = "cosine",
    ) -> pa.Table:
        """The exact k nearest of each id, as rows of id, type, neighbor_id, neighbor_type, rank and score.

        `node_type` is that of the ids, and `among` that of the neighbours. `metric` is "cosine" or "dot".
        """
        queries = _find(self._nodes.of_type(node_type), ids)
        return pa.concat_tables(neighbor_tables(self._nodes, queries, k, among, metric, thread_count(None)))

    def recommend(
        self,
        ids: GivenIds | None = None,
        *,
        k: int = 10,
        node_type: str | None = None,
        among: str | None = None,
        edges: Source | None = None,
        **options: object,
    ) -> pa.Table:
        """The exact k best targets that each source has no edge to, with the columns of neighbors().

        The sources are `ids`, or those of the new `edges`, or else every node of their type. `node_type` is that type
        and `among` the targets'; both default to those of the model's first edges. The options say how `edges` are
        read: see docs/recommend.md.
        """
        recommender = self._recommender
        flags = check_options(InputOptions, options, among=EDGE_OPTIONS)
        n_threads = thread_count(flags.get("threads"))
        if edges is None and flags.keys() - {"threads"}:
            raise ConfigError(f"{min(flags.keys() - {'threads'})} is for edges, and none are given")
        if edges is not None:
            if ids is not None:
                raise ConfigError("expected ids or edges, found both")
            return pa.concat_tables(recommender.lists_for_edges(edges, flags, node_type, among, k, n_threads))
        source_type = recommender.source_type(node_type)
        queries = None if ids is None else _find([source_type], ids)
        return pa.concat_tables(recommender.lists(queries, source_type, among, k, n_threads))

    def score(self, sources: GivenIds, targets: GivenIds, *, types: str | Sequence[str] | None = None) -> Floats:
        """The score of each pair of a source and a target, in their order. An unknown id is a DataError.

        `types` names the node types of the two, as in "user,item", where they are not those of the model's first edges.
        """
        options = InputOptions(**check_options(InputOptions, {"types": types}))
        source_type, target_type = self._recommender.pair_types(options.end_types())
        source_nodes = _find(self._nodes.of_type(source_type), sources)
        target_nodes = _find(self._nodes.of_type(target_type), targets)
        if len(source_nodes) != len(target_nodes):
            raise ValueError(
                f"expected a target for each of {len(source_nodes):,} sources, found {len(target_nodes):,}"
            )
        warn_of_untrained(self._recommender.count_untrained(source_nodes, target_nodes))
        return self._recommender.score(source_nodes, target_nodes)

    def table(self, space: str) -> SparseTable:
        """The raw centre rows of a node type ("node" in an untyped graph), or the rows of a slot. Read on first use.

        "slot:NAME" is always the slot. An integer is its own key; a string's is its place in the model's dictionary.
        """
        slots = self._contents.slots
        spaces = {name: (name, "slot") for name in slots}
        spaces |= {f"slot:{name}": (name, "slot") for name in slots}
        spaces |= {name: (name, "center") for name in self._contents.node_types}
        if not isinstance(space, str) or space not in spaces:
            require_among("spaces", space, [*self._contents.node_types, *slots])
        name, role = spaces[space]
        return self._contents.table(name, role)

    @cached_property
    def _nodes(self) -> NodeVectors:
        return self._contents.nodes()

    @cached_property
    def _recommender(self) -> Recommender:
        return Recommender(self._contents, self._nodes)


def _find(node_types: list[NodeType], ids: GivenIds) -> Rows:
    wanted = as_ids(ids)
    nodes = find_nodes(node_types, wanted)
    if (nodes < 0).any():
        first = wanted[int(nodes.argmin())].as_py()
        raise DataError(unknown_id(str(first), node_types[0].name if len(node_types) == 1 else None))
    return nodes


def load(output: str | os.PathLike[str]) -> Model:
    """Open the output folder of a run, or a copy of it. A missing, cut or altered file is a DataError.

    The model keeps the version that it opened, even when a later run replaces the folder.
    """
    stored = store.open_model(Path(output).absolute())
    exported = stored.read_nodes([store.EMBEDDINGS])
    embeddings, _ = exported.tables()
    return Model(embeddings, stored.contents(exported))
