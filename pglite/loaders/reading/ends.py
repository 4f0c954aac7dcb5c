"""Chooses the source and the target from the profiles of a file's columns, and the node types that they name."""

import re
from collections.abc import Sequence
from itertools import combinations, permutations
from os.path import commonprefix

from pglite.loaders.reading import names
from pglite.loaders.reading.profiles import Profile
from pglite.loaders.reading.schema import EndTypes

Pair = tuple[Profile, Profile]

_MAX_CANDIDATES = 12
_MANY_ROWS = 20  # In fewer rows than this, ids are all different or go up one by one too often by chance.
_YEARS = (1900, 2100)


def likeliest_ends(profiles: Sequence[Profile], types: EndTypes) -> list[Pair]:
    """The pairs of columns for which the evidence is strongest. If there are several, nothing settles it."""
    possible = [each for each in profiles if _could_hold_nodes(each, types)]
    possible = sorted(possible, key=lambda each: not each.strength)[:_MAX_CANDIDATES]
    possible.sort(key=profiles.index)
    nodes = [each for each in possible if not _describes_edges(each, possible)]
    if len(nodes) < 2:
        others = [each for each in profiles[:_MAX_CANDIDATES] if each not in nodes]
        others.sort(key=lambda each: (each not in possible, each.meaning == "row" or each.is_partition))
        nodes = sorted([*nodes, *others][:2], key=profiles.index)

    def evidence(pair: Pair) -> tuple[int, ...]:
        """Each entry counts only among pairs that are equal in those before it."""
        source, target = pair
        pairing = names.pairing(source.name or "", target.name or "")
        n_before = min(map(nodes.index, pair))
        is_vague = pairing == 1 or names.plain(source.name or "") in names.VAGUE_WORDS
        if is_vague and (n_before > 1 or (pairing == 1 and n_before)) and not _are_alike_words(source, target):
            pairing = 0
        return (
            sum(map(_is_named_after, pair, types)),
            pairing if pairing > 1 or max(each.strength for each in nodes) < 3 else 0,
            source.strength + target.strength if is_vague <= bool(pairing) else 0,
            # Unnamed integers are often alike by chance, as an item's and a category's are.
            source.is_like(target) if source.name is not None else _are_alike_words(source, target),
            pairing,
            sum(map(_is_of_class, pair, types)),
        )

    ranked = {pair: evidence(pair) for pair in permutations(nodes, 2)}
    most = max(ranked.values())
    best = []
    for pair in combinations(nodes, 2):
        best += [each for each in (pair, pair[::-1]) if ranked[each] == most][:1]
    first = best[0]
    later = {each for pair in best[1:] for each in pair} - set(first)
    # Two pairs that are both named as such, as the names and the codes of airports are, give the same graph.
    return [first] if most[1] or all(_follows_as_detail(each, first) for each in later) else best


def kinds_of(source: Profile, target: Profile) -> tuple[str, str] | None:
    """The two node types that the ends are named after, unless names or values show one kind of node."""
    one, other = source.node_kind, target.node_kind
    if one is None or other is None or one == other:
        return None
    if names.is_known_kind(one) and names.is_known_kind(other):
        if not (names.is_kind_of_person(one) and names.is_kind_of_person(other)):
            return one, other
    elif len(commonprefix([one[::-1], other[::-1]])) > 3 or names.pairing(source.name or "", target.name or ""):
        return None  # These are two parts for one kind, as with home_team and away_team.
    return None if share_rare_ids(source, target) else (one, other)


def may_be_one_kind(source: Profile, target: Profile) -> bool:
    """Whether names such as tutor_id and learner_id leave open if an id on both sides is one person or two."""
    kinds = [each.node_kind or "" for each in (source, target)]
    are_people = all(names.is_kind_of_person(kind) or re.search("[eo]r$", kind) for kind in kinds)
    is_known = [bool(names.is_known_kind(kind)) for kind in kinds]
    has_thing = any(known and not names.is_kind_of_person(kind) for known, kind in zip(is_known, kinds, strict=True))
    return are_people and not all(is_known) and not has_thing and not source.distinct.isdisjoint(target.distinct)


