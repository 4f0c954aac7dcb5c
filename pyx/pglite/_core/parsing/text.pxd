from libc.stdint cimport int32_t, uint8_t, uint64_t


cpdef enum Limit:
    MAX_LINE_BYTES = 4194304
    MAX_ID_BYTES = 4096
    MAX_SLOT_VALUES = 100000


cdef enum:
    DOUBLE_COLON = 0xFF  # As a delimiter, this byte stands for "::". UTF-8 text never holds it.


cpdef enum Fault:
    FINE = 0
    LINE_TOO_LONG
    BAD_QUOTE
    TOO_FEW_FIELDS
    TOO_MANY_FIELDS
    EMPTY_ID
    ID_TOO_LONG
    NUL_IN_ID
    NOT_AN_INTEGER
    BAD_WEIGHT
    NO_NODE_ID
    BAD_SLOT
    BAD_SLOT_VALUE
    TOO_MANY_VALUES
    REPEATED_FEATURE


cdef struct Field:
    int32_t start
    int32_t length
    bint escaped  # holds doubled quotes


cdef class Chunk:
    cdef readonly object text, lines, faults, row_lines
    cdef readonly Py_ssize_t n_lines, n_blank, n_comments, n_continued, n_row_like_comments, first_row_like_comment
    cdef int32_t[::1] line_view
    cdef int32_t[:, ::1] fault_view
    cdef Py_ssize_t n_rows, n_faults

    cdef Py_ssize_t begin(self, text, uint8_t delimiter) except -1
    cdef int end(self) except -1
    cdef void add_fault(self, Fault fault, Field culprit) noexcept nogil
    cdef void add_comment(self, bint like_a_row) noexcept nogil


cdef Py_ssize_t count_bytes(const uint8_t *text, Py_ssize_t size, uint8_t one, uint8_t other) noexcept nogil
cdef Py_ssize_t line_end(const uint8_t *text, Py_ssize_t at, Py_ssize_t size, uint8_t delimiter) noexcept nogil
cdef Py_ssize_t next_field(const uint8_t *text, Py_ssize_t at, Py_ssize_t end, uint8_t delimiter,
                           Field *field) noexcept nogil
cdef void unescape(uint8_t *text, Field *field) noexcept nogil
cdef bint read_integer(const uint8_t *text, Py_ssize_t length, uint64_t *result) noexcept nogil
cdef bint read_real(const uint8_t *text, Py_ssize_t length, double *result) noexcept nogil
cdef bint read_weight(const uint8_t *text, Py_ssize_t length, uint8_t delimiter, double *result) noexcept nogil
cdef Fault check_id(const uint8_t *text, Field field, bint as_string, uint64_t *result) noexcept nogil


cdef inline Py_ssize_t next_line(const uint8_t *text, Py_ssize_t end, Py_ssize_t size) noexcept nogil:
    return end + 1 + (end + 1 < size and text[end] == c"\r" and text[end + 1] == c"\n")


cdef inline bint is_digit(uint8_t byte) noexcept nogil:
    return c"0" <= byte <= c"9"


cdef inline Py_ssize_t skip_blanks(const uint8_t *text, Py_ssize_t at, Py_ssize_t end,
                                   uint8_t delimiter) noexcept nogil:
    while at < end and (text[at] == c" " or (text[at] == c"\t" and delimiter != c"\t")):
        at += 1
    return at


cdef inline Py_ssize_t skip_bom(const uint8_t *text, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    # At the start of any line, since files get concatenated.
    return at + 3 * (end - at >= 3 and text[at] == 0xEF and text[at + 1] == 0xBB and text[at + 2] == 0xBF)


cdef inline bint is_comment(const uint8_t *text, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    at = skip_blanks(text, at, end, c"\t")
    return at < end and (text[at] == c"%" or (text[at] == c"#" and not is_error_cell(text, at + 1, end)))


cdef inline bint is_remark(const uint8_t *text, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    # Whether a comment's mark is followed by a blank or another mark, as no id's is.
    return text[at] == c" " or at + 1 == end or text[at + 1] <= c" " or text[at + 1] == text[at]


cdef inline bint is_error_cell(const uint8_t *text, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    # After the # of a spreadsheet's #N/A, #REF!, #DIV/0! or #NAME?, which stand where an id should be.
    cdef Py_ssize_t start = at
    while at < end and (c"A" <= text[at] <= c"Z" or text[at] == c"/" or text[at] == c"0"):
        at += 1
    if at - start == 3 and text[start] == c"N" and text[start + 1] == c"/" and text[start + 2] == c"A":
        return True
    return at - start >= 3 and at < end and (text[at] == c"!" or text[at] == c"?")
