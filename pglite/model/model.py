"""A trained model, as train and load return it."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglite._support.arrays import Floats
from pglite._support.disk import require_local
from pglite.errors import printable, require_among
from pglite.evaluation.evaluate import Evaluation
from pglite.graph.lookup import GivenIds
from pglite.graph.node_type import NODE_TYPE
from pglite.model import copies, store
from pglite.model.contents import Contents
from pglite.model.queries.filters import Filters, Where
from pglite.model.queries.ids import find_ids
from pglite.model.queries.infer import infer
from pglite.model.queries.lists import SearchRequest, neighbor_tables
from pglite.model.queries.recommend import ListRequest, Unknown, recommendation_tables
from pglite.model.queries.score import score_ids
from pglite.model.queries.sides import Side, SideVectors
from pglite.sources import Source
from pglite.tables.sparse_table import SparseTable
from pglite.vectors.node_vectors import UNTRAINED, NodeVectors

_SHOWN_TYPES = 5

log = logging.getLogger("pglite")


class Model:
    """Node embeddings and the tables behind them. Get one from pglite.train or pglite.load."""

    def __init__(self, read_embeddings: Callable[[], pa.Table], contents: Contents) -> None:
        self._read_embeddings = read_embeddings
        self._contents = contents

    def __len__(self) -> int:
        """The number of rows of embeddings()."""
        return sum(each["counts"] for each in self._type_counts)

    def __repr__(self) -> str:
        recipe = self._contents.manifest.recipe
        nodes = f"{len(self):,} nodes"
        if self._contents.manifest.names("type") != [NODE_TYPE]:
            counts = self._type_counts
            by_type = [f"{each['counts']:,} {printable(each['values'])}" for each in counts[:_SHOWN_TYPES]]
            if len(counts) > _SHOWN_TYPES:
                by_type.append("...")
            nodes += f" ({', '.join(by_type)})"
        return f"<Model of {nodes}, dim {recipe.dim}, task {recipe.task}, from {printable(self._contents.name)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model's files, so it opens on other machines and in later releases."""
        return _unpickle, (copies.packed(self._contents),)

    @cached_property
    def report(self) -> dict[str, Any]:
        """The content of report.json: the run's options, how its input was read, its warnings and its scores."""
        return self._contents.report()

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write an output folder like that of a run, in one atomic step. Every command works on it."""
        copies.save(self._contents, Path(path), overwrite)

    def embeddings(self, *, side: Side | None = None, relation: str | None = None, reverse: bool = False) -> pa.Table:
        """One row a node, with the columns id, type, embedding and status, as in embeddings.parquet.

        With `side`, they are the "queries" or the "targets" of a relation, whose inner product is its score.
        """
        if side is None and relation is None and not reverse:
            return self._embeddings
        return pa.concat_tables(SideVectors.of(self._contents, side, relation, reverse, None).tables())

    def vectors(self, ids: GivenIds, *, node_type: str | None = None) -> Floats:
        """A float32 matrix with a row for each id, in their order. An unknown id is a DataError."""
        nodes = find_ids(self._nodes, ids, node_type)
        n_untrained = np.count_nonzero(self._nodes.statuses[nodes] == UNTRAINED)
        if n_untrained:
            log.warning("ids that are untrained, whose vectors are zeros: %d", n_untrained)
        return self._nodes.vectors[nodes]

    def infer(self, nodes: Source | None = None, edges: Source | None = None, **options: object) -> pa.Table:
        """Vectors for new nodes, from their slots in `nodes`, their `edges`, or both, with the columns of embeddings().

        There is a row for each node of `nodes`, and for each new end of an edge. A node that the model knows keeps its
        vector and status. The options say how the files are read: see docs/reference/infer.md.
        """
        return infer(self._contents, nodes, edges, options)

    def neighbors(
        self,
        ids: GivenIds | None = None,
        *,
        k: int = 10,
        node_type: str | None = None,
        among: str | None = None,
        metric: str = "cosine",
        only: GivenIds | os.PathLike[str] | None = None,
        where: Where | None = None,
        approximate: bool = False,
    ) -> pa.Table:
        """The exact k nearest of each id, as rows of id, type, neighbor_id, neighbor_type, rank and score.

        `node_type` is that of the ids, and `among` that of the neighbours. `metric` is "cosine" or "dot".
        `only` and `where` filter the neighbours, as in recommend(). Without `ids`, it serves every node of the type.
        With `approximate`, a large search finds 95% of the exact neighbours in less time.
        """
        request = SearchRequest(k, node_type, among, Filters(only, where), approximate)
        return pa.concat_tables(neighbor_tables(self._contents, ids, request, metric, None))

    def recommend(
        self,
        ids: GivenIds | None = None,
        *,
        k: int = 10,
        relation: str | None = None,
        reverse: bool = False,
        node_type: str | None = None,
        among: str | None = None,
        edges: Source | None = None,
        include_seen: bool = False,
        explain: bool = False,
        only: GivenIds | os.PathLike[str] | None = None,
        where: Where | None = None,
        exclude: Source | None = None,
        unknown: Unknown = "fail",
        approximate: bool = False,
        **options: object,
    ) -> pa.Table:
        """The exact k best targets that each source has not seen, with the columns of neighbors().

        The sources are `ids`, or the sessions in `edges`, or else every node of their type. `node_type` is that type
        and `among` the targets'; both default to those of the model's first edges. A list holds `only` these ids, only
        nodes `where` each slot has its value, and none of the pairs in `exclude`. `explain` adds the column because.
        `relation` lists the tails of that relation, and with `reverse` its heads. Only its own edges count as seen.
        An `unknown` id fails the call, is skipped, or gets the popular targets, which the column fallback marks.
        With `approximate`, a large search finds 95% of the exact targets in less time.
        The options say how `edges` are read: see docs/reference/recommend.md. Any thread may call this.
        """
        request = ListRequest(
            k,
            node_type,
            among,
            Filters(only, where),
            approximate=approximate,
            exclude=exclude,
            include_seen=include_seen,
            explain=explain,
            unknown=unknown,
            relation=relation,
            reverse=reverse,
        )
        return pa.concat_tables(recommendation_tables(self._contents, ids, edges, request, options))

    def score(
        self,
        sources: GivenIds,
        targets: GivenIds,
        *,
        relation: GivenIds | None = None,
        types: str | Sequence[str] | None = None,
    ) -> Floats:
        """The score of each pair of a source and a target, in their order. An unknown id is a DataError.

        A single id on one side is paired with every id on the other. `relation` is one for all pairs, or one for each.
        `types` names the node types of the two, as in "user,item", where they are not those of the model's first edges.
        """
        return score_ids(self._contents, sources, targets, types, relation)

    def evaluate(
        self,
        labels: Source | None = None,
        edges: Source | None = None,
        known_edges: Source | None = None,
        against: "Model | str | os.PathLike[str] | None" = None,
        *,
        k: int | None = None,
        node_type: str | None = None,
        among: str | None = None,
        relation: str | None = None,
        **options: object,
    ) -> dict[str, Any]:
        """What `pglite eval --json` prints: the run's own scores, and those on `labels`, `edges` or another model.

        The options say how the files are read: see docs/reference/using.md.
        """
        other = against._contents if isinstance(against, Model) else against
        return Evaluation(
            self._contents, options, labels, edges, known_edges, other, node_type, among, k, relation
        ).scores()

    def table(self, space: str) -> SparseTable:
        """The raw centre rows of a node type ("node" in an untyped graph), or the rows of a slot. Read on first use.

        "slot:NAME" is always the slot. An integer is its own key; a string's is its place in the model's dictionary.
        """
        slots = self._contents.manifest.names("slot")
        spaces = {name: (name, "slot") for name in slots}
        spaces |= {f"slot:{name}": (name, "slot") for name in slots}
        spaces |= {name: (name, "center") for name in self._contents.manifest.names("type")}
        if not isinstance(space, str) or space not in spaces:
            require_among("spaces", space, [*self._contents.manifest.names("type"), *slots])
        name, role = spaces[space]
        return self._contents.table(name, role)

    @cached_property
    def _type_counts(self) -> list[dict[str, Any]]:
        return list(pc.value_counts(self._contents.exported_types()).to_pylist())

    @cached_property
    def _embeddings(self) -> pa.Table:
        return self._read_embeddings()

    @property
    def _nodes(self) -> NodeVectors:
        return self._contents.nodes


def load(output: str | os.PathLike[str]) -> Model:
    """Open the output folder of a run, or a copy of it. A missing, cut or altered file is a DataError.

    The model keeps the version that it opened, even when a later run replaces the folder.
    """
    require_local(Path(output))
    return _model_of(store.open_model(Path(output).absolute()), os.fspath(output))


def _model_of(stored: store.StoredModel, name: str) -> Model:
    stored.name = name
    if stored.is_large:
        stored.parquet()  # This checks the file. Its vectors are read once a call needs them all.
        return Model(stored.embeddings, stored)
    embeddings = stored.embeddings()
    return Model(lambda: embeddings, stored)


def _unpickle(files: dict[str, bytes]) -> Model:
    """Pickles name this function, so it must keep its name and its module."""
    return _model_of(copies.unpacked(files), "a pickle")
