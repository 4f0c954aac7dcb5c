"""Keeps the ids of each node type while a graph is loaded, and numbers all nodes at the end."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._core.index import MAX_ROWS
from pglite._support.arrays import Rows
from pglite.errors import BadInputError
from pglite.graph.node_type import NODE_TYPE, NodeType
from pglite.loaders.ids import IdSpace, too_many_nodes

MAX_TYPES = 1000


class NodeTypes:
    """An id space for each node type. An id that came from a node file is called declared.

    If the node files declare several types and an edge file names none, its ends are looked up in one more space,
    the untyped one, which holds the declared ids of all types.
    """

    def __init__(self, id_type: str, known: Mapping[str, str] | None = None) -> None:
        self.spaces: dict[str, IdSpace] = {}
        self._id_type = id_type
        self._known = known or {}  # A model has settled the kind of id for these types.
        self._untyped: IdSpace | None = None
        # These are the rows of each type's declared ids in the untyped space, and the number of types on each row.
        self._untyped_rows: dict[str, Rows] = {}
        self._n_types_of = np.empty(0, np.intp)
        self._labels: dict[IdSpace, Rows] = {}

    def named(self, name: str) -> IdSpace:
        """The space of a node type, which is created on first use."""
        if name not in self.spaces:
            self.spaces[name] = IdSpace(self._known.get(name, self._id_type))
        return self.spaces[name]

    def declare(self) -> None:
        """Mark all ids so far as declared. Call this once the node files have been read."""
        for space in self.spaces.values():
            space.n_declared = len(space)

    def rename(self, old: str, new: str) -> None:
        """Give a type another name. It keeps its place in `spaces`."""
        self.spaces = {new if name == old else name: space for name, space in self.spaces.items()}

    def for_ends(self, names: tuple[str | None, str | None]) -> tuple[IdSpace, IdSpace]:
        return self._for_end(names[0]), self._for_end(names[1])

    def _for_end(self, name: str | None) -> IdSpace:
        """The space for an edge end. One whose type is not named takes the type that the node files give its id."""
        if name is not None:
            return self.named(name)
        declared = {name: space for name, space in self.spaces.items() if space.n_declared}
        if len(declared) <= 1:
            only_type = next(iter(declared), NODE_TYPE)
            return self.named(only_type)
        if self._untyped is None:
            has_strings = any(space.is_string for space in declared.values())
            self._untyped = IdSpace("string" if has_strings else "int")
            for type_name, space in declared.items():
                self._untyped_rows[type_name] = self._untyped.add_array(space.ids()[: space.n_declared])
            self._untyped.n_declared = len(self._untyped)
            self._n_types_of = np.bincount(np.concatenate(list(self._untyped_rows.values())))
        return self._untyped

    def is_ambiguous(self, space: IdSpace, rows: Rows) -> NDArray[np.bool_]:
        """For each row, whether its id is declared under several types."""
        if space is not self._untyped:
            return np.zeros(len(rows), np.bool_)
        return (rows < space.n_declared) & (self._n_types_of.take(rows, mode="clip") > 1)

    def types_of(self, row: int) -> list[str]:
        """The types that declare the id on a row of the untyped space."""
        return [name for name, rows in self._untyped_rows.items() if row in rows]

    def n_undeclared(self) -> int:
        """The number of ids that the node files lack, in the types that they list."""
        spaces = list(self.spaces.values())
        if self._untyped is not None:
            spaces.append(self._untyped)
        return sum(len(space) - space.n_declared for space in spaces if space.n_declared)

    def number(self, *, declared_only: bool) -> list[NodeType]:
        """The graph's node types, with all nodes numbered by type name and id. `labels` can be called after this."""
        created = None
        if self._untyped is not None and len(self._untyped) > self._untyped.n_declared and not declared_only:
            created = self._add_created(self._untyped.ids()[self._untyped.n_declared :])
        types = []
        start = 0
        for name, space in sorted(self.spaces.items()):
            ids, places = space.sorted(space.n_declared if declared_only and space.n_declared else len(space))
            if start + len(ids) > MAX_ROWS:
                raise too_many_nodes()
            self._labels[space] = places + np.int32(start)
            if len(ids):
                types.append(NodeType(name, ids, start))
            start += len(ids)
        if self._untyped is not None:
            labels = np.zeros(len(self._untyped), np.int32)
            self._labels[self._untyped] = labels
            for name, rows in self._untyped_rows.items():
                labels[rows] = self._labels[self.spaces[name]][: len(rows)]
            if created is not None:
                labels[self._untyped.n_declared :] = self._labels[self.spaces[NODE_TYPE]][created]
        for space in self._labels:
            space.release()
        return types

    def labels(self, space: IdSpace) -> Rows:
        """The graph's node for each row of `space`."""
        return self._labels[space]

    def _add_created(self, ids: pa.Array) -> Rows:
        """Give the default type to edge ends that no type declares, and return their rows in its space."""
        space = self.named(NODE_TYPE)
        if space.is_string is False and ids.type != pa.uint64():
            raise BadInputError(
                f"edge ends that the node files lack get the type {NODE_TYPE!r}, whose ids are integers, "
                "but other types have strings",
                advice="pass --id-type string",
            )
        return space.add_array(ids)
