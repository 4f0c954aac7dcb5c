"""Parses one chunk of an edge file. Chunks are independent, so threads take one each."""

cimport cython
from libc.float cimport FLT_MAX
from libc.stdint cimport int32_t, uint8_t, uint64_t

from pglite._core.index cimport hash_bytes
from pglite._core.text cimport (
    BAD_QUOTE, BAD_WEIGHT, FINE, LINE_TOO_LONG, MAX_LINE_BYTES, TOO_FEW_FIELDS, TOO_MANY_FIELDS, Fault, Field,
    check_id, is_comment, line_end, next_field, next_line, read_real, skip_bom, unescape,
)

import numpy as np


cdef extern from "digits.h" nogil:
    enum:
        DIGITS_LOOKAHEAD
    const uint8_t *quick_uint64(const uint8_t *text, uint64_t *result)


cdef Py_ssize_t count_breaks(const uint8_t *text, Py_ssize_t size) noexcept nogil:
    # In blocks whose count fits a byte, so that the compiler can use whole vectors.
    cdef Py_ssize_t start, i, total = 0
    cdef uint8_t count
    for start in range(0, size, 240):
        count = 0
        for i in range(start, min(start + 240, size)):
            count += (text[i] == c"\n") | (text[i] == c"\r")
        total += count
    return total


