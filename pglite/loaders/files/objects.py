"""Turns the Python objects in which people hold graphs into tables. It imports none of their libraries."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from pglite.errors import ConfigError, DataError, printable, without_secrets

_COLUMN_NAMES = ["source", "target", "weight"]
_FORMS = "a path, a frame, a list or an array of pairs, a networkx graph or a sparse matrix"


@dataclass(frozen=True)
class EdgeTable:
    """An object's edges, and what else it says about its graph."""

    table: pa.Table
    settings: dict[str, Any] = field(default_factory=dict)  # These are options, which the caller's override.
    lone_nodes: tuple[pa.Array | None, pa.Array | None] = (None, None)


def as_table(name: str, source: Any, expected: str = "a path or a frame") -> pa.Table:
    """A frame of any library, a dict of columns or a list of records. `name` is what an error calls it."""
    if _is_a(source, "polars", "LazyFrame"):
        source = source.collect()
    if _is_a(source, "pandas", "Series"):
        source = source.to_frame("value" if source.name is None else source.name)
    try:
        if isinstance(source, list | tuple) and source and isinstance(source[0], Mapping):
            return pa.Table.from_struct_array(pa.array(source))
        return source if isinstance(source, pa.Table) else pa.table(source)
    except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        raise ConfigError(f"{name}: expected {expected}, found {type(source).__name__}: {printable(error)}") from None


def as_edge_table(name: str, source: Any, settings: Mapping[str, Any]) -> EdgeTable:
    """The edges of any object that holds some. `settings` are the options that the caller gave."""
    if _is_a(source, "networkx", "Graph"):
        return _from_networkx(name, source, settings)
    if is_sparse(source):
        return _from_matrix(name, source, settings)
    if _is_a(source, "pandas", "Series"):
        # Its index holds the sources, or both ends as after groupby().size(), and its values hold what comes next.
        next_role = "target" if source.index.nlevels == 1 else "weight"
        source = source.to_frame(next_role if source.name is None else source.name)
    is_frame = any(hasattr(source, method) for method in ("__arrow_c_stream__", "__arrow_c_array__", "__dataframe__"))
    if is_frame or _is_a(source, "polars", "LazyFrame") or type(source) is dict or not isinstance(source, Iterable):
        return EdgeTable(as_table(name, source, _FORMS))
    if hasattr(source, "__array__"):
        return EdgeTable(_from_array(name, np.asarray(source)))
    rows = list(source)
    if rows and isinstance(rows[0], Mapping):
        return EdgeTable(as_table(name, rows, _FORMS))
    if isinstance(source, Mapping) and not (rows and isinstance(rows[0], tuple)):
        return EdgeTable(as_table(name, dict(source), _FORMS))
    return EdgeTable(_from_rows(name, rows))


def is_sparse(source: object) -> bool:
    """Whether this is a matrix of scipy. One of the DOK kind is also a dict."""
    return _is_a(source, "scipy.sparse", "sparray") or _is_a(source, "scipy.sparse", "spmatrix")


def _is_a(source: object, module: str, class_name: str) -> bool:
    # An object can come from a library only if the caller has imported it.
    return isinstance(source, getattr(sys.modules.get(module), class_name, ()))


def _from_networkx(name: str, graph: Any, settings: Mapping[str, Any]) -> EdgeTable:
    if settings.get("types") is not None and not graph.is_directed():
        raise ConfigError(f"{name}: types need edges that have a source and a target, found an undirected graph")
    if settings.get("directed") and not graph.is_directed():
        graph = graph.to_directed(as_view=True)
    nodes = list(graph)
    ids = _id_array(name, nodes)
    places = {node: place for place, node in enumerate(nodes)}
    edges = list(graph.edges(data="weight"))
    columns = [ids.take(pa.array([places[edge[side]] for edge in edges], pa.int64())) for side in range(2)]
    # networkx counts an edge without a weight as 1.
    weights = [1 if weight is None else weight for _, _, weight in edges]
    if settings.get("weighted") or any(weight != 1 for weight in weights):
        columns.append(_column(weights))
    implied: dict[str, Any] = {}
    if graph.is_directed() and settings.get("types") is None:
        implied["directed"] = True
    if ids.type != pa.uint64():
        implied["id_type"] = "string"
    isolated = ids.filter(pa.array([not degree for _, degree in graph.degree], pa.bool_()))
    return EdgeTable(_edge_columns(columns), implied, (isolated if len(isolated) else None, None))


