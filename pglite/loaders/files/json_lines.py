"""Reads a file of JSON lines as a table."""

from codecs import BOM_UTF8

import numpy as np
import pyarrow as pa

from pglite._core.parsing.json_outline import JsonLimit, Outline
from pglite._core.parsing.text import Limit
from pglite.loaders.files.chunks import CHUNK_BYTES, line_too_long
from pglite.loaders.files.foreign_formats import not_read
from pglite.loaders.files.input_file import InputFile
from pglite.loaders.report import Refusal
from pglite.options.inputs import InputOptions

_BLOCK_BYTES = 2 * Limit.MAX_LINE_BYTES  # A line must fit in a block.
# Arrow keeps a cell for every key in every object, however few of the objects have that key.
_MAX_CELLS = 1 << 25
_MAX_CELLS_PER_BYTE = 4
_FOR_ONE_LIST = "for one large list, pass pglite.train what json.load returns"


def read_json_lines(file: InputFile, options: InputOptions) -> pa.Table:
    import pyarrow.json  # Only a run that reads JSON pays for the import.

    text = _whole_text(file, options)
    if not text or text.isspace():
        return pa.table({})  # Spark writes an empty file for an empty part.
    outline = Outline(text)
    _check_outline(outline, text)
    stream = pa.BufferReader(text)
    if outline.has_wide_path:
        # Arrow would round a column to floats for one integer past int64. In quotes, its numbers keep every digit.
        stream = pa.BufferReader(np.insert(np.frombuffer(text, np.uint8), outline.wide_numbers(), ord('"')).data)
    try:
        table = pyarrow.json.read_json(stream, pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES))
    except pa.ArrowInvalid as error:
        message = f"expected a JSON object on each line, with one type for each key, found otherwise: {error}"
        raise Refusal("format", message, advice=_FOR_ONE_LIST) from None
    if len(table) == 1 and {"links", "edges", "elements"} & set(table.column_names):
        raise not_read("a whole graph in JSON", "pass pglite.train what networkx.node_link_graph returns")
    return table


def _whole_text(file: InputFile, options: InputOptions) -> bytearray:
    """All the text, unless a line is too long. Then the rest is not read."""
    text = bytearray()
    line_start = 0
    with file.as_utf8(options) as (stream, _):
        while block := stream.read(CHUNK_BYTES):
            text += block
            while len(text) - line_start > Limit.MAX_LINE_BYTES:
                stop = line_start + Limit.MAX_LINE_BYTES + 1
                last_break = max(text.rfind(b"\n", line_start, stop), text.rfind(b"\r", line_start, stop))
                if last_break < 0:
                    refusal = line_too_long()
                    raise Refusal(refusal.code, str(refusal), _line_at(text, line_start), advice=_FOR_ONE_LIST)
                line_start = last_break + 1
    if text.startswith(BOM_UTF8):
        del text[: len(BOM_UTF8)]
    return text


def _check_outline(outline: Outline, text: bytearray) -> None:
    if outline.depth > JsonLimit.MAX_DEPTH:
        message = f"expected JSON that is nested at most {JsonLimit.MAX_DEPTH} deep, found more open brackets"
        raise Refusal("format", message, _line_at(text, outline.end))
    advice = "write the same few keys on each line, with ids as their values"
    if outline.n_keys > JsonLimit.MAX_KEYS:
        message = f"expected at most {JsonLimit.MAX_KEYS:,} distinct JSON keys, found more"
        raise Refusal("format", message, _line_at(text, outline.end), advice=advice)
    if outline.n_keys * outline.n_records > max(_MAX_CELLS, _MAX_CELLS_PER_BYTE * len(text)):
        found = f"{outline.n_keys:,} keys in {outline.n_records:,} objects"
        raise Refusal("format", f"expected JSON objects that share their keys, found {found}", advice=advice)


def _line_at(text: bytearray, offset: int) -> int:
    return text.count(b"\n", 0, offset) + 1
