"""Chooses the source and the target from the profiles of a file's columns, and the node types that they name."""

import re
from collections.abc import Sequence
from itertools import combinations, permutations

from pglite.loaders.reading import names
from pglite.loaders.reading.profiles import Profile
from pglite.loaders.reading.schema import EndTypes

Pair = tuple[Profile, Profile]

_MAX_CANDIDATES = 12
_MANY_ROWS = 20  # In fewer rows than this, ids go up one by one too often by chance.
_MAX_WORDS = 7  # A column with more words than this in an average cell is prose.


def likeliest_ends(profiles: Sequence[Profile], types: EndTypes) -> list[Pair]:
    """The pairs of columns for which the evidence is strongest. If there are several, nothing settles it."""
    possible = [each for each in profiles if _could_hold_nodes(each, types)]
    possible = sorted(sorted(possible, key=lambda each: not each.strength)[:_MAX_CANDIDATES], key=profiles.index)
    nodes = [each for each in possible if not _describes_edges(each, possible)]
    if len(nodes) < 2:
        others = [each for each in profiles[:_MAX_CANDIDATES] if each not in nodes]
        others.sort(key=lambda each: (each not in possible, each.meaning == "row" or each.is_partition))
        nodes = sorted([*nodes, *others][:2], key=profiles.index)
    evidence = {pair: _evidence(pair, nodes, types) for pair in permutations(nodes, 2)}
    most = max(evidence.values())
    in_best_order = [max(pair, pair[::-1], key=evidence.__getitem__) for pair in combinations(nodes, 2)]
    first, *rivals = [pair for pair in in_best_order if evidence[pair] == most]
    later = {each for pair in rivals for each in pair} - {*first}
    # Two pairs that are both named as such, as the names and the codes of airports are, give the same graph.
    is_settled = names.pairing(first[0].name, first[1].name) > 1 or all(_is_detail(each, first) for each in later)
    return [first] if is_settled else [first, *rivals]


def kinds_of(source: Profile, target: Profile) -> tuple[str, str] | None:
    """The two node types that the ends are named after, unless names or values show one kind of node."""
    one, other = source.node_kind, target.node_kind
    if one is None or other is None or one == other or _are_two_parts(source, target):
        return None
    are_unlike = names.is_known_kind(one) and names.is_known_kind(other) and not (source.is_person and target.is_person)
    return (one, other) if are_unlike or not source.shares_rare_values(target) else None


def may_be_one_kind(source: Profile, target: Profile) -> bool:
    """Whether names such as tutor_id and learner_id leave open if an id on both sides is one person or two."""
    unknown = [each for each in (source, target) if not names.is_known_kind(each.node_kind or "")]
    are_people = [
        each.is_person or (each in unknown and re.search("[eo]r$", each.node_kind or "")) for each in (source, target)
    ]
    return bool(unknown) and all(are_people) and not source.distinct.isdisjoint(target.distinct)


def _evidence(pair: Pair, nodes: list[Profile], types: EndTypes) -> tuple[int, ...]:
    """What speaks for a source and a target. Each entry counts only among pairs that are equal in those before it."""
    source, target = pair
    are_alike_words = not source.is_numeric and source.is_like(target)
    pairing = names.pairing(source.name, target.name)
    strength = source.strength + target.strength
    # Bare words such as from and to give way to columns before them, unless they hold the same names.
    n_allowed_before = 0 if pairing == 1 else 1 if source.strength == 1 else len(nodes)
    if pairing and min(map(nodes.index, pair)) > n_allowed_before and not are_alike_words:
        pairing, strength = 0, 0
    n_named_after_types = sum(map(_is_named_after, pair, types))
    return (
        n_named_after_types == 2,
        pairing if pairing > 1 or all(each.strength < 3 for each in nodes) else 0,
        n_named_after_types,
        strength,
        _are_two_parts(source, target),
        # Unnamed integers are often alike by chance, as an item's and a category's are.
        are_alike_words or (source.name is not None and source.is_like(target)),
        pairing,
        sum(map(_is_of_class, pair, types)),
    )


