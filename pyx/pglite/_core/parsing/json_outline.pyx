"""Looks through JSON text for what Arrow's parser cannot take: deep nesting, endless keys and integers past int64."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t

from pglite._core.index cimport hash_bytes
from pglite._core.parsing.text cimport is_digit, read_integer

import numpy as np


cpdef enum JsonLimit:
    MAX_DEPTH = 100
    MAX_KEYS = 10000


cdef enum:
    N_PLACES = 1 << 15  # The table of keys has this many places, so it is never a third full.
    INT64_DIGITS = 19


@cython.final
cdef class Outline:
    """The measures of a text up to the offset `end`, which is short of its length if a JsonLimit is passed there.

    Each distinct path of keys becomes a column in Arrow, and each record a row. A record is an object that is not the
    value of a key. A path is wide if one of its numbers is an integer past int64.
    """

    cdef readonly Py_ssize_t end, depth, n_keys, n_records
    cdef readonly bint has_wide_path
    cdef const uint8_t[::1] text
    cdef uint64_t[N_PLACES] paths
    cdef uint8_t[N_PLACES] is_wide

    def __init__(self, const uint8_t[::1] text):
        self.text = text
        with nogil:
            self.scan(NULL)

    def wide_numbers(self):
        """The offsets at which each number of a wide path starts and ends, in order."""
        result = np.empty(self.scan(NULL) + 1, np.int64)
        cdef int64_t[::1] offsets = result
        return result[:self.scan(&offsets[0])]

    cdef Py_ssize_t scan(self, int64_t *offsets) noexcept nogil:
        """Count the offsets of `wide_numbers` as far as paths are known to be wide, and write them unless NULL."""
        cdef const uint8_t *text = &self.text[0]
        cdef Py_ssize_t size = self.text.shape[0], at = 0, start = 0, end = 0, depth = 0, place = 0, n_offsets = 0
        cdef Py_ssize_t[MAX_DEPTH + 2] outer_places
        cdef uint8_t byte, previous = 0
        outer_places[0] = 0
        self.n_records = 0
        while at < size and depth <= MAX_DEPTH and self.n_keys <= MAX_KEYS:
            byte = text[at]
            at += 1
            if byte <= c" ":
                continue
            if byte == c'"':
                start = at
                end = string_end(text, start, size)
                at = end + 1
            elif byte == c":":
                place = self.place_of(hash_bytes(text + start, end - start) + outer_places[depth])
            elif is_digit(byte) or byte == c"-":
                start = at - 1
                at = end = number_end(text, at, size)
                if is_past_int64(text, start, end):
                    self.is_wide[place] = self.has_wide_path = True
                if self.is_wide[place]:
                    if offsets != NULL:
                        offsets[n_offsets] = start
                        offsets[n_offsets + 1] = end
                    n_offsets += 2
            elif byte == c"{" or byte == c"[":
                self.n_records += byte == c"{" and previous != c":"
                depth += 1
                outer_places[depth] = place
            elif (byte == c"}" or byte == c"]") and depth:
                place = outer_places[depth]
                depth -= 1
            previous = byte
        self.end = at
        self.depth = depth
        return n_offsets

    cdef inline Py_ssize_t place_of(self, uint64_t path) noexcept nogil:
        """Where the table has a path's hash. It is added if it is new. Place 0 stands for the top of a line."""
        cdef Py_ssize_t place = path % N_PLACES
        path |= 1  # An empty place holds 0.
        while place == 0 or (self.paths[place] and self.paths[place] != path):
            place = (place + 1) % N_PLACES
        self.n_keys += not self.paths[place]
        self.paths[place] = path
        return place


cdef inline Py_ssize_t string_end(const uint8_t *text, Py_ssize_t at, Py_ssize_t size) noexcept nogil:
    # A string never spans lines, so a line that lacks a quote cannot hide the brackets of the next ones.
    while at < size and text[at] != c'"' and text[at] != c"\n" and text[at] != c"\r":
        at += 1 + (text[at] == c"\\" and at + 1 < size and text[at + 1] > c" ")
    return at


cdef inline Py_ssize_t number_end(const uint8_t *text, Py_ssize_t at, Py_ssize_t size) noexcept nogil:
    while at < size and (is_digit(text[at]) or text[at] in b".eE+-"):
        at += 1
    return at


cdef inline bint is_past_int64(const uint8_t *text, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef uint64_t value
    cdef Py_ssize_t at
    start += text[start] == c"-"
    if end - start < INT64_DIGITS:
        return False
    for at in range(start, end):
        if not is_digit(text[at]):
            return False
    return not read_integer(text + start, end - start, &value) or value > <uint64_t>INT64_MAX
