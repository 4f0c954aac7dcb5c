"""Takes the time of day off the end of dates. What is left repeats, so a parser of dates has little to read."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcmp, memcpy

from pglite._core.parsing.text cimport is_digit

import numpy as np


cdef inline int two_digits(const uint8_t *text) noexcept nogil:
    return (text[0] - c"0") * 10 + (text[1] - c"0") if is_digit(text[0]) and is_digit(text[1]) else 99


cdef Py_ssize_t without_clock(const uint8_t *text, Py_ssize_t length, double *seconds) noexcept nogil:
    """The length of a date before a clock such as 9:05 or T09:05:30.25Z, or its whole length if it ends otherwise."""
    cdef Py_ssize_t end = length, start
    cdef double fraction = 0
    cdef int hour, minute, second = 0
    seconds[0] = 0
    if end > 4 and (memcmp(text + end - 4, b" UTC", 4) == 0 or memcmp(text + end - 4, b" GMT", 4) == 0):
        end -= 4
    elif end > 1 and text[end - 1] == c"Z":
        end -= 1
    start = end
    while start > 0 and is_digit(text[start - 1]):
        start -= 1
        fraction = (fraction + (text[start] - c"0")) / 10
    if 0 < start < end and (text[start - 1] == c"." or text[start - 1] == c","):
        end = start - 1
    else:
        fraction = 0
    if end >= 6 and text[end - 3] == c":" and text[end - 6] == c":":
        second = two_digits(text + end - 2)
        end -= 3
    if end < 8 or text[end - 3] != c":" or not is_digit(text[end - 4]):
        return length
    minute = two_digits(text + end - 2)
    start = end - 4 - is_digit(text[end - 5])
    hour = two_digits(text + start) if start == end - 5 else text[start] - c"0"
    if hour > 23 or minute > 59 or second > 60 or not (text[start - 1] == c" " or text[start - 1] == c"T"):
        return length
    seconds[0] = 3600 * hour + 60 * minute + second + fraction
    return start - 1 - (text[start - 2] == c",")


def split_clocks(const int64_t[::1] offsets, const uint8_t[::1] text):
    """For the strings of an Arrow array: the offsets and bytes of their days, each one's day, and its seconds in it.

    Neighbours that have the same day share one entry.
    """
    cdef Py_ssize_t n_cells = offsets.shape[0] - 1, n_days = 0, cell, length, last_length = -1
    offset_array, byte_array = np.zeros(n_cells + 1, np.int64), np.empty(offsets[n_cells] - offsets[0] + 1, np.uint8)
    day_array, second_array = np.empty(n_cells, np.int32), np.empty(n_cells)
    cdef int64_t[::1] ends = offset_array
    cdef uint8_t[::1] copy = byte_array
    cdef int32_t[::1] days = day_array
    cdef double[::1] seconds = second_array
    cdef const uint8_t *start
    with nogil:
        for cell in range(n_cells):
            length = offsets[cell + 1] - offsets[cell]
            start = &text[offsets[cell]] if length else &copy[0]
            length = without_clock(start, length, &seconds[cell])
            if length != last_length or memcmp(start, &copy[ends[n_days - 1]], length):
                if length:
                    memcpy(&copy[ends[n_days]], start, length)
                ends[n_days + 1] = ends[n_days] + length
                last_length = length
                n_days += 1
            days[cell] = n_days - 1
    return offset_array[:n_days + 1], byte_array, day_array, second_array