def _id_array(name: str, nodes: Sequence[object]) -> pa.Array:
    """A graph's distinct nodes as uint64 if they all fit, and otherwise as strings."""
    for node in nodes:
        if not isinstance(node, str | Integral) or node == "":
            raise DataError(
                f"{name}: expected integers or non-empty strings as nodes, found {printable(f'{node!r:.60}')}; "
                "rename them, as networkx.convert_node_labels_to_integers does"
            )
    integers = [int(node) for node in nodes if isinstance(node, Integral) and 0 <= int(node) < 2**64]
    if len(integers) == len(nodes):
        return pa.array(integers, pa.uint64())
    texts = [str(node) for node in nodes]
    if len(set(texts)) < len(texts):
        raise DataError(f"{name}: expected distinct nodes, found an integer and a string that are spelled alike")
    return pa.array(texts, pa.large_string())


def _from_matrix(name: str, matrix: Any, settings: Mapping[str, Any]) -> EdgeTable:
    """Each entry that is not zero is an edge from its row to its column, both counted from 0."""
    if len(matrix.shape) != 2:
        raise ConfigError(f"{name}: expected a sparse matrix with two dimensions, found the shape {matrix.shape}")
    n_rows, n_columns = matrix.shape
    summed = matrix.tocsr(copy=True)
    summed.sum_duplicates()
    entries = summed.tocoo()
    keep = entries.data != 0
    has_two_kinds = n_rows != n_columns or settings.get("types") is not None
    if not has_two_kinds and not settings.get("directed") and not (summed != summed.T).nnz:
        keep &= entries.row <= entries.col  # A symmetric matrix holds each undirected edge twice.
    columns = [pa.array(entries.row[keep]), pa.array(entries.col[keep])]
    values = entries.data[keep].real.astype(np.float64)
    if settings.get("weighted") or (values != 1).any():
        columns.append(pa.array(values))
    rows_and_columns = (pa.array(np.arange(n_rows, dtype=np.uint64)), pa.array(np.arange(n_columns, dtype=np.uint64)))
    return EdgeTable(_edge_columns(columns), {"types": "row,column"} if has_two_kinds else {}, rows_and_columns)


def _from_array(name: str, array: np.ndarray) -> pa.Table:
    if array.dtype.names is not None:
        return as_table(name, {column: array[column] for column in array.dtype.names})
    if array.ndim != 2 or array.shape[1] not in (2, 3):
        advice = ""
        if array.ndim == 2 and len(array) == 2:
            advice = "; transpose an edge_index"
        elif array.ndim == 2:
            advice = "; pass an adjacency matrix as a scipy sparse matrix"
        raise ConfigError(f"{name}: expected an array of the shape (n, 2) or (n, 3), found {array.shape}{advice}")
    if array.dtype.kind in "iuf":
        return _edge_columns([pa.array(column) for column in array.T])
    return _edge_columns([_column(column.tolist()) for column in array.T])


def _from_rows(name: str, rows: Sequence[Any]) -> pa.Table:
    """Rows of a source and a target, and perhaps a weight or networkx's dict of attributes."""
    widths = [len(row) if isinstance(row, tuple | list | np.ndarray) else 0 for row in rows]
    for number, width in enumerate(widths):
        if width not in (2, 3) or width != widths[0]:
            expected = "a pair of ids, with a weight in all rows or in none"
            found = printable(without_secrets(repr(rows[number]))[:60])
            raise ConfigError(f"{name}, row {number + 1}: expected {expected}, found {found}")
    columns = [[row[column] for row in rows] for column in range(widths[0] if rows else 2)]
    if len(columns) == 3 and all(isinstance(cell, Mapping) for cell in columns[2]):
        attributes = columns.pop()
        if any("weight" in each for each in attributes):
            columns.append([each.get("weight", 1) for each in attributes])
    return _edge_columns(list(map(_column, columns)))


def _column(values: list[Any]) -> pa.Array:
    """Values of mixed kinds, or past int64, become text, so that they get the checks of a text file."""
    try:
        return pa.array(values)
    except (TypeError, OverflowError, pa.ArrowException):
        return pa.array([None if value is None else str(value) for value in values], pa.large_string())


def _edge_columns(columns: list[pa.Array]) -> pa.Table:
    return pa.Table.from_arrays(columns, _COLUMN_NAMES[: len(columns)])
