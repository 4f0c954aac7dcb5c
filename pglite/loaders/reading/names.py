"""What the name of a column says about its content, whatever the format of the file."""

import re
from collections.abc import Sequence
from enum import IntEnum
from itertools import product

from pglite.errors import quoted_all

# These names and the patterns below are compared with the result of `plain`.
ID_NAMES = ("id", "nodeid", "node", "nid")
TYPE_NAMES = ("type", "nodetype", "ntype")

# Two names that differ only in a word from each of these two sets are a source and a target.
_SIDE_WORDS = (
    "src|source|from|head|start|originator|origin|orig|subject|subj|sender|caller|follower|parent|citing|buyer|payer|winner"
    "|lender|debtor|debit|left|row|by",
    "destination|dest|dst|target|tgt|to|tail|end|object|obj|receiver|recipient|callee|followee|followed|child|cited"
    "|seller|payee|loser|borrower|creditor|credit|beneficiary|counterparty|right|column|col",
)
_SIDE_MARKS = ("12", "ab", "01", "xy", "uv", "ij", "ht", "so", "st")
# Alone, these words are also used for the origin of a fact, for a label, and for the two ends of a period.
_VAGUE_WORDS = ("source", "target", "origin", "start", "end", "from", "to", "subject", "object", "row", "left", "right")

# A log is nearly always about these people and things, if it has a column for them.
_USERS = (
    "user|customer|cust|member|reviewer|visitor|student|client|buyer|shopper|listener|viewer|reader|patient|guest"
    "|subscriber|household|u"
)
_ITEMS = (
    "item|product|movie|film|book|song|track|video|game|app|anime|article|news|paper|post|business|course|recipe"
    "|show|ad|listing|prod|(?:item|product|variant|lineitem)?sku|stock|asin|isbn|upc|ean|i"
)
_PEOPLE = f"{_USERS}|author|person|actor|director|doctor|teacher|driver|rider|employee|player|account"
_THINGS = (
    f"{_ITEMS}|artist|album|page|tag|venue|location|place|playlist|protein|gene|drug|disease|compound|order|offer"
    "|basket|session|store|shop|merchant|restaurant|hotel|company|job|repo|doc|document|word|query|device"
    "|building|feed|channel|subreddit|community|question|skill|journal|beer|wine"
)
# These name the part that a node plays in an edge, and so say nothing of its kind.
_PARTS = "|".join(_SIDE_WORDS) + (
    "|node|vertex|entity|friend|neighbou?r|manager|boss|following|other|related|similar|contact|peer|partner|spouse"
    "|trustor|trustee|reference|ref|next|prev|previous|follow|connection|citation|dependency|supervisor|white|black"
)
_KEY = r"(node|vertex)?(id|idx|index|key|name|code|no|number|uuid|hash|account|acct|iban|ref|email)?"
_END = re.compile(rf"(node|id)?({_PARTS})?({_PEOPLE}|{_THINGS}|{_PARTS}|id)s?{_KEY}[012ab]?(id)?")
_MEANINGS = {
    "row": r"index|idx|(edge|row|record|link|event|line)(id|no|num|number)|no|nr|pk|uuid|guid|hash|txn|tx",
    "weight": r"(edge)?weights?",
    "verdict": r"(is|was|has|would)?((dis)?liked?|recommend(ed)?|votedup|thumbs?(up)?|upvoted?|positive|click(ed)?)"
    r"|verdict|label|feedback|sentiment",
    "rating": r"(?!avg|average|mean|n|num).*(rating|stars)|star|overall|vote",
    "time": r"(event|unix|utc)?(time|date|datetime)(s|ms|utc)?|.*timestamp(s|ms|utc)?|ts|t|when|created",
    "period": r".*(time|(?<!candi)date)(s|ms|utc|start|stop|end)?|.*ed(at|on)"
    r"|year|month|week|day|hour|since|epoch|updated",
    "amount": r".*(weights?|score|(?<!ac)count|strength|value|amount|frequency|similarity|quantity)|w|freq|plays|qty"
    r"|hours",
    "relation": r"(edge|link|event|action|interaction|rel)?type|(relation(ship)?|predicate|behaviou?r)(id|name|type)?"
    r"|rel|r|p|(event|action|activity|interaction)(name|kind|type)?",
    "attribute": r".*(type|label|relation|(?<!air)port|lat|latitude|lon|lng|longitude|price)(id|name)?",
}
_LABEL = re.compile(r"(label|class|category|group|target|y)(e?s|id|name)?")
_ID_SUFFIX = re.compile(r"[\W_](id|Id|ID)$|[a-z](Id|ID)$|^(id|ID)_[a-zA-Z]{3}")
# RecBole and Neo4j write a column's type after its name.
_TYPE_NOTE = re.compile(r"(?<=.):(token|float|int|long|double|string|boolean)(_seq)?$")
_NEO4J_END = re.compile(r".*:(START|END)_ID(\(.*\))?")
_LONGEST_NAME = 100


class Strength(IntEnum):
    """How strongly a name speaks for an end of the edges."""

    NONE = 0
    VAGUE = 1  # Examples are id and source.
    NAMED = 2  # Examples are store, sender and farm_id.
    USUAL = 3  # It is a usual word for a user or an item.


