"""A stored model's vectors in other programs' formats, a row group at a time."""

import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglite._arrays import string_buffers, strings, to_arrow, to_numpy, widened
from pglite._files import check_packing, compressing, replacing
from pglite._machine import ordered_map, thread_count
from pglite._spreadsheets import FormulaWatch, is_sheet
from pglite.errors import DataError, quoted, require_among
from pglite.model import store
from pglite.paddle import pglbox_text

# What each format cannot hold in an id: as a pattern, and in words. Readers split on what Python does.
_BREAKS = r"\n\r\x0b\x0c\x1c-\x1e\x{85}\x{2028}\x{2029}"
_SPACE = (rf"[{_BREAKS}\t\x00\x1f\pZ]", "white space")
_UNFIT = {
    "parquet": None,
    "npy": (rf"[{_BREAKS}]", "a line break"),
    "word2vec": _SPACE,
    "word2vec-binary": _SPACE,
    "pglbox": (pglbox_text.UNFIT, "a tab or a line break"),
}
FORMATS = tuple(_UNFIT)

_BATCH_FLOATS = 1 << 18


def paths_of(kind: str, path: Path) -> list[Path]:
    return [path, path.with_suffix(".ids.txt")] if kind == "npy" else [path]


def export(output: Path, kind: str, path: Path, node_type: str | None) -> int:
    """Returns the number of nodes. Every id is checked before anything is written."""
    check_packing("-o", path, can_compress=kind != "parquet")
    stored = store.open_model(output)
    if node_type is not None:
        require_among("node types", node_type, stored.names("type"), "--type: ")
    source = stored.parquet()

    def tables(columns: list[str] | None = None) -> Iterator[pa.Table]:
        for table in store.row_groups(source, columns):
            yield table if node_type is None else table.filter(pc.equal(table["type"], node_type))

    labels = pa.concat_tables(tables(store.LABELS))
    n_nodes, dim = _check(labels, kind), stored.manifest.recipe.dim
    if is_sheet(path):
        FormulaWatch().check(labels.select(["id"]))
    del labels
    with replacing(path) as raw, compressing(raw, path) as file:
        if kind == "parquet":
            store.write_embeddings(file, source.schema_arrow, tables())
        elif kind == "npy":
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (n_nodes, dim)}
            )
            _write(file, tables(), lambda batch: to_numpy(batch["embedding"]).data)
            raw.sync()  # A full disk must show before either file is replaced.
            with replacing(paths_of(kind, path)[1]) as ids:
                _write(ids, tables(["id", "type"]), lambda batch: _joined(batch["id"], "\n"))
        elif kind == "pglbox":
            _write(file, tables(), pglbox_text.lines)
        else:
            file.write(f"{n_nodes} {dim}\n".encode())
            _write(file, tables(), _word2vec_text if kind == "word2vec" else _word2vec_binary)
    return n_nodes


def _check(nodes: pa.Table, kind: str) -> int:
    if not len(nodes):
        raise DataError("no node of that type is among the exported ones")
    if (unfit := _UNFIT[kind]) is not None:
        ids = nodes["id"]
        for found in ids.filter(pc.match_substring_regex(ids, unfit[0]))[:1] if ids.type != pa.uint64() else ():
            raise DataError(f"{kind} cannot hold the id {quoted(found.as_py())}, which has {unfit[1]}; parquet can")
        if pc.count_distinct(nodes["type"]).as_py() > 1:
            counts = pc.value_counts(widened(ids))
            for found in counts.field("values").filter(pc.greater(counts.field("counts"), 1))[:1]:
                raise DataError(
                    f"{kind} has no types, and several have the id {quoted(str(found.as_py()))}; choose one with --type"
                )
    if n_untrained := pc.sum(pc.equal(nodes["status"], "untrained")).as_py():
        logging.getLogger("pglite").warning("untrained nodes, whose vectors are zeros: %d", n_untrained)
    return len(nodes)


def _write(file: BinaryIO, tables: Iterable[pa.Table], encode: Callable[[pa.RecordBatch], memoryview]) -> None:
    batches = (
        batch
        for table in tables
        for batch in table.to_batches(1 + _BATCH_FLOATS * 4 * len(table) // (table.nbytes + 1))
        if len(batch)
    )
    for data in ordered_map(encode, batches, thread_count(None)):
        file.write(data)


def _word2vec_text(batch: pa.RecordBatch) -> memoryview:
    """Arrow spells a float with the fewest digits that read back to the same one."""
    vectors = batch["embedding"]
    offsets = to_arrow(np.arange(len(batch) + 1) * vectors.type.list_size)
    words = pa.LargeListArray.from_arrays(offsets, vectors.flatten().cast(pa.large_string()))
    return _joined(batch["id"], " ", pc.binary_join(words, _text(" ")), "\n")


def _word2vec_binary(batch: pa.RecordBatch) -> memoryview:
    vectors = to_numpy(batch["embedding"])
    return _joined(batch["id"], " ", strings(np.arange(len(batch) + 1) * vectors[0].nbytes, vectors.tobytes()), "\n")


def _joined(*pieces: pa.Array | str) -> memoryview:
    columns = [_text(piece) if isinstance(piece, str) else piece.cast(pa.large_string()) for piece in pieces]
    offsets, text = string_buffers(pc.binary_join_element_wise(*columns, _text("")))
    return text[offsets[0] : offsets[-1]].data


def _text(value: str) -> pa.Scalar:
    return pa.scalar(value, pa.large_string())