def share_rare_ids(source: Profile, target: Profile) -> bool:
    """Whether the ends have ids in common that two kinds of node, each numbered on its own, would not."""
    n_shared = len(source.distinct & target.distinct)
    if not (source.numbers and target.numbers):
        return n_shared > 0
    span = max(source.numbers + target.numbers) - min(source.numbers + target.numbers) + 1
    return n_shared > 2 + 100 * len(source.distinct) * len(target.distinct) / span and min(source.numbers) > 1000


def _could_hold_nodes(profile: Profile, types: EndTypes) -> bool:
    if any(_is_named_after(profile, name) for name in types) or names.plain(profile.name or "") == "t":
        return (profile.kind != "date" and not profile.unit) or bool(profile.strength)
    if profile.meaning or profile.kind in ("date", "verdict", "other"):
        return False
    if profile.strength > 1:
        return True
    are_years = profile.strength and profile.numbers and all(_YEARS[0] < n < _YEARS[1] for n in profile.numbers)
    is_prose = sum(value.count(b" ") for value in profile.values) > 6 * len(profile.values)
    return not (
        profile.kind in ("real", "empty")
        or (profile.is_partition and not profile.strength)
        or are_years
        or (is_prose and profile.kind == "text")
    )


def _describes_edges(column: Profile, columns: list[Profile]) -> bool:
    """Whether the other columns show this one to be a time, a key of the rows, a relation or the origin of a fact."""
    place = columns.index(column)
    others = [each for each in columns if each is not column]
    if len(others) < 2 or column.strength == 3:
        return False
    if column.unit and not column.strength and not any(each.unit for each in others[:2]):
        return True
    if column.is_unique and not place:
        one, two = others[:2]
        if column.is_like(one) and not column.name:
            is_long = len(column.cells) >= _MANY_ROWS and len(two.distinct) > _MANY_ROWS
            return column.counts_rows and is_long and one.is_like(two)
        is_numbered = bool(column.strength) or column.counts_rows
        has_weight = two.is_numeric and not (one.is_like(two) or two.strength)
        return one.is_like(two) or (is_numbered and not has_weight and not column.is_like(one))
    if names.plain(column.name or "") == "source" and place:
        return any(names.plain(each.name or "") == "target" and not each.is_like(column) for each in columns[:place])
    if place != 1 or column.strength > 1:
        return False
    head, tail = others[:2]
    if (column.is_like(head) and column.is_like(tail)) or tail.unit:
        return False
    if column.is_numeric:
        return (
            tail.is_numeric
            and head.is_like(tail)
            and 2 * len(column.distinct) < min(len(head.distinct), len(tail.distinct))
        )
    are_words = not any(re.search(rb"\d", value) for value in column.distinct)
    has_few = 2 * len(column.distinct) <= min(len(head.distinct), len(tail.distinct))
    # Numbers after a word are its weights, unless they look like the heads.
    is_tail = head.is_like(tail) or (not tail.is_numeric and not tail.is_unique and are_words and has_few)
    return is_tail and not column.is_like(head)


def _follows_as_detail(column: Profile, ends: Pair) -> bool:
    """Whether a column that stands after the likeliest ends is less likely to be one."""
    if column.name is not None and column.strength >= min(each.strength for each in ends) > 0:
        return column.strength < 3 and len(column.distinct) < max(len(each.distinct) for each in ends)
    if column.is_numeric or not column.values:
        return True
    is_coarser = len(column.distinct) < len(ends[1].distinct) or ends[0].is_like(ends[1])
    return is_coarser and not any(column.shares_values(each) for each in ends)


def _are_alike_words(one: Profile, other: Profile) -> bool:
    return not one.is_numeric and one.is_like(other)


def _is_named_after(profile: Profile, node_type: str | None) -> bool:
    wanted = names.plain(node_type or "")
    stem = names.plain(profile.name or "").removesuffix("id")
    return (
        bool(wanted)
        and wanted != "node"
        and not {wanted, wanted.removesuffix("s")}.isdisjoint((stem, profile.node_kind))
    )


def _is_of_class(profile: Profile, node_type: str | None) -> bool:
    """Whether the column and the type are both people or both things."""
    kinds = (profile.node_kind or "", names.kind_named(node_type or "") or "")
    return all(map(names.is_known_kind, kinds)) and len(set(map(names.is_kind_of_person, kinds))) == 1