class Pairing(IntEnum):
    """How surely two names are those of a source and its target."""

    NONE = 0
    VAGUE = 1  # Examples are x and y, and from_name and to_name.
    STEM = 2  # An example is start_station and end_station.
    STEM_ID = 3  # An example is start_station_id and end_station_id.
    BARE = 4  # An example is src and dst.
    IDS = 5  # An example is from_id and to_id.


def plain(name: str) -> str:
    """The name in lower case, without punctuation, spaces, a type or a remark in parentheses."""
    return re.sub(r"\(.*\)|[\W_]", "", _TYPE_NOTE.sub("", name[:_LONGEST_NAME]).lower())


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


def names_a_key(name: str) -> bool:
    """Whether the name is a usual one for whom a session belongs to."""
    return bool(re.fullmatch(rf"({_PEOPLE}|session|cookie|visit|cart|basket|device|token)?{_KEY}", plain(name)))


def names_an_order(name: str) -> bool:
    return bool(re.fullmatch(rf"(order|invoice|receipt|transaction|basket|cart){_KEY}", plain(name)))


def names_predicates(name: str) -> bool:
    """Whether a column of relations is named as in a knowledge graph, rather than as in a log of events."""
    return meaning_of(name) == "relation" and plain(name).startswith(("rel", "predicate"))


def names_a_quantity(name: str) -> bool:
    return bool(re.fullmatch(r"(line|order)?(item|product)?(quantity|qty)(ordered|sold)?", plain(name)))


def names_a_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(plain(name)))


def meaning_of(name: str) -> str | None:
    """What the column holds, if its name says that it holds no nodes. The keys of _MEANINGS are the answers."""
    if is_index(name):
        return "row"
    word = plain(name)
    meanings = (meaning for meaning, pattern in _MEANINGS.items() if re.fullmatch(pattern, word))
    return None if names_an_end(name) else next(meanings, None)


def listed_names(names: Sequence[str]) -> str:
    """The first few names, quoted for a message."""
    return quoted_all(names[:20])


def kind_named(name: str) -> str | None:
    """The kind of node that a name such as userId or cited_paper gives, or None if it gives none."""
    stem = re.sub(rf"^id|{_KEY}[012]?(id)?$", "", plain(name))
    known = re.fullmatch(rf"(?:{_PARTS})?({_PEOPLE}|{_THINGS})s?", stem)
    if known and (len(known[1]) > 1 or plain(name) == f"{known[1]}id"):
        return "item" if known[1][1:].endswith("sku") else {"u": "user", "i": "item"}.get(known[1], known[1])
    is_part = re.fullmatch(rf".?|({_PARTS})s?|(also|reply|inreply).*", stem)
    return stem if ends_in_id(name) and not is_part else None


def is_kind_of_person(kind: str) -> bool:
    return bool(re.fullmatch(_PEOPLE, kind))


def is_known_kind(kind: str) -> bool:
    return bool(re.fullmatch(f"{_PEOPLE}|{_THINGS}", kind))


def strength_of(name: str) -> Strength:
    word = plain(name)
    if re.fullmatch(rf"({_USERS}|{_ITEMS})s?{_KEY}", word) and names_an_end(name):
        return Strength.NAMED if word.endswith(("name", "no", "number")) else Strength.USUAL
    if word in ("id", *_VAGUE_WORDS):
        return Strength.VAGUE
    is_named = names_an_end(name) or ends_in_id(name) or _NEO4J_END.fullmatch(name[:_LONGEST_NAME])
    return Strength.NAMED if is_named else Strength.NONE


def pairing(source: str | None, target: str | None) -> Pairing:
    marks = [match[1] for name in (source, target) if (match := _NEO4J_END.fullmatch((name or "")[:_LONGEST_NAME]))]
    if marks == ["START", "END"]:
        return Pairing.IDS
    first, second = plain(source or ""), plain(target or "")
    for one, other in product(_without_word(first, _SIDE_WORDS[0]), _without_word(second, _SIDE_WORDS[1])):
        if re.fullmatch(r"((node|vertex)?(id|idx|index)?){2}", one + other):
            return Pairing.IDS if one == other != "" else Pairing.BARE
        if one == other:
            return Pairing.VAGUE if one.endswith("name") else Pairing.STEM_ID if one.endswith("id") else Pairing.STEM
    for one, other in map(tuple, _SIDE_MARKS):
        match = re.fullmatch(rf"(.*?){one}({_KEY})", first)
        if match and second == match[1] + other + match[2] and (one in "01a" or not match[1]):
            return Pairing.STEM if match[2] in ("id", "index") or names_an_end(match[1]) else Pairing.VAGUE
    return Pairing.NONE


def names_types_of(name: str, end: str, side: int) -> bool:
    """Whether a column holds the node types of an end, as source_type does for source_id. user_type is a feature."""
    stem, n_type_words = re.subn(r"(node)?(type|kind)", "", plain(name))
    own_stem = re.sub(r"(node)?(id|idx|index|key|name)", "", plain(end))
    is_side = re.fullmatch(f"{_SIDE_WORDS[side]}|{side + 1}", stem)
    return n_type_words == 1 and kind_named(end) is None and bool(stem) and bool(stem == own_stem or is_side)


def _without_word(name: str, words: str) -> list[str]:
    matches = (re.fullmatch(rf"(?:{words})(.*)", name), re.fullmatch(rf"(.+?)(?:{words})", name))
    return [match[1] for match in matches if match]
