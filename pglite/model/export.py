"""From trained tables to every node's exported vector and status."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from pglite._arrays import Floats, MakeMatrix
from pglite._machine import slices
from pglite.config import TrainOptions
from pglite.graph.node_type import NodeType
from pglite.graph.typed_graph import TypedGraph
from pglite.model import estimates, smoothing
from pglite.model.node_vectors import INFERRED, TRAINED, UNTRAINED
from pglite.model.slot_parts import SlotParts, fit_map, softsign
from pglite.training.table_group import Spaces
from pglite.training.tables import Table

_SMOOTHED_SLOT_WEIGHT = 30  # slot rows are short, and smoothing brings the structure back in
_LARGEST_VALUE = 1e6  # trained values stay near 1
_PART_FLOATS = 1 << 20
_SAMPLE_NODES = 1 << 15


class Export:
    """Made in two steps, compose and then smooth, in place in one matrix."""

    def __init__(self, graph: TypedGraph, options: TrainOptions, make_matrix: MakeMatrix) -> None:
        self.graph = graph
        self.options = options
        self.vectors = make_matrix(graph.n_nodes, options.dim)
        self.statuses = np.full(graph.n_nodes, UNTRAINED, np.uint8)
        self.transform: smoothing.Transform | None = None
        self.slot_maps: dict[str, Floats] = {}  # by node type
        self._slot_parts = SlotParts(options.dim, options.slot_pool)

    def compose(self, spaces: Spaces, visited: NDArray[np.bool_], *, consume: bool) -> None:
        """Raises FloatingPointError if a value is NaN or huge.

        `consume` uses the node types' tables up, so that there are never three copies of the rows.
        """
        graph = self.graph
        for name, slot in spaces.slot_values.items():
            self._slot_parts.add(name, slot, spaces.slots[name].table, slot.dictionary)
        guessed = np.zeros(graph.n_nodes, np.bool_)
        for node_type in graph.node_types:
            tables, keys = spaces.types[node_type.name].tables, spaces.types[node_type.name].keys
            usual = self._usual_slot_part(node_type, visited)
            for part in self._parts(len(keys)):
                nodes = np.arange(part.start, part.stop, dtype=np.int32) + node_type.start
                with np.errstate(all="ignore"):
                    rows, guessed[nodes] = self._composed(tables, keys[part], nodes, visited[nodes], usual)
                if not np.abs(rows).max() < _LARGEST_VALUE:  # the loss is only sampled, so it can miss a late blow-up
                    raise FloatingPointError
                if consume:
                    tables["center"].set(keys[part], rows)
                else:
                    self.vectors[node_type.nodes][part] = rows
            if consume:
                tables.pop("context", None)
        for node_type in graph.node_types if consume else ():
            table, keys = spaces.types[node_type.name].tables.pop("center"), spaces.types[node_type.name].keys
            for part in self._parts(len(keys)):
                self.vectors[node_type.nodes][part] = table.get(keys[part])[0]
        known = visited if visited.all() else estimates.spread(self.vectors, visited, guessed, graph.undirected)
        self.statuses = np.select([visited, known], [TRAINED, INFERRED], UNTRAINED).astype(np.uint8)

    def smooth(self, n_threads: int, advance: Callable[[float], None], make_averager: smoothing.MakeAverager) -> None:
        adjacency = self.graph.undirected
        linked = adjacency.degrees() > 0
        lone = (self.statuses == INFERRED) & ~linked  # they have slots, and go by the slot map
        self.vectors[lone] = 0
        linked &= self.statuses != UNTRAINED
        self.transform = smoothing.transform_and_smooth(
            self.vectors, linked, adjacency, self.options.smooth, n_threads, advance, make_averager
        )
        self.vectors[self.statuses == UNTRAINED] = 0
        self.statuses[lone] = UNTRAINED
        with threadpool_limits(1, "blas"):
            for node_type in self.graph.node_types if self._slot_parts else ():
                self._map_slots(node_type, lone)

    def _composed(
        self,
        tables: Mapping[str, Table],
        keys: NDArray[np.uint64],
        nodes: NDArray[np.int32],
        visited: NDArray[np.bool_],
        usual: Floats | float,
    ) -> tuple[Floats, NDArray[np.bool_]]:
        sides, has_slots = [table.get(keys)[0] for table in tables.values()], np.zeros(len(keys), np.bool_)
        for side in sides:
            side[~visited] = 0
        if self._slot_parts:
            parts, has_slots = self._slot_parts.of(nodes)
            sides[0] += parts
        rows, *others = map(softsign, sides) if self.options.softsign else sides
        for other in others:
            rows += other
        if self._slot_parts:
            rows += (slot_weight(self.options) - 1) * (parts - usual) * has_slots[:, None]
        return rows, has_slots & rows.any(axis=1)

    def _usual_slot_part(self, node_type: NodeType, visited: NDArray[np.bool_]) -> Floats | float:
        """Left in and weighted, it would make the nodes without slots all alike once the mean is taken off."""
        if not self.options.smooth or not self._slot_parts:
            return 0
        parts = self._sample(node_type, visited)[1]
        return parts.mean(axis=0) if len(parts) else 0

    def _map_slots(self, node_type: NodeType, lone: NDArray[np.bool_]) -> None:
        nodes, parts = self._sample(node_type, self.statuses == TRAINED)
        if len(nodes):
            slot_map = self.slot_maps[node_type.name] = fit_map(parts, self.vectors[nodes])
            nodes = _among(node_type, lone)
            for part in self._parts(len(nodes)):
                self.vectors[nodes[part]] = estimates.from_slots(self._slot_parts.of(nodes[part])[0], slot_map)
            self.statuses[nodes] = INFERRED

    def _sample(self, node_type: NodeType, chosen: NDArray[np.bool_]) -> tuple[NDArray[np.int32], Floats]:
        """Some of the type's chosen nodes that have slots, and their slot parts."""
        nodes = _among(node_type, chosen)
        nodes = nodes[self._slot_parts.count(nodes) > 0]
        nodes = nodes[:: 1 + len(nodes) // _SAMPLE_NODES].copy()
        return nodes, self._slot_parts.of(nodes)[0]

    def _parts(self, n_rows: int) -> list[slice]:
        return list(slices(n_rows, _PART_FLOATS // self.options.dim))


def slot_weight(options: TrainOptions) -> float:
    return options.slot_weight if options.slot_weight is not None else _SMOOTHED_SLOT_WEIGHT if options.smooth else 1


def _among(node_type: NodeType, chosen: NDArray[np.bool_]) -> NDArray[np.int32]:
    return (node_type.start + np.flatnonzero(chosen[node_type.nodes])).astype(np.int32)
