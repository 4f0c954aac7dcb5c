"""Reads rows that lead from keys to a model's nodes: the edges of sessions, and pairs to leave out of lists.

A key may be the id of a source that the model knows, or anything else. Rows without one all have the same.
"""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._core.parsing.text import read_ids
from pglite._support.arrays import Floats, Rows, packed_strings, string_buffers, to_arrow, to_numpy
from pglite.errors import DataError, quoted
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import EdgeRows, EdgeType
from pglite.graph.entries import offsets_of
from pglite.graph.lookup import as_ids, is_one_id
from pglite.graph.node_type import NODE_TYPE, NodeType, find_nodes
from pglite.graph.relations.catalog import named_numbers
from pglite.graph.times.events import Events, Moments
from pglite.loaders.load import load_part
from pglite.model.contents import Contents
from pglite.model.queries.pairs import query_inputs
from pglite.sources import Source

NO_KEY = "session"

_KEY_NAMES = ("session", "session_id")
_FEW_ROWS = 10_000
_FEW_KEYS = 30  # Python sees sooner than a sort that so few are all one session.


class KeyedRows(NamedTuple):
    keys: pa.Array  # These are distinct, and ascend.
    has_keys: bool  # If not, there is one key, which is NO_KEY.
    owners: Rows  # This is the place of each row's key.
    targets: Rows  # This is the model's node, or -1.
    times: Moments | None  # Without these, the order of the rows is that of their events.
    weights: Floats | None
    is_liked: NDArray[np.bool_]
    hides: NDArray[np.bool_]  # The row is of an edge type that keeps its target out of a list.
    n_unknown: int  # This counts the distinct targets that the model lacks.
    ways: Rows  # This is the row's way from its key. It is -1 if the row names no relation.

    def in_order(self, kept: NDArray[np.bool_]) -> NDArray[np.intp]:
        """The `kept` rows, as `lists` has them."""
        rows = np.flatnonzero(kept & (self.targets >= 0))
        return rows[np.lexsort((self.targets[rows], self.owners[rows]))]

    def lists(self, kept: NDArray[np.bool_]) -> Adjacency:
        """The targets of each key's `kept` rows."""
        rows = self.in_order(kept)
        offsets = offsets_of(np.bincount(self.owners[rows], minlength=len(self.keys)))
        return Adjacency(offsets, self.targets[rows], None if self.weights is None else self.weights[rows])

    def events(self, kept: NDArray[np.bool_]) -> Events:
        rows = np.flatnonzero(kept)
        times = rows.astype(np.float64) if self.times is None else self.times[rows]
        return Events.of(self.owners[rows], self.targets[rows], times, len(self.keys))


def read_rows(
    contents: Contents,
    source: Source,
    flags: Mapping[str, object],
    types: tuple[NodeType, NodeType],
    subject: str,
    roles: Collection[str],
    *,
    is_reversed: bool = False,
) -> KeyedRows:
    """`types` are those of the sources, and of the targets that nothing else gives one. `subject` is for errors.

    A column of times or of relations is read only if it is among the `roles`. If it `is_reversed`, the key of
    an edge between nodes of one type is its tail.
    """
    if isinstance(source, list | tuple | Set) and not source:
        return _no_rows()
    source = _as_columns(source, *types)
    rows = None if flags.keys() - {"threads"} else _plain_rows(contents, source, *types)
    is_reversed = is_reversed and types[0].name == types[1].name
    if rows is not None and ((is_reversed and rows.has_keys) or (rows.n_unknown and _has_other_targets(contents))):
        rows = None
    flags = {**flags, **{f"{role}_column": "none" for role in ("time", "relation") if role not in roles}}
    return rows or _loaded_rows(contents, source, flags, types, subject, is_reversed)


def _has_other_targets(contents: Contents) -> bool:
    """Whether a target that its usual type lacks may be of another. Relations can lead to several types."""
    return contents.manifest.relate is not None and len(contents.nodes.types) > 1 and not contents.types_share_ids


def _as_columns(source: Any, source_type: NodeType, target_type: NodeType) -> Source:
    """Sessions come in short forms too: a flat list, a list for each known source, or one key beside a list."""
    if isinstance(source, pa.Array | pa.ChunkedArray):
        return {target_type.name: source}
    if type(source) is not dict:
        is_series = getattr(source, "ndim", 0) == 1 and _has_bare_index(source)
        is_flat = is_series or isinstance(source, list | tuple | range | Set)
        return {target_type.name: list(source)} if is_flat and is_one_id(next(iter(source), None)) else source
    if "edges" in source:  # It is a config.
        return source
    if (
        target_type.name not in source
        and source
        and (find_nodes([source_type], as_ids(list(map(str, source)))) >= 0).all()
    ):
        return [
            (key, target)
            for key, targets in source.items()
            for target in ([targets] if is_one_id(targets) else targets)
        ]
    if not any(map(is_one_id, source.values())):
        return source
    n_rows = max((len(column) for column in source.values() if not is_one_id(column)), default=1)
    return {name: [column] * n_rows if is_one_id(column) else column for name, column in source.items()}


