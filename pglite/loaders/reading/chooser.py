"""Chooses the role of each column of an edge file: as the options say, as it was before, or from its profile."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from pglite.config import flag
from pglite.errors import quoted, spelled_out
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.reading import ends, names
from pglite.loaders.reading.profiles import Profile
from pglite.loaders.reading.schema import Column, EdgeSchema, EndTypes
from pglite.loaders.report import Refusal

ENDS = ("source", "target")
TYPE_ROLES = ("source_type", "target_type")

_SMALLEST_MATRIX = 4
_OTHER_DATES = re.compile(r"birth|dob|release|publi|regist|signup|join|expir|due")


@dataclass
class Choice:
    """The column of each role: the ends, their types, weight, time, relation, verdict and rating."""

    profiles: Sequence[Profile]
    roles: dict[str, Profile]
    types: EndTypes = (None, None)  # The names of the ends, or an earlier reading, give these.

    @property
    def places(self) -> dict[str, int]:
        return {role: self.profiles.index(profile) for role, profile in self.roles.items()}

    @property
    def ends(self) -> ends.Pair:
        return self.roles["source"], self.roles["target"]

    @property
    def free(self) -> list[Profile]:
        return [each for each in self.profiles if each not in self.roles.values() and each.kind != "empty"]

    @cached_property
    def free_set(self) -> set[Profile]:
        return set(self.free)

    @property
    def list_role(self) -> str | None:
        """The end whose cells hold lists of ids, if either's do."""
        return next((end for end in ENDS[::-1] if self.roles[end].kind == "list"), None)

    def label(self, profile: Profile) -> str | int:
        """What a message calls the column: its name, or else its position from 1."""
        return (profile.name or "")[:60] or self.profiles.index(profile) + 1

    def columns(self) -> dict[str, Column]:
        return {role: Column(place + 1, self.roles[role].name) for role, place in self.places.items()}

    def as_flag(self, *columns: Profile) -> str:
        labels = [str(self.label(each)) for each in columns]
        if any("," in label or label.isdigit() or len(label) == 60 for label in labels):
            labels = [str(self.profiles.index(each) + 1) for each in columns]
        return "--columns " + shlex.quote(spelled_out(",".join(labels)))


def choose(profiles: Sequence[Profile], source: EdgeInput, known: EdgeSchema | None, origin: str) -> Choice:
    """`known` is how `origin`, a model or an earlier part, was read. Without it, the profiles decide."""
    options = source.options
    choice = Choice(profiles, _given_roles(profiles, source))
    found = (
        {}
        if known is None or (known.given_columns != options.columns and options.columns)
        else known.find([each.name for each in profiles])
    )
    is_known = all(end in found for end in ENDS)
    if "source" not in choice.roles:
        pair = (profiles[found["source"]], profiles[found["target"]]) if is_known else _guess_ends(choice, source)
        choice.roles = dict(zip(ENDS, pair, strict=True)) | choice.roles
    for role in source.roles_to_read():
        if role in choice.roles:
            continue
        if is_known and role in found and (role == "rating" or profiles[found[role]] not in choice.roles.values()):
            choice.roles[role] = profiles[found[role]]
        elif not is_known or (known and role not in known.columns and _is_demanded(role, source)):
            choice.roles |= _guess(role, choice, source)
    if not all(role in choice.roles for role in TYPE_ROLES):
        choice.roles = {role: each for role, each in choice.roles.items() if role not in TYPE_ROLES}
    if (known is not None and known.given_columns == options.columns) or (known and not options.columns):
        _require_fit(choice, source, known, origin, is_known=is_known)
    if "source_type" not in choice.roles:
        choice.types = _types(choice, source, known)
    return choice


def unused_weights(choice: Choice) -> list[Profile]:
    """The free columns that could hold weights. If names single some out, only those."""
    numeric = [each for each in choice.free if each.is_numeric or each.kind == "verdict"]
    by_name = (
        [each for each in numeric if each.meaning in meanings] for meanings in (["weight"], ["rating", "amount"])
    )
    last_end = max(map(choice.profiles.index, choice.ends))
    unnamed = [
        each
        for each in numeric
        if each.meaning in (None, "verdict", "attribute")
        and not (each.strength or each.unit or each.is_partition)
        and (choice.profiles.index(each) > last_end or each.kind == "real")
    ]
    return next(filter(None, by_name), unnamed)


