"""What a run was given, recorded so that --resume can tell the same run from another."""

import json
import zlib
from collections.abc import Iterable
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._core.edge_hashes import digest, mixed
from pglite._support.arrays import string_buffers
from pglite.errors import printable
from pglite.graph.node_type import node_hashes
from pglite.graph.relations.catalog import name_hashes
from pglite.graph.slots import FloatSlot
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.inputs import Inputs
from pglite.loaders.load import Loaded
from pglite.methods.choice import selectors
from pglite.model.manifest import A_PATH, Fingerprint, InputDigest
from pglite.model.warm_start import WarmStart
from pglite.options.declaration import Trait, declared, flag, having, shown
from pglite.pipeline.checking.profiling import counts_of
from pglite.pipeline.selection import Selection

WARM_START = "warm_start"


def fingerprint_of(
    loaded: Loaded, given: dict[str, Any], selection: Selection, warm_start: WarmStart | None, *, by_time: bool
) -> Fingerprint:
    """Inputs count by what was read from them, so a file may be moved, sorted or compressed.

    `given` are the options that a warm start from this run will take over.
    """
    method = selection.method
    options = method.options
    digests = _input_digests(loaded.graph, loaded.inputs, selection)
    counts = counts_of(loaded)
    own = declared(type(options))
    values = {name: getattr(options, name) for name, each in own.items() if Trait.NEUTRAL not in each.traits}
    values |= {name: A_PATH for name in having(own, Trait.PATH) if values[name] is not None}
    if warm_start is None:
        return Fingerprint(1, method.name, values, digests, counts, options.holdout, given, by_time=by_time)

    files = json.dumps(msgspec.to_builtins(warm_start.manifest.files)).encode()
    digests[WARM_START] = InputDigest(f"the model in {printable(warm_start.name)}", zlib.crc32(files))
    last = warm_start.manifest.fingerprint
    # Where the edges are chosen in the same way, a smaller share of them lies within a larger one.
    is_same_way = by_time == last.by_time and (by_time or last.options["holdout_seed"] == options.holdout_seed)
    unseen = min(last.unseen, options.holdout) if is_same_way else 0
    return Fingerprint(last.run + 1, method.name, values, digests, counts, unseen, given, by_time=by_time)


def differences(old: Fingerprint, new: Fingerprint, *, but: str | None = None) -> list[str]:
    """The options and inputs that have changed, in words. The content of the input `but` may differ."""
    changes = []
    for name in new.options if old.method == new.method else selectors():
        before = old.options.get(name)
        value = new.options.get(name)
        if before != value:
            changes.append(f"{flag(name)} was {shown(before)} and is {shown(value)}")
    for key, latest in (old.inputs | new.inputs).items():
        if key not in old.inputs:
            changes.append(f"{latest.name} is new")
        elif key not in new.inputs:
            changes.append(f"{latest.name} is no longer given")
        elif old.inputs[key].digest != latest.digest and key != but:
            changes.append(f"{latest.name} has changed")
    return changes


def _input_digests(graph: TypedGraph, inputs: Inputs, selection: Selection) -> dict[str, InputDigest]:
    options = selection.method.options
    hashes = node_hashes(graph.node_types, 0)
    digests = {}
    for number, (source, edge_type) in enumerate(zip(inputs.edges, graph.edge_types, strict=True), start=1):
        own_hashes = hashes[edge_type.nodes]
        total = 0
        for part, lists in edge_type.lists.pieces():
            weight_bits = None if lists.weights is None else lists.weights.view(np.uint32)
            total = (total + digest(lists.offsets, lists.neighbors, weight_bits, own_hashes, part.start)) % 2**64
        total ^= zlib.crc32(edge_type.name.encode())
        if edge_type.timed is not None:
            sources, targets, times = edge_type.timed[:3]
            total ^= int(mixed(mixed(hashes[sources], 0) + hashes[targets] + times.view(np.uint64), 0).sum())
        if edge_type.rows is not None and edge_type.rows.relations is not None:
            rows = edge_type.rows
            of_relations = name_hashes(edge_type.relation_names)[rows.relations]
            total ^= int(mixed(mixed(hashes[rows.sources] + of_relations, 2) + hashes[rows.targets], 2).sum())
        if edge_type.disliked is not None:
            total ^= int(mixed(mixed(hashes[edge_type.disliked[:, 0]], 1) + hashes[edge_type.disliked[:, 1]], 1).sum())
        digests[f"edges {number}"] = InputDigest(printable(source.name), total)
    if inputs.nodes:
        names = ", ".join(printable(source.name) for source in inputs.nodes)
        isolated = hashes[graph.degrees() == 0]
        digests["nodes"] = InputDigest(names, _crc(chain([isolated], _slot_arrays(graph, hashes))))
    for name, nodes in selection.method.listed_nodes().items():
        digests[name] = InputDigest(printable(getattr(options, name)), _crc([hashes[nodes]]))
    if selection.exported.listed is not None:
        listed = node_hashes(selection.exported.listed, 0)
        digests["output_nodes"] = InputDigest(printable(options.output_nodes), _crc([listed]))
    return digests


def _slot_arrays(graph: TypedGraph, hashes: NDArray[np.uint64]) -> Iterable[NDArray[Any]]:
    for name, slot in graph.slots.items():
        lengths = np.diff(slot.offsets)
        yield np.frombuffer(name.encode(), np.uint8)
        yield hashes[slot.nodes][lengths > 0]
        if isinstance(slot, FloatSlot):
            yield lengths[lengths > 0] * slot.width
            yield from slot.in_node_order()
            continue
        yield lengths[lengths > 0]
        yield slot.values
        if slot.dictionary is not None:
            offsets, text = string_buffers(slot.dictionary)
            yield np.diff(offsets)
            yield text[offsets[0] : offsets[-1]]


def _crc(arrays: Iterable[NDArray[Any]]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(array.data, total)
    return total
