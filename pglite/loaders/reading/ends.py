"""Chooses the source and the target of an edge file. Values rule columns out, and names rank those that are left."""

from collections.abc import Sequence
from itertools import combinations, permutations

from pglite.loaders.reading import names
from pglite.loaders.reading.names import Pairing, Strength
from pglite.loaders.reading.profiles import MANY_ROWS, Profile
from pglite.loaders.reading.schema import EndTypes

Pair = tuple[Profile, Profile]

_MAX_CANDIDATES = 12
_MOST_VERBS = 10
_LINES_PER_ORDER = 1.3
_NOISE = 1.05  # A few rows may have a slip.


def likeliest_ends(profiles: Sequence[Profile], types: EndTypes) -> list[Pair]:
    """The pairs of columns for which the evidence is strongest. If there are several, nothing settles it."""
    possible = [each for each in profiles if each.could_hold_ids or any(map(each.is_named_after, types))]
    possible = sorted(sorted(possible, key=lambda each: not each.strength)[:_MAX_CANDIDATES], key=profiles.index)
    possible = [each for each in possible if not _is_persons_order(each, possible, profiles, types)]
    nodes = list(possible)
    for column in possible[::-1]:
        is_paired = column.strength > Strength.VAGUE and any(names.pairing(column.name, each.name) for each in nodes)
        is_asked_for = is_paired or any(map(column.is_named_after, types))
        if len(nodes) > 2 and not is_asked_for and _describes_edges(column, nodes):
            nodes.remove(column)
    if len(nodes) < 2:
        others = [each for each in profiles[:_MAX_CANDIDATES] if each not in nodes]
        others.sort(key=lambda each: (each.describes_rows or each.is_partition, each.meaning == "row"))
        nodes = sorted([*nodes, *others][:2], key=profiles.index)
    if len(nodes) > 2 and all(each.name is None and each.is_numeric for each in nodes[:3]) and _is_middle(*nodes[:3]):
        # These may be a head, a relation and a tail, and surely are if the middle one has a handful of values.
        return [(nodes[0], nodes[2]), (nodes[0], nodes[1])][: 1 if nodes[1].is_label else 2]
    if (
        len(nodes) > 2
        and nodes[0].ascends
        and not (nodes[0].strength or nodes[0].is_like(nodes[1]) or nodes[2].looks_counted)
    ):
        return [(nodes[1], nodes[2]), (nodes[0], nodes[1])]  # The first column may be a key of the rows.
    evidence = {pair: _evidence(pair, nodes, types) for pair in permutations(nodes, 2)}
    most = max(evidence.values())
    in_best_order = [max(pair, pair[::-1], key=evidence.__getitem__) for pair in combinations(nodes, 2)]
    first, *rivals = [pair for pair in in_best_order if evidence[pair] == most]
    for order, owner in (first, first[::-1]):
        goods = [each for each in nodes if each not in first and not each.is_label]
        if goods and not any(map(order.is_named_after, types)) and _is_order_of(order, owner, profiles):
            return [(owner, goods[0]), (order, goods[0])]
    later = {each for pair in rivals for each in pair} - {*first}
    # Two pairs that are both named as such, as the names and the codes of airports are, give the same graph.
    is_named = names.pairing(first[0].name, first[1].name) > Pairing.VAGUE
    return [first] if is_named or all(_is_detail(each, first) for each in later) else [first, *rivals]


def _is_persons_order(column: Profile, columns: list[Profile], profiles: Sequence[Profile], types: EndTypes) -> bool:
    """Whether it numbers the orders in a log that also says who bought what."""
    if column.strength == Strength.USUAL or column.is_person or any(map(column.is_named_after, types)):
        return False
    others = [each for each in columns if each is not column and not each.is_label]
    people = list(filter(_holds_people, others))
    if not people or not any(each.strength >= Strength.NAMED for each in others if each not in people):
        return False
    return names.names_an_order(column.name or "") or _is_order_of(column, people[0], profiles)


def _holds_people(column: Profile) -> bool:
    are_addresses = bool(column.values) and all(b"@" in value for value in column.values)
    return column.is_person or names.is_kind_of_person(names.plain(column.name or "")) or are_addresses


def _is_order_of(column: Profile, owner: Profile, profiles: Sequence[Profile]) -> bool:
    """Whether its values repeat, each with one owner and one date, as the lines of an order do."""
    n_values = len(set(column.cells))

    def settles(other: Profile) -> bool:
        return len({both for both in zip(column.cells, other.cells, strict=False) if both[1]}) <= _NOISE * n_values

    dates = [each for each in profiles if each.kind == "date" and len(each.distinct) > 1]
    has_lines = MANY_ROWS <= n_values <= len(column.cells) / _LINES_PER_ORDER
    return has_lines and len(owner.distinct) < n_values and settles(owner) and any(map(settles, dates))


