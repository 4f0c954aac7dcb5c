"""The model that a warm start goes on from. It is only ever read."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._arrays import MakeMatrix, to_numpy
from pglite._staging import published
from pglite.config import TrainOptions, default_of, flag, shown
from pglite.errors import ConfigError, DataError, printable
from pglite.graph.node_type import NodeType
from pglite.model import store
from pglite.model.node_vectors import CARRIED, UNTRAINED, NodeVectors
from pglite.model.output import holds_model
from pglite.model.stored_tables import read_spaces
from pglite.training.table_group import Spaces

_SHAPE_THE_ROWS = ("dim", "shared_table", "optimizer", "softsign")
_SHAPE_SLOT_ROWS = ("slot_optimizer", "slot_pool")


class WarmStart:
    def __init__(self, folder: Path, options: TrainOptions) -> None:
        if not holds_model(published(folder)):
            advice = "; for PGLBox's own model, see read_pglbox_table" if (folder / "000").is_dir() else ""
            raise DataError(
                f"--warm-start: expected the output folder of a run, found no model in {printable(folder)}{advice}"
            )
        self._stored = store.open_model(folder)
        self.folder, self.manifest = folder, self._stored.manifest
        had = self.manifest.origin.options
        for name in _SHAPE_THE_ROWS + _SHAPE_SLOT_ROWS * any(each.kind == "slot" for each in self.manifest.spaces):
            if (old := had.get(name, default_of(name))) != (new := getattr(options, name)):
                raise ConfigError(
                    f"--warm-start: expected {flag(name)} {shown(old)}, as in {printable(folder)}, found {shown(new)}"
                )
        if bool(had["smooth"]) != bool(options.smooth):
            raise ConfigError(
                f"--warm-start: {printable(folder)} has --smooth {had['smooth']}, and raw and smoothed vectors lie in "
                f"different spaces; found --smooth {options.smooth}"
            )
        self._files = [self._stored.parquet(name) for name in self._stored.embedding_files]

    def fill(self, spaces: Spaces) -> None:
        read_spaces(self._stored.files, self.manifest.spaces, spaces)
        for each in self.manifest.spaces:
            spaces.n_inherited[each.kind][each.name] = each.n_keys

    def parts(self) -> Iterator[NodeVectors]:
        """Its nodes, a few at a time."""
        for file in self._files:
            for table in store.row_groups(file):
                yield NodeVectors.from_labels(table, store.vectors_of(table))

    def carry(
        self, today: NodeVectors, idle: NDArray[np.bool_], absent: dict[str, pa.Array], make_matrix: MakeMatrix
    ) -> NodeVectors:
        """`today`, joined by the nodes that are `absent` from its graph. These and the `idle` keep their vectors."""
        if not idle.any() and not any(map(len, absent.values())):
            return today
        nodes, places = _widened(today, absent, make_matrix)
        wanted = np.ones(len(nodes.statuses), np.bool_)
        wanted[places] = idle
        for old in self.parts():
            found = nodes.matching(old.types)
            own = np.flatnonzero((found >= 0) & wanted[found])
            found = found[own]
            nodes.vectors[found] = old.vectors[own]
            nodes.statuses[found] = np.where(old.has_vector[own], CARRIED, UNTRAINED)
        return nodes


def _widened(
    today: NodeVectors, absent: dict[str, pa.Array], make_matrix: MakeMatrix
) -> tuple[NodeVectors, NDArray[np.int64]]:
    """With room for the absent nodes, still in order of type and id. Also the new place of each of today's."""
    present = {each.name: each.ids for each in today.types}
    types: list[NodeType] = []
    places, n_nodes = [], 0
    for name in sorted(name for name, ids in absent.items() if len(ids) or name in present):
        ids = pa.concat_arrays([present.get(name, absent[name][:0]), absent[name]])
        order = pc.sort_indices(ids)
        places.append(n_nodes + np.flatnonzero(to_numpy(order) < len(ids) - len(absent[name])))
        types.append(NodeType(name, ids.take(order), n_nodes))
        n_nodes += len(ids)
    if n_nodes == len(today.statuses):
        return today, np.arange(n_nodes)
    vectors, own = make_matrix(n_nodes, today.vectors.shape[1]), np.concatenate(places)
    nodes = NodeVectors(types, vectors, np.full(n_nodes, UNTRAINED, np.uint8), np.ones(n_nodes, np.bool_))
    nodes.vectors[own], nodes.statuses[own] = today.vectors, today.statuses
    return nodes, own
