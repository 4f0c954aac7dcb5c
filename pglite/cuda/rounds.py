"""The items that a round of walks touches, and its slots. Counts stay on the card, so the host never waits for one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Offsets, Rows
from pglite._core.optimizers import OPTIMIZERS
from pglite.cuda.runtime import Array, Kernel, cupy, upload

_NUMBER, _NUMBER_VALUES, _FORGET, _CATCH_UP, _PULL, _SPREAD, _STEP = (
    Kernel("rounds.cu", name)
    for name in ("number", "number_values", "forget", "catch_up", "pull_slots", "spread_grads", "step_slots")
)


class Held(NamedTuple):
    """Rows on the card. Item i has row places[i], or without `places` row i."""

    rows: Array
    states: Array | None = None
    places: Array | None = None

    @property
    def n_state(self) -> int:
        return 0 if self.states is None else int(self.states.shape[1])


class Numbering:
    """Numbers up to `capacity` distinct items from 0, in no particular order."""

    def __init__(self, n_items: int, capacity: int) -> None:
        self.capacity = capacity
        self.places = cupy().full(n_items, -1, np.int32)
        self.items = cupy().empty(capacity, np.int32)
        self.count = cupy().zeros(1, np.int32)

    def clear(self) -> None:
        _FORGET(self.capacity, places=self.places, items=self.items, count=self.count)
        self.count.fill(0)

    def add(self, given: Array) -> None:
        _NUMBER(given.size, given=given, n_given=given.size, places=self.places, items=self.items, count=self.count)

    def catch_up(self, held: Held, earlier: Held) -> None:
        """Replace those rows of `held` that `earlier` has too."""
        for rows, old in zip(held[:2], earlier[:2], strict=True):
            if rows is not None:
                arrays = {"items": self.items, "count": self.count, "earlier_places": earlier.places}
                _CATCH_UP(rows.size, **arrays, earlier=old, rows=rows, width=rows.shape[1])


class GpuSlots:
    """Pools slots on the card, for rounds of up to `n_nodes` nodes and `n_values` distinct values."""

    def __init__(
        self, offsets: Offsets, values: Rows, opens_bag: NDArray[np.bool_] | None, n_nodes: int, n_values: int, dim: int
    ) -> None:
        self._lists = {"offsets": upload(offsets), "values": upload(values)}
        self._opens_bag, self._dim = upload(opens_bag), dim
        self.parts, self.grads = (cupy().empty((n_nodes, dim), np.float32) for _ in range(2))
        self.has_slots = cupy().empty(n_nodes, np.uint8)
        self._sums = {
            "value_grads": cupy().zeros((n_values, dim), np.float32),
            "n_uses": cupy().zeros(n_values, np.int32),
        }

    def number(self, nodes: Numbering, values: Numbering) -> None:
        into = {"places": values.places, "items": values.items, "count": values.count}
        _NUMBER_VALUES(nodes.capacity, nodes=nodes.items, n_nodes=nodes.count, **self._lists, **into)

    def pull(self, nodes: Numbering, held: Held) -> None:
        _PULL(self.parts.size, **self._bags(nodes, held), parts=self.parts, has_slots=self.has_slots)

    def step(self, nodes: Numbering, values: Numbering, held: Held, optimizer: str, lr: float, clip: float) -> None:
        _SPREAD(self.parts.size, **self._bags(nodes, held), value_places=values.places, **self._sums)
        _STEP(
            values.capacity,
            items=values.items,
            count=values.count,
            **self._sums,
            rows=held.rows,
            states=held.states,
            row_places=held.places,
            dim=self._dim,
            optimizer=OPTIMIZERS.index(optimizer),
            n_state=held.n_state,
            lr=lr,
            clip=clip,
        )

    def _bags(self, nodes: Numbering, held: Held) -> dict[str, Array]:
        return self._lists | {
            "nodes": nodes.items,
            "n_nodes": nodes.count,
            "opens_bag": self._opens_bag,
            "rows": held.rows,
            "row_places": held.places,
            "dim": self._dim,
            "grads": self.grads,
        }