def _could_hold_nodes(profile: Profile, types: EndTypes) -> bool:
    if profile.strength > 1 or any(_is_named_after(profile, name) for name in types):
        return profile.kind not in ("date", "other")
    if names.plain(profile.name or "") == "t":  # It stands for a tail as often as for a time.
        return profile.kind in ("text", "integer") and not profile.unit
    is_prose = sum(value.count(b" ") for value in profile.values) >= _MAX_WORDS * len(profile.values) > 0
    are_years = profile.strength > 0 and profile.is_numeric and all(1900 < year < 2100 for year in profile.numbers)
    is_folder = profile.is_partition and not profile.strength
    has_ids = profile.kind == "list" or (profile.kind in ("text", "integer") and not is_prose)
    return has_ids and not (profile.meaning or are_years or is_folder)


def _describes_edges(column: Profile, columns: list[Profile]) -> bool:
    """Whether the other columns show this one to be a time, a key of the rows, a relation or the origin of a fact."""
    others = [each for each in columns if each is not column]
    if len(others) < 2 or column.strength == 3:
        return False
    if column.unit and not column.strength and not any(each.unit for each in others[:2]):
        return True
    if column is columns[0]:
        return column.is_unique and _is_key(column, *others[:2])
    if names.plain(column.name or "") == "source":
        earlier = columns[: columns.index(column)]
        return any(names.plain(each.name or "") == "target" and not each.is_like(column) for each in earlier)
    return column is columns[1] and column.strength < 2 and _is_relation(column, *others[:2])


def _is_key(first: Profile, second: Profile, third: Profile) -> bool:
    """Whether a first column without repeats numbers the rows, rather than the third one weighing them."""
    if first.name is None and first.is_like(second):
        return first.counts_rows and len(third.distinct) > _MANY_ROWS and second.is_like(third)
    is_numbered = first.strength > 0 or first.counts_rows
    if second.is_like(third) or (is_numbered and min(second.strength, third.strength) > 1):
        return True
    has_weights = third.is_numeric and not third.strength
    may_be_node = names.is_known_kind(first.node_kind or "") or first.is_like(second) or first.is_like(third)
    return is_numbered and not has_weights and not may_be_node


def _is_relation(middle: Profile, head: Profile, tail: Profile) -> bool:
    has_few = 2 * len(middle.distinct) <= min(len(head.distinct), len(tail.distinct))
    if middle.is_numeric:
        return has_few and head.is_like(tail) and tail.is_numeric and not middle.is_like(head)
    # Numbers after a word are its weights, unless they look like the heads.
    are_words = not any(re.search(rb"\d", value) for value in middle.distinct)
    is_tail = head.is_like(tail) or (has_few and are_words and not tail.is_numeric and not tail.is_unique)
    return is_tail and not middle.is_like(head)


def _is_detail(column: Profile, ends: Pair) -> bool:
    """Whether a column that stands after the likeliest ends is less likely than they are to be one."""
    if column.strength >= min(each.strength for each in ends) > 0:
        return column.strength < 3 and len(column.distinct) < max(len(each.distinct) for each in ends)
    is_coarser = len(column.distinct) < len(ends[1].distinct) or ends[0].is_like(ends[1])
    return column.is_numeric or (is_coarser and not any(column.shares_values(each) for each in ends))


def _are_two_parts(source: Profile, target: Profile) -> bool:
    """Whether the ends are named as two parts that one kind of node plays, as home_team and away_team are."""
    one, other = source.node_kind or "", target.node_kind or ""
    are_new = not (names.is_known_kind(one) and names.is_known_kind(other))
    return are_new and min(len(one), len(other)) > 3 and one[-4:] == other[-4:]


def _is_named_after(profile: Profile, node_type: str | None) -> bool:
    wanted = names.plain(node_type or "")
    stems = {names.plain(profile.name or "").removesuffix("id"), profile.node_kind} - {"", "node"}
    return wanted in stems or wanted.removesuffix("s") in stems


def _is_of_class(profile: Profile, node_type: str | None) -> bool:
    """Whether the column and the type are both known as people, or both as things."""
    own, wanted = profile.node_kind or "", names.kind_named(node_type or "") or ""
    return all(map(names.is_known_kind, (own, wanted))) and profile.is_person == names.is_kind_of_person(wanted)
