"""A relation's queries and its targets, as vectors that another program's index can search by inner product."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pyarrow as pa

from pglite._support.arrays import Floats, Rows, to_arrow
from pglite._support.machine import slices
from pglite.errors import ConfigError, require_among
from pglite.graph.node_type import all_ids, type_codes
from pglite.graph.ranking import Scorer
from pglite.model.contents import Contents
from pglite.model.queries.filters import Filters
from pglite.model.queries.ways import scorer_of, seen_by, way_for
from pglite.vectors.node_vectors import embeddings_table

Side = Literal["queries", "targets"]
SIDES = get_args(Side)

_PART_NODES = 1 << 13

log = logging.getLogger("pglite")


@dataclass(frozen=True)
class SideVectors:
    """Each vector has one number more than the model's. It is 1 for a query, and a target's bias."""

    contents: Contents
    scorer: Scorer
    side: str
    nodes: Rows

    @classmethod
    def of(
        cls, contents: Contents, side: str | None, relation: str | None, reverse: bool, node_type: str | None
    ) -> "SideVectors":
        if side is None:
            raise ConfigError("--relation and --reverse need --side queries or --side targets")
        require_among("sides", side, SIDES, "--side: ")
        seen_by(contents)
        if side == "queries":
            way = way_for(contents, relation, reverse, node_type)
            is_source = np.zeros(len(contents.has_vector), np.bool_)
            for each in way.source_types:
                is_source[each.nodes] = True
            nodes = np.flatnonzero(is_source & contents.has_vector & contents.nodes.exported)
        else:
            way = way_for(contents, relation, reverse, among=node_type)
            nodes = np.flatnonzero(way.candidates(contents, Filters()))
        scorer = scorer_of(contents, way.number)
        if scorer.ask(nodes[:0].astype(np.int32)).boosts:
            log.warning(
                "this model adds terms for the targets that a source's own edges lead to, and no vector holds those"
            )
        return cls(contents, scorer, side, nodes.astype(np.int32))

    @property
    def width(self) -> int:
        return self.contents.manifest.recipe.dim + 1

    def tables(self, *, with_vectors: bool = True) -> Iterator[pa.Table]:
        """Yield tables with the columns of embeddings.parquet, at least one."""
        known = self.contents.nodes
        ids = all_ids(known.types)
        codes = type_codes(known.types)
        for part in slices(max(len(self.nodes), 1), _PART_NODES):
            nodes = self.nodes[part]
            vectors = self._vectors(nodes) if with_vectors else np.zeros((len(nodes), 1), np.float32)
            yield embeddings_table(ids.take(to_arrow(nodes)), codes[nodes], known.names, vectors, known.statuses[nodes])

    def _vectors(self, nodes: Rows) -> Floats:
        scorer = self.scorer
        vectors = np.zeros((len(nodes), self.width), np.float32)
        if self.side == "queries":
            vectors[:, :-1] = scorer.vectors_of(nodes)
            vectors[:, -1] = 1
        else:
            vectors[:, :-1] = scorer.targets[nodes]
            vectors[:, -1] = 0 if scorer.biases is None else scorer.biases.of(nodes)
        return vectors
