"""Parses one chunk of a node file: PGLBox's lines, or the rows of a delimited table."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy

from pglite._core.parsing.text cimport (
    BAD_QUOTE, BAD_SLOT, BAD_SLOT_VALUE, FINE, LINE_TOO_LONG, MAX_ID_BYTES, MAX_LINE_BYTES, MAX_SLOT_VALUES,
    NO_NODE_ID, REPEATED_FEATURE, TOO_FEW_FIELDS, TOO_MANY_FIELDS, TOO_MANY_VALUES, Chunk, Fault, Field,
    count_bytes, is_comment, is_remark, line_end, next_field, next_line, read_integer, skip_blanks, skip_bom, unescape,
)

import numpy as np


@cython.final
cdef class Strings:
    """Strings in Arrow's layout, with room set aside in advance."""

    cdef int64_t[::1] offsets
    cdef uint8_t[::1] text
    cdef Py_ssize_t n

    def __cinit__(self, Py_ssize_t max_strings, Py_ssize_t max_bytes):
        self.offsets = np.zeros(max_strings + 1, np.int64)
        self.text = np.empty(max_bytes + 1, np.uint8)

    cdef inline void append(self, const uint8_t *text, Field field) noexcept nogil:
        memcpy(&self.text[self.offsets[self.n]], text + field.start, field.length)
        field.start = self.offsets[self.n]
        if field.escaped:
            unescape(&self.text[0], &field)
        self.n += 1
        self.offsets[self.n] = field.start + field.length

    def buffers(self):
        return np.asarray(self.offsets)[:self.n + 1], np.asarray(self.text)


