"""Gives the entries of a Matrix Market file the meaning that its first two lines say they have."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from pglite._core.parsing.text import read_reals
from pglite._support.arrays import string_buffers
from pglite.loaders.edges.edge_cells import EdgeBatch
from pglite.loaders.report import Reading, Refusal
from pglite.options.inputs import InputOptions


def as_entries(
    edges: EdgeBatch, values: pa.Array | None, banner: bytes, shape: list[int], options: InputOptions
) -> list[EdgeBatch]:
    """The edges that the lines stand for. `values` is their third column, unless it is read as the weights."""
    words = banner.lower().split()
    if b"skew-symmetric" in words and options.weighted:
        message = "expected weights of 0 or more, found a skew-symmetric matrix"
        raise Refusal("format", message, 1, advice="leave out --weighted")
    batch = edges.batch
    indices = [ids.integers() for ids in edges.ends]
    rows, columns = indices
    if rows is None or columns is None:
        raise Refusal("format", "expected the numbers of rows and columns, found other ids")
    is_outside = (rows < 1) | (rows > shape[0]) | (columns < 1) | (columns > shape[1])
    expected = f"expected a row from 1 to {shape[0]:,} and a column from 1 to {shape[1]:,}"
    batch.reject("bad-id", is_outside, lambda row: f"{expected}, found {rows[row]} and {columns[row]}")
    if values is not None:
        batch.skip("zero entry", read_reals(*string_buffers(values)) == 0)
    is_one_sided = options.directed or edges.types[0] != edges.types[1]
    if b"general" in words or len(words) < 5 or not is_one_sided:
        return [edges]
    # A symmetric matrix lists only the entries on one side of its diagonal.
    mirrored = np.flatnonzero(batch.good & (rows != columns))
    ends = (edges.ends[1].take(mirrored), edges.ends[0].take(mirrored))
    uncounted = batch.take(mirrored, Reading(batch.reading.file, tally=batch.reading.tally))
    return [edges, replace(edges, batch=uncounted, ends=ends, attributes=edges.attributes.take(mirrored))]
