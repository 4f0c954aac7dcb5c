"""All the tables that a run trains, and the key of each node and slot value in them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Keys, Rows, strings, to_arrow, to_numpy
from pglite.errors import ConfigError, quoted
from pglite.graph.lookup import IdIndex
from pglite.graph.node_type import NodeType
from pglite.graph.slots import Slot
from pglite.graph.typed_graph import TypedGraph
from pglite.options.run import RunOptions
from pglite.training.slot_index import SlotIndex, index_slots
from pglite.training.tables import Side, Table, join_sides

Kind: TypeAlias = Literal["type", "slot"]
MakeTable: TypeAlias = Callable[[RunOptions, str, str, int], Table]  # It takes a space's name, a role and the run.


class Changes(msgspec.Struct, frozen=True):
    """Numbers of keys, against those that the run began with."""

    added: int
    kept: int  # These were there before, and are in this run's input too.
    carried: int  # These were there before, and are not in the input.
    expired: int


@dataclass
class KeySpace:
    """The keys of one node type or one slot, with a table for each role in which they have a row."""

    name: str
    kind: Kind
    tables: dict[str, Table]
    # Entry k is the string that key k stands for, or "" once k has expired. Keys are never used again.
    dictionary: pa.Array | None = None
    # These are the keys of this run's nodes or slot values, in the order of their numbers.
    keys: Keys = field(default_factory=lambda: np.empty(0, np.uint64))

    @property
    def table(self) -> Table:
        """The first role's table. All of them have the same keys."""
        return next(iter(self.tables.values()))

    @property
    def id_type(self) -> str:
        return "int" if self.dictionary is None else "string"

    def ids_of(self, keys: Keys) -> pa.Array:
        return to_arrow(keys) if self.dictionary is None else self.dictionary.take(to_arrow(keys))

    def keys_for(self, texts: pa.Array) -> Keys:
        """The keys of distinct strings. New ones are appended to the dictionary."""
        if self.dictionary is None:
            self.dictionary = texts
            return np.arange(len(texts), dtype=np.uint64)
        live = self.table.keys()
        places = IdIndex(self.ids_of(live)).find(texts)
        is_new = places < 0
        keys = np.empty(len(texts), np.uint64)
        keys[~is_new] = live[places[~is_new]]
        keys[is_new] = len(self.dictionary) + np.arange(is_new.sum())
        self.dictionary = pa.concat_arrays([self.dictionary, texts.filter(to_arrow(is_new))])
        return keys

    def expire(self, max_age: int | None, n_inherited: int) -> Changes:
        """Drop the keys that the input has lacked for more than `max_age` runs, and count what became of all."""
        n_expired = 0
        if max_age is not None:
            for table in self.tables.values():
                n_expired = max(n_expired, len(table.evict(max_age=max_age)))
        if self.dictionary is not None and len(self.dictionary) > len(self.table):
            is_live = np.zeros(len(self.dictionary), np.bool_)
            is_live[self.table.keys()] = True
            empty_string = strings(np.zeros(2, np.int64), b"")[0]
            self.dictionary = pc.if_else(to_arrow(is_live), self.dictionary, empty_string)
        n_old = n_inherited - n_expired
        n_carried = len(self.table.absent_keys())
        return Changes(added=len(self.table) - n_old, kept=n_old - n_carried, carried=n_carried, expired=n_expired)


