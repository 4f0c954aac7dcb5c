"""Checks the node files as a whole, against the edges that they are for."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from shlex import quote
from typing import NamedTuple

from pglite.errors import quoted
from pglite.graph.slots import Slot
from pglite.loaders.inputs import NodeInput
from pglite.loaders.node_types import NodeTypes
from pglite.loaders.reading.names import listed_names
from pglite.loaders.reading.node_slots import MANY_VALUES
from pglite.loaders.reading.schema import End
from pglite.loaders.report import Findings, Reading, Severity

_UNIQUE_SHARE = 0.9
_PROBE_IDS = 100


class ListedTypes(NamedTuple):
    """The node types that one file lists."""

    source: NodeInput
    reading: Reading
    is_table: bool
    types: Collection[str]


def check_nodes(sources: list[NodeInput], types: NodeTypes, findings: Findings, is_part: bool) -> bool:
    """Report node files that are empty, and return whether edges can be checked against them."""
    n_nodes = sum(map(len, types.spaces.values()))
    # If a node file could not be read, checking the edges against it would report every one of them too.
    is_usable = n_nodes > 0 and not any(reading.refused for reading in findings.readings)
    if sources and not is_usable and not findings.failed and not is_part:
        findings.add("error", "no-nodes", sources[0].name, None, "expected at least one node, found none")
    return is_usable


def types_holding(end: End, types: NodeTypes) -> list[str]:
    """The types that list some of an end's first ids, with the most first."""
    ids = list(dict.fromkeys(end.ids))[:_PROBE_IDS]
    counts = Counter(name for name, space in types.spaces.items() for each in ids if space.find(each) >= 0)
    return [name for name, _ in counts.most_common()]


def check_links(
    files: Sequence[ListedTypes],
    linked: Collection[str],
    ends: Sequence[End],
    holders: Sequence[Sequence[str]],
    findings: Findings,
) -> None:
    """Report the inputs whose features would reach no edge.

    In the `linked` types, some listed node has an edge. `holders` has the result of `types_holding` for each end.
    """
    by_input: defaultdict[int, list[ListedTypes]] = defaultdict(list)
    for file in files:
        if file.source.kept_types is None:  # A PGLBox config says itself which types it wants.
            by_input[id(file.source)].append(file)
    unlisted = {end.type for end in ends if not end.is_guessed} - {None}.union(*(file.types for file in files))
    end_ids = {each for end in ends for each in end.ids}
    for parts in by_input.values():
        source, reading, is_table, _ = parts[0]
        types = list(dict.fromkeys(name for part in parts for name in part.types))
        idle = [name for name in types if name not in linked]
        n_rows = sum(part.reading.n_rows for part in parts)
        if not is_table and 3 * len(types) > max(6, 2 * n_rows) and end_ids & {name.encode() for name in types}:
            message = "expected lines of type, id and slots, found ids of the edges in place of the types"
            remedy = f"if this is a table with a header, pass --node-id-column {quote(types[0])}"
            findings.add("error", "format", reading.file, None, message, advice=remedy)
        elif idle and (is_table or idle == types):
            is_refused = idle == types and is_table and source.options.node_id_column is None
            remedy = _id_remedy(reading) if idle == types else "their nodes are placed by their features alone"
            if unlisted and source.type is None and not any(end.type in idle for end in ends):
                # A type more than the edges have may hold their ids by chance, where each type counts from 1.
                held = {
                    name for end, names in zip(ends, holders, strict=True) if end.type in unlisted for name in names
                }
                has_room = len(types) <= len({end.type for end in ends})
                is_refused = idle == types or (has_room and not held.isdisjoint(idle))
                remedy = _type_remedy(idle, ends, holders)
            message = f"expected listed nodes in the edges, found none of the type {listed_names(idle)}"
            severity: Severity = "error" if is_refused else "warning"
            findings.add(severity, "unlinked-nodes", reading.file, None, message, advice=remedy)


def check_repeats(name: str, slot: Slot, file: str, findings: Findings) -> None:
    """Warn of a slot of keys whose values hardly repeat."""
    if len(slot.values) < MANY_VALUES or slot.n_distinct < _UNIQUE_SHARE * len(slot.values):
        return
    remedy = f"split it into words with --split-slots {quote(f'{name}:space')}"
    if slot.dictionary is None:
        remedy = f"if it is a quantity, pass --float-features {quote(f'{name}:1')}"
    found = f"slot {quoted(name)} has {slot.n_distinct:,} distinct values among {len(slot.values):,}"
    advice = f"leave it out with --slots, or {remedy}"
    findings.add("warning", "slot-nearly-unique", file, None, f"{found}, so nodes hardly share any", advice=advice)


def _id_remedy(reading: Reading) -> str:
    id_column = reading.how.get("columns", {}).get("id")
    if id_column is None:
        return "check that these are the ids which the edges use"
    return f"name the column of the edges' ids, or confirm this one, with --node-id-column {quote(id_column)}"


def _type_remedy(idle: Sequence[str], ends: Sequence[End], holders: Sequence[Sequence[str]]) -> str:
    """The types of the first edge input, with the idle types in place of those whose ids they hold."""
    pair = []
    for end, names in zip(ends[:2], holders, strict=False):
        fitting = [name for name in names if name in idle and name not in pair]
        pair.append(fitting[0] if fitting and end.type not in names else str(end.type))
    if not set(pair) & set(idle):
        pair[1] = idle[0]
    return f"give types the same names in both; for the edges, pass --types {quote(','.join(pair))}"
