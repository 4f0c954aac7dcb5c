"""Parses one chunk of an edge file. Chunks are independent, so threads take one each."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from pglite._core.index cimport hash_bytes
from pglite._core.parsing.text cimport (
    BAD_QUOTE, BAD_WEIGHT, FINE, LINE_TOO_LONG, MAX_ID_BYTES, MAX_LINE_BYTES, TOO_FEW_FIELDS, TOO_MANY_FIELDS,
    Chunk, Fault, Field, check_id, is_comment, is_remark, line_end, next_field, next_line, read_weight,
    skip_bom, unescape,
)

import numpy as np


cdef extern from "words.h" nogil:
    enum:
        LOOKAHEAD
    const uint8_t *quick_uint64(const uint8_t *text, uint64_t *result)
    const uint8_t *field_end(const uint8_t *at, const uint8_t *stop, uint8_t delimiter)


cdef enum:
    MAX_OTHERS = 6


cdef inline bint opens_plainly(uint8_t byte) noexcept nogil:
    """Whether a field that starts so needs no care: it is no quote, blank, comment or byte order mark."""
    return byte > c"%" and byte != 0xEF


@cython.final
cdef class EdgeChunk(Chunk):
    """The edges in `text`, which is changed where a string id has doubled quotes.

    `ends` holds sources, then targets: integer ids, or hashes of the string ids at `spans` (start, length).
    The columns `others` are left as text, which `cells` gives. A row that is too short for one has it empty.
    """

    cdef readonly object ends, spans, weights

    cdef uint8_t delimiter
    cdef int[3] columns  # source, target, weight or -1
    cdef int[MAX_OTHERS] others
    cdef Py_ssize_t min_fields, max_fields, n_others
    cdef bint[2] as_string
    cdef uint64_t[:, ::1] end_view
    cdef int32_t[:, :, ::1] span_view, other_view
    cdef float[::1] weight_view

    def __cinit__(self, text, uint8_t delimiter, columns, Py_ssize_t min_fields, Py_ssize_t max_fields, as_string,
                  others=()):
        cdef uint8_t[::1] view = text
        cdef Py_ssize_t room = self.begin(text, delimiter)
        self.delimiter, self.min_fields, self.max_fields = delimiter, min_fields, max_fields
        self.columns = columns
        self.as_string = as_string
        if len(others) > MAX_OTHERS:
            raise ValueError("too many other columns")
        self.n_others = len(others)
        for other, column in enumerate(others):
            self.others[other] = column
        self.other_view = np.empty((self.n_others, room, 2), np.int32)
        self.end_view = self.ends = np.empty((2, room), np.uint64)
        self.span_view = self.spans = np.empty((2, room * any(as_string), 2), np.int32)
        self.weight_view = self.weights = np.empty(room * (self.columns[2] >= 0), np.float32)
        with nogil:
            self.parse(&view[0], view.shape[0])
        self.ends = self.ends[:, :self.n_rows]
        self.spans = self.spans[:, :self.n_rows]
        self.weights = self.weights[:self.n_rows]
        self.end()

    def cells(self, Py_ssize_t other):
        """The offsets and the bytes of one of the other columns, as Arrow lays strings out."""
        cdef const uint8_t[::1] text = self.text
        if not 0 <= other < self.n_others:
            raise IndexError(other)
        offset_array, byte_array = np.empty(self.n_rows + 1, np.int64), np.empty(text.shape[0], np.uint8)
        cdef int64_t[::1] offsets = offset_array
        cdef uint8_t[::1] copy = byte_array
        cdef Py_ssize_t row, length
        with nogil:
            offsets[0] = 0
            for row in range(self.n_rows):
                length = self.other_view[other, row, 1]
                memcpy(&copy[0] + offsets[row], &text[0] + self.other_view[other, row, 0], length)
                offsets[row + 1] = offsets[row] + length
        return offset_array, byte_array

    cdef inline void clear_others(self) noexcept nogil:
        cdef Py_ssize_t other
        for other in range(self.n_others):
            self.other_view[other, self.n_rows, 0], self.other_view[other, self.n_rows, 1] = 0, 0

    cdef inline void set_other(self, Py_ssize_t column, int start, int length) noexcept nogil:
        cdef Py_ssize_t other
        for other in range(self.n_others):
            if self.others[other] == column:
                self.other_view[other, self.n_rows, 0], self.other_view[other, self.n_rows, 1] = start, length

    cdef void parse(self, uint8_t *text, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t at = 0, end
        cdef bint any_string = self.as_string[0] or self.as_string[1]
        cdef bint only_integers = (
            not any_string and self.columns[0] == 0 and self.columns[1] == 1 and self.columns[2] < 0
            and self.min_fields == 2 and not self.n_others
        )
        cdef Field culprit
        cdef Fault fault
        while at < size:
            at = self.integer_pairs(text, at, size) if only_integers else self.plain_lines(text, at, size)
            end = line_end(text, at, size, self.delimiter)
            culprit = Field(at, end - at, False)
            fault = self.any_line(text, at, end, &culprit)
            if fault != FINE:
                self.add_fault(fault, culprit)
            self.n_lines += 1
            at = next_line(text, end, size)

    cdef inline Py_ssize_t integer_pairs(self, const uint8_t *text, Py_ssize_t at, Py_ssize_t size) noexcept nogil:
        """Take lines of just two integers, and return the start of the first line that needs a closer look."""
        cdef uint64_t *sources = &self.end_view[0, 0]
        cdef uint64_t *targets = &self.end_view[1, 0]
        cdef int32_t *lines = &self.line_view[0]
        cdef Py_ssize_t n = self.n_rows, n_skipped = self.n_lines - n
        cdef uint8_t delimiter = self.delimiter
        cdef const uint8_t *after
        while at + 2 * LOOKAHEAD < size:
            after = quick_uint64(text + at, sources + n)
            if after == NULL or after[0] != delimiter:
                break
            after = quick_uint64(after + 1, targets + n)
            if after == NULL:
                break
            after += after[0] == c"\r"
            if after[0] != c"\n":
                break
            at = after + 1 - text
            lines[n] = n + n_skipped
            n += 1
        self.n_rows, self.n_lines = n, n + n_skipped
        return at

    cdef inline Py_ssize_t plain_lines(self, const uint8_t *text, Py_ssize_t at, Py_ssize_t size) noexcept nogil:
        """The same for any columns, as long as lines are good and have no quotes, padding or empty fields."""
        cdef const uint8_t *stop = text + max(0, size - LOOKAHEAD)
        cdef const uint8_t *start
        cdef const uint8_t *after
        cdef Py_ssize_t column, side, length, n
        cdef uint8_t delimiter = self.delimiter
        cdef double weight
        while True:
            after, column, n = text + at - 1, 0, self.n_rows
            self.clear_others()
            while column == 0 or after[0] == delimiter:
                start = after + 1
                if start >= stop or not opens_plainly(start[0]):
                    return at
                side = 0 if column == self.columns[0] else 1 if column == self.columns[1] else -1
                if side >= 0 and not self.as_string[side]:
                    after = quick_uint64(start, &self.end_view[side, n])
                    if after == NULL:
                        return at
                else:
                    after = field_end(start, stop, delimiter)
                    if after == NULL or not 0 < after - start <= MAX_ID_BYTES or (after - 1)[0] == c" ":
                        return at
                    length = after - start
                    if side >= 0:
                        self.set_string(side, text, start - text, length)
                    elif column == self.columns[2]:
                        if not read_weight(start, length, delimiter, &weight):
                            return at
                        self.weight_view[n] = weight
                    else:
                        self.set_other(column, start - text, length)
                column += 1
            after += after[0] == c"\r"
            if after[0] != c"\n" or not self.min_fields <= column <= self.max_fields:
                return at
            if after - text - at > MAX_LINE_BYTES:
                return at
            at = after + 1 - text
            self.line_view[n] = self.n_lines
            self.n_rows += 1
            self.n_lines += 1

    cdef inline void set_string(self, Py_ssize_t side, const uint8_t *text, int start, int length) noexcept nogil:
        self.span_view[side, self.n_rows, 0], self.span_view[side, self.n_rows, 1] = start, length
        self.end_view[side, self.n_rows] = hash_bytes(text + start, length)

    cdef inline Fault any_line(self, uint8_t *text, Py_ssize_t at, Py_ssize_t end, Field *culprit) noexcept nogil:
        cdef Field[3] fields
        cdef Py_ssize_t n_filled = 0, side
        cdef double weight = 1
        cdef Fault fault
        if end - at > MAX_LINE_BYTES:
            return LINE_TOO_LONG
        at = skip_bom(text, at, end)
        fault = self.split(text, at, end, fields, &n_filled)
        if is_comment(text, at, end):
            self.add_comment(fault == FINE and self.has_ids(text, fields) and not is_remark(text, at, end))
            return FINE
        if n_filled == 0 and fault != BAD_QUOTE:
            self.n_blank += 1
            return FINE
        if fault != FINE:
            return fault
        for side in range(2):
            fault = check_id(text, fields[side], self.as_string[side], &self.end_view[side, self.n_rows])
            if fault != FINE:
                culprit[0] = fields[side]
                return fault
        if self.columns[2] >= 0:
            culprit[0] = fields[2]
            if not read_weight(text + culprit.start, culprit.length, self.delimiter, &weight):
                return BAD_WEIGHT
            self.weight_view[self.n_rows] = weight
        for side in range(2):
            if self.as_string[side]:
                if fields[side].escaped:
                    unescape(text, &fields[side])
                self.set_string(side, text, fields[side].start, fields[side].length)
        self.line_view[self.n_rows] = self.n_lines
        self.n_rows += 1
        return FINE

    cdef bint has_ids(self, const uint8_t *text, Field *fields) noexcept nogil:
        cdef uint64_t value
        return (
            check_id(text, fields[0], self.as_string[0], &value) == FINE
            and check_id(text, fields[1], self.as_string[1], &value) == FINE
        )

    cdef inline Fault split(self, const uint8_t *text, Py_ssize_t at, Py_ssize_t end, Field *fields,
                            Py_ssize_t *n_filled) noexcept nogil:
        """Pick out the chosen columns. `n_filled` counts the fields up to the last that is not empty."""
        cdef Py_ssize_t n_fields = 0, role
        cdef Field field
        self.clear_others()
        while at <= end:
            at = next_field(text, at, end, self.delimiter, &field)
            if at < 0:
                return BAD_QUOTE
            for role in range(3):
                if self.columns[role] == n_fields:
                    fields[role] = field
            self.set_other(n_fields, field.start, field.length)
            n_fields += 1
            if field.length:
                n_filled[0] = n_fields
        if n_fields < self.min_fields:
            return TOO_FEW_FIELDS
        return TOO_MANY_FIELDS if n_filled[0] > self.max_fields else FINE
