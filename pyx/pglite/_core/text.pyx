"""Lines, fields and numbers: the grammar that the parsers and the layout guesser share."""

from libc.math cimport NAN, pow
from libc.stdint cimport UINT64_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr

from pglite._core.index cimport hash_bytes

import numpy as np

cdef double[23] POWERS_OF_TEN = [10.0 ** exponent for exponent in range(23)]  # those a double holds exactly


cdef class Chunk:
    """A parser's account of `text`, which holds whole lines. Each is a row, a fault, blank or a comment.

    `lines` has each row's line, from 0. `faults` has each bad line, its Fault, and the start and length of the cause.
    """

    cdef Py_ssize_t begin(self, text) except -1:
        """Make room for as many rows as there can be, and return that number."""
        cdef const uint8_t[::1] view = text
        cdef Py_ssize_t room
        with nogil:
            room = count_bytes(&view[0], view.shape[0], c"\n", c"\r") + 1
        self.text = text
        self.line_view = self.lines = np.empty(room, np.int32)
        self.fault_view = self.faults = np.empty((room, 4), np.int32)
        return room

    cdef int end(self) except -1:
        self.lines = self.lines[:self.n_rows]
        self.faults = self.faults[:self.n_faults]
        return 0

    cdef void add_fault(self, Fault fault, Field culprit) noexcept nogil:
        self.fault_view[self.n_faults, 0] = self.n_lines
        self.fault_view[self.n_faults, 1] = fault
        self.fault_view[self.n_faults, 2] = culprit.start
        self.fault_view[self.n_faults, 3] = culprit.length
        self.n_faults += 1

    cdef void add_comment(self, bint like_a_row) noexcept nogil:
        self.n_comments += 1
        if like_a_row and not self.n_row_like_comments:
            self.first_row_like_comment = self.n_lines
        self.n_row_like_comments += like_a_row


cdef Py_ssize_t count_bytes(const uint8_t *text, Py_ssize_t size, uint8_t one, uint8_t other) noexcept nogil:
    # In blocks whose count fits a byte, so that the compiler can use whole vectors.
    cdef Py_ssize_t start, i, total = 0
    cdef uint8_t count
    for start in range(0, size, 240):
        count = 0
        for i in range(start, min(start + 240, size)):
            count += (text[i] == one) | (text[i] == other)
        total += count
    return total


cdef Py_ssize_t line_end(const uint8_t *text, Py_ssize_t at, Py_ssize_t size) noexcept nogil:
    while at < size and (text[at] > c"\r" or (text[at] != c"\n" and text[at] != c"\r")):
        at += 1
    return at


cdef Py_ssize_t next_field(const uint8_t *text, Py_ssize_t at, Py_ssize_t end, uint8_t delimiter,
                           Field *field) noexcept nogil:
    """Read the field at `at`, less its quotes and the blanks around it. A space as delimiter means any run of blanks.

    Returns where the next field starts, which is past `end` after the last, or -1 for a bad quote.
    """
    cdef uint8_t also = c"\t" if delimiter == c" " else delimiter
    cdef Py_ssize_t stop
    at = skip_blanks(text, at, end, delimiter)
    field.escaped = False
    if at < end and text[at] == c'"':
        at += 1
        field.start = at
        while True:
            if at >= end:
                return -1
            if text[at] == c'"':
                if at + 1 == end or text[at + 1] != c'"':
                    break
                field.escaped = True
                at += 1
            at += 1
        field.length = at - field.start
        at += 1
        if delimiter != c" ":
            at = skip_blanks(text, at, end, delimiter)
        if at < end and text[at] != delimiter and text[at] != also:
            return -1
    else:
        field.start = at
        while at < end and text[at] != delimiter and text[at] != also:
            at += 1
        stop = at
        while stop > field.start and (text[stop - 1] == c" " or text[stop - 1] == c"\t"):
            stop -= 1
        field.length = stop - field.start
    if delimiter == c" " and skip_blanks(text, at, end, delimiter) == end:
        return end + 1
    return at + 1


cdef void unescape(uint8_t *text, Field *field) noexcept nogil:
    cdef Py_ssize_t read = field.start, write = field.start
    while read < field.start + field.length:
        text[write] = text[read]
        read += 1 + (text[read] == c'"')
        write += 1
    field.length = write - field.start


cdef bint read_integer(const uint8_t *text, Py_ssize_t length, uint64_t *result) noexcept nogil:
    """Plain decimal. It may end in .0 below 2^53, where the float that was printed still held every digit."""
    cdef Py_ssize_t i = 0
    cdef uint64_t value = 0, digit
    while i < length and is_digit(text[i]):
        digit = text[i] - c"0"
        if i >= 19 and value > (UINT64_MAX - digit) // 10:
            return False
        value = value * 10 + digit
        i += 1
    result[0] = value
    if i == 0 or (i > 1 and text[0] == c"0"):
        return False
    if i == length:
        return True
    if text[i] != c"." or i + 1 == length or value >= 1ULL << 53:
        return False
    for i in range(i + 1, length):
        if text[i] != c"0":
            return False
    return True