def _plain_rows(contents: Contents, source: Source, source_type: NodeType, target_type: NodeType) -> KeyedRows | None:
    """A few rows in memory, if their columns are beyond doubt. The loader would take far longer than their list."""
    columns = _columns_by_role(contents, source, source_type, target_type)
    if columns is None or not 0 < len(columns["target"]) <= _FEW_ROWS or len(set(map(len, columns.values()))) > 1:
        return None
    try:
        ids = {role: as_ids(columns[role]) for role in columns.keys() - {"time"}}
    except (TypeError, ValueError):
        return None  # The loader says which row is wrong.
    n_rows = len(ids["target"])
    times = np.asarray(columns["time"]) if "time" in columns else None
    if times is not None and not (times.dtype.kind in "iuf" and np.isfinite(times).all()):
        return None
    if ids["target"].type != target_type.ids.type:
        return None
    targets = find_nodes([target_type], ids["target"])
    n_unknown = len(ids["target"].filter(to_arrow(targets < 0)).unique()) if targets.min() < 0 else 0
    keys, owners = _distinct(ids.get("source"), n_rows, source_type)
    all_rows = np.ones(n_rows, np.bool_)
    schemas = contents.manifest.schema.edges
    moments = None if times is None else times / np.float64(schemas[0].time_unit if schemas else 1)
    return KeyedRows(
        keys,
        "source" in ids,
        owners,
        targets,
        moments,
        None,
        all_rows,
        all_rows,
        n_unknown,
        np.full(n_rows, -1, np.int32),
    )


def _columns_by_role(
    contents: Contents, source: Any, source_type: NodeType, target_type: NodeType
) -> dict[str, Any] | None:
    if type(source) is list and all(type(row) is tuple and len(row) == 2 for row in source):
        return {"source": [row[0] for row in source], "target": [row[1] for row in source]}
    names = source.column_names if isinstance(source, pa.Table) else source if type(source) is dict else None
    if names is None and hasattr(source, "columns") and _has_bare_index(source):
        names = list(source.columns)
    known = contents.once(_roles_by_name, source_type.name, target_type.name)
    roles = [known.get(name) for name in names or ()]
    if "target" not in roles or None in roles or len(set(roles)) < len(roles):
        return None
    columns = {str(role): source[name] for role, name in zip(roles, names or (), strict=True)}
    return columns if all(hasattr(each, "__len__") and not isinstance(each, str) for each in columns.values()) else None


def _has_bare_index(source: Any) -> bool:
    """Whether any index that it has only numbers its rows."""
    index: Any = getattr(source, "index", None)
    return not hasattr(index, "names") or (index.names == [None] and index.dtype.kind == "i")


def _roles_by_name(contents: Contents, source_name: str, target_name: str) -> dict[str, str]:
    roles = dict.fromkeys((*_KEY_NAMES, source_name), "source") | {target_name: "target", "time": "time"}
    for schema in contents.manifest.schema.edges[:1]:
        if schema.types in ((source_name, target_name), (None, None)):
            roles |= {
                column.name: role
                for role, column in schema.columns.items()
                if column.name and role in ("source", "target", "time")
            }
    return roles


