"""Writes embeddings as the text that PGLBox puts in embedding/part-*."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pglite._core.parsing.decimals import pglbox_lines
from pglite._support.arrays import string_buffers, to_numpy, widened
from pglite._support.disk import StampedFile
from pglite._support.machine import ordered_map, slices
from pglite.errors import BadInputError, quoted
from pglite.graph.node_type import NodeType

# The format cannot hold an id that has one of these characters.
UNFIT = r"[\t\r\n]"

_PART_NODES = 1 << 20
_BATCH_FLOATS = 1 << 18


def check_ids(node_types: Sequence[NodeType]) -> None:
    """Raise DataError if some id cannot be written in this format."""
    for node_type in node_types:
        if node_type.id_type != "string":
            continue
        unfit = node_type.ids.filter(pc.match_substring_regex(node_type.ids, UNFIT))
        if len(unfit):
            raise BadInputError(
                f"PGLBox's text cannot hold the id {quoted(unfit[0].as_py())}, which has a tab or a line break; "
                "set need_inference: False to write embeddings.parquet alone"
            )


def lines(batch: pa.RecordBatch) -> memoryview:
    """The text for a batch of ids and embeddings, with a line for each."""
    offsets, text = string_buffers(batch["id"].cast(pa.large_string()))
    return pglbox_lines(offsets, text, to_numpy(batch["embedding"])).data


def write(folder: Path, embeddings: pa.Table, n_threads: int) -> None:
    """Write the embeddings into `folder` as numbered parts."""
    n_distinct = pc.count_distinct(widened(embeddings["id"])).as_py()
    n_repeats = len(embeddings) - n_distinct
    if n_repeats:
        message = "%d lines of %s/ repeat the id of a node of another type; embeddings.parquet tells them apart"
        logging.getLogger("pglite").warning(message, n_repeats, folder.name)
    n_rows = max(1, _BATCH_FLOATS // embeddings["embedding"].type.list_size)
    for number, part in enumerate(slices(len(embeddings), _PART_NODES)):
        with StampedFile(folder / f"part-000-{number:05}") as file:
            for text in ordered_map(lines, embeddings[part].to_batches(n_rows), n_threads):
                file.write(text)