class TableGroup:
    """A run's tables. A stored model or a checkpoint may fill some before `admit` adds the graph's keys.

    Trainers name rows by role and number. In the roles "center" and "context" a number is a node of the graph.
    In the role "slot" it is a distinct value, counted through all slots in turn.
    """

    def __init__(self, options: RunOptions, run: int, make_table: MakeTable) -> None:
        self.run = run  # It is 1, or one more than the model that this run started from.
        self.types: dict[str, KeySpace] = {}
        self.slots: dict[str, KeySpace] = {}
        self.slot_values: dict[str, Slot] = {}  # These are the graph's trained slots, with keys as their values.
        self.dense: Mapping[str, Floats] = {}  # These are a network's weights and their optimizer's state, each flat.
        self.n_inherited: dict[Kind, dict[str, int]] = {"type": {}, "slot": {}}  # It counts an earlier run's keys.
        self._options = options
        self._make_table = make_table
        self._type_names: list[str] = []

    def __iter__(self) -> Iterator[KeySpace]:
        return iter([*self.types.values(), *self.slots.values()])

    @property
    def node_roles(self) -> list[str]:
        return self._options.node_roles

    @property
    def roles(self) -> list[str]:
        return [*self.node_roles, "slot"] if self.slot_values else self.node_roles

    def space(self, name: str, kind: Kind, extra_roles: Iterable[str] = ()) -> KeySpace:
        """The space of that name. It starts empty, and so does the table of each extra role that it lacks."""
        spaces = self._of_kind(kind)
        space = spaces.setdefault(name, KeySpace(name, kind, {}))
        for role in (*(["slot"] if kind == "slot" else self.node_roles), *extra_roles):
            if role not in space.tables:
                space.tables[role] = self._make_table(self._options, name, role, self.run)
        return space

    def add_roles(self, node_type: NodeType, roles: Iterable[str]) -> None:
        """Give the admitted nodes of one type a row in each of these roles too."""
        self._ensure(self.space(node_type.name, "type", roles), node_type.identities())

    def spaces_of(self, role: str) -> list[KeySpace]:
        """The spaces that a role's numbers run through, in order."""
        if role == "slot":
            return [self.slots[name] for name in self.slot_values]
        return [self.types[name] for name in self._type_names]

    def admit(self, graph: TypedGraph, slots: Mapping[str, Slot]) -> None:
        """Give the graph's nodes and slot values their keys."""
        self._type_names = graph.type_names
        for node_type in graph.node_types:
            space = self.space(node_type.name, "type")
            _check_id_type(space, node_type)
            space.keys = node_type.keys() if node_type.id_type == "int" else space.keys_for(node_type.ids)
        for name, slot in slots.items():
            self.slot_values[name] = _in_keys_of(self.space(name, "slot"), slot)

    def add_rows(self, graph: TypedGraph) -> SlotIndex | None:
        """Add the rows of all that was admitted. Returns each node's slot values, for a trainer."""
        for node_type in graph.node_types:
            self._ensure(self.types[node_type.name], node_type.identities())
        if not self.slot_values:
            return None
        return self.add_slot_rows(list(self.slot_values), graph.n_nodes, self._options.slot_pool)

    def add_slot_rows(self, names: list[str], n_nodes: int, pool: str) -> SlotIndex:
        slots = [self.slot_values[name] for name in names]
        index, distinct_keys = index_slots(slots, n_nodes, pool)
        for name, slot, keys in zip(names, slots, distinct_keys, strict=True):
            self.slots[name].keys = keys
            self._ensure(self.slots[name], slot.identities(keys))
        return index

    def _ensure(self, space: KeySpace, identities: Keys) -> None:
        """Give each of the space's keys its rows now, so that the tables keep their shape while they are trained."""
        for table in space.tables.values():
            table.ensure(space.keys, identities)

    def n_rows(self, role: str) -> int:
        return sum(len(space.keys) for space in self.spaces_of(role))

    def get(self, role: str, numbers: Rows) -> Floats:
        """The rows of ascending numbers."""
        return np.vstack([table.get(keys) for table, keys, _ in self._by_table(role, numbers)])

    def set(self, role: str, numbers: Rows, values: Floats) -> None:
        for table, keys, part in self._by_table(role, numbers):
            table.set(keys, values[part])

    def addresses(self, role: str) -> Side:
        """Where all the role's rows lie, until one is removed."""
        return join_sides([space.tables[role].addresses(space.keys) for space in self.spaces_of(role)])

    def mark_trained(self, role: str, is_trained: NDArray[np.bool_]) -> None:
        first = 0
        for space in self.spaces_of(role):
            space.tables[role].increment_counts(space.keys[is_trained[first : first + len(space.keys)]])
            first += len(space.keys)

    def mark_linked(self, has_edges: NDArray[np.bool_], slots: SlotIndex | None) -> None:
        """Mark these nodes as trained, and their slot values."""
        self.mark_trained("center", has_edges)
        if slots is not None:
            self.mark_trained("slot", slots.used_by(has_edges))

    def ever_trained(self) -> NDArray[np.bool_]:
        """For each node, whether this run or an earlier one has trained it."""
        return np.concatenate([space.table.counts(space.keys) > 0 for space in self.spaces_of("center")])

    def expire(self) -> dict[Kind, dict[str, Changes]]:
        """End the run's changes: drop old keys, and the spaces that are left without any."""
        # A slot value that no run has trained has only its random first row, so it must count as unknown.
        for space in self.spaces_of("slot"):
            space.table.evict(min_count=1)
        changes: dict[Kind, dict[str, Changes]] = {"type": {}, "slot": {}}
        for space in self:
            n_inherited = self.n_inherited[space.kind].get(space.name, 0)
            changes[space.kind][space.name] = space.expire(self._options.expire_after, n_inherited)
            is_used_slot = space.kind == "slot" and space.name in self.slot_values
            if not len(space.table) and not is_used_slot:
                del self._of_kind(space.kind)[space.name]
        return changes

    def _of_kind(self, kind: Kind) -> dict[str, KeySpace]:
        return self.types if kind == "type" else self.slots

    def _by_table(self, role: str, numbers: Rows) -> Iterator[tuple[Table, Keys, slice]]:
        """Each table, with the keys of the ascending numbers that it holds and their places among `numbers`."""
        first = 0
        for space in self.spaces_of(role):
            start, stop = numbers.searchsorted([first, first + len(space.keys)])
            yield space.tables[role], space.keys[numbers[start:stop] - first], slice(start, stop)
            first += len(space.keys)


def total_changes(by_space: Mapping[str, Changes]) -> dict[str, int]:
    return {name: sum(getattr(changes, name) for changes in by_space.values()) for name in Changes.__struct_fields__}


def _check_id_type(space: KeySpace, node_type: NodeType) -> None:
    if len(space.table) and space.id_type != node_type.id_type:
        raise ConfigError(
            f"expected {space.id_type} ids for the type {quoted(space.name)}, as in the model, found "
            f"{node_type.id_type} ids",
            advice="ids of another kind need a new model, without --warm-start",
            subject="--warm-start",
        )


def _in_keys_of(space: KeySpace, slot: Slot) -> Slot:
    """The slot, with the space's keys as its values.

    A single value can make a slot one of strings, so that can differ from day to day. Then integers become strings.
    """
    if space.dictionary is None:
        if slot.dictionary is None or not len(space.table):
            space.dictionary = slot.dictionary
            return slot
        space.dictionary = to_arrow(space.table.keys()).cast(pa.large_string())
        space.table.renumber_keys()
    if slot.dictionary is None:
        encoded = to_arrow(slot.values).dictionary_encode()
        texts = encoded.dictionary.cast(pa.large_string())
        places = to_numpy(encoded.indices)
    else:
        texts = slot.dictionary
        places = slot.values
    keys = space.keys_for(texts)
    return replace(slot, values=keys[places], dictionary=space.dictionary)
