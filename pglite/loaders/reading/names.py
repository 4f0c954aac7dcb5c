"""What the name of a column says about its content, whatever the format of the file."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pglite.errors import quoted

# These names are compared with the result of `plain`.
ID_NAMES = ("id", "nodeid", "node", "nid")
TYPE_NAMES = ("type", "nodetype", "ntype")

# A pair of names that differ only in a word from each of these two sets are a source and a target.
_SOURCE_WORDS = "src|source|from|head|start|origin|orig|subject|subj|sender|caller|follower|parent|citing|buyer|row"
_TARGET_WORDS = (
    "destination|dest|dst|target|tgt|to|tail|end|object|obj|receiver|recipient|callee|followee|followed|child|cited"
    "|seller|column|col"
)
# Alone, these words are also used for the origin of a fact, for a label, and for the two ends of a period.
_VAGUE_WORDS = ("source", "target", "origin", "start", "end", "from", "to", "subject", "object", "row")
_LETTER_PAIRS = (("u", "v"), ("i", "j"), ("h", "t"), ("s", "o"), ("s", "t"))

_PEOPLE = "user|customer|member|reviewer|visitor|author|person|student|actor|account|client|u"
_THINGS = (
    "item|product|movie|film|book|song|track|artist|album|video|game|anime|article|news|paper|page|post|business|course"
    "|tag|venue|location|playlist|recipe|protein|gene|drug|disease|compound|sku|asin|isbn|i"
)
# These name the part that a node plays in an edge, and so say nothing of its kind.
_ROLES = (
    f"{_SOURCE_WORDS}|{_TARGET_WORDS}|node|vertex|entity|friend|neighbor|neighbour|manager|following|other|related"
    "|similar|contact|peer|partner|trustor|trustee|employee|reference|ref"
)
_KEY = r"(node|vertex)?(id|idx|index|key|name)?"
_END = re.compile(rf"(node|id)?({_PEOPLE}|{_THINGS}|{_ROLES}|id){_KEY}[012ab]?(id)?")
_TIME = re.compile(
    r".*(time|timestamp|date|datetime)(s|ms|utc)?|ts|t|year|month|day|hour|since|epoch|when|created|updated"
)
_AMOUNT = re.compile(r".*(weights?|rating|score|count|strength|value|amount|frequency|similarity)|w|freq|stars|plays")
_ATTRIBUTE = re.compile(
    r".*(type|label|relation|relationship|predicate|port|lat|latitude|lon|lng|longitude)(id|name)?|rel|r|p"
)
_WEIGHT = re.compile(r"(edge)?weights?")
_LABEL = re.compile(r"(label|class|category|group|target|y)(e?s|id|name)?")
_ROW_NUMBER = re.compile(r"index|idx|(edge|row|record|link|event|line)(id|no|num|number)|no|nr|pk|uuid")
_ID_SUFFIX = re.compile(r"[\W_](id|Id|ID)$|[a-z](Id|ID)$")
# RecBole and Neo4j write a column's type after its name.
_TYPE_NOTE = re.compile(r"(?<=.):(token|float|int|long|double|string|boolean)(_seq)?$")
_NEO4J_END = re.compile(r".*:(START|END)_ID(\(.*\))?")


class NamedPair(NamedTuple):
    """Two columns, counted from 0, whose names say that they are a source and a target."""

    source: int
    target: int
    is_vague: bool  # The names could also mean something else.


def plain(name: str) -> str:
    """The name in lower case, without punctuation, spaces, a type or a remark in parentheses."""
    return re.sub(r"\(.*\)|[\W_]", "", _TYPE_NOTE.sub("", name).lower())


def is_index(name: str) -> bool:
    """Whether the name is what pandas or R calls a column of row numbers."""
    return bool(re.fullmatch(r"|Unnamed: 0(\.\d)?|__index_level_0__|\.\.\.1", name))


def ends_in_id(name: str) -> bool:
    """Whether the name is like user_id or userId."""
    return bool(_ID_SUFFIX.search(_TYPE_NOTE.sub("", name)))


def names_an_id(name: str) -> bool:
    return plain(name) in ID_NAMES or ends_in_id(name)


def names_an_end(name: str) -> bool:
    """Whether the name is a usual one for a source or a target."""
    return len(plain(name)) > 1 and bool(_END.fullmatch(plain(name)))


def names_a_row_number(name: str) -> bool:
    return is_index(name) or bool(_ROW_NUMBER.fullmatch(plain(name)))


def names_a_time(name: str) -> bool:
    return bool(_TIME.fullmatch(plain(name)) or re.search(r"_(at|on)$|[a-z]At$", name)) and not names_an_end(name)


def names_an_amount(name: str) -> bool:
    return bool(_AMOUNT.fullmatch(plain(name))) and not names_an_end(name)


def names_an_attribute(name: str) -> bool:
    """Whether the name is that of something which describes an edge, and is no node."""
    is_other = bool(_ATTRIBUTE.fullmatch(plain(name))) and not plain(name).endswith("airport")
    return is_other or names_a_time(name) or names_an_amount(name)


def names_a_weight(name: str) -> bool:
    return bool(_WEIGHT.fullmatch(plain(name)))


def names_a_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(plain(name)))


def listed_names(names: Sequence[str]) -> str:
    """The first few names, quoted for a message."""
    return ", ".join(map(quoted, names[:20]))


def kind_named(name: str) -> str | None:
    """The kind of node that a name such as userId gives, or None if it gives none."""
    if not names_an_end(name) and not ends_in_id(name):
        return None
    kind = re.sub(rf"^id|{_KEY}[012]?(id)?$", "", plain(name))
    return None if not kind or re.match(rf"({_ROLES})(s|{_PEOPLE}|{_THINGS})?$", kind) else kind


def is_kind_of_person(kind: str) -> bool:
    return bool(re.fullmatch(_PEOPLE, kind))


def is_known_kind(kind: str) -> bool:
    return bool(re.fullmatch(f"{_PEOPLE}|{_THINGS}", kind))


def named_pairs(names: Sequence[str]) -> list[NamedPair]:
    """The pairs of columns that are named as a source and a target, the likeliest first."""
    marks = {match[1]: column for column, match in enumerate(map(_NEO4J_END.fullmatch, names)) if match}
    if len(marks) == 2:
        return [NamedPair(marks["START"], marks["END"], False)]
    usable = {column: name for column, name in enumerate(names) if not names_an_attribute(name)}
    ranked = []
    for source, source_rest in _with_word(usable, _SOURCE_WORDS, "1|a|0"):
        for target, target_rest in _with_word(usable, _TARGET_WORDS, "2|b|1"):
            rank = _rank(source_rest, target_rest)
            if source != target and rank is not None:
                is_vague = plain(names[source]) in _VAGUE_WORDS or rank > 2
                ranked.append((rank, max(source, target), NamedPair(source, target, is_vague)))
    plain_names = list(map(plain, names))
    for letters in _LETTER_PAIRS:
        if set(letters) <= set(plain_names):
            source, target = map(plain_names.index, letters)
            ranked.append((5, max(source, target), NamedPair(source, target, True)))
    return [pair for _, _, pair in sorted(ranked)]


def type_column(names: Sequence[str], end: int) -> int | None:
    """The column with the node types of the source or target column `end`, as source_type is for source_id."""
    stem = re.sub(rf"{_KEY}$", "", plain(names[end]))
    if re.fullmatch(f"{_SOURCE_WORDS}|{_TARGET_WORDS}", stem):
        for column, name in enumerate(names):
            if plain(name) in (f"{stem}type", f"{stem}nodetype"):
                return column
    return None


def _with_word(names: dict[int, str], words: str, counters: str) -> Iterator[tuple[int, tuple[str, str]]]:
    """The columns whose names start or end with one of the `words`, or end in a counter, and the rest of each name."""
    for column, name in names.items():
        match = re.fullmatch(rf"({words})(.*)", plain(name))
        rest = match[2] if match else None
        if match is None and (match := re.fullmatch(rf"(.+?)({words})", plain(name))):
            rest = match[1]
        if rest is not None:
            yield column, ("word", rest)
        if match := re.fullmatch(rf"(.+?)({counters})(id|name)?", plain(name)):
            yield column, (f"counter {match[2]}", match[1] + (match[3] or ""))


def _rank(source: tuple[str, str], target: tuple[str, str]) -> int | None:
    """How surely two names from `_with_word` are a pair, with 0 the surest, or None if they are none."""
    (source_mark, source_rest), (target_mark, target_rest) = source, target
    if source_mark == target_mark == "word":
        if source_rest == target_rest and source_rest.endswith(("id", "idx", "index")):
            return 0
        if all(re.fullmatch(r"(node|vertex)?(id|idx|index)?", rest) for rest in (source_rest, target_rest)):
            return 1
        if source_rest == target_rest:
            return 3 if source_rest.endswith("name") else 2
        return None
    if source_rest != target_rest or source_mark[-1] + target_mark[-1] not in ("12", "ab", "01"):
        return None
    return 2 if source_rest.endswith("id") or names_an_end(source_rest) else 4