def is_scale(profile: Profile) -> bool:
    """Whether the column holds ratings. Unlike counts, stars stop at 5 or 10, and many are in the upper half."""
    if profile.meaning == "rating":
        return True
    numbers = profile.numbers
    is_unexplained = profile.name is None or names.plain(profile.name).endswith("score")
    if not is_unexplained or not numbers or max(numbers) not in (5, 10) or min(numbers) <= 0:
        return False
    n_high = sum(2 * number > max(numbers) for number in numbers)
    return all((2 * number).is_integer() for number in numbers) and 3 * n_high >= len(numbers)


def _given_roles(profiles: Sequence[Profile], source: EdgeInput) -> dict[str, Profile]:
    options = source.options
    third = "weight" if options.weighted else "rating"
    words = [] if options.columns is None else options.columns.split(",")
    given = [("columns", role, word) for role, word in zip((*ENDS, third), words, strict=False)]
    given += [("time_column", "time", options.time_column), ("holdout_by", "time", source.time_column)]  # type: ignore[list-item]
    given += [("relation_column", "relation", options.relation_column)]  # type: ignore[list-item]
    roles: dict[str, Profile] = {}
    for option, role, word in given:
        if word is None or (word == "none" and option != "columns"):
            continue
        profile = _find(word.strip(), profiles)
        if profile is None and source.may_lack_columns and option != "columns":
            continue
        if profile is None:
            named = [each.name for each in profiles if each.name]
            others = f", or one of {names.listed_names(named)}" if named else " (the file has no header)"
            raise Refusal(
                "columns",
                f"expected {flag(option)} to give a position from 1 to {len(profiles)}{others}, found {quoted(word)}",
            )
        if (roles.get(role) is not profile and profile in roles.values()) or roles.setdefault(
            role, profile
        ) is not profile:
            raise Refusal(
                "columns",
                f"expected {flag(option)} to give a column of its own, and one for each role, found {quoted(word)}",
            )
    return roles


def _find(word: str, profiles: Sequence[Profile]) -> Profile | None:
    """The column that a word gives: by position, by exact name, or by name in any case."""
    if re.fullmatch(r"[0-9]{1,9}", word) and 1 <= int(word) <= len(profiles):
        return profiles[int(word) - 1]
    matches = [each for each in profiles if each.name == word]
    matches = matches or [each for each in profiles if each.name and each.name.lower() == word.lower()]
    return matches[0] if len(matches) == 1 else None


def _guess_ends(choice: Choice, source: EdgeInput) -> ends.Pair:
    profiles = [each for each in choice.profiles if each not in choice.roles.values()]
    if len(profiles) < 2:
        raise Refusal(
            "columns", f"expected a source and a target beside the {' and the '.join(choice.roles)}; see --columns"
        )
    if {"_labels", "_start", "_end"} <= {each.name for each in profiles}:
        raise Refusal(
            "format",
            "expected edges, found Neo4j's export of nodes and edges in one table; export the relationships alone",
        )
    pairs = ends.likeliest_ends(profiles, source.types)
    first, second = pairs[0]
    if _SMALLEST_MATRIX <= len(first.cells) <= len(profiles) and not (first.strength or second.strength):
        zero_shares = [each.numbers.count(0) / max(len(each.cells), 1) for each in profiles]
        if 2 * sum(zero_shares) > len(profiles) and 2 * max(zero_shares[:2]) > 1:
            advice = "pass pglite.train a scipy sparse matrix, or if these rows are edges, pass --columns 1,2"
            raise Refusal("format", f"expected a list of edges, found what looks like an adjacency matrix; {advice}")
    if len(pairs) > 1:
        flags = " or ".join(_flag_for(choice, pair, source) for pair in pairs[:3])
        raise Refusal("ambiguous", f"expected two columns of nodes, found several that could be; pass {flags}")
    is_old_model = source.schema is not None and not source.schema.edges
    if (
        is_old_model
        and profiles.index(first) > profiles.index(second)
        and not names.pairing(first.name or "", second.name or "")
    ):
        flags = f"{_flag_for(choice, pairs[0], source)} or {_flag_for(choice, (second, first), source)}"
        raise Refusal(
            "ambiguous", f"the columns look swapped, and the model does not say how it read them; pass {flags}"
        )
    is_user_second = second.strength == 3 and names.is_kind_of_person(second.node_kind or "")
    if is_user_second and source.types == (None, None) and not source.options.directed and ends.kinds_of(first, second):
        return pairs[0] if names.is_kind_of_person(first.node_kind or "") else (second, first)
    return first, second


