"""Inputs of the kinds that scripts/fuzz_parsers.py has found."""

import pytest

import pglite


def test_a_fault_after_a_quote_that_continues_no_row_is_on_a_line_of_the_file(write):
    text = "a b 1\nb c 2\n" * 4 + 'a b 0.,"\na b 1\nb c 2\na5\nb c 2\na b 0.,"'
    report = pglite.validate(write(text), max_bad_rows=99)
    lines = [problem.line for problem in report.problems if problem.line is not None]
    assert lines
    assert max(lines) <= len(text.splitlines())


@pytest.mark.parametrize("text", [";;;:", "(;,;)\n", "( , )\n"])
def test_a_file_with_nothing_but_the_marks_of_a_dialect_is_refused(write, text):
    with pytest.raises(pglite.DataError, match="only punctuation"):
        pglite.load_graph(write(text))
