"""Chooses the role of each column of an edge file: as the options say, as it was before, or from its profile."""

from collections.abc import Sequence

from pglite.graph.node_type import NODE_TYPE
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.reading import names, roles
from pglite.loaders.reading.choice import ENDS, TYPE_ROLES, Choice, given_roles
from pglite.loaders.reading.ends import Pair, likeliest_ends
from pglite.loaders.reading.kinds import named_kinds, sure_kinds
from pglite.loaders.reading.profiles import Profile
from pglite.loaders.reading.schema import EdgeSchema, EndTypes
from pglite.loaders.report import Refusal

_SMALLEST_MATRIX = 4


def choose(profiles: Sequence[Profile], source: EdgeInput, known: EdgeSchema | None, first_part: str | None) -> Choice:
    """`known` is how the `first_part` was read, or without one a model's input. A new --columns sets that aside."""
    options = source.options
    choice = Choice(profiles, given_roles(profiles, source))
    holds = known is not None and options.columns in (None, known.given_columns)
    places = known.find([each.name for each in profiles], is_part=bool(first_part)) if known and holds else {}
    found = {role: profiles[place] for role, place in places.items()}
    if options.columns is None and source.use == "sessions" and (keyed := _session_ends(choice, source, found)):
        found |= zip(ENDS, keyed, strict=True)
        choice.roles = dict(zip(ENDS, keyed, strict=True)) | choice.roles
    elif options.columns is None:
        ends = (found["source"], found["target"]) if found.keys() >= {*ENDS} else _guess_ends(choice, source)
        if found.get("source") is ends[1] or found.get("target") is ends[0]:
            ends = (ends[1], ends[0])  # The end that has kept its name keeps its role.
        choice.roles = dict(zip(ENDS, ends, strict=True)) | choice.roles
    is_known = choice.ends == (found.get("source"), found.get("target"))
    for role in source.roles_to_read():
        is_demanded = role == "weight" or (role == "rating" and options.min_weight is not None)
        is_demanded |= source.is_query and role in TYPE_ROLES  # Its pairs need not be of the model's first types.
        is_demanded |= source.is_query and role == "relation"  # A config may have named the model's relations.
        # A query may have its ratings under another name, since the model's line holds for them all the same.
        is_open = (source.is_query and role not in found) if known and role in known.columns else is_demanded
        profile = choice.roles.get(role)
        if profile is None and is_known and not is_open:
            # Only a rating may share its column, with the weight.
            profile = None if role != "rating" and found.get(role) in choice.roles.values() else found.get(role)
        elif profile is None:
            profile = roles.likeliest(role, choice, options)
        if profile is not None:
            choice.roles[role] = profile
    if not choice.roles.keys() >= {*TYPE_ROLES}:
        choice.roles = {role: each for role, each in choice.roles.items() if role not in TYPE_ROLES}
        choice.types = _types(choice, source, known)
    if known and holds:
        _require_fit(choice, source, known, first_part, found)
    return choice


def _session_ends(choice: Choice, source: EdgeInput, found: dict[str, Profile]) -> Pair | None:
    """Beside the model's targets, a key may have any name. Without one, the targets stand for both ends."""
    source_type, target_type = source.types
    if len(choice.profiles) == 1:
        (only,) = choice.profiles
        if only is found.get("source"):
            raise Refusal("columns", f"expected a column of targets, found only {choice.label(only)!r}")
        return only, only
    if found.keys() >= {*ENDS}:
        return None
    taken = [*choice.roles.values(), *(each for role, each in found.items() if role not in ENDS)]
    nodes = [each for each in choice.profiles if each not in taken and not each.describes_rows and each.meaning is None]
    if len(nodes) == 1 and nodes[0].name is not None and "source" not in found:
        return nodes[0], nodes[0]
    targets = [found["target"]] if "target" in found else [each for each in nodes if each.is_named_after(target_type)]
    if len(targets) != 1:
        return None
    (target,) = targets
    others = [each for each in nodes if each is not target]
    keys = [each for each in others if each.is_named_after(source_type)]
    keys = keys or [each for each in others if names.names_a_key(each.name or "")]
    # A column of another name that comes after the targets is as likely to describe them.
    keys = keys or [each for each in others if choice.profiles.index(each) < choice.profiles.index(target)]
    if others and len(keys) != 1:
        flags = " or ".join(_flag_for(choice, (each, target), source) for each in (keys or others)[:3])
        rivals = names.listed_names([each.name or "" for each in keys or others])
        advice = f"leave out what is no key, or pass {flags}"
        raise Refusal("ambiguous", f"expected one column of keys or none, found {rivals}", advice=advice)
    return (keys or targets)[0], target


