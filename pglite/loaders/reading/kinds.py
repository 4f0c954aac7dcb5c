"""Tells whether the two ends of an edge file are one kind of node or two, and which node types those are."""

import re
import shlex
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Keys
from pglite.graph.node_type import NODE_TYPE
from pglite.loaders.ids import IdSpace
from pglite.loaders.reading import names
from pglite.loaders.reading.profiles import Profile
from pglite.loaders.reading.schema import EndTypes
from pglite.loaders.report import Refusal

USERS_AND_ITEMS = ("user", "item")

_N_IDS_TO_TRY = 40
_MANY_NODES = 50


class Sides(NamedTuple):
    """How the ids of an input that was read as one type are used."""

    ids: Keys | None  # It is None if they are strings.
    out_degrees: NDArray[np.int64]
    in_degrees: NDArray[np.int64]
    n_loops: int

    @property
    def share_ids(self) -> bool:
        return bool(((self.out_degrees > 0) & (self.in_degrees > 0)).any())


def named_kinds(source: Profile, target: Profile) -> tuple[str, str] | None:
    """The two kinds that the ends are named after. They may yet be two parts that one kind of node plays."""
    one, other = source.node_kind, target.node_kind
    if not one or not other or one == other:
        return None
    # mentor and mentee, or home_team and away_team, are plainly such parts.
    are_akin = min(len(one), len(other)) > 4 and (one[:4] == other[:4] or one[-4:] == other[-4:])
    return None if are_akin and not (names.is_known_kind(one) and names.is_known_kind(other)) else (one, other)


def sure_kinds(source: Profile, target: Profile) -> tuple[str, str] | None:
    """The two kinds, if their names or the first ids leave no doubt."""
    kinds = named_kinds(source, target)
    are_known = kinds and all(map(names.is_known_kind, kinds)) and not (source.is_person and target.is_person)
    return kinds if are_known or source.is_numeric != target.is_numeric else None


def kinds_by_ids(source: Profile, target: Profile, sides: Sides, *, has_stars: bool) -> tuple[str, str] | None:
    """The two kinds that all ids show, or None for one. With `has_stars`, unnamed ends have ratings between them."""
    kinds = named_kinds(source, target)
    if not sides.share_ids or sure_kinds(source, target):
        return kinds
    if kinds is None and not has_stars:
        return None
    if kinds is not None:
        if sides.ids is None or np.ptp(sides.ids) > 10 * len(sides.ids):
            return None  # Two kinds that are each numbered on their own would not share such ids.
        spans = [np.ptp(sides.ids[degrees > 0]) for degrees in (sides.out_degrees, sides.in_degrees)]
        are_alike = len(sides.ids) >= _MANY_NODES and min(spans) > 0.8 * max(spans)
        unknown = [kind for kind in kinds if not names.is_known_kind(kind)]
        are_people = all(
            names.is_kind_of_person(kind) or (kind in unknown and re.search("[eo]r$", kind)) for kind in kinds
        )
        # User 7 meets item 7 now and then, but a node is seldom linked to itself.
        by_chance = (sides.out_degrees @ sides.in_degrees) / sides.out_degrees.sum()
        if are_alike and (sides.n_loops < by_chance / 4 or (unknown and not sides.n_loops)):
            return None
        if not are_alike and not (are_people and unknown):
            return kinds
    flags = f"--types {shlex.quote(','.join(kinds or USERS_AND_ITEMS))} if not, and --types node,node if so"
    raise Refusal("ambiguous", "the file leaves open whether an id in both columns is one node", advice=f"pass {flags}")


def fit_types(kinds: EndTypes, ends: tuple[Profile, Profile], declared: dict[str, IdSpace]) -> EndTypes:
    """The types that the node files have for these kinds. Where they stay open, each id takes the type of its node."""
    if NODE_TYPE in declared:
        return None, None
    by_name = {names.kind_named(name) or names.plain(name): name for name in declared}
    fitted = []
    for kind, other_kind, profile in zip(kinds, kinds[::-1], ends, strict=True):
        rivals = [name for own, name in by_name.items() if own != other_kind and not _are_unlike(own, str(kind))]
        likely = [by_name[kind]] if kind in by_name else [name for name in rivals if _lists(declared[name], profile)]
        if len(likely) > 1:
            return None, None
        fitted.append(likely[0] if likely else kind)
    return (fitted[0], fitted[1]) if (fitted[0] == fitted[1]) == (kinds[0] == kinds[1]) else (None, None)


def _are_unlike(one: str, other: str) -> bool:
    are_known = names.is_known_kind(one) and names.is_known_kind(other)
    return are_known and names.is_kind_of_person(one) != names.is_kind_of_person(other)


def _lists(space: IdSpace, profile: Profile) -> bool:
    ids = list(dict.fromkeys(profile.values))[:_N_IDS_TO_TRY]
    return 4 * sum(0 <= space.find(each) < space.n_declared for each in ids) >= max(len(ids), 1)
