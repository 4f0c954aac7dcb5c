"""What a run was given, recorded so that --resume can tell the same run from another."""

import json
import zlib
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._arrays import string_buffers
from pglite._core.edge_hashes import digest
from pglite.config import PATHS, TrainOptions, default_of, flag, shown
from pglite.errors import printable
from pglite.graph.node_type import node_hashes
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.inputs import Inputs
from pglite.loaders.load import Loaded
from pglite.model.store import Fingerprint, InputDigest
from pglite.model.warm_start import WarmStart
from pglite.pipeline.selection import Selection

WARM_START = "warm_start"

_MAY_CHANGE = (
    "threads",
    "shards",
    "device",
    "gpu_memory",
    "workers",
    "ray_address",
    "overwrite",
    "resume",
    "checkpoint_seconds",
)


def origin_of(
    loaded: Loaded, inputs: Inputs, options: TrainOptions, selection: Selection, previous: WarmStart | None
) -> Fingerprint:
    """Inputs count by what was read from them, so a file may be moved, sorted or compressed."""
    graph, hashes = loaded.graph, node_hashes(loaded.graph.node_types, 0)
    digests, edge_counts = {}, dict.fromkeys((each.name for each in graph.edge_types), 0)
    for number, (source, edge_type) in enumerate(zip(inputs.edges, graph.edge_types, strict=True)):
        lists = edge_type.lists
        bits = None if lists.weights is None else lists.weights.view(np.uint32)
        total = digest(lists.offsets, lists.neighbors, bits, hashes[edge_type.nodes])
        total ^= zlib.crc32(edge_type.name.encode())
        digests[f"edges {number + 1}"] = InputDigest(printable(source.name), total)
        edge_counts[edge_type.name] += edge_type.n_edges
    if inputs.nodes:
        names = ", ".join(printable(each.name) for each in inputs.nodes)
        digests["nodes"] = InputDigest(names, _crc([hashes[graph.degrees() == 0], *_slot_arrays(graph, hashes)]))
    if options.start_nodes is not None:
        digests["start_nodes"] = InputDigest(printable(options.start_nodes), _crc([hashes[selection.routes.starts]]))
    if (listed := selection.exported.listed) is not None:
        digests["output_nodes"] = InputDigest(printable(options.output_nodes), _crc([node_hashes(listed, 0)]))
    if previous is not None:
        files = json.dumps(msgspec.to_builtins(previous.manifest.files)).encode()
        digests[WARM_START] = InputDigest(f"the model in {printable(previous.folder)}", zlib.crc32(files))
    counts = {
        "nodes": {each.name: len(each.ids) for each in graph.node_types},
        "edges": edge_counts,
        "rows": {"node files": graph.n_nodes - loaded.n_created_nodes} if inputs.nodes else {},
        "slot values": {name: len(slot.values) for name, slot in graph.slots.items()},
    }
    given = {name: value for name, value in msgspec.structs.asdict(options).items() if name not in _MAY_CHANGE}
    given |= {name: None if given[name] is None else "given" for name in (*PATHS, "nodes")}
    if previous is None:
        return Fingerprint(1, given, digests, counts, options.holdout)
    last = previous.manifest.origin
    unseen = min(last.unseen, options.holdout) if last.options["holdout_seed"] == options.holdout_seed else 0
    return Fingerprint(last.run + 1, given, digests, counts, unseen)


def differences(old: Fingerprint, new: Fingerprint, *, but: str | None = None) -> list[str]:
    """The options and inputs that have changed, in words."""
    changes = [
        f"{flag(name)} was {shown(before)} and is {shown(value)}"
        for name, value in new.options.items()
        if (before := old.options.get(name, default_of(name))) != value
    ]
    for key, each in (old.inputs | new.inputs).items():
        if key not in old.inputs or key not in new.inputs:
            changes.append(f"{each.name} is {'new' if key in new.inputs else 'no longer given'}")
        elif old.inputs[key].digest != each.digest and key != but:
            changes.append(f"{each.name} has changed")
    return changes


def _slot_arrays(graph: TypedGraph, hashes: NDArray[np.uint64]) -> Iterable[NDArray[Any]]:
    for name, slot in graph.slots.items():
        lengths = np.diff(slot.offsets)
        yield from (np.frombuffer(name.encode(), np.uint8), hashes[slot.nodes][lengths > 0], lengths[lengths > 0])
        yield slot.values
        if slot.dictionary is not None:
            offsets, text = string_buffers(slot.dictionary)
            yield from (np.diff(offsets), text[offsets[0] : offsets[-1]])


def _crc(arrays: Iterable[NDArray[Any]]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(array.data, total)
    return total
