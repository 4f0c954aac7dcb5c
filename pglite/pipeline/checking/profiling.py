"""Makes the profile of a loaded input."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pglite._core.edge_hashes import pairs_below
from pglite._support.arrays import Keys, Rows
from pglite.errors import printable
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import merge_types
from pglite.graph.node_type import node_hashes
from pglite.graph.slots import FloatSlot
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.load import Loaded
from pglite.loaders.report import Reading
from pglite.loaders.tally import Tally
from pglite.model.input_profile import (
    MOST_RELATIONS,
    Counts,
    EdgeProfile,
    FeatureProfile,
    Hub,
    InputProfile,
    SideProfile,
    Sign,
    TimeRange,
)
from pglite.pipeline.checking.oddities import odd_edges
from pglite.pipeline.checking.parts import listed_parts, odd_parts
from pglite.pipeline.checking.scales import quantiles_of, sample_of

SAMPLED_PAIRS = 256
_N_HUBS = 20
_MOST_EDGE_TYPES = 32
_MOST_FEATURES = 256
_LONGEST_ID = 60


def counts_of(loaded: Loaded) -> Counts:
    graph = loaded.graph
    return {
        "nodes": {node_type.name: len(node_type.ids) for node_type in graph.node_types},
        "edges": graph.edge_counts(),
        "rows": {"node files": graph.n_nodes - loaded.n_created_nodes} if loaded.inputs.nodes else {},
        "slot values": {name: slot.n_values for name, slot in graph.slots.items()},
    }


def profile_of(loaded: Loaded) -> tuple[InputProfile, list[Sign]]:
    """The profile, and the signs that the input shows by itself."""
    graph = loaded.graph
    readings: dict[str, list[Reading]] = defaultdict(list)
    relations: Counter[str] = Counter()
    for reading in loaded.findings.readings:
        relations.update(reading.tally.relations)
        for name in reading.tally.edge_types if reading.tally.n_edges else ():
            readings[name].append(reading)
    edge_types = {}
    signs: list[Sign] = []
    if graph.n_edges:
        hashes = node_hashes(graph.node_types, 0)
        for name, _ in (+Counter(graph.edge_counts())).most_common(_MOST_EDGE_TYPES):
            edge_types[name] = _edge_profile(loaded, name, hashes, readings[name])
            signs += odd_edges(name, edge_types[name])
            # PGLBox's parts follow ids, so a small graph leaves some of them out.
            signs += odd_parts(name, readings[name], may_skip_numbers=loaded.inputs.pglbox is not None)
    counts = counts_of(loaded)
    if loaded.inputs.graph is None:  # A Graph no longer knows what its files held.
        counts["relation rows"] = dict(relations.most_common(MOST_RELATIONS))
    floats = ((name, slot) for name, slot in graph.slots.items() if isinstance(slot, FloatSlot) and slot.n_values)
    features = {name: _feature_profile(slot) for name, slot in islice(floats, _MOST_FEATURES)}
    return InputProfile(counts, edge_types, features, dict(Counter(sign.code for sign in signs))), signs


def _edge_profile(loaded: Loaded, name: str, hashes: Keys, readings: Sequence[Reading]) -> EdgeProfile:
    graph = loaded.graph
    numbers = [number for number, edge_type in enumerate(graph.edge_types) if edge_type.name == name]
    edge_types = [graph.edge_types[number] for number in numbers]
    directed = any(edge_type.directed for edge_type in edge_types)
    lists = merge_types(edge_types, graph.n_nodes)
    n_edges = sum(edge_type.n_edges for edge_type in edge_types)
    n_repeats, n_loops = lists.count_repeats(directed)
    n_pairs = max(1, n_edges - n_repeats)
    sample, repeats = _sampled_pairs(lists, hashes, n_pairs, directed)
    tallies = [reading.tally for reading in readings]
    return EdgeProfile(
        directed=directed,
        edges=n_edges,
        pairs=n_pairs,
        self_loops=n_loops,
        sides=_sides(graph, lists, directed, {loaded.inputs.edges[number].types for number in numbers}),
        sample=" ".join(f"{key:08x}" for key in sample.tolist()),
        sampled_odd=int(np.count_nonzero(repeats % 2)),
        n_parts=len(readings),
        parts=listed_parts(readings),
        weights=None if lists.weights is None else quantiles_of(sample_of(lists.weights)),
        times=_time_range(tallies),
        disliked=sum(tally.n_disliked for tally in tallies),
    )


def _sampled_pairs(lists: Adjacency, hashes: Keys, n_pairs: int, directed: bool) -> tuple[Keys, NDArray[np.intp]]:
    """The pairs whose hashes are lowest, and how many edges each has."""
    bound = min(2**64 * SAMPLED_PAIRS // n_pairs, 2**64 - 1)
    entries = np.concatenate(
        [
            lists.offsets[part.start]
            + np.flatnonzero(pairs_below(each.offsets, each.neighbors, hashes, bound, part.start))
            for part, each in lists.pieces()
        ]
    )
    sources = lists.offsets.searchsorted(entries, "right") - 1
    targets = lists.neighbors[entries]
    keys = (hashes[sources] + hashes[targets]) >> np.uint64(32)
    return np.unique(keys if directed else keys[sources < targets], return_counts=True)


def _sides(
    graph: TypedGraph, lists: Adjacency, directed: bool, end_types: set[tuple[str | None, str | None]]
) -> dict[str, SideProfile]:
    degrees = lists.degrees()
    if directed:
        return {"sources": _side(graph, degrees), "targets": _side(graph, lists.in_degrees())}
    ranges = {node_type.name: node_type.nodes for node_type in graph.node_types}
    (source_type, target_type), *others = end_types
    if others or source_type == target_type or source_type not in ranges or target_type not in ranges:
        return {"ends": _side(graph, degrees)}
    sources = ranges[source_type]
    targets = ranges[target_type]
    return {
        "sources": _side(graph, degrees[sources], sources.start),
        "targets": _side(graph, degrees[targets], targets.start),
    }


def _side(graph: TypedGraph, degrees: NDArray[np.int64], first_node: int = 0) -> SideProfile:
    """Of nodes with equal degrees, those with lower ids are listed."""
    n_nodes = int(np.count_nonzero(degrees))
    if not n_nodes:
        return SideProfile(0, [])
    n_hubs = min(_N_HUBS, n_nodes)
    least = np.partition(degrees, -n_hubs)[-n_hubs]
    places: Rows = np.r_[np.flatnonzero(degrees > least), np.flatnonzero(degrees == least)][:n_hubs]
    hubs = [Hub(_shown_id(graph, first_node + place), int(degrees[place])) for place in places.tolist()]
    return SideProfile(n_nodes, sorted(hubs, key=lambda hub: -hub.edges))


def _shown_id(graph: TypedGraph, node: int) -> str:
    node_type = next(each for each in graph.node_types if node < each.nodes.stop)
    whole = str(node_type.ids[node - node_type.start].as_py())
    shown = printable(whole)[:_LONGEST_ID]
    # Ids that start alike must stay apart.
    return shown if shown == whole else f"{shown}...{zlib.crc32(whole.encode()):08x}"


def _time_range(tallies: Sequence[Tally]) -> TimeRange | None:
    earliest = [tally.earliest for tally in tallies if tally.earliest is not None]
    latest = [tally.latest for tally in tallies if tally.latest is not None]
    if not latest:
        return None
    are_dates = any(tally.has_dates for tally in tallies)
    is_open = any(tally.has_open_dates for tally in tallies)
    n_gaps = sum(tally.n_time_gaps for tally in tallies)
    return TimeRange(float(min(earliest)), float(max(latest)), are_dates, int(n_gaps), is_open)


def _feature_profile(slot: FloatSlot) -> FeatureProfile:
    n_numbers = sum(block.size for block in slot.blocks)
    sample = np.concatenate([sample_of(block, block.size / n_numbers) for block in slot.blocks])
    gap_share = slot.n_gaps / max(n_numbers, slot.n_gaps)
    return FeatureProfile(round(gap_share, 4), quantiles_of(sample[np.isfinite(sample)]))
