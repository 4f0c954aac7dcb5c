"""A stored model's vectors in other programs' formats, a row group at a time."""

import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglite._support.arrays import string_buffers, strings, to_arrow, to_numpy, widened
from pglite._support.disk import check_packing, compressing, replacing
from pglite._support.machine import ordered_map, thread_count
from pglite._support.spreadsheets import FormulaWatch, is_sheet
from pglite.errors import DataError, quoted, require_among
from pglite.model import store
from pglite.model.queries.sides import SideVectors
from pglite.paddle import pglbox_text


class _Forbidden(NamedTuple):
    """The characters that a format cannot hold in an id."""

    pattern: str
    description: str


# The formats' readers are written in Python, so these are the characters at which Python splits lines and words.
_BREAKS = r"\n\r\x0b\x0c\x1c-\x1e\x{85}\x{2028}\x{2029}"
_SPACE = _Forbidden(rf"[{_BREAKS}\t\x00\x1f\pZ]", "white space")
_FORBIDDEN = {
    "parquet": None,
    "npy": _Forbidden(rf"[{_BREAKS}]", "a line break"),
    "word2vec": _SPACE,
    "word2vec-binary": _SPACE,
    "pglbox": _Forbidden(pglbox_text.UNFIT, "a tab or a line break"),
}
FORMATS = tuple(_FORBIDDEN)

_BATCH_FLOATS = 1 << 18


def paths_of(kind: str, path: Path) -> list[Path]:
    """The files that an export to `path` writes."""
    return [path, path.with_suffix(".ids.txt")] if kind == "npy" else [path]


def export(
    output: Path, kind: str, path: Path, node_type: str | None, side: str | None, relation: str | None, reverse: bool
) -> int:
    """Write the model in `output` to `path`, and return the number of nodes. Every id is checked first."""
    check_packing("-o", path, can_compress=kind != "parquet")
    stored = store.open_within_its_budget(output)
    if node_type is not None:
        require_among("node types", node_type, stored.manifest.names("type"), "--type: ")
    source = stored.parquet()
    own = SideVectors.of(stored, side, relation, reverse, node_type) if side or relation or reverse else None

    def tables(columns: list[str] | None = None) -> Iterator[pa.Table]:
        for table in store.row_groups(source, columns) if own is None else own.tables(with_vectors=columns is None):
            yield table if node_type is None else table.filter(pc.equal(table["type"], node_type))

    labels = pa.concat_tables(tables(store.LABELS))
    _check(labels, kind)
    n_nodes = len(labels)
    dim = stored.manifest.recipe.dim if own is None else own.width
    if is_sheet(path):
        FormulaWatch().check(labels.select(["id"]))
    del labels
    with replacing(path) as raw, compressing(raw, path) as file:
        if kind == "parquet":
            store.write_embeddings(file, next(tables()).schema, tables())
        elif kind == "npy":
            header = {"descr": "<f4", "fortran_order": False, "shape": (n_nodes, dim)}
            np.lib.format.write_array_header_1_0(file, header)
            _write(file, tables(), lambda batch: to_numpy(batch["embedding"]).data)
            raw.sync()  # A full disk must show before either file is replaced.
            _, ids_path = paths_of(kind, path)
            with replacing(ids_path) as ids_file:
                _write(ids_file, tables(["id", "type"]), lambda batch: _joined(batch["id"], "\n"))
        elif kind == "pglbox":
            _write(file, tables(), pglbox_text.lines)
        else:
            encode = {"word2vec": _word2vec_text, "word2vec-binary": _word2vec_binary}[kind]
            file.write(f"{n_nodes} {dim}\n".encode())
            _write(file, tables(), encode)
    return n_nodes


def _check(labels: pa.Table, kind: str) -> None:
    """Refuse nodes that the format cannot hold, and warn of those that have no vector."""
    if not len(labels):
        raise DataError("no node of that type is among the exported ones")
    forbidden = _FORBIDDEN[kind]
    if forbidden is not None:
        _check_characters(labels["id"], kind, forbidden)
        _check_distinct(labels, kind)
    n_untrained = pc.sum(pc.equal(labels["status"], "untrained")).as_py()
    if n_untrained:
        logging.getLogger("pglite").warning("untrained nodes, whose vectors are zeros: %d", n_untrained)


def _check_characters(ids: pa.ChunkedArray, kind: str, forbidden: _Forbidden) -> None:
    if ids.type == pa.uint64():
        return
    bad_ids = ids.filter(pc.match_substring_regex(ids, forbidden.pattern))
    if len(bad_ids):
        found = quoted(bad_ids[0].as_py())
        raise DataError(f"{kind} cannot hold the id {found}, which has {forbidden.description}", advice="parquet can")


def _check_distinct(labels: pa.Table, kind: str) -> None:
    if pc.count_distinct(labels["type"]).as_py() <= 1:
        return
    counts = pc.value_counts(widened(labels["id"]))
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if len(repeated):
        found = quoted(str(repeated[0].as_py()))
        raise DataError(f"{kind} has no types, and several have the id {found}", advice="choose one with --type")


def _write(file: BinaryIO, tables: Iterable[pa.Table], encode: Callable[[pa.RecordBatch], memoryview]) -> None:
    for data in ordered_map(encode, _batches(tables), thread_count(None)):
        file.write(data)


def _batches(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    """The tables' rows, in batches that take about as much memory as _BATCH_FLOATS floats."""
    for table in tables:
        n_rows = 1 + _BATCH_FLOATS * 4 * len(table) // (table.nbytes + 1)
        for batch in table.to_batches(n_rows):
            if len(batch):
                yield batch


def _word2vec_text(batch: pa.RecordBatch) -> memoryview:
    """A line for each node. Arrow spells a float with the fewest digits that read back to the same one."""
    vectors = batch["embedding"]
    offsets = to_arrow(np.arange(len(batch) + 1) * vectors.type.list_size)
    words = pa.LargeListArray.from_arrays(offsets, vectors.flatten().cast(pa.large_string()))
    return _joined(batch["id"], " ", pc.binary_join(words, _text(" ")), "\n")


def _word2vec_binary(batch: pa.RecordBatch) -> memoryview:
    vectors = to_numpy(batch["embedding"])
    offsets = np.arange(len(batch) + 1) * vectors[0].nbytes
    return _joined(batch["id"], " ", strings(offsets, vectors.tobytes()), "\n")


def _joined(*pieces: pa.Array | str) -> memoryview:
    """The bytes of all rows, where a row is one value of each piece. A str is the same in every row."""
    columns = [_text(piece) if isinstance(piece, str) else piece.cast(pa.large_string()) for piece in pieces]
    offsets, text = string_buffers(pc.binary_join_element_wise(*columns, _text("")))
    return text[offsets[0] : offsets[-1]].data


def _text(value: str) -> pa.Scalar:
    return pa.scalar(value, pa.large_string())