def _loaded_rows(
    contents: Contents,
    source: Source,
    flags: Mapping[str, object],
    types: tuple[NodeType, NodeType],
    subject: str,
    is_reversed: bool,
) -> KeyedRows:
    source_type, target_type = types
    nodes = contents.nodes
    reads_relations = flags.get("relation_column") != "none"
    inputs, options = query_inputs(contents, source, flags, [(source_type.name, target_type.name)])
    assert inputs.schema is not None
    schema = msgspec.structs.replace(inputs.schema, id_types=inputs.schema.id_types | {source_type.name: "string"})
    edges = [replace(each, use="sessions", schema=schema) for each in inputs.edges]
    loaded = load_part(replace(inputs, edges=edges, nodes=[], schema=schema), options)
    graph = loaded.graph
    in_model = [np.empty(0, np.int32)]
    for own in graph.node_types:
        in_model.append(find_nodes(nodes.of_type(None if own.name == NODE_TYPE else own.name, f"{subject}: "), own.ids))
        if own.name == target_type.name and _has_other_targets(contents):
            in_model[-1] = find_nodes(nodes.types, own.ids)
    read = loaded.schema.edges
    has_keys = all(each.columns["source"] != each.columns["target"] for each in read)
    keyed = next((own for own in graph.node_types if own.name == source_type.name), None)

    pieces = []
    for edge_type in graph.edge_types:
        if keyed is None:
            break
        hides = edge_type.name not in contents.manifest.unhidden_types
        if edge_type.timed is not None:
            ways = _ways(contents, edge_type, keyed.name) if reads_relations else None
            pieces.append(_from_keys(edge_type.timed, keyed, ways, is_liked=True, hides=hides))
        if edge_type.disliked is not None:
            disliked = EdgeRows(
                edge_type.disliked[:, 0], edge_type.disliked[:, 1], np.zeros(len(edge_type.disliked)), None
            )
            pieces.append(_from_keys(disliked, keyed, None, is_liked=False, hides=hides))
    columns = [np.concatenate(column) for column in zip(*pieces, strict=True)]
    if graph.n_nodes and not (columns and len(columns[0])):
        raise DataError(f"expected a row from the type {quoted(source_type.name)}, found none", subject=subject)
    if keyed is None or not columns:
        return _no_rows()
    sources, targets, times, weights, is_liked, hides_target, ways_of_rows = columns
    if is_reversed:
        # A column that is named as a session's key stays that, and its rows are read as leading to it.
        if not any(each.end_names[0] in _KEY_NAMES for each in read):
            sources, targets = targets, sources
        ways_of_rows = np.where(ways_of_rows < 0, -1, ways_of_rows ^ 1)
    keys, owners = _distinct(
        keyed.ids.take(to_arrow(sources - keyed.start)) if has_keys else None, len(sources), source_type
    )
    found = np.concatenate(in_model)[targets]
    has_times = any("time" in each.columns for each in read)
    return KeyedRows(
        keys,
        has_keys,
        owners,
        found,
        times if has_times else None,
        weights if graph.is_weighted else None,
        is_liked,
        hides_target,
        len(np.unique(targets[found < 0])),
        ways_of_rows,
    )


def _ways(contents: Contents, edge_type: EdgeType, key_type: str) -> Rows | None:
    """The way from a key for each relation that the edges name."""
    relate = contents.manifest.relate
    numbers = None if relate is None else named_numbers(edge_type, relate.catalog)
    if relate is None or numbers is None:
        return None
    is_back = [all(head != key_type for head, _ in relate.catalog.ends_of(2 * number)) for number in numbers]
    return 2 * numbers + np.array(is_back, np.int32)


def _from_keys(
    edges: EdgeRows, keyed: NodeType, ways: Rows | None, *, is_liked: bool, hides: bool
) -> Sequence[NDArray[Any]]:
    """The rows that have a key, with that first. With --types it may stand in the second column."""
    is_forward = keyed.has(edges.sources)
    kept = is_forward | keyed.has(edges.targets)
    sources, targets, times, weights, relations, _ = edges.take(kept)
    is_forward = is_forward[kept]
    return (
        np.where(is_forward, sources, targets),
        np.where(is_forward, targets, sources),
        times,
        np.ones(len(times), np.float32) if weights is None else weights,
        np.full(len(times), is_liked),
        np.full(len(times), hides),
        np.full(len(times), -1, np.int32)
        if ways is None
        else ways[np.zeros_like(sources) if relations is None else relations],
    )


def _no_rows() -> KeyedRows:
    nothing = np.empty(0, np.int32)
    return KeyedRows(
        packed_strings([NO_KEY.encode()]), False, nothing, nothing, None, None, nothing > 0, nothing > 0, 0, nothing
    )


def _distinct(keys: pa.Array | None, n_rows: int, source_type: NodeType) -> tuple[pa.Array, Rows]:
    """The keys in order, and the place of each row's."""
    if keys is None:
        return packed_strings([NO_KEY.encode()]), np.zeros(n_rows, np.int32)
    keys = as_ids_of(source_type, keys)
    if len(keys) <= _FEW_KEYS and len(set(keys.to_pylist())) == 1:
        return keys[:1], np.zeros(n_rows, np.int32)
    if keys.type == pa.uint64():
        distinct, owners = np.unique(to_numpy(keys), return_inverse=True)
        return to_arrow(distinct), owners.astype(np.int32)
    distinct = keys.unique().sort()
    return distinct, find_nodes([NodeType("", distinct, 0)], keys)


def as_ids_of(node_type: NodeType, ids: pa.Array) -> pa.Array:
    """Ids in the form that the type has, if they can all take that."""
    if node_type.id_type == "string":
        return ids.cast(pa.large_string())
    if ids.type == pa.uint64():
        return ids
    numbers, faults = read_ids(*string_buffers(ids), as_string=False)
    return ids if faults.any() else to_arrow(numbers)
