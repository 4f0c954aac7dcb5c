"""The part of the chooser that finds the source and the target among a file's columns."""

from collections.abc import Sequence
from typing import NamedTuple

from pglite.loaders.reading import names as columns
from pglite.loaders.reading.names import NamedPair
from pglite.loaders.reading.profiles import ColumnSample

# In fewer rows than this, ids go up one by one too often by chance.
_MIN_COUNTED_ROWS = 20


class Ends(NamedTuple):
    """Two columns, counted from 0. If there are `rivals`, those pairs might be the ends instead."""

    source: int
    target: int
    rivals: Sequence[tuple[int, int]] = ()


def find_ends(samples: Sequence[ColumnSample]) -> Ends:
    """Names decide where they can, then values, and then position."""
    names = [sample.name or "" for sample in samples]
    candidates = _candidates(samples)
    for pair in columns.named_pairs(names):
        if "time" not in (samples[pair.source].kind, samples[pair.target].kind):
            return _from_pair(samples, pair, candidates)
    if len(candidates) < 2:
        numbered = [column for column, sample in enumerate(samples) if not _numbers_rows(sample)]
        source, target, *rest = numbered if len(numbered) > 1 else range(len(samples))
        has_odd_end = any(samples[end].name and columns.names_an_attribute(names[end]) for end in (source, target))
        return Ends(source, target, [(source, other) for other in rest] or ([(target, source)] if has_odd_end else []))
    return _from_kinds(samples, candidates) or _from_values(samples, candidates)


def _candidates(samples: Sequence[ColumnSample]) -> list[int]:
    """The columns that could hold nodes."""
    # Ids such as arXiv's look like real numbers, and then both ends do.
    has_real_ids = all(sample.kind == "real" for sample in samples[:2])
    found = []
    for column, sample in enumerate(samples):
        is_real = sample.kind == "real" and not (has_real_ids and column < 2) and not _is_named_end(sample)
        is_attribute = sample.name is not None and columns.names_an_attribute(sample.name)
        is_folder = sample.is_partition and not _is_named_end(sample)
        is_void = sample.kind == "empty" and column > 1
        if not (is_real or is_attribute or is_folder or is_void or sample.kind in ("time", "other")):
            found.append(column)
    found = [column for column in found if not _numbers_rows(samples[column])]
    # A column named id is a node, unless two others are named as ends.
    others = [column for column in found if columns.plain(samples[column].name or "") != "id"]
    return others if sum(_is_named_end(samples[column]) for column in others) > 1 else found


def _from_pair(samples: Sequence[ColumnSample], pair: NamedPair, candidates: list[int]) -> Ends:
    """The ends, given two columns that are named as such. Vague names give way to columns that come before them."""
    named = (pair.source, pair.target)
    earlier = [column for column in candidates if column < min(named) and not _is_key(samples[column])]
    if not pair.is_vague or not earlier:
        return Ends(*named)
    source = samples[pair.source]
    target = samples[pair.target]
    if len(earlier) > 1 and all(_is_named_end(samples[column]) for column in earlier[:2]):
        return Ends(earlier[0], earlier[1])
    if len(earlier) > 1 and _is_period(source, target):
        return Ends(earlier[0], earlier[1], [named])
    if source.shares_values(target) and source.kind == "text":
        return Ends(*named)
    # A column named source often says which database a fact came from. It then has few values.
    rival = (earlier[0], earlier[1]) if len(earlier) > 1 else (earlier[0], pair.target)
    has_few_values = len(source.distinct) < len(samples[earlier[0]].distinct) and not source.shares_values(target)
    if has_few_values and (pair.source > pair.target or _is_named_end(samples[earlier[0]])):
        return Ends(*rival, [named])
    is_described = samples[earlier[0]].is_unique or source.shares_values(target)
    return Ends(*named, [] if is_described and len(earlier) == 1 else [rival])


def _from_kinds(samples: Sequence[ColumnSample], candidates: list[int]) -> Ends | None:
    """The first two columns that are named after kinds of node, such as user and item_id."""
    named = [column for column in candidates if _is_named_end(samples[column])]
    if len(named) < 2:
        return None
    first = samples[named[0]]
    if len(named) > 2 and first.is_unique and not columns.names_an_end(first.name or ""):
        return Ends(named[1], named[2], [(named[0], named[1])])  # It is a key such as review_id.
    # In user_id,user_name,item_id the second column describes the first.
    kinds = {column: columns.kind_named(samples[column].name or "") for column in named}
    others = [column for column in named[1:] if kinds[column] is None or kinds[column] != kinds[named[0]]]
    target = (others or named[1:])[0]
    skipped = [column for column in candidates if column < named[0] and not _is_key(samples[column])]
    return Ends(named[0], target, [(candidates[0], candidates[1])] if skipped else [])


def _from_values(samples: Sequence[ColumnSample], candidates: list[int]) -> Ends:
    first, second, *rest = candidates
    if not rest:
        # Without names, a column that was passed over might have been meant.
        was_passed_over = samples[0].name is None and second > 1
        return Ends(first, second, [(0, 1)] if was_passed_over else [])
    third = rest[0]
    one, two, three = samples[first], samples[second], samples[third]
    if three.kind == "text" and one.shares_values(three) and not two.shares_values(one):
        return Ends(first, third, [(first, second)])  # These are triples of a head, a relation and a tail.
    if _leads_as_row_number(one, two, three):
        return Ends(second, third, [(first, second)])
    if one.counts_rows and len(one.cells) > 3 and two.shares_values(three) and three.kind == "integer":
        return Ends(first, second, [(second, third)])
    if three.is_numeric:
        return Ends(first, second, [(second, third)] if one.could_be_timestamps and not two.could_be_timestamps else [])
    is_related = three.shares_values(one) or three.shares_values(two)
    describes_the_edge = one.shares_values(two) or len(three.distinct) < len(two.distinct)
    return Ends(first, second, [] if describes_the_edge and not is_related else [(first, third), (second, third)])


def _leads_as_row_number(one: ColumnSample, two: ColumnSample, three: ColumnSample) -> bool:
    """Whether the first of three columns numbers the rows, rather than the last one weighing them."""
    if not (one.counts_rows or _is_key(one)) or three.could_be_timestamps or len(one.cells) < 3:
        return False
    if one.shares_values(two):
        has_many_values = len(three.distinct) > _MIN_COUNTED_ROWS
        return len(one.cells) >= _MIN_COUNTED_ROWS and has_many_values and two.shares_values(three)
    return two.shares_values(three) or (three.kind == "text" and len(three.distinct) >= len(two.distinct))


def _is_period(start: ColumnSample, end: ColumnSample) -> bool:
    if not (start.is_numeric and end.is_numeric):
        return False
    return all(low <= high for low, high in zip(start.numbers, end.numbers, strict=False))


def _is_named_end(sample: ColumnSample) -> bool:
    return sample.name is not None and (columns.names_an_end(sample.name) or columns.ends_in_id(sample.name))


def _is_key(sample: ColumnSample) -> bool:
    return columns.plain(sample.name or "") == "id" and sample.is_unique


def _numbers_rows(sample: ColumnSample) -> bool:
    return sample.name is not None and columns.names_a_row_number(sample.name)
