"""Lines, fields and numbers: the grammar that the parsers and the layout guesser share."""

from libc.float cimport FLT_MAX
from libc.math cimport NAN, pow
from libc.stdint cimport UINT64_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr

from pglite._core.index cimport hash_bytes

import numpy as np

cdef double[23] POWERS_OF_TEN = [10.0 ** exponent for exponent in range(23)]  # those a double holds exactly


cdef class Chunk:
    """A parser's account of `text`, which holds whole lines. Each is a row, a fault, blank or a comment.

    `lines` has each row's line, from 0. `faults` has each bad line, its Fault, and the start and length of the cause.
    A quoted field can continue a row over several lines. A parser counts such a row as one line, and `end` corrects
    that from `row_lines`, which then holds the true line of each counted one.
    """

    cdef Py_ssize_t begin(self, text, uint8_t delimiter) except -1:
        """Make room for as many rows as there can be, and return that number."""
        cdef const uint8_t[::1] view = text
        cdef Py_ssize_t room
        with nogil:
            room = count_bytes(&view[0], view.shape[0], c"\n", c"\r") + 1
        self.text = text
        if memchr(&view[0], c'"', view.shape[0]) != NULL:
            self.row_lines = true_lines(view, room, delimiter)
        self.line_view = self.lines = np.empty(room, np.int32)
        self.fault_view = self.faults = np.empty((room, 4), np.int32)
        return room

    cdef int end(self) except -1:
        self.lines = self.lines[:self.n_rows]
        self.faults = self.faults[:self.n_faults]
        if self.row_lines is not None:
            self.lines = self.row_lines.take(self.lines)
            self.faults[:, 0] = self.row_lines.take(self.faults[:, 0])
            self.first_row_like_comment = self.row_lines[self.first_row_like_comment]
            self.n_continued = self.row_lines[len(self.row_lines) - 1] - self.n_lines
            self.n_lines += self.n_continued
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


cdef inline bint is_break(uint8_t byte) noexcept nogil:
    return byte == c"\n" or byte == c"\r"


cdef inline bint separates(uint8_t byte, uint8_t delimiter) noexcept nogil:
    """Whether a field of several lines may stand beside `byte`. Only files with the usual delimiters have such."""
    if delimiter and byte != (c"\t" if delimiter == c" " else delimiter):
        return False
    return byte == c"," or byte == c";" or byte == c"\t" or byte == c"|"


cdef Py_ssize_t closing_quote(const uint8_t *text, Py_ssize_t at, Py_ssize_t stop) noexcept nogil:
    """The quote that ends the field whose content starts at `at`, or `stop` if there is none before it."""
    while at < stop:
        if text[at] == c'"':
            if at + 1 == stop or text[at + 1] != c'"':
                return at
            at += 1
        at += 1
    return stop


cdef Py_ssize_t row_end(const uint8_t *text, Py_ssize_t start, Py_ssize_t size, uint8_t delimiter,
                        bint *is_open) noexcept nogil:
    """The line break that ends the row at `start`. `is_open` is set if more text could continue a quoted field of it.

    A `delimiter` of 0 is one that is not known yet, so a quote opens a field after any of the usual ones.
    """
    cdef Py_ssize_t first = skip_bom(text, start, size), at = first, stop = min(size, start + MAX_LINE_BYTES)
    cdef Py_ssize_t closing, after, inner
    cdef Py_ssize_t first_break = 0
    cdef uint8_t beside_quote = c","
    cdef bint may_continue = not is_comment(text, first, size)
    while True:
        while at < size and (text[at] > c'"' or not (is_break(text[at]) or text[at] == c'"')):
            at += 1
        if at == size or text[at] != c'"':
            if first_break and (text[first] == c'"' or has_tight_delimiter(text, first_break, at, beside_quote)):
                return first_break if swallows_rows(text, first, at, beside_quote) else at
            return at
        at += 1
        if not may_continue or (at - 1 > first and not separates(text[at - 2], delimiter)):
            continue
        closing = closing_quote(text, at, stop)
        after = skip_blanks(text, closing + 1, size, c"\t")
        inner = at
        while inner < closing and not is_break(text[inner]):
            inner += 1
        if closing >= stop:
            is_open[0] = stop == size
            may_continue = False
        elif inner == closing:
            at = closing + 1
        elif after < size and not separates(text[after], delimiter) and not is_break(text[after]):
            may_continue = False
        elif (
            separates(c"\t", delimiter)
            and memchr(text + inner, c"\t", closing - inner)
            and memchr(text + first, c"\t", inner - first)
        ):
            # Programs write tab-separated text without quoting it, so two stray quotes would swallow the rows between.
            may_continue = False
        else:
            first_break = first_break or inner
            if at - 1 > first:
                beside_quote = text[at - 2]
            elif after < size and separates(text[after], delimiter):
                beside_quote = text[after]
            at = closing + 1