cdef bint read_real(const uint8_t *text, Py_ssize_t length, double *result) noexcept nogil:
    """A decimal number, good to float32's precision. Unlike strtod it ignores the locale and takes no nan or hex.

    Magnitudes are held within 1e+-250 or so: far outside float32, but a number that is not zero never becomes zero.
    """
    cdef Py_ssize_t i = length > 0 and (text[0] == c"-" or text[0] == c"+"), n_digits = 0, exponent = 0, written = 0
    cdef uint64_t mantissa = 0
    cdef bint after_point = False, downward
    while i < length:
        if is_digit(text[i]):
            n_digits += 1
            if mantissa < 1000000000000000000ULL:
                mantissa = mantissa * 10 + (text[i] - c"0")
                exponent -= after_point
            else:
                exponent += not after_point
        elif text[i] == c"." and not after_point:
            after_point = True
        else:
            break
        i += 1
    if n_digits == 0:
        return False
    if i + 1 < length and (text[i] == c"e" or text[i] == c"E"):
        downward = text[i + 1] == c"-"
        i += 1 + (downward or text[i + 1] == c"+")
        if i == length:
            return False
        while i < length and is_digit(text[i]):
            written = min(written * 10 + (text[i] - c"0"), 100000000)
            i += 1
        exponent += -written if downward else written
    if -23 < exponent <= 0:
        result[0] = mantissa / POWERS_OF_TEN[-exponent]
    else:
        result[0] = mantissa * pow(10, max(-250, min(exponent, 250)))
    if text[0] == c"-":
        result[0] = -result[0]
    return i == length


cdef Fault check_id(const uint8_t *text, Field field, bint as_string, uint64_t *result) noexcept nogil:
    if field.length == 0:
        return EMPTY_ID
    if field.length > MAX_ID_BYTES:
        return ID_TOO_LONG
    if not as_string and read_integer(text + field.start, field.length, result):
        return FINE
    if memchr(text + field.start, 0, field.length) != NULL:
        return NUL_IN_ID
    return FINE if as_string else NOT_AN_INTEGER


def read_ids(const int64_t[::1] offsets, const uint8_t[::1] text, bint as_string):
    """For each string of an Arrow array: (its integer value or else its hash, its Fault)."""
    value_array, fault_array = np.zeros(offsets.shape[0] - 1, np.uint64), np.empty(offsets.shape[0] - 1, np.uint8)
    cdef uint64_t[::1] values = value_array
    cdef uint8_t[::1] faults = fault_array
    cdef Py_ssize_t i, length
    with nogil:
        for i in range(values.shape[0]):
            length = min(offsets[i + 1] - offsets[i], MAX_ID_BYTES + 1)
            faults[i] = check_id(&text[offsets[i]] if length else NULL, Field(0, length, False), as_string, &values[i])
            if as_string and length:
                values[i] = hash_bytes(&text[offsets[i]], length)
    return value_array, fault_array


def read_integer_spans(const uint8_t[::1] text, const int32_t[:, ::1] spans):
    """The integers at `spans` (start, length), or None unless all are integers."""
    result = np.empty(spans.shape[0], np.uint64)
    cdef uint64_t[::1] values = result
    cdef Py_ssize_t i
    for i in range(spans.shape[0]):
        if not read_integer(&text[spans[i, 0]], spans[i, 1], &values[i]):
            return None
    return result


def read_reals(const int64_t[::1] offsets, const uint8_t[::1] text):
    """Each string of an Arrow array as a double, or NaN if it is no number."""
    result = np.empty(offsets.shape[0] - 1)
    cdef double[::1] values = result
    cdef Py_ssize_t i, length
    with nogil:
        for i in range(values.shape[0]):
            length = offsets[i + 1] - offsets[i]
            if not length or not read_real(&text[offsets[i]], length, &values[i]):
                values[i] = NAN
    return result


def split_line(bytes line, uint8_t delimiter):
    """The fields of one line, or None if a quote is bad."""
    cdef Field field
    cdef Py_ssize_t at = skip_bom(line, 0, len(line))
    fields = []
    while at <= len(line):
        at = next_field(line, at, len(line), delimiter, &field)
        if at < 0:
            return None
        found = line[field.start:field.start + field.length]
        fields.append(found.replace(b'""', b'"') if field.escaped else found)
    return fields


def starts_comment(bytes line):
    return is_comment(line, skip_bom(line, 0, len(line)), len(line))


def as_integer(bytes field):
    """The integer id that `field` spells, or None."""
    cdef uint64_t value
    return value if read_integer(field, len(field), &value) else None


def is_number(bytes field):
    cdef double value
    return read_real(field, len(field), &value)
