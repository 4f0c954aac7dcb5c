"""Tables for the HTML page. Every cell is escaped."""

from collections.abc import Iterable, Sequence

from pglite.evaluation.charts import safe


def table(heading: Sequence[str], rows: Iterable[Sequence[object]], *, ends_in_words: bool = False) -> str:
    """With `ends_in_words`, the last column is set as text and not as figures."""
    lines = [_row("th", heading)]
    lines += [_row("td", row) for row in rows]
    return f"<table{' class=words' if ends_in_words else ''}>{''.join(lines)}</table>"


def _row(tag: str, cells: Sequence[object]) -> str:
    content = "".join(f"<{tag}>{safe(cell)}</{tag}>" for cell in cells)
    return f"<tr>{content}</tr>" if content else ""