@cython.final
cdef class NodeChunk(Chunk):
    """The nodes in `text`.

    With a `delimiter` it is a table, and each row has `n_columns` entries in `cells`. Without one (0) it is PGLBox's
    lines, and a row's cells are its type, its id, and the text of each of `features`. Every other name:values field
    has an entry in `slot_names` and `slot_rows`, and its integers at `slot_offsets` in `slot_values`.
    """

    cdef readonly object slot_rows, slot_offsets, slot_values
    cdef readonly Strings cells, slot_names

    cdef uint8_t delimiter
    cdef Py_ssize_t n_columns
    cdef Strings features
    cdef int32_t[::1] row_view
    cdef Field[::1] found
    cdef int64_t[::1] offset_view
    cdef uint64_t[::1] value_view

    def __cinit__(self, text, uint8_t delimiter, Py_ssize_t n_columns, list features):
        cdef const uint8_t[::1] view = text
        cdef Py_ssize_t size = view.shape[0], n_slots = 0, n_values = 0
        cdef Py_ssize_t room = self.begin(text, delimiter or c"\t")
        cdef bytes name
        self.delimiter = delimiter
        self.features = Strings(len(features), sum(map(len, features)))
        for name in features:
            self.features.append(name, Field(0, len(name), False))
        if delimiter:
            self.n_columns = n_columns
            self.cells = Strings(min(room * n_columns, size + room), size)
        else:
            self.n_columns = 2 + len(features)
            self.cells = Strings(room * self.n_columns, size)
            n_slots = count_bytes(&view[0], size, c":", c":")
            n_values = count_bytes(&view[0], size, c":", c",")
        self.slot_names = Strings(n_slots, size)
        self.found = np.empty(self.n_columns, [("start", np.int32), ("length", np.int32), ("escaped", np.intc)])
        self.row_view = self.slot_rows = np.empty(n_slots, np.int32)
        self.offset_view = self.slot_offsets = np.zeros(n_slots + 1, np.int64)
        self.value_view = self.slot_values = np.empty(n_values, np.uint64)
        with nogil:
            self.parse(&view[0], size)
        self.end()
        self.slot_rows = self.slot_rows[:self.slot_names.n]
        self.slot_offsets = self.slot_offsets[:self.slot_names.n + 1]

    cdef void parse(self, const uint8_t *text, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t at = 0, end, n_slots, column
        cdef Field culprit
        cdef Fault fault
        cdef bint comment
        while at < size:
            end = line_end(text, at, size, self.delimiter or c"\t")
            at = skip_bom(text, at, end)
            culprit, n_slots = Field(at, end - at, False), self.slot_names.n
            comment = is_comment(text, at, end)
            if end - at > MAX_LINE_BYTES:
                fault, comment = LINE_TOO_LONG, False
            elif self.delimiter:
                fault = self.table_row(text, at, end)
            else:
                fault = self.pglbox_line(text, at, end, &culprit)
            if comment:
                self.add_comment(self.delimiter and fault == FINE and not is_remark(text, at, end))
            elif fault != LINE_TOO_LONG and self.is_blank(text, at, end):
                self.n_blank += 1
            elif fault != FINE:
                self.add_fault(fault, culprit)
            else:
                for column in range(self.n_columns):
                    self.cells.append(text, self.found[column])
                self.line_view[self.n_rows] = self.n_lines
                self.n_rows += 1
                n_slots = self.slot_names.n
            self.slot_names.n = n_slots  # forget the slots of a line that was not taken
            self.n_lines += 1
            at = next_line(text, end, size)

    cdef inline bint is_blank(self, const uint8_t *text, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
        cdef Field field
        while at <= end:
            at = next_field(text, at, end, self.delimiter or c" ", &field)
            if at < 0 or field.length:
                return False
        return True

    cdef inline Fault table_row(self, const uint8_t *text, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t n_fields = 0
        cdef Field field
        while at <= end:
            at = next_field(text, at, end, self.delimiter, &field)
            if at < 0:
                return BAD_QUOTE
            if n_fields < self.n_columns:
                self.found[n_fields] = field
            elif field.length:
                return TOO_MANY_FIELDS
            n_fields += 1
        return TOO_FEW_FIELDS if n_fields < self.n_columns else FINE

    cdef inline Fault pglbox_line(self, const uint8_t *text, Py_ssize_t at, Py_ssize_t end,
                                  Field *culprit) noexcept nogil:
        cdef uint8_t between = c"\t" if memchr(text + at, c"\t", end - at) != NULL else c" "
        cdef Py_ssize_t column
        cdef Field field
        cdef Fault fault
        at = next_field(text, skip_blanks(text, at, end, c" "), end, between, &self.found[0])
        if at < 0:
            return BAD_QUOTE
        cdef bint after_gap = at < end and text[at] == c"\t"
        at = skip_blanks(text, at, end, c" ")
        if at >= end:
            return NO_NODE_ID
        if text[at] == c'"' or between == c" ":
            at = next_field(text, at, end, c" ", &self.found[1])
        else:
            at = spaced_id(text, at, end, &self.found[1])
        if at >= 0 and after_gap and memchr(text + self.found[1].start, c":", self.found[1].length) != NULL:
            return NO_NODE_ID  # an empty id, then a slot
        for column in range(2, self.n_columns):
            self.found[column] = Field(0, 0, False)
        while 0 <= at < end:
            at = next_field(text, at, end, c" ", &field)
            if at >= 0 and field.length:
                fault = self.slot(text, field)
                if fault != FINE:
                    culprit[0] = field
                    return fault
        return BAD_QUOTE if at < 0 else FINE

    cdef inline Fault slot(self, const uint8_t *text, Field field) noexcept nogil:
        cdef const uint8_t *colon = <const uint8_t *>memchr(text + field.start, c":", field.length)
        if colon == NULL or not 0 < colon - text - field.start <= MAX_ID_BYTES:
            return BAD_SLOT
        cdef Field name = Field(field.start, colon - text - field.start, field.escaped)
        cdef Py_ssize_t at = colon - text + 1, end = field.start + field.length, start, feature
        for feature in range(self.features.n):
            start = self.features.offsets[feature]
            if (
                self.features.offsets[feature + 1] - start == name.length
                and memcmp(&self.features.text[start], text + name.start, name.length) == 0
            ):
                if self.found[2 + feature].length:
                    return REPEATED_FEATURE
                self.found[2 + feature] = Field(at, end - at, False)
                return FINE
        cdef Py_ssize_t first = self.offset_view[self.slot_names.n], n_values = 0
        while at < end + (n_values > 0):
            start = at
            while at < end and text[at] != c",":
                at += 1
            if not read_integer(text + start, at - start, &self.value_view[first + n_values]):
                return BAD_SLOT_VALUE
            n_values += 1
            at += 1
        if n_values > MAX_SLOT_VALUES:
            return TOO_MANY_VALUES
        self.row_view[self.slot_names.n] = self.n_rows
        self.slot_names.append(text, name)
        self.offset_view[self.slot_names.n] = first + n_values
        return FINE


cdef Py_ssize_t spaced_id(const uint8_t *text, Py_ssize_t at, Py_ssize_t end, Field *field) noexcept nogil:
    """An id may hold spaces. It ends at a tab, or before a later word with a colon, which is a slot."""
    cdef Py_ssize_t word_end = at, last_end = -1
    field[0] = Field(at, 0, False)
    while at < end and text[at] != c"\t":
        if text[at] == c" ":
            last_end = word_end
        elif text[at] == c":" and last_end >= 0:
            word_end = last_end
            break
        else:
            word_end = at + 1
        at += 1
    field.length = word_end - field.start
    return word_end