def _flag_for(choice: Choice, pair: ends.Pair, source: EdgeInput) -> str:
    trial = Choice(choice.profiles, dict(zip(ENDS, pair, strict=True)))
    return choice.as_flag(*pair, *(unused_weights(trial) or trial.free)[: source.options.weighted])


def _is_demanded(role: str, source: EdgeInput) -> bool:
    return role == "weight" or (role == "rating" and source.options.min_weight is not None)


def _guess(role: str, choice: Choice, source: EdgeInput) -> dict[str, Profile]:
    """The role with its column, or nothing if the file has none for it."""
    free = choice.free
    if role in TYPE_ROLES:
        end = choice.roles[role.removesuffix("_type")].name or ""
        likely = [each for each in choice.profiles if names.names_types_of(each.name or "", end)]
    elif role == "weight":
        likely = [_weights(choice, "--weighted")]
    elif role == "time":
        likely = sorted(filter(_holds_times, free), key=lambda each: each.meaning != "time")
    elif role == "relation":
        likely = [each for each in free if each.meaning == "relation" and each.kind in ("text", "integer")]
        likely += filter(partial(_holds_relations, choice), free)
    elif role == "verdict":
        likely = list(filter(holds_verdicts, free))
    elif source.options.min_weight is not None:
        verdicts = (
            [choice.roles.pop("verdict")]
            if "verdict" in choice.roles and not unused_weights(choice) and "weight" not in choice.roles
            else []
        )
        likely = verdicts or [choice.roles.get("weight") or _weights(choice, "--min-weight")]
    else:
        weights = [choice.roles["weight"]] if "weight" in choice.roles else []
        numeric = [each for each in (*weights, *free) if each.is_numeric]
        third = [each for each in numeric if each.name is not None or each is numeric[0]]
        likely = [*filter(is_scale, third), *weights, *(each for each in numeric if each.meaning == "weight")]
    return {role: likely[0]} if likely else {}


def _weights(choice: Choice, option: str) -> Profile:
    likely = unused_weights(choice)
    if len(likely) > 1 and likely[0].name is not None:
        flags = " or ".join(choice.as_flag(*choice.ends, each) for each in likely[:3])
        raise Refusal("ambiguous", f"expected one column of weights ({option}), found several; pass {flags}")
    after = choice.profiles[max(map(choice.profiles.index, choice.ends)) + 1 :]
    others = [each for each in after if not each.is_partition and each not in choice.roles.values()]
    if likely or (others and others[0].kind in ("text", "empty") and others[0].meaning != "relation"):
        return (likely or others)[0]  # If its cells are no numbers, each row says so.
    found = f"{len(choice.profiles)} columns without any"
    if others and others[0].is_numeric:
        what = "a timestamp" if others[0].unit or others[0].meaning in ("time", "period") else "an id"
        found = f"only column {choice.label(others[0])!r}, which looks like {what}; if it is the weight, pass {choice.as_flag(*choice.ends, others[0])}"
    raise Refusal("columns", f"expected a column of weights ({option}), found {found}")


def _holds_times(profile: Profile) -> bool:
    if profile.kind == "date":
        return not _OTHER_DATES.search(names.plain(profile.name or "")) and bool(profile.time_forms)
    is_unexplained = profile.meaning in (None, "period") and not profile.strength
    return profile.is_numeric and (profile.meaning == "time" or (is_unexplained and profile.unit is not None))


