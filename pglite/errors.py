"""The exceptions pglite raises, and the quoting that keeps users' text harmless inside their messages."""

from collections.abc import Collection


class PgliteError(Exception):
    """The base of the errors that pglite reports to its user. A run that fails raises this class itself."""


class ConfigError(PgliteError, ValueError):
    """A wrong option or call."""


class DataError(PgliteError, ValueError):
    """An input file, or a stored model or table, that cannot be used."""


class GateError(PgliteError):
    """A run whose result failed the gate, and was not published."""


def printable(text: object) -> str:
    """`text` with control codes and other invisible characters spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def quoted(text: str | bytes, limit: int = 60) -> str:
    """A short, inert excerpt of a user's text."""
    start = text[: 4 * limit + 1]  # A character takes up to four bytes, and one more shows that the text goes on.
    if not isinstance(start, str):
        start = start.decode(errors="replace")
    ellipsis = "..." if len(start) > limit else ""
    return repr(start[:limit]) + ellipsis


def require_among(what: str, name: object, names: Collection[str], prefix: str = "") -> str:
    """Return `name` if it is one of `names`. `what` is the plural by which the error calls them."""
    if not isinstance(name, str) or name not in names:
        listed = ", ".join(map(quoted, list(names)[:20])) or "there are none"
        shown = quoted(name) if isinstance(name, str) else printable(f"{name!r:.60}")
        raise ConfigError(f"{prefix}expected one of the {what} ({listed}), found {shown}")
    return name
