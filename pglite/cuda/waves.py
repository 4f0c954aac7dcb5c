"""Numbers the nodes and slot values that a wave of walks touches, and pools and trains their slots.

A wave is the walks of one launch of the trainer. Its counts stay on the GPU, so the host never waits for one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core.optimizers import OPTIMIZERS
from pglite._support.arrays import Offsets, Rows
from pglite.cuda.runtime import Array, Kernel, cupy, upload

_NUMBER = Kernel("waves.cu", "number")
_NUMBER_VALUES = Kernel("waves.cu", "number_values")
_FORGET = Kernel("waves.cu", "forget")
_CATCH_UP = Kernel("waves.cu", "catch_up")
_PULL = Kernel("waves.cu", "pull_slots")
_SPREAD = Kernel("waves.cu", "spread_grads")
_STEP = Kernel("waves.cu", "step_slots")


class Held(NamedTuple):
    """Rows and their optimizer states on the GPU. Item i has row places[i], or row i if there are no `places`."""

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
        self._copy_rows(earlier.rows, earlier.places, held.rows)
        if held.states is not None:
            self._copy_rows(earlier.states, earlier.places, held.states)

    def _copy_rows(self, earlier: Array, earlier_places: Array, rows: Array) -> None:
        _CATCH_UP(
            rows.size,
            items=self.items,
            count=self.count,
            earlier_places=earlier_places,
            earlier=earlier,
            rows=rows,
            width=rows.shape[1],
        )


class GpuSlots:
    """Pools slots on the card, for waves of up to `n_nodes` nodes and `n_values` distinct values."""

    def __init__(
        self, offsets: Offsets, values: Rows, opens_bag: NDArray[np.bool_] | None, n_nodes: int, n_values: int, dim: int
    ) -> None:
        self._lists = {"offsets": upload(offsets), "values": upload(values)}
        self._opens_bag = upload(opens_bag)
        self._dim = dim
        self.parts = cupy().empty((n_nodes, dim), np.float32)
        self.grads = cupy().empty((n_nodes, dim), np.float32)
        self.has_slots = cupy().empty(n_nodes, np.uint8)
        self._sums = {
            "value_grads": cupy().zeros((n_values, dim), np.float32),
            "n_uses": cupy().zeros(n_values, np.int32),
        }

    def number(self, nodes: Numbering, values: Numbering) -> None:
        """Add the slot values of `nodes` to `values`."""
        _NUMBER_VALUES(
            nodes.capacity,
            nodes=nodes.items,
            n_nodes=nodes.count,
            **self._lists,
            places=values.places,
            items=values.items,
            count=values.count,
        )

    def pull(self, nodes: Numbering, held: Held) -> None:
        """Pool the rows of each node's slot values into its row of `parts`."""
        _PULL(self.parts.size, **self._bags(nodes, held), parts=self.parts, has_slots=self.has_slots)

    def step(self, nodes: Numbering, values: Numbering, held: Held, optimizer: str, lr: float, clip: float) -> None:
        """Share each node's row of `grads` among its slot values, and take one optimizer step for each value."""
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
