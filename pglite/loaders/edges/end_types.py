"""Fits the node types that the header of an edge file names to those that the node files have."""

from pglite.graph.node_type import NODE_TYPE
from pglite.loaders.ids import IdSpace
from pglite.loaders.reading import names
from pglite.loaders.reading.choice import Choice
from pglite.loaders.reading.profiles import Profile
from pglite.loaders.reading.schema import EndTypes

_N_IDS_TO_TRY = 40


def fit_types(declared: dict[str, IdSpace], choice: Choice) -> EndTypes:
    """The types of the ends. Where they stay open, each id will take the type that the node files give it."""
    if NODE_TYPE in declared:
        return None, None
    by_name = {names.kind_named(name) or names.plain(name): name for name in declared}
    fitted = []
    for kind, other_kind, profile in zip(choice.types, choice.types[::-1], choice.ends, strict=True):
        rivals = [name for own, name in by_name.items() if own != other_kind and not _are_unlike(own, str(kind))]
        likely = [by_name[kind]] if kind in by_name else [name for name in rivals if _lists(declared[name], profile)]
        if len(likely) > 1:
            return None, None
        fitted.append(likely[0] if likely else kind)
    return (fitted[0], fitted[1]) if fitted[0] != fitted[1] else (None, None)


def _are_unlike(one: str, other: str) -> bool:
    are_known = names.is_known_kind(one) and names.is_known_kind(other)
    return are_known and names.is_kind_of_person(one) != names.is_kind_of_person(other)


def _lists(space: IdSpace, profile: Profile) -> bool:
    ids = list(dict.fromkeys(profile.values))[:_N_IDS_TO_TRY]
    return 4 * sum(0 <= space.find(each) < space.n_declared for each in ids) >= max(len(ids), 1)
