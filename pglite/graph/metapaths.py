"""Metapaths: their notation, and the checks that need no data."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pglite.errors import ConfigError, quoted

MAX_STEPS = 1000
_NO_EDGE = "no edge type joins those node types (an edge type's name goes in brackets, as in user-[buys]-item)"


class Step(NamedTuple):
    source: str
    target: str
    edge_types: tuple[str, ...] = ()  # none for every edge between the two node types

    def __str__(self) -> str:
        between = f"-[{'|'.join(map(escaped, self.edge_types))}]-" if self.edge_types else "-"
        return f"{escaped(self.source)}{between}{escaped(self.target)}"


class Declared(NamedTuple):
    """What a config says of an edge type. An end is None if only the data can tell its type."""

    name: str
    source: str | None
    target: str | None
    directed: bool

    def serves(self, step: Step) -> bool:
        ways = [(self.source, self.target), *([] if self.directed else [(self.target, self.source)])]
        fits = any(source in (None, step.source) and target in (None, step.target) for source, target in ways)
        return fits and (not step.edge_types or self.name in step.edge_types)


def escaped(name: str) -> str:
    return re.sub(r"[-,;|\[\]\\]", r"\\\g<0>", name)


def parse(text: str, flag: str = "--metapaths") -> list[list[Step]]:
    """Paths such as user-item-user or user-[buys|views]-item-user, joined by commas."""
    paths = []
    for path in filter(None, _split(text, ",;")):
        source, *rest = _split(path, "-")
        steps, names = [], None
        for word in rest:
            if word.startswith("[") and word.endswith("]") and names is None:
                names = _split(word[1:-1], "|")
            else:
                steps.append(Step(_plain(source), _plain(word), tuple(map(_plain, names or ()))))
                source, names = word, None
        if not steps or names is not None or not all(all([s.source, s.target, *s.edge_types]) for s in steps):
            raise ConfigError(f"{flag}: expected node types joined by -, as in user-item, found {quoted(path)}")
        paths.append(steps)
    if not 0 < sum(map(len, paths)) <= MAX_STEPS:
        raise ConfigError(f"{flag}: expected 1 to {MAX_STEPS:,} steps in all, found {sum(map(len, paths)):,}")
    return paths


def parse_pairs(text: str) -> list[Step]:
    paths = parse(text, "--exclude-pairs")
    for path in paths:
        if len(path) > 1 or path[0].edge_types:
            raise ConfigError(
                f"--exclude-pairs: expected CENTRE-CONTEXT, two node types, found {quoted(spelled(path))}"
            )
    return [path[0] for path in paths]


def spelled(path: Sequence[Step]) -> str:
    return str(path[0]) + "".join(str(step).removeprefix(escaped(step.source)) for step in path[1:])


def check(paths: Sequence[Sequence[Step]], edge_types: Sequence[Declared], walk_length: int) -> None:
    """Refuse a path that cannot be walked, as far as the config alone shows."""
    for path in paths:
        for number, step in enumerate(path):
            for name in step.edge_types:
                if name not in (known := dict.fromkeys(each.name for each in edge_types)):
                    raise refusal(path, number, f"the edge types are {', '.join(map(quoted, known))}")
            if not any(each.serves(step) for each in edge_types):
                backward = any(each._replace(directed=False).serves(step) for each in edge_types)
                raise refusal(path, number, "those edges are directed the other way" if backward else _NO_EDGE)
        if path[-1].target != path[0].source and walk_length > len(path) + 1:
            reason = f"walks of {walk_length} nodes repeat the path, so it must end at {quoted(path[0].source)}"
            raise refusal(path, len(path) - 1, reason)


def refusal(path: Sequence[Step], number: int, reason: str) -> ConfigError:
    return ConfigError(
        f"the metapath {quoted(spelled(path), 200)} fails at step {number + 1}, {quoted(str(path[number]))}: {reason}"
    )


def _split(text: str, separators: str) -> list[str]:
    """At each of `separators` that no backslash escapes."""
    words = [""]
    for piece in re.findall(r"\\.|.", text, re.DOTALL):
        if piece in separators:
            words.append("")
        else:
            words[-1] += piece
    return [word.strip() for word in words]


def _plain(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word)
