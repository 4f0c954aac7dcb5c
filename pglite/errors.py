"""The exceptions pglite raises, and the quoting that keeps users' text harmless inside their messages."""

import re
from collections.abc import Collection, Iterable

# A Path makes one slash of a URI's two.
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+://?"
# A password may hold any character by mistake, so it reaches to an @ even past a slash. Digits alone are a port.
_CREDENTIALS = r"(?:[^/?@\[]*:(?!\d+[/?])[^@]*@)?(?:[^/?]*@)?"
_URI_PARTS = re.compile(rf"{_SCHEME}(?P<credentials>{_CREDENTIALS})[^?#]*(?P<query>.*)", re.DOTALL)


class PgliteError(Exception):
    """The base of the errors that pglite reports to its user. A run that fails raises this class itself.

    It reads "origin: subject: message; advice", and has a line for each note. The `subject` is the flag of an option
    whose value is wrong. A caller that knows more, such as where an option came from, changes it or adds to `notes`.
    """

    def __init__(self, message: str = "", *, advice: str = "", subject: str = "") -> None:
        super().__init__(message)
        self.advice = advice
        self.subject = subject
        self.origin = ""  # This is the config that the error is about.
        self.notes: list[str] = []

    def __str__(self) -> str:
        message = with_advice(super().__str__(), self.advice)
        return "\n".join([": ".join(filter(None, (self.origin, self.subject, message))), *self.notes])

    def names(self, flag: str) -> bool:
        """Whether it speaks of `flag`. One in a path or in quotes is the user's own text."""
        return bool(re.search(rf"(?<![\w/'-]){re.escape(flag)}(?![\w-])", str(self)))


class ConfigError(PgliteError, ValueError):
    """A wrong option or call."""


class DataError(PgliteError, ValueError):
    """An input file, or a stored model or table, that cannot be used."""


class BadInputError(DataError):
    """The content of a graph's files is at fault, so another attempt would fail too."""


class GateError(PgliteError):
    """A run whose result failed the gate, and was not published."""


def with_advice(message: str, advice: str) -> str:
    return f"{message}; {advice}" if advice else message


def looks_like_uri(text: str) -> bool:
    """Whether `text` starts as a URI does, even after a Path was made of it."""
    return bool(re.match(_SCHEME, text))


def without_secrets(text: str, uri: str | None = None) -> str:
    """`text` without the credentials, query and fragment of `uri`, or by default of the URI that it ends with."""
    parts = _URI_PARTS.search(text if uri is None else uri)
    if parts is None:
        return text
    return text.replace(parts["query"], "").replace(parts["credentials"], "")


def printable(text: object) -> str:
    """`text` as it may be shown or stored. It is spelled out, and if it is a URI it loses its secrets."""
    words = str(text)
    is_uri = looks_like_uri(words) and " " not in words
    return spelled_out(without_secrets(words) if is_uri else words)


def spelled_out(text: object) -> str:
    """`text` with control codes and other invisible characters spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def quoted(text: str | bytes, limit: int = 60) -> str:
    """A short, inert excerpt of a user's text."""
    start = text[: 4 * limit + 1]  # A character takes up to four bytes, and one more shows that the text goes on.
    if not isinstance(start, str):
        start = start.decode(errors="replace")
    ellipsis = "..." if len(start) > limit else ""
    return repr(start[:limit]) + ellipsis


def quoted_all(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))


def require_among(what: str, name: object, names: Collection[str], prefix: str = "") -> str:
    """Return `name` if it is one of `names`. `what` is the plural by which the error calls them."""
    if not isinstance(name, str) or name not in names:
        listed = quoted_all(list(names)[:20]) or "there are none"
        shown = quoted(name) if isinstance(name, str) else printable(f"{name!r:.60}")
        raise ConfigError(f"{prefix}expected one of the {what} ({listed}), found {shown}")
    return name
