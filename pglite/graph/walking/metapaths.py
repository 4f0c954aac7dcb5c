"""Metapaths: their notation, and the checks that need no data."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pglite.errors import ConfigError, quoted, quoted_all

MAX_STEPS = 1000
_NO_EDGE = "no edge type joins those node types (an edge type's name goes in brackets, as in user-[buys]-item)"


class Step(NamedTuple):
    source: str
    target: str
    edge_types: tuple[str, ...] = ()  # If it is empty, the step may take any edge between the two node types.

    def __str__(self) -> str:
        if not self.edge_types:
            return f"{escaped(self.source)}-{escaped(self.target)}"
        names = "|".join(map(escaped, self.edge_types))
        return f"{escaped(self.source)}-[{names}]-{escaped(self.target)}"


class Declared(NamedTuple):
    """What a config says of an edge type. An end is None if only the data can tell its type."""

    name: str
    source: str | None
    target: str | None
    directed: bool

    def serves(self, step: Step) -> bool:
        """Whether a walk could take this step along edges of this type."""
        if step.edge_types and self.name not in step.edge_types:
            return False
        if self._leads(step.source, step.target):
            return True
        return not self.directed and self._leads(step.target, step.source)

    def _leads(self, source: str, target: str) -> bool:
        return self.source in (None, source) and self.target in (None, target)


def escaped(name: str) -> str:
    return re.sub(r"[-,;|\[\]\\]", r"\\\g<0>", name)


def parse(text: str, flag: str = "--metapaths") -> list[list[Step]]:
    """Paths such as user-item-user or user-[buys|views]-item-user, joined by commas."""
    paths = [_parse_path(path, flag) for path in _split(text, ",;") if path]
    n_steps = sum(len(path) for path in paths)
    if not 0 < n_steps <= MAX_STEPS:
        raise ConfigError(f"{flag}: expected 1 to {MAX_STEPS:,} steps in all, found {n_steps:,}")
    return paths


def _parse_path(text: str, flag: str) -> list[Step]:
    source, *words = _split(text, "-")
    steps = []
    edge_types: list[str] = []  # These were named in brackets, and belong to the step that the next word ends.
    for word in words:
        if word.startswith("[") and word.endswith("]") and not edge_types:
            edge_types = [_unescaped(name) for name in _split(word[1:-1], "|")]
        else:
            steps.append(Step(_unescaped(source), _unescaped(word), tuple(edge_types)))
            source = word
            edge_types = []
    ends_in_brackets = bool(edge_types)
    has_empty_name = any("" in (step.source, step.target, *step.edge_types) for step in steps)
    if not steps or ends_in_brackets or has_empty_name:
        raise ConfigError(f"{flag}: expected node types joined by -, as in user-item, found {quoted(text)}")
    return steps


def parse_pairs(text: str) -> list[Step]:
    paths = parse(text, "--exclude-pairs")
    for path in paths:
        if len(path) > 1 or path[0].edge_types:
            found = quoted(spelled(path))
            raise ConfigError(f"expected CENTRE-CONTEXT, two node types, found {found}", subject="--exclude-pairs")
    return [path[0] for path in paths]


def spelled(path: Sequence[Step]) -> str:
    """The path in the notation that parse reads."""
    text = str(path[0])
    for step in path[1:]:
        text += str(step).removeprefix(escaped(step.source))
    return text


def check(paths: Sequence[Sequence[Step]], edge_types: Sequence[Declared], walk_length: int) -> None:
    """Refuse a path that cannot be walked, as far as the config alone shows."""
    for path in paths:
        for number in range(len(path)):
            _check_step(path, number, edge_types)
        is_cycle = path[-1].target == path[0].source
        if not is_cycle and walk_length > len(path) + 1:
            reason = f"walks of {walk_length} nodes repeat the path, so it must end at {quoted(path[0].source)}"
            raise refusal(path, len(path) - 1, reason)


def _check_step(path: Sequence[Step], number: int, edge_types: Sequence[Declared]) -> None:
    step = path[number]
    known_names = dict.fromkeys(edge_type.name for edge_type in edge_types)
    if any(name not in known_names for name in step.edge_types):
        raise refusal(path, number, f"the edge types are {quoted_all(known_names)}")
    if any(edge_type.serves(step) for edge_type in edge_types):
        return
    if any(edge_type._replace(directed=False).serves(step) for edge_type in edge_types):
        raise refusal(path, number, "those edges are directed the other way")
    raise refusal(path, number, _NO_EDGE)


def refusal(path: Sequence[Step], number: int, reason: str) -> ConfigError:
    return ConfigError(
        f"the metapath {quoted(spelled(path), 200)} fails at step {number + 1}, {quoted(str(path[number]))}: {reason}"
    )


def _split(text: str, separators: str) -> list[str]:
    """Split the text at each of `separators` that no backslash escapes."""
    words = [""]
    for piece in re.findall(r"\\.|.", text, re.DOTALL):
        if piece in separators:
            words.append("")
        else:
            words[-1] += piece
    return [word.strip() for word in words]


def _unescaped(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word)
