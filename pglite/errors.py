"""The exceptions pglite raises, and the quoting that keeps users' text harmless inside their messages."""


class PgliteError(Exception):
    """Base of the errors that pglite reports to its user. On its own: a run that failed."""


class ConfigError(PgliteError, ValueError):
    """A wrong option or call."""


class DataError(PgliteError, ValueError):
    """An input file, or a stored model or table, that cannot be used."""


def printable(text: object) -> str:
    """`text` with control codes and other invisible characters spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def quoted(text: str | bytes, limit: int = 60) -> str:
    """A short, inert excerpt of a user's text."""
    start = text[: 4 * limit + 1]
    if not isinstance(start, str):
        start = start.decode(errors="replace")
    return repr(start[:limit]) + ("..." if len(start) > limit else "")
