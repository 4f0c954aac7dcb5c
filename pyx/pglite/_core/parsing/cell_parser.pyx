"""Splits one chunk of a text file into cells, for the edge files that need more than two ids and a weight."""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from pglite._core.parsing.text cimport (
    BAD_QUOTE, FINE, LINE_TOO_LONG, MAX_LINE_BYTES, TOO_FEW_FIELDS, TOO_MANY_FIELDS, Chunk, Fault, Field, is_comment,
    is_remark, line_end, next_field, next_line, skip_bom, unescape,
)

import numpy as np


@cython.final
cdef class CellChunk(Chunk):
    """The cells of each row of `text`, in Arrow's layout of a list of strings.

    Row r has the cells from row_offsets[r] up to row_offsets[r + 1], and cell c the bytes of `cell_bytes` from
    cell_offsets[c] up to cell_offsets[c + 1].
    """

    cdef readonly object row_offsets, cell_offsets, cell_bytes

    cdef uint8_t delimiter
    cdef Py_ssize_t min_fields, max_fields
    cdef int64_t[::1] row_view, cell_view
    cdef uint8_t[::1] byte_view

    def __cinit__(self, text, uint8_t delimiter, Py_ssize_t min_fields, Py_ssize_t max_fields):
        cdef const uint8_t[::1] view = text
        cdef Py_ssize_t size = view.shape[0], room = self.begin(text, delimiter)
        self.delimiter, self.min_fields, self.max_fields = delimiter, min_fields, max_fields
        self.row_view = self.row_offsets = np.zeros(room + 1, np.int64)
        # Every cell but the last is followed by a byte of its own. Pages that are not written take no memory.
        self.cell_view = self.cell_offsets = np.empty(size + 2, np.int64)
        self.byte_view = self.cell_bytes = np.empty(size, np.uint8)
        self.cell_view[0] = 0
        with nogil:
            self.parse(&view[0], size)
        self.row_offsets = self.row_offsets[:self.n_rows + 1]
        self.cell_offsets = self.cell_offsets[:self.row_view[self.n_rows] + 1]
        self.end()

    cdef void parse(self, const uint8_t *text, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t at = 0, end, n_filled
        cdef Fault fault
        while at < size:
            end = line_end(text, at, size, self.delimiter)
            at = skip_bom(text, at, end)
            n_filled = 0
            fault = LINE_TOO_LONG if end - at > MAX_LINE_BYTES else self.split(text, at, end, &n_filled)
            if fault != LINE_TOO_LONG and is_comment(text, at, end):
                # Remarks stand at the top of a file, or have a blank after their mark.
                self.add_comment(fault == FINE and n_filled > 1 and self.n_rows and not is_remark(text, at, end))
            elif n_filled == 0 and fault != BAD_QUOTE and fault != LINE_TOO_LONG:
                self.n_blank += 1
            elif fault != FINE:
                self.add_fault(fault, Field(at, end - at, False))
            else:
                self.line_view[self.n_rows] = self.n_lines
                self.n_rows += 1
            self.n_lines += 1
            at = next_line(text, end, size)

    cdef inline Fault split(self, const uint8_t *text, Py_ssize_t at, Py_ssize_t end,
                            Py_ssize_t *n_filled) noexcept nogil:
        """Write a row's cells after those of the last good row. `n_filled` counts up to the last that is not empty."""
        cdef Py_ssize_t first = self.row_view[self.n_rows], cell = first
        cdef uint8_t *copy
        cdef Field field
        while at <= end:
            at = next_field(text, at, end, self.delimiter, &field)
            if at < 0:
                return BAD_QUOTE
            copy = &self.byte_view[0] + self.cell_view[cell]
            memcpy(copy, text + field.start, field.length)
            if field.escaped:
                field.start = 0
                unescape(copy, &field)
            self.cell_view[cell + 1] = self.cell_view[cell] + field.length
            cell += 1
            if field.length:
                n_filled[0] = cell - first
        self.row_view[self.n_rows + 1] = cell
        if cell - first < self.min_fields:
            return TOO_FEW_FIELDS
        return TOO_MANY_FIELDS if n_filled[0] > self.max_fields else FINE
