"""The actor that holds one part of every table."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import pglite
from pglite._core.kernels import transit
from pglite._support.arrays import Keys, Rows
from pglite.backends.local_table import LocalTable
from pglite.backends.ray.row_transfer import Packed, ScratchArrays
from pglite.options.run import RunOptions
from pglite.training.tables import Side, join_sides, padded, widths_of

PlacesByRole: TypeAlias = dict[str, Rows]  # The places are among the rows that `bind` has looked up.
BlocksByRole: TypeAlias = dict[str, Packed]


class Shard:
    def __init__(self, options: RunOptions) -> None:
        self._options = options
        self._tables: dict[int, LocalTable] = {}
        self._sides: dict[str, Side] = {}
        self._scratch = ScratchArrays()  # Ray has copied a result before the next call starts, so reuse is safe.
        self._first_open = 0
        self._applied: set[int] = set()

    def describe(self, folders: list[Path]) -> tuple[str, list[Path]]:
        """Its version of pglite, and those of `folders` that its machine lacks."""
        return pglite.__version__, [folder for folder in folders if not folder.is_dir()]

    def create(self, table: int, space: str, role: str, run: int) -> None:
        self._tables[table] = LocalTable(self._options, space, role, run)

    def drop(self, table: int) -> None:
        del self._tables[table]

    def call(self, table: int, method: str, *arguments: Any, **options: Any) -> tuple[Any, int]:
        """Call a method of LocalTable. Returns its result, and the table's length afterwards."""
        result = getattr(self._tables[table], method)(*arguments, **options)
        return result, len(self._tables[table])

    def bind(self, role: str, tables: list[int], keys_by_table: list[Keys]) -> None:
        """Look the keys up once. Passes name them by their places from now on."""
        sides = [self._tables[table].addresses(keys) for table, keys in zip(tables, keys_by_table, strict=True)]
        self._sides[role] = join_sides(sides)

    def open_from(self, number: int) -> None:
        """Note that every pass before that one is done."""
        self._first_open = number
        self._applied = set()

    def pull(self, wanted: PlacesByRole) -> BlocksByRole:
        blocks: BlocksByRole = {}
        for role, places in wanted.items():
            widths = widths_of(self._options, role)
            widths[0] = padded(widths[0])
            blocks[role] = []
            for kind, addresses in enumerate(self._addresses(role, places)):
                block = self._scratch.array((role, kind), (len(places), widths[kind]), np.uint16)
                transit.pack(addresses, block)
                blocks[role].append(block)
        return blocks

    def push(self, number: int, wanted: PlacesByRole, changes: BlocksByRole) -> None:
        """Add a pass's changes, unless a worker that was then lost has already brought them."""
        if number < self._first_open or number in self._applied:
            return
        self._applied.add(number)
        for role, places in wanted.items():
            side = self._sides[role].take(places)
            transit.add_changes(side.rows, changes[role][0], self._options.table_settings("center").clip or 0)
            if side.states is not None:
                transit.add_changes(side.states, changes[role][1], 0)

    def _addresses(self, role: str, places: Rows) -> list[Any]:
        side = self._sides[role].take(places)
        return [side.rows] if side.states is None else [side.rows, side.states]
