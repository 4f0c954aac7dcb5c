"""The tables that a run trains, and the key of each node and slot value in them."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._arrays import Keys, strings, to_arrow, to_numpy
from pglite._core.optimizers import first_state
from pglite.config import TrainOptions
from pglite.errors import ConfigError, quoted
from pglite.graph.lookup import IdIndex
from pglite.graph.slots import Slot
from pglite.graph.typed_graph import TypedGraph
from pglite.training.skipgram.passes import padded
from pglite.training.tables import LocalTable, Table

Kind: TypeAlias = Literal["type", "slot"]
MakeTable: TypeAlias = Callable[[TrainOptions, str, str, int], Table]  # by space, role and run


class Changes(msgspec.Struct, frozen=True):
    """Keys, against those that the run began with."""

    added: int
    kept: int  # there before, and in this run's input too
    carried: int  # there before, and not in the input
    expired: int


@dataclass
class Space:
    """A key space. A key's count is the number of runs that trained it, and its stamp the last run that had it."""

    name: str
    kind: Kind
    tables: dict[str, Table]  # by role
    dictionary: pa.Array | None = None  # key k's string, or "" once k has expired; keys are never used again
    keys: Keys = field(default_factory=lambda: np.empty(0, np.uint64))  # of the graph's nodes of the type

    @property
    def table(self) -> Table:
        return next(iter(self.tables.values()))

    def ids_of(self, keys: Keys) -> pa.Array:
        return to_arrow(keys) if self.dictionary is None else self.dictionary.take(to_arrow(keys))

    def keys_for(self, texts: pa.Array) -> Keys:
        """The keys of distinct strings. New ones are appended to the dictionary."""
        if self.dictionary is None:
            self.dictionary = texts
            return np.arange(len(texts), dtype=np.uint64)
        live = self.table.keys()
        places = IdIndex(self.ids_of(live)).find(texts)
        keys, is_new = np.append(live, np.uint64(0))[places], places < 0
        keys[is_new] = len(self.dictionary) + np.arange(is_new.sum())
        self.dictionary = pa.concat_arrays([self.dictionary, texts.filter(to_arrow(is_new))])
        return keys

    def expire(self, after: int | None, n_inherited: int) -> Changes:
        n_expired = 0 if after is None else max(len(table.evict(max_age=after)) for table in self.tables.values())
        if self.dictionary is not None and len(self.dictionary) > len(self.table):
            is_live = np.zeros(len(self.dictionary), np.bool_)
            is_live[self.table.keys()] = True
            self.dictionary = pc.if_else(to_arrow(is_live), self.dictionary, strings(np.zeros(2, np.int64), b"")[0])
        n_old, n_absent = n_inherited - n_expired, len(self.table._absent_keys())
        return Changes(len(self.table) - n_old, n_old - n_absent, n_absent, n_expired)


class Spaces:
    """Empty at first. A stored model or checkpoint may fill some before `admit` adds the graph's."""

    def __init__(
        self,
        options: TrainOptions,
        run: int = 1,
        make_table: MakeTable | None = None,
    ) -> None:
        self.run = run  # counts the published runs that led to this one
        self.types: dict[str, Space] = {}
        self.slots: dict[str, Space] = {}
        self.slot_values: dict[str, Slot] = {}  # the graph's slots that are trained, as keys of their tables
        self.n_inherited: dict[Kind, dict[str, int]] = {"type": {}, "slot": {}}  # keys from an earlier run
        self._options = options
        self._make_table = make_table or local_table

    def __iter__(self) -> Iterator[Space]:
        return iter([*self.types.values(), *self.slots.values()])

    def space(self, name: str, kind: Kind) -> Space:
        among = self.types if kind == "type" else self.slots
        if name not in among:
            roles = ["slot"] if kind == "slot" else ["center", "context"][: 2 - self._options.shared_table]
            among[name] = Space(
                name, kind, {role: self._make_table(self._options, name, role, self.run) for role in roles}
            )
        return among[name]

    def admit(self, graph: TypedGraph, slots: Mapping[str, Slot]) -> None:
        """Give the graph's nodes and slot values their keys. The trainer gives them rows."""
        for node_type in graph.node_types:
            space = self.space(node_type.name, "type")
            if len(space.table) and (had := "int" if space.dictionary is None else "string") != node_type.id_type:
                raise ConfigError(
                    f"--warm-start: expected {had} ids for the type {quoted(space.name)}, as in the model, found "
                    f"{node_type.id_type} ids; check the first rows of the files, or pass --id-type {had}"
                )
            space.keys = node_type.keys() if node_type.id_type == "int" else space.keys_for(node_type.ids)
        for name, slot in slots.items():
            self.slot_values[name] = _in_keys_of(self.space(name, "slot"), slot)

    def ever_trained(self, graph: TypedGraph) -> NDArray[np.bool_]:
        spaces = [self.types[name] for name in graph.type_names]
        return np.concatenate([space.table.counters(space.keys)[0] > 0 for space in spaces])

    def expire(self) -> dict[Kind, dict[str, Changes]]:
        changes: dict[Kind, dict[str, Changes]] = {"type": {}, "slot": {}}
        for space in self:
            n_inherited = self.n_inherited[space.kind].get(space.name, 0)
            changes[space.kind][space.name] = space.expire(self._options.expire_after, n_inherited)
            if not len(space.table) and (space.kind == "type" or space.name not in self.slot_values):
                del (self.types if space.kind == "type" else self.slots)[space.name]
        return changes


def local_table(options: TrainOptions, space: str, role: str, run: int) -> LocalTable:
    seed = np.random.SeedSequence([options.seed, zlib.crc32(f"{space}/{role}".encode())]).generate_state(1, np.uint64)
    table = LocalTable(
        *(options.dim, optimizer_of(options, role), options.slot_lr if role == "slot" else options.lr),
        *(options.shards, int(seed[0]), options.threads),
        init_range={"center": options.init_range, "context": 0, "slot": None}[role],  # contexts as in word2vec
        clip=options.clip,
    )
    table._storage.pad_rows(padded(options.dim))
    table.clock = run
    return table


def optimizer_of(options: TrainOptions, role: str) -> str:
    return options.slot_optimizer if role == "slot" else options.optimizer


def widths_of(options: TrainOptions, role: str) -> list[int]:
    """The floats in a row, and in its state if it has one."""
    return [*filter(None, (options.dim, len(first_state(optimizer_of(options, role), options.dim))))]


def _in_keys_of(space: Space, slot: Slot) -> Slot:
    """One value decides whether a slot holds strings, so it can differ from day to day. Then strings win."""
    if space.dictionary is None and not len(space.table):
        space.dictionary = slot.dictionary
        return slot
    if space.dictionary is None:
        if slot.dictionary is None:
            return slot
        space.dictionary = to_arrow(space.table.keys()).cast(pa.large_string())
        space.table._rekey()
    texts, places = slot.dictionary, slot.values
    if texts is None:
        encoded = to_arrow(places).dictionary_encode()
        texts, places = encoded.dictionary.cast(pa.large_string()), to_numpy(encoded.indices)
    return replace(slot, values=space.keys_for(texts)[places], dictionary=space.dictionary)