cdef inline bint has_tight_delimiter(const uint8_t *text, Py_ssize_t at, Py_ssize_t end,
                                     uint8_t delimiter) noexcept nogil:
    """Whether some delimiter has no blank after it. Most prose has none such, which spares it a closer look."""
    cdef Py_ssize_t i
    cdef uint8_t found = text[end - 1] == delimiter
    for i in range(at, end - 1):
        found |= (text[i] == delimiter) & (text[i + 1] != c" ")
    return found


cdef struct Shape:
    Py_ssize_t n_fields
    int integers  # It has a bit for each of the first two fields that is an integer.
    int words  # It has a bit for each of the first two fields that has a blank or no digit.
    bint is_spaced  # A blank follows some delimiter, as it does in prose.


cdef bint swallows_rows(const uint8_t *text, Py_ssize_t at, Py_ssize_t end, uint8_t delimiter) noexcept nogil:
    """Whether over two thirds of the lines that one row spans have that row's shape, as between two stray quotes."""
    cdef Shape row = shape_of(text, at, end, delimiter), line
    cdef Py_ssize_t stop, n_lines = 0, n_alike = 0
    while at < end:
        stop = at
        while stop < end and not is_break(text[stop]):
            stop += 1
        if stop > at:
            line = shape_of(text, at, stop, delimiter)
            n_lines += 1
            if line.n_fields == row.n_fields and not (line.words & row.integers or is_comment(text, at, stop)):
                n_alike += row.is_spaced or not line.is_spaced
        at = stop + 1
    return 3 * n_alike > 2 * n_lines


cdef Shape shape_of(const uint8_t *text, Py_ssize_t at, Py_ssize_t end, uint8_t delimiter) noexcept nogil:
    """A quote that does not close properly before `end` is taken as ordinary text."""
    cdef Shape shape = Shape(0, 0, 0, False)
    cdef Field field
    cdef Py_ssize_t start
    cdef uint64_t value
    while at <= end:
        start = at
        at = next_field(text, start, end, delimiter, &field)
        if at < 0:
            field = Field(start, 0, False)
            while start + field.length < end and text[start + field.length] != delimiter:
                field.length += 1
            at = start + field.length + 1
        if shape.n_fields < 2:
            shape.integers |= read_integer(text + field.start, field.length, &value) << shape.n_fields
            shape.words |= is_words(text + field.start, field.length) << shape.n_fields
        if shape.n_fields and start < end and text[start] == c" ":
            shape.is_spaced = True
        shape.n_fields += 1
    return shape


