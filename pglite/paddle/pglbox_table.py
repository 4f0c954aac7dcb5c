"""Imports the sparse table that PGLBox saves as text."""

import io
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._arrays import Floats, Keys, string_buffers, strings, to_arrow, to_numpy
from pglite._checks import one_of
from pglite._core.optimizers import first_state
from pglite._core.text import read_ids, read_reals
from pglite.errors import DataError, printable, quoted
from pglite.tables.sparse_table import SparseTable
from pglite.tables.storage import MAX_COUNTER

# A line is: key, unseen days, delta score, show, click, a scalar weight and its state, slot, dim, state, vector.
_SCALAR_STATE = {"adagrad": 1, "adagrad_v2": 1, "adam": 4, "shared_adam": 4}
_UNSEEN, _SHOW = 1, 3
_BLOCK_BYTES = 1 << 23

log = logging.getLogger("pglite")


class _Block(NamedTuple):
    dim: int
    keys: Keys
    counters: NDArray[np.uint32]  # show, and unseen days
    has_vector: NDArray[np.bool_]
    state: Floats
    values: Floats


def read_pglbox_table(path: str | os.PathLike[str], optimizer: str = "adagrad_v2", **options: Any) -> SparseTable:
    """A PGLBox model folder, its folder 000, or one part, as a table made with SparseTable's `options`.

    The files do not name their `optimizer`, which is the run's sparse_type. A key that has no vector yet gets zeros.
    """
    one_of("optimizer", optimizer, _SCALAR_STATE)
    files, table, is_whole = _parts(Path(path)), None, True
    for file in files:
        for line, lines in _read_lines(file):
            block = _parse(file, line, lines, optimizer, None if table is None else table.dim)
            if table is None:
                table = SparseTable(block.dim, optimizer, **options)
            _add(table, block, file, line)
            is_whole &= len(np.unique(block.keys % len(files))) == 1
    if table is None:
        raise DataError(f"{printable(path)}: expected at least one key, found none")
    if not is_whole or (len(files) == 1 and Path(path).is_dir()):
        log.warning("%s: its keys were not dealt out to %d parts, so some may be missing", printable(path), len(files))
    unseen = table._storage.index.counters()[:, 1]
    table.clock = int(unseen.max())
    unseen[:] = table.clock - unseen
    return table


def _parts(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(path.glob("part-*")) or sorted(path.glob("000/part-*"))
    if not files:
        raise DataError(f"{printable(path)}: expected files named part-* in it or in its folder 000, found none")
    return files


def _read_lines(file: Path) -> Iterator[tuple[int, list[bytes]]]:
    """Blocks of lines, each with the number of its first."""
    number = 1
    try:
        with io.BufferedReader(pa.input_stream(file)) as stream:
            while lines := stream.readlines(_BLOCK_BYTES):
                if not lines[-1].endswith(b"\n"):
                    log.warning("%s: its last line has no line break, so it may be cut", printable(file))
                yield number, lines
                number += len(lines)
    except OSError as error:
        raise DataError(f"{printable(file)}: cannot be read in full: {printable(error)}") from None


def _parse(file: Path, first_line: int, lines: list[bytes], optimizer: str, dim: int | None) -> _Block:
    def require(good: NDArray[np.bool_], expected: str) -> None:
        if not good.all():
            row = int(good.argmin())
            found = f"{n_fields[row]} fields in {quoted(lines[row].strip())}"
            raise DataError(f"{printable(file)}, line {first_line + row}: expected {expected}, found {found}")

    text = strings(np.cumsum([0, *map(len, lines)]), b"".join(lines))
    split = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(text))
    offsets, words = to_numpy(split.offsets), split.flatten()
    starts, n_fields, n_head = offsets[:-1], np.diff(offsets), 8 + _SCALAR_STATE[optimizer]
    require(n_fields >= n_head, f"at least {n_head} fields for {optimizer}")
    keys, faults = read_ids(*string_buffers(words.take(to_arrow(starts))), False)
    require(faults == 0, "a key from 0 to 2^64 - 1")
    with np.errstate(over="ignore"):
        numbers = read_reals(*string_buffers(words)).astype(np.float32)
    require(np.logical_and.reduceat(np.isfinite(numbers), starts), "finite numbers")

    dims = numbers[starts + n_head - 1]
    dim = dim or int(min(max(dims[0], 1), 65536))
    require(dims == dim, f"one dim for all keys in field {n_head}, if the optimizer is {optimizer}")
    n_state = len(first_state(optimizer, dim))
    has_vector = n_fields == n_head + n_state + dim
    require(has_vector | (n_fields == n_head), f"{n_head + n_state + dim} fields for {optimizer} at dim {dim}")
    counters = np.column_stack([numbers[starts + _SHOW], numbers[starts + _UNSEEN]]).astype(np.float64)
    rest = numbers[starts[has_vector, None] + np.arange(n_head, n_head + n_state + dim)]
    counts = counters.round().clip(0, MAX_COUNTER).astype(np.uint32)
    return _Block(dim, keys, counts, has_vector, rest[:, :n_state].copy(), rest[:, n_state:].copy())


def _add(table: SparseTable, block: _Block, file: Path, first_line: int) -> None:
    storage, n_before = table._storage, len(table)
    rows = storage.ensure(block.keys)
    if len(table) - n_before < len(rows):
        row = int(np.argmax(rows != n_before + np.arange(len(rows))))
        raise DataError(
            f"{printable(file)}, line {first_line + row}: expected each key once, found {block.keys[row]} again"
        )
    storage.index.counters()[rows] = block.counters
    storage.values.fill(n_before, len(table), np.zeros(block.dim, np.float32))
    for store, columns in zip(storage.stores, (block.values, block.state), strict=True):
        store.scatter(rows[block.has_vector], columns)
