"""The actor that holds one part of every table."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import pglite
from pglite._arrays import Keys, Rows
from pglite._core import transit
from pglite.backends.ray.row_transfer import Packed, ScratchArrays
from pglite.config import TrainOptions
from pglite.training.skipgram.passes import padded
from pglite.training.table_group import local_table, widths_of
from pglite.training.tables import Family, LocalTable, Side

Wanted: TypeAlias = dict[str, Rows]  # by role: places among the shard's items
Blocks: TypeAlias = dict[str, Packed]  # by role


class Shard:
    def __init__(self, options: TrainOptions) -> None:
        self._options = options
        self._tables: dict[int, LocalTable] = {}
        self._sides: dict[str, Side] = {}
        self._scratch = ScratchArrays()  # Ray has copied a result before the next call starts
        self._first_open, self._applied = 0, set[int]()

    def describe(self, folders: list[Path]) -> tuple[str, list[Path]]:
        """Its version of pglite, and those of `folders` that its machine lacks."""
        return pglite.__version__, [folder for folder in folders if not folder.is_dir()]

    def create(self, table: int, space: str, role: str, run: int) -> None:
        self._tables[table] = local_table(self._options, space, role, run)

    def drop(self, table: int) -> None:
        del self._tables[table]

    def call(self, table: int, method: str, *arguments: Any, **options: Any) -> tuple[Any, int]:
        """The result, and the table's length afterwards."""
        return getattr(self._tables[table], method)(*arguments, **options), len(self._tables[table])

    def bind(self, role: str, tables: list[int], keys: list[Keys]) -> None:
        """Look the keys up once. Passes name them by their places from now on."""
        firsts = np.cumsum([0, *map(len, keys)])
        self._sides[role] = Family([self._tables[each] for each in tables], firsts, np.concatenate(keys)).side()

    def open_from(self, number: int) -> None:
        """Every pass before that one is done."""
        self._first_open, self._applied = number, set()

    def pull(self, wanted: Wanted) -> Blocks:
        blocks: Blocks = {}
        for role, places in wanted.items():
            dim, *others = widths_of(self._options, role)
            blocks[role] = [
                self._scratch.array((role, kind), (len(places), width), np.uint16)
                for kind, width in enumerate((padded(dim), *others))
            ]
            for addresses, block in zip(self._addresses(role, places), blocks[role], strict=True):
                transit.pack(addresses, block)
        return blocks

    def push(self, number: int, wanted: Wanted, changes: Blocks) -> None:
        """Does nothing if the pass has been applied before, by a worker that was then lost."""
        if number < self._first_open or number in self._applied:
            return
        self._applied.add(number)
        for role, places in wanted.items():
            clips = (self._options.clip or 0, 0)
            for addresses, block, clip in zip(self._addresses(role, places), changes[role], clips, strict=False):
                transit.add_changes(addresses, block, clip)

    def _addresses(self, role: str, places: Rows) -> list[Any]:
        return [each for each in self._sides[role].take(places)[:2] if each is not None]