def _evidence(pair: Pair, nodes: list[Profile], types: EndTypes) -> tuple[int, ...]:
    """What speaks for a source and a target. Each entry counts only among pairs that are equal in those before it."""
    source, target = pair
    are_alike_words = not source.is_numeric and source.is_like(target)
    pairing = names.pairing(source.name, target.name)
    strength = source.strength + target.strength
    # Bare words such as from and to give way to columns before them, unless they hold the same names.
    n_allowed_before = 0 if pairing == Pairing.VAGUE else 1 if source.strength == Strength.VAGUE else len(nodes)
    if pairing and min(map(nodes.index, pair)) > n_allowed_before and not are_alike_words:
        pairing, strength = Pairing.NONE, 0
    is_user_and_item = strength == 2 * Strength.USUAL and source.is_person != target.is_person
    has_usual_name = any(each.strength == Strength.USUAL for each in nodes)
    n_named_after_types = sum(map(Profile.is_named_after, pair, types))
    return (
        n_named_after_types == 2,
        pairing >= Pairing.BARE,
        is_user_and_item,
        pairing if pairing > Pairing.VAGUE or not has_usual_name else 0,
        n_named_after_types,
        strength,
        # Unnamed integers are often alike by chance, as an item's and a category's are.
        are_alike_words or (source.name is not None and source.is_like(target)),
        pairing,
        sum(map(_is_of_class, pair, types)),
    )


def _describes_edges(column: Profile, columns: list[Profile]) -> bool:
    """Whether the other columns show this one to be a time, a label, a key of the rows or a relation."""
    one, two, *_ = (each for each in columns if each is not column)
    # ISBNs and snowflake ids have the size of times. They are ids if only a handful of values could replace them.
    is_needed = len(columns) == 3 and two.is_numeric and len(two.distinct) <= _MOST_VERBS < len(one.distinct)
    if column.unit and not column.strength and not (one.unit or two.unit or is_needed):
        return True
    has_richer_rivals = sum(not each.is_label and each.strength >= min(column.strength, 2) for each in columns) > 1
    if column.is_label and has_richer_rivals and (column.name is not None or not column.is_numeric):
        return True
    if names.plain(column.name or "") == "source":  # After a target, it says where a fact came from.
        earlier = columns[: columns.index(column)]
        return any(names.plain(each.name or "") == "target" and not each.is_like(column) for each in earlier)
    if column is columns[0]:
        return column.is_unique and column.strength < Strength.USUAL and _is_key(column, one, two)
    return (
        column is columns[1]
        and column.strength < Strength.NAMED
        and not column.is_numeric
        and _is_middle(one, column, two)
    )


def _is_key(first: Profile, second: Profile, third: Profile) -> bool:
    """Whether a first column without repeats numbers the rows, rather than the third one weighing them."""
    if first.name is None and first.is_like(second):
        return first.counts_rows and len(third.distinct) > MANY_ROWS and second.is_like(third)
    is_numbered = first.strength > 0 or first.counts_rows
    if second.is_like(third) or (is_numbered and min(second.strength, third.strength) >= Strength.NAMED):
        return True
    may_be_node = names.is_known_kind(first.node_kind or "") or (first.kind == "text" and first.is_like(second))
    is_parent = first.strength == Strength.VAGUE and (first.is_like(second) or first.is_like(third))
    has_weights = third.is_numeric and (first.name is None or third.looks_counted)
    return is_numbered and not (may_be_node or is_parent or has_weights)


def _is_middle(head: Profile, middle: Profile, tail: Profile) -> bool:
    """Whether a column stands between two ends as their relation. Sorted heads show few values, so the tails count."""
    has_few = 2 * len(middle.distinct) <= len(tail.distinct)
    if middle.is_numeric:
        return has_few and head.is_like(tail) and not middle.is_like(head)
    are_words = not any(character.isdigit() for character in b"".join(middle.distinct).decode())
    could_be_tail = not tail.looks_counted and (head.kind == tail.kind or len(middle.distinct) <= _MOST_VERBS)
    are_alike = head.is_like(tail) and not (tail.looks_counted and len(middle.distinct) > len(tail.distinct))
    return (are_alike or (has_few and are_words and could_be_tail)) and not middle.is_like(head)


def _is_detail(column: Profile, ends: Pair) -> bool:
    """Whether a column that stands after the likeliest ends is less likely than they are to be one."""
    if column.strength >= min(each.strength for each in ends) > 0:
        return column.strength < Strength.USUAL and len(column.distinct) < max(len(each.distinct) for each in ends)
    is_coarser = len(column.distinct) < len(ends[1].distinct) or ends[0].is_like(ends[1])
    return column.is_numeric or (is_coarser and not any(column.shares_values(each) for each in ends))


def _is_of_class(profile: Profile, node_type: str | None) -> bool:
    """Whether the column and the type are both known as people, or both as things."""
    own, wanted = profile.node_kind or "", names.kind_named(node_type or "") or ""
    return all(map(names.is_known_kind, (own, wanted))) and profile.is_person == names.is_kind_of_person(wanted)
