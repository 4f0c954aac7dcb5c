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

from pglite._core.optimizers import first_state
from pglite._core.parsing.text import read_ids, read_reals
from pglite._support.arrays import Floats, Keys, packed_strings, string_buffers, to_arrow, to_numpy
from pglite._support.checks import one_of
from pglite.errors import DataError, printable, quoted
from pglite.tables.sparse_table import SparseTable
from pglite.tables.storage import MAX_COUNTER

# A line starts with a head: the key, unseen days, delta score, show, click, a scalar weight, that weight's optimizer
# state, the slot and the dim. If the key has a vector, the vector's optimizer state and the vector follow.
_N_FIXED_FIELDS = 8
_SCALAR_STATE = {"adagrad": 1, "adagrad_v2": 1, "adam": 4, "shared_adam": 4}
_UNSEEN_FIELD = 1
_SHOW_FIELD = 3
_MAX_DIM = 65536
_BLOCK_BYTES = 1 << 23

log = logging.getLogger("pglite")


class _Block(NamedTuple):
    """Some parsed lines. `state` and `values` have a row only for the keys that have a vector."""

    dim: int
    keys: Keys
    counters: NDArray[np.uint32]  # The columns are the show count and the unseen days.
    has_vector: NDArray[np.bool_]
    state: Floats
    values: Floats


def read_pglbox_table(path: str | os.PathLike[str], optimizer: str = "adagrad_v2", **options: Any) -> SparseTable:
    """A PGLBox model folder, its folder 000, or one part, as a table made with SparseTable's `options`.

    The files do not name their `optimizer`, which is the run's sparse_type. A key that has no vector yet gets zeros.
    """
    one_of("optimizer", optimizer, _SCALAR_STATE)
    files = _parts(Path(path))
    table = None
    is_whole = True
    for file in files:
        for line, lines in _read_lines(file):
            dim = None if table is None else table.dim
            block = _parse(file, line, lines, optimizer, dim)
            if table is None:
                table = SparseTable(block.dim, optimizer, **options)
            _add(table, block, file, line)
            # PGLBox deals keys out by their remainder, so a part has only one remainder if no part is missing.
            remainders = np.unique(block.keys % len(files))
            if len(remainders) != 1:
                is_whole = False
    if table is None:
        raise DataError(f"{printable(path)}: expected at least one key, found none")
    if not is_whole or (len(files) == 1 and Path(path).is_dir()):
        log.warning("%s: its keys were not dealt out to %d parts, so some may be missing", printable(path), len(files))
    # PGLBox stores the days since a key was last seen, whereas a table stores its clock at that time.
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
    """The file's lines in blocks, each with the number of its first line."""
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
    """Parse and check a block of lines. `dim` is that of the blocks before, or None for the first."""

    def require(good: NDArray[np.bool_], expected: str) -> None:
        if not good.all():
            row = int(good.argmin())
            found = f"{n_fields[row]} fields in {quoted(lines[row].strip())}"
            raise DataError(f"{printable(file)}, line {first_line + row}: expected {expected}, found {found}")

    text = packed_strings(lines)
    split = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(text))
    words = split.flatten()
    offsets = to_numpy(split.offsets)
    starts = offsets[:-1]
    n_fields = np.diff(offsets)
    n_head = _N_FIXED_FIELDS + _SCALAR_STATE[optimizer]
    require(n_fields >= n_head, f"at least {n_head} fields for {optimizer}")
    first_words = words.take(to_arrow(starts))
    keys, faults = read_ids(*string_buffers(first_words), False)
    require(faults == 0, "a key from 0 to 2^64 - 1")
    with np.errstate(over="ignore"):
        numbers = read_reals(*string_buffers(words)).astype(np.float32)
    require(np.logical_and.reduceat(np.isfinite(numbers), starts), "finite numbers")

    dims = numbers[starts + n_head - 1]
    if dim is None:
        dim = int(np.clip(dims[0], 1, _MAX_DIM))
    require(dims == dim, f"one dim for all keys in field {n_head}, if the optimizer is {optimizer}")
    n_state = len(first_state(optimizer, dim))
    has_vector = n_fields == n_head + n_state + dim
    require(has_vector | (n_fields == n_head), f"{n_head + n_state + dim} fields for {optimizer} at dim {dim}")
    counters = np.column_stack([numbers[starts + _SHOW_FIELD], numbers[starts + _UNSEEN_FIELD]]).astype(np.float64)
    rest = numbers[starts[has_vector, None] + np.arange(n_head, n_head + n_state + dim)]
    counts = counters.round().clip(0, MAX_COUNTER).astype(np.uint32)
    state = rest[:, :n_state].copy()
    values = rest[:, n_state:].copy()
    return _Block(dim, keys, counts, has_vector, state, values)


def _add(table: SparseTable, block: _Block, file: Path, first_line: int) -> None:
    storage = table._storage
    n_before = len(table)
    rows = storage.ensure(block.keys)
    if len(table) - n_before < len(rows):
        # New keys get consecutive rows, so the first key that breaks the sequence is a repeat.
        row = int(np.argmax(rows != n_before + np.arange(len(rows))))
        raise DataError(
            f"{printable(file)}, line {first_line + row}: expected each key once, found {block.keys[row]} again"
        )
    storage.index.counters()[rows] = block.counters
    without_vector = rows[~block.has_vector]
    storage.scatter(without_vector, [np.zeros((len(without_vector), block.dim), np.float32)])
    storage.scatter(rows[block.has_vector], [block.values, block.state])