def _holds_relations(choice: Choice, profile: Profile) -> bool:
    """Whether a few values stand between the ends, or in a file without a header a few words after them."""
    first, last = sorted(map(choice.profiles.index, choice.ends))
    has_few = len(profile.distinct) < max(len(each.distinct) for each in choice.ends)
    is_between = first + 1 == choice.profiles.index(profile) == last - 1 and not (profile.meaning or profile.strength)
    if is_between:
        return has_few and profile.kind in ("text", "integer") and not profile.unit
    return has_few and profile.name is None and profile.kind == "text" and choice.profiles.index(profile) > last


def holds_verdicts(profile: Profile) -> bool:
    is_named = profile.meaning in ("verdict", "rating")
    if profile.kind == "verdict":
        return is_named or profile.name is None or any(b"like" in value.lower() for value in profile.distinct)
    has_signs = set(profile.numbers) in ({0, 1}, {-1, 1}, {-1, 0, 1})
    return (profile.meaning == "verdict" and profile.is_numeric and set(profile.numbers) <= {-1, 0, 1}) or (
        profile.name is None and has_signs
    )


def _require_fit(choice: Choice, source: EdgeInput, known: EdgeSchema, origin: str, *, is_known: bool) -> None:
    """Refuse a file that lacks a column of the `known` reading, unless it can only mean the same graph."""
    header = [each.name for each in choice.profiles if each.name is not None]
    old, new = ([known.columns[end].name or "" for end in ENDS], [each.name or "" for each in choice.ends])
    is_model = source.schema is not None and known in source.schema.edges
    are_named_ends = names.pairing(*new) > 1 and (is_model or names.pairing(*old) > 1)
    is_bare = not (all(old) and all(new)) and (
        len(choice.profiles) == 2 + source.options.weighted
        or all(known.columns[end].position == choice.places[end] + 1 for end in ENDS)
    )
    is_same_kinds = source.is_query and ends.kinds_of(*choice.ends) == known.types
    lost = [] if is_known or are_named_ends or is_bare or is_same_kinds else [end for end in ENDS]
    may_go = ("time", "relation") if not (is_model and is_known) else ()
    needed = ["weight"] if source.is_query else known.columns.keys() - may_go
    lost += [role for role in source.roles_to_read() if role in needed and role not in choice.roles]
    if lost:
        columns = " and ".join(
            f"the {role} in column {known.columns[role].name or known.columns[role].position!r}" for role in lost
        )
        found = (
            f"the header {names.listed_names(header)}" if header else f"{len(choice.profiles)} columns without a header"
        )
        remedy = (
            f"to choose the columns anew, pass {_flag_for(choice, choice.ends, source)}"
            if is_model
            else "name the files of one kind with a pattern, or give each kind an entry in a config"
        )
        raise Refusal("changed", f"expected {columns}, as in {origin}, found {found}; {remedy}")


def _types(choice: Choice, source: EdgeInput, known: EdgeSchema | None) -> EndTypes:
    if source.types != (None, None) and not source.types_are_defaults:
        return None, None
    kinds = ends.kinds_of(*choice.ends)
    if known is not None:
        is_same = [each.name for each in choice.ends] == [known.columns[end].name for end in ENDS]
        if not source.is_query or (is_same and any(each.node_kind for each in choice.ends)):
            return known.types
    if kinds is None:
        return None, None
    if source.schema is not None:
        # A model keeps the types that it has, though an edge type that is new to it may bring another.
        has_types = source.schema.id_types.keys() >= set(kinds)
        may_add = not source.is_query and bool(source.schema.edges) and "node" not in source.schema.id_types
        return kinds if has_types or may_add else (None, None)
    if ends.may_be_one_kind(*choice.ends):
        flags = f"{shlex.quote(','.join(kinds))} if not, and --types node,node if so"
        raise Refusal(
            "ambiguous", f"the names leave open whether an id in both columns is one node; pass --types {flags}"
        )
    return kinds