def _guess_ends(choice: Choice, source: EdgeInput) -> Pair:
    profiles = [each for each in choice.profiles if each not in choice.roles.values()]
    if len(profiles) < 2:
        raise Refusal("columns", f"expected a source and a target beside the {' and the '.join(choice.roles)}")
    if {"_labels", "_start", "_end"} <= {each.name for each in profiles}:
        found = "Neo4j's export of nodes and edges in one table"
        raise Refusal("format", f"expected edges, found {found}", advice="export the relationships alone")
    is_triple = source.options.weighted and len(profiles) == 3 and profiles[2].name is None and profiles[2].is_numeric
    if is_triple and profiles[0].could_hold_ids and profiles[1].could_hold_ids:
        profiles.pop()  # It is the weight that was asked for.
    pairs = likeliest_ends(profiles, source.types)
    first, second = pairs[0]
    if _SMALLEST_MATRIX <= len(first.cells) <= len(profiles) and not (first.strength or second.strength):
        zero_shares = [each.numbers.count(0) / max(len(each.cells), 1) for each in profiles]
        if 2 * sum(zero_shares) > len(profiles) and 2 * max(zero_shares[:2]) > 1:
            advice = "pass pglite.train a scipy sparse matrix, or if these rows are edges, pass --columns 1,2"
            found = "what looks like an adjacency matrix"
            raise Refusal("format", f"expected a list of edges, found {found}", advice=advice)
    # An older model does not say whether it took columns in their order or in that of their types.
    is_turned = profiles.index(first) > profiles.index(second) and not names.pairing(first.name, second.name)
    if is_turned and source.schema is not None and not source.schema.edges:
        pairs = [(first, second), (second, first)]
    if len(pairs) > 1 or first.describes_rows or second.describes_rows:
        flags = " or ".join(_flag_for(choice, pair, source) for pair in pairs[:3])
        found = "several ways to choose them" if len(pairs) > 1 else "times or amounts in the place of one"
        raise Refusal("ambiguous", f"expected a source and a target, found {found}", advice=f"to choose, pass {flags}")
    # Lists are for the sources, so a user comes before an item wherever the order means nothing else.
    is_free = source.types == (None, None) and source.schema is None and not source.options.directed
    is_user_second = second.is_person and not first.is_person and not names.pairing(first.name, second.name)
    return (second, first) if is_free and is_user_second and named_kinds(first, second) else (first, second)


def _flag_for(choice: Choice, pair: Pair, source: EdgeInput) -> str:
    trial = Choice(choice.profiles, dict(zip(ENDS, pair, strict=True)))
    weights = (roles.likely_weights(trial) or trial.free)[:1] if source.options.weighted else []
    return choice.as_flag(*pair, *weights, unlike=source.options.columns)


def _types(choice: Choice, source: EdgeInput, known: EdgeSchema | None) -> EndTypes:
    if source.types != (None, None) and not source.types_are_defaults:
        return None, None
    # A query's pairs may be of other types than the model's edges, unless the same kinds head its columns.
    if known and (
        not source.is_query or (choice.end_names == known.end_names and any(each.node_kind for each in choice.ends))
    ):
        return known.types
    kinds = sure_kinds(*choice.ends)
    own_kinds = {each.node_kind for each in choice.ends} - {None}
    if source.may_name_one_type and len(own_kinds) == 1:
        kind = str(own_kinds.pop())
        kinds = (kind, kind)
    if kinds is not None and source.schema is not None:
        # A model keeps the types that it has, though an input that is new to it may bring another.
        may_add = not source.is_query and bool(source.schema.edges) and NODE_TYPE not in source.schema.id_types
        return kinds if may_add or source.schema.id_types.keys() >= {*kinds} else (None, None)
    return kinds if kinds and source.may_name_types else (None, None)


def _require_fit(
    choice: Choice, source: EdgeInput, known: EdgeSchema, first_part: str | None, found: dict[str, Profile]
) -> None:
    """Refuse a file that lacks a column of the `known` reading, unless it can only mean the same graph."""
    is_known = choice.ends == (found.get("source"), found.get("target"))
    pairings = [names.pairing(*each.end_names) > names.Pairing.VAGUE for each in (choice, known)]
    is_pair = pairings[0] and (first_part is None or pairings[1])
    is_bare = len(choice.profiles) == 2 + source.options.weighted
    is_in_place = all(known.columns[end].position == choice.places[end] + 1 for end in ENDS)
    has_ends = (
        is_known
        or is_pair
        or (not all(known.end_names + choice.end_names) and (is_bare or is_in_place))
        or (source.is_query and named_kinds(*choice.ends) == known.types)
        or (first_part is not None and source.options.columns is not None)
    )
    needed = {"weight"} if source.is_query else set(known.columns)
    if first_part is not None or not is_known:
        needed -= {"time", "relation"}  # The graph is the same without these.
    lost = [role for role in source.roles_to_read() if role in needed & known.columns.keys() - choice.roles.keys()]
    lost += [
        role
        for role in needed & choice.roles.keys() & {"rating", "verdict"}
        if choice.roles[role].kind == "empty" and first_part is None
    ]
    lost = lost if has_ends else [*ENDS, *lost]
    if not lost:
        return
    labels = [f"the {role} in column {known.columns[role].name or known.columns[role].position!r}" for role in lost]
    header = [each.name for each in choice.profiles if each.name is not None]
    columns = f"the header {names.listed_names(header)}" if header else f"{len(choice.profiles)} columns and no header"
    remedy = "name the files of one kind with a pattern, or give each kind an entry in a config"
    if first_part is None:
        ends = (found["source"], found["target"]) if found.keys() >= {*ENDS} else choice.ends
        remedy = f"to choose the columns anew, pass {_flag_for(choice, ends, source)}"
    origin = first_part or "the model's input"
    raise Refusal("changed", f"expected {' and '.join(labels)}, as in {origin}, found {columns}", advice=remedy)
