"""Reads the data keys of a PGLBox config."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from pglite.config import InputOptions
from pglite.errors import ConfigError, quoted
from pglite.loaders.inputs import EdgeInput, Inputs, NodeInput


class DataKeys(msgspec.Struct, frozen=True):
    etype2files: str
    ntype2files: str | None = None
    graph_data_local_path: str | None = None
    symmetry: bool | None = None
    weighted_sample: bool | None = None
    num_part: int | None = None
    hadoop_shard: Any = None  # often wrong, so the loader looks at the data instead


def is_pglbox(config: Mapping[str, Any]) -> bool:
    return "etype2files" in config or "ntype2files" in config


def options_of(config: Mapping[str, Any]) -> dict[str, Any]:
    keys = msgspec.convert(config, DataKeys, strict=False)
    return {"directed": not keys.symmetry, "weighted": bool(keys.weighted_sample), "smooth": 0}


def inputs_of(config: Mapping[str, Any], options: InputOptions, locate: Callable[[str, str], str]) -> Inputs:
    """`locate(folder, path)` resolves a path of the config."""
    keys = msgspec.convert(config, DataKeys, strict=False)
    folder = keys.graph_data_local_path or ""
    max_parts = keys.num_part if keys.num_part and keys.num_part > 0 else None
    edges = []
    for name, path in _pairs("etype2files", keys.etype2files):
        steps = name.split("2")
        if len(steps) not in (2, 3) or not all(steps):
            raise ConfigError(f"etype2files: expected SOURCE2TARGET or SOURCE2NAME2TARGET, found {quoted(name)}")
        edges.append(EdgeInput(locate(folder, path), options, max_parts, name, (steps[0], steps[-1])))
    # Every type usually names the same folder.
    paths = dict.fromkeys(locate(folder, path) for _, path in _pairs("ntype2files", keys.ntype2files or ""))
    nodes = [NodeInput(path, options.for_nodes(), max_parts) for path in paths]
    return Inputs(edges, nodes, [str(key) for key in config if key not in DataKeys.__struct_fields__])


def _pairs(key: str, text: str) -> list[tuple[str, str]]:
    pairs = []
    for entry in filter(str.strip, text.split(",")):
        name, _, path = map(str.strip, entry.partition(":"))
        if not name or not path:
            raise ConfigError(f"{key}: expected TYPE:PATH, found {quoted(entry)}")
        pairs.append((name, path))
    return pairs