cdef inline bint is_words(const uint8_t *text, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        if is_digit(text[i]):
            return memchr(text, c" ", length) != NULL
    return True


cdef Py_ssize_t line_end(const uint8_t *text, Py_ssize_t at, Py_ssize_t size, uint8_t delimiter) noexcept nogil:
    cdef bint is_open
    return row_end(text, at, size, delimiter, &is_open)


cdef Py_ssize_t count_lines(const uint8_t *text, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    """The number of lines that the row from `at` to `end` takes."""
    cdef Py_ssize_t i, n_lines = 1
    for i in range(at, end):
        n_lines += (text[i] == c"\r") | ((text[i] == c"\n") & (text[i - (i > at)] != c"\r"))
    return n_lines


cdef object true_lines(const uint8_t[::1] text, Py_ssize_t room, uint8_t delimiter):
    """The line on which each row starts, and then the number of lines. None if each row takes one line."""
    result = np.zeros(room + 1, np.int32)
    cdef int32_t[::1] lines = result
    cdef Py_ssize_t at = 0, end, n_rows = 0
    with nogil:
        while at < text.shape[0]:
            end = line_end(&text[0], at, text.shape[0], delimiter)
            lines[n_rows + 1] = lines[n_rows] + count_lines(&text[0], at, end)
            n_rows += 1
            at = next_line(&text[0], end, text.shape[0])
    return None if lines[n_rows] == n_rows else result[:n_rows + 1]


def whole_rows(const uint8_t[::1] text, uint8_t delimiter):
    """How many bytes of some whole lines are whole rows. The rest may be continued by the text that follows."""
    cdef Py_ssize_t at = 0, end
    cdef bint is_open = False
    with nogil:
        while at < text.shape[0]:
            end = row_end(&text[0], at, text.shape[0], delimiter, &is_open)
            if is_open:
                break
            at = next_line(&text[0], end, text.shape[0])
    return at


def row_at(const uint8_t[::1] text, Py_ssize_t at, uint8_t delimiter):
    """For the row that starts at `at`: where it ends, where the next one starts, and how many lines it takes."""
    cdef Py_ssize_t end = line_end(&text[0], at, text.shape[0], delimiter)
    return end, min(next_line(&text[0], end, text.shape[0]), text.shape[0]), count_lines(&text[0], at, end)


cdef inline bint is_delimiter(const uint8_t *text, Py_ssize_t at, Py_ssize_t end, uint8_t delimiter) noexcept nogil:
    if delimiter == DOUBLE_COLON:
        return text[at] == c":" and at + 1 < end and text[at + 1] == c":"
    return text[at] == delimiter or (delimiter == c" " and text[at] == c"\t")


cdef Py_ssize_t next_field(const uint8_t *text, Py_ssize_t at, Py_ssize_t end, uint8_t delimiter,
                           Field *field) noexcept nogil:
    """Read the field at `at`, less its quotes and the blanks around it. A space as delimiter means any run of blanks.

    Returns where the next field starts, which is past `end` after the last, or -1 for a bad quote.
    """
    cdef Py_ssize_t stop
    at = skip_blanks(text, at, end, delimiter)
    field.escaped = False
    if at < end and text[at] == c'"':
        at += 1
        field.start = at
        at = closing_quote(text, at, end)
        if at == end:
            return -1
        field.escaped = memchr(text + field.start, c'"', at - field.start) != NULL
        field.length = at - field.start
        at += 1
        if delimiter != c" ":
            at = skip_blanks(text, at, end, delimiter)
        if at < end and not is_delimiter(text, at, end, delimiter):
            return -1
    else:
        field.start = at
        while at < end and not is_delimiter(text, at, end, delimiter):
            if is_break(text[at]):
                return -1  # The row was found before the delimiter was known, and goes on in another's quotes.
            at += 1
        stop = at
        while stop > field.start and (text[stop - 1] == c" " or text[stop - 1] == c"\t"):
            stop -= 1
        field.length = stop - field.start
    if delimiter == c" " and skip_blanks(text, at, end, delimiter) == end:
        return end + 1
    return at + 1 + (delimiter == DOUBLE_COLON and at < end)


cdef void unescape(uint8_t *text, Field *field) noexcept nogil:
    cdef Py_ssize_t read = field.start, write = field.start
    while read < field.start + field.length:
        text[write] = text[read]
        read += 1 + (text[read] == c'"')
        write += 1
    field.length = write - field.start


cdef bint read_scientific(const uint8_t *text, Py_ssize_t length, uint64_t *result) noexcept nogil:
    """A whole number such as 1.20e+02, in a form that shows that no digit was rounded away.

    NumPy writes every digit. Java writes 1.2E7, without a sign, and R writes 1e+05, both only if that is exact.
    A spreadsheet's 1.2E+11 and C's 1.23457e+06 are rounded, and 1e5 may be a hash.
    """
    cdef bint has_point = text[1] == c".", has_sign
    cdef Py_ssize_t first = 1 + has_point, mark = first, n_decimals, i, exponent = 0
    cdef uint64_t value = text[0] - c"0"
    while mark < length and is_digit(text[mark]):
        mark += 1
    n_decimals = mark - first
    if mark + 1 >= length or (text[mark] != c"e" and text[mark] != c"E"):
        return False
    has_sign = text[mark + 1] == c"+"
    if has_sign and length - mark != 4:
        return False
    if not has_sign and (text[mark] == c"e" or not n_decimals or length - mark > 3):
        return False
    for i in range(mark + 1 + has_sign, length):
        if not is_digit(text[i]):
            return False
        exponent = exponent * 10 + (text[i] - c"0")
    if exponent > 15 or (has_sign and n_decimals < exponent and (n_decimals > 2 or exponent > 10)):
        return False
    for i in range(exponent):
        value = value * 10 + (text[first + i] - c"0" if i < n_decimals else 0)
    for i in range(exponent, n_decimals):
        if text[first + i] != c"0":
            return False
    result[0] = value
    return value < 1ULL << 53


cdef bint read_integer(const uint8_t *text, Py_ssize_t length, uint64_t *result) noexcept nogil:
    """Plain decimal. Below 2^53, where a float holds every digit, it may end in .0 or have an exponent."""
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
    if i == 1 and read_scientific(text, length, result):
        return True
    if text[i] != c"." or i + 1 == length or value >= 1ULL << 53:
        return False
    for i in range(i + 1, length):
        if text[i] != c"0":
            return False
    return True


cdef bint read_real(const uint8_t *text, Py_ssize_t length, double *result) noexcept nogil:
    return read_decimal(text, length, c".", result)


cdef bint read_weight(const uint8_t *text, Py_ssize_t length, uint8_t delimiter, double *result) noexcept nogil:
    """0 or a positive float32. Between semicolons, a comma is a decimal mark."""
    if not read_decimal(text, length, c"," if delimiter == c";" else c".", result):
        return False
    return result[0] == 0 or 0 < <float>result[0] <= FLT_MAX


cdef inline bint read_decimal(const uint8_t *text, Py_ssize_t length, uint8_t mark, double *result) noexcept nogil:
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
        elif (text[i] == c"." or text[i] == mark) and not after_point:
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