@cython.final
cdef class EdgeChunk:
    """The edges in `text`, which holds whole lines and is changed where a string id has doubled quotes.

    `ends` has two entries an edge: the integer ids, or the hashes of the string ids at `spans` (start, length).
    `faults` has a row for each bad line: line (from 0), Fault, line start, line end, field start, field length.
    """

    cdef readonly object text, ends, spans, weights, faults
    cdef readonly Py_ssize_t n_lines, n_blank, n_comments
    cdef readonly Py_ssize_t n_zero_weights, first_zero_weight, n_edge_like_comments, first_edge_like_comment

    cdef uint8_t delimiter
    cdef int[3] columns  # source, target, weight or -1
    cdef Py_ssize_t min_fields, max_fields, n_edges, n_faults
    cdef bint string_ids
    cdef uint64_t[::1] end_view
    cdef int32_t[:, ::1] span_view, fault_view
    cdef float[::1] weight_view

    def __cinit__(self, text, uint8_t delimiter, columns, Py_ssize_t min_fields, Py_ssize_t max_fields,
                  bint string_ids):
        cdef uint8_t[::1] view = text
        cdef Py_ssize_t room
        with nogil:
            room = count_breaks(&view[0], view.shape[0]) + 1
        self.text = text
        self.delimiter, self.min_fields, self.max_fields = delimiter, min_fields, max_fields
        self.columns = columns
        self.string_ids = string_ids
        self.end_view = self.ends = np.empty(2 * room, np.uint64)
        self.span_view = self.spans = np.empty((2 * room * string_ids, 2), np.int32)
        self.weight_view = self.weights = np.empty(room * (self.columns[2] >= 0), np.float32)
        self.fault_view = self.faults = np.empty((room, 6), np.int32)
        with nogil:
            self.parse(&view[0], view.shape[0])
        self.ends = self.ends[:2 * self.n_edges]
        self.spans = self.spans[:2 * self.n_edges]
        self.weights = self.weights[:self.n_edges]
        self.faults = self.faults[:self.n_faults]

    cdef void parse(self, uint8_t *text, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t at = 0, end
        cdef bint plain = (
            not self.string_ids and self.columns[0] == 0 and self.columns[1] == 1 and self.columns[2] < 0
            and self.min_fields == 2
        )
        cdef Field culprit
        cdef Fault fault
        while at < size:
            if plain:
                at = self.plain_lines(text, at, size)
            end = line_end(text, at, size)
            culprit = Field(at, 0, False)
            fault = self.any_line(text, at, end, &culprit)
            if fault != FINE:
                self.fault_view[self.n_faults, 0] = self.n_lines
                self.fault_view[self.n_faults, 1] = fault
                self.fault_view[self.n_faults, 2] = at
                self.fault_view[self.n_faults, 3] = end
                self.fault_view[self.n_faults, 4] = culprit.start
                self.fault_view[self.n_faults, 5] = culprit.length
                self.n_faults += 1
            self.n_lines += 1
            at = next_line(text, end, size)

    cdef inline Py_ssize_t plain_lines(self, const uint8_t *text, Py_ssize_t at, Py_ssize_t size) noexcept nogil:
        """Take lines of just two integers, and return the start of the first line that needs a closer look."""
        cdef uint64_t *ends = &self.end_view[0] + 2 * self.n_edges
        cdef Py_ssize_t n = 0
        cdef uint8_t delimiter = self.delimiter
        cdef const uint8_t *after
        while at + 2 * DIGITS_LOOKAHEAD < size:
            after = quick_uint64(text + at, ends + 2 * n)
            if after == NULL or after[0] != delimiter:
                break
            after = quick_uint64(after + 1, ends + 2 * n + 1)
            if after == NULL:
                break
            after += after[0] == c"\r"
            if after[0] != c"\n":
                break
            at = after + 1 - text
            n += 1
        self.n_edges += n
        self.n_lines += n
        return at

    cdef inline Fault any_line(self, uint8_t *text, Py_ssize_t at, Py_ssize_t end, Field *culprit) noexcept nogil:
        cdef Field[3] fields
        cdef Py_ssize_t n_filled = 0, side, slot
        cdef double weight = 1
        cdef Fault fault
        if end - at > MAX_LINE_BYTES:
            return LINE_TOO_LONG
        at = skip_bom(text, at, end)
        fault = self.split(text, at, end, fields, &n_filled)
        if is_comment(text, at, end):
            self.n_comments += 1
            if self.string_ids and fault == FINE and fields[0].length and fields[1].length:
                if not self.n_edge_like_comments:
                    self.first_edge_like_comment = self.n_lines
                self.n_edge_like_comments += 1
            return FINE
        if n_filled == 0 and fault != BAD_QUOTE:
            self.n_blank += 1
            return FINE
        if fault != FINE:
            return fault
        for side in range(2):
            fault = check_id(text, fields[side], self.string_ids, &self.end_view[2 * self.n_edges + side])
            if fault != FINE:
                culprit[0] = fields[side]
                return fault
        if self.columns[2] >= 0:
            culprit[0] = fields[2]
            if not read_real(text + culprit.start, culprit.length, &weight) or not is_weight(weight):
                return BAD_WEIGHT
            self.weight_view[self.n_edges] = weight
            if weight == 0:
                if not self.n_zero_weights:
                    self.first_zero_weight = self.n_lines
                self.n_zero_weights += 1
        if self.string_ids:
            for side in range(2):
                if fields[side].escaped:
                    unescape(text, &fields[side])
                slot = 2 * self.n_edges + side
                self.span_view[slot, 0], self.span_view[slot, 1] = fields[side].start, fields[side].length
                self.end_view[slot] = hash_bytes(text + fields[side].start, fields[side].length)
        self.n_edges += 1
        return FINE

    cdef inline Fault split(self, const uint8_t *text, Py_ssize_t at, Py_ssize_t end, Field *fields,
                            Py_ssize_t *n_filled) noexcept nogil:
        """Pick out the chosen columns. `n_filled` counts the fields up to the last that is not empty."""
        cdef Py_ssize_t n_fields = 0, role
        cdef Field field
        while at <= end:
            at = next_field(text, at, end, self.delimiter, &field)
            if at < 0:
                return BAD_QUOTE
            for role in range(3):
                if self.columns[role] == n_fields:
                    fields[role] = field
            n_fields += 1
            if field.length:
                n_filled[0] = n_fields
        if n_fields < self.min_fields:
            return TOO_FEW_FIELDS
        return TOO_MANY_FIELDS if n_filled[0] > self.max_fields else FINE


cdef inline bint is_weight(double weight) noexcept nogil:
    return weight == 0 or 0 < <float>weight <= FLT_MAX
