"""Loops over sparse rows. Row i has the nodes[offsets[i]:offsets[i + 1]], and each of those has some values."""

from libc.stdint cimport int32_t, int64_t, uint8_t

from pglite._core.bits cimport prefetch

import numpy as np


cdef int32_t[::1] no_places(const int32_t[::1] nodes):
    # It has a zero for each node. Only the pages that are written take any time.
    cdef Py_ssize_t at
    cdef int32_t last = 0
    for at in range(nodes.shape[0]):
        last = max(last, nodes[at])
    return np.zeros(last + 1, np.int32)


def add_up(const int64_t[::1] offsets, const int32_t[::1] nodes, const float[:, ::1] values):
    """Merge the entries of each row that have the same node. Returns offsets, nodes and their summed values."""
    offset_array = np.zeros(offsets.shape[0], np.int64)
    node_array = np.empty(nodes.shape[0], np.int32)
    sum_array = np.zeros((nodes.shape[0], values.shape[1]), np.float32)
    cdef int64_t[::1] new_offsets = offset_array
    cdef int32_t[::1] new_nodes = node_array
    cdef float[:, ::1] sums = sum_array
    cdef int32_t[::1] places = no_places(nodes)  # They count from 1, in the row at hand.
    cdef Py_ssize_t row, at, column, n_listed = 0
    with nogil:
        for row in range(offsets.shape[0] - 1):
            for at in range(offsets[row], offsets[row + 1]):
                if not places[nodes[at]]:
                    new_nodes[n_listed] = nodes[at]
                    n_listed += 1
                    places[nodes[at]] = n_listed - new_offsets[row]
                for column in range(values.shape[1]):
                    sums[new_offsets[row] + places[nodes[at]] - 1, column] += values[at, column]
            for at in range(new_offsets[row], n_listed):
                places[new_nodes[at]] = 0
            new_offsets[row + 1] = n_listed
    return offset_array, node_array[:n_listed], sum_array[:n_listed]


cdef inline void fetch_row(const int32_t *nodes, const float *values, Py_ssize_t n_entries) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(0, n_entries, 16):
        prefetch(nodes + at)
        prefetch(values + at)


cdef inline Py_ssize_t add_row(float *totals, uint8_t *is_listed, int32_t *listed, Py_ssize_t n_listed,
                               const int32_t *nodes, const float *values, Py_ssize_t n_entries, Py_ssize_t stride,
                               const float *factors, Py_ssize_t n_columns) noexcept nogil:
    """Add a table's row, times each of the factors, to the totals. Returns how many nodes are then listed."""
    cdef Py_ssize_t at, column
    cdef int32_t node
    for at in range(n_entries):
        # A branch here would be a coin toss, so the node is written down even if it is listed already.
        node = nodes[at]
        listed[n_listed] = node
        n_listed += 1 - is_listed[node]
        is_listed[node] = 1
        for column in range(n_columns):
            totals[node * n_columns + column] += factors[column] * values[at * stride]
    return n_listed


def multiply(const int64_t[::1] offsets, const int32_t[::1] nodes, const float[:, ::1] values,
             const int64_t[::1] table_offsets, const int32_t[::1] table_nodes, const float[:, ::1] table_values):
    """Replace each entry by the table's row for its node, with its values times each first value there. Add them up."""
    cdef Py_ssize_t row, at, column, place, n_listed = 0, n_columns = values.shape[1]
    for at in range(nodes.shape[0]):
        n_listed += table_offsets[nodes[at] + 1] - table_offsets[nodes[at]]
    offset_array = np.zeros(offsets.shape[0], np.int64)
    node_array = np.empty(n_listed + 1, np.int32)
    sum_array = np.empty((n_listed, n_columns), np.float32)
    if not n_listed:
        return offset_array, node_array[:0], sum_array
    cdef int64_t[::1] new_offsets = offset_array
    cdef int32_t[::1] new_nodes = node_array
    cdef float[:, ::1] sums = sum_array
    # The table has a row for each node, so these have a place for each. Only the pages that are written take any time.
    cdef float[:, ::1] totals = np.zeros((table_offsets.shape[0], n_columns), np.float32)
    cdef uint8_t[::1] is_listed = np.zeros(table_offsets.shape[0], np.uint8)
    cdef int32_t node
    cdef Py_ssize_t first, n_entries, stride = table_values.shape[1]
    with nogil:
        n_listed = 0
        for row in range(offsets.shape[0] - 1):
            for at in range(offsets[row], offsets[row + 1]):
                node = nodes[min(at + 1, nodes.shape[0] - 1)]
                first = table_offsets[node]
                n_entries = table_offsets[node + 1] - first
                fetch_row(&table_nodes[0] + first, &table_values[0, 0] + first * stride, n_entries)
                first = table_offsets[nodes[at]]
                n_entries = table_offsets[nodes[at] + 1] - first
                if n_entries and n_columns == 1:  # The compiler makes a far quicker loop of this call.
                    n_listed = add_row(&totals[0, 0], &is_listed[0], &new_nodes[0], n_listed, &table_nodes[first],
                                       &table_values[first, 0], n_entries, stride, &values[at, 0], 1)
                elif n_entries:
                    n_listed = add_row(&totals[0, 0], &is_listed[0], &new_nodes[0], n_listed, &table_nodes[first],
                                       &table_values[first, 0], n_entries, stride, &values[at, 0], n_columns)
            for place in range(new_offsets[row], n_listed):
                node = new_nodes[place]
                is_listed[node] = 0
                for column in range(n_columns):
                    sums[place, column] = totals[node, column]
                    totals[node, column] = 0
            new_offsets[row + 1] = n_listed
    return offset_array, node_array[:n_listed], sum_array[:n_listed]


def values_at(const int64_t[::1] offsets, const int32_t[::1] nodes, const float[:, ::1] values,
              const int64_t[::1] wanted_offsets, const int32_t[::1] wanted):
    """The values of each row's `wanted` nodes, or zeros where it lacks one. No row may hold a node twice."""
    result = np.zeros((wanted.shape[0], values.shape[1]), np.float32)
    cdef float[:, ::1] found = result
    cdef int32_t[::1] places = no_places(nodes)
    cdef Py_ssize_t row, at, column
    with nogil:
        for row in range(offsets.shape[0] - 1):
            for at in range(offsets[row], offsets[row + 1]):
                places[nodes[at]] = at - offsets[row] + 1
            for at in range(wanted_offsets[row], wanted_offsets[row + 1]):
                if 0 <= wanted[at] < places.shape[0] and places[wanted[at]]:
                    for column in range(values.shape[1]):
                        found[at, column] = values[offsets[row] + places[wanted[at]] - 1, column]
            for at in range(offsets[row], offsets[row + 1]):
                places[nodes[at]] = 0
    return result


def add_to_block(const int64_t[::1] offsets, const int32_t[::1] nodes, const float[:, ::1] values,
                 float[:, ::1] scores, int32_t first):
    """Add each entry's first value to its row of `scores`, whose columns are the nodes from `first` on."""
    cdef Py_ssize_t row, at
    with nogil:
        for row in range(offsets.shape[0] - 1):
            for at in range(offsets[row], offsets[row + 1]):
                if 0 <= nodes[at] - first < scores.shape[1]:
                    scores[row, nodes[at] - first] += values[at, 0]
