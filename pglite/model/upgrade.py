"""Opens what earlier releases stored. Everything else sees only today's format, and no stored file is changed."""

import copy
import re
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa

from pglite._support.arrays import to_numpy
from pglite.graph.adjacency import Adjacency
from pglite.graph.building import merge
from pglite.graph.edge_type import EdgeEnds
from pglite.loaders.reading.node_schema import NodeSchema, form_of_width
from pglite.loaders.reading.schema import Schema
from pglite.methods.choice import defaults_of, method_for, method_named, train_options
from pglite.model.edge_parts import DISLIKED, EDGES, SEEN, SplitEdges, as_lists
from pglite.model.manifest import file_of
from pglite.options.declaration import Trait, declared, having
from pglite.vectors.features.stages import BASIS, SLOT_MAPS
from pglite.vectors.layers import LAYER_INPUTS
from pglite.vectors.parts import Part, as_columns

Json: TypeAlias = dict[str, Any]
ReadColumns: TypeAlias = Callable[[str], dict[str, pa.Array] | None]  # It gives None for a file that is not there.


class _Sized(msgspec.Struct):
    nodes: int
    values: int = 0


class _Summary(msgspec.Struct):
    node_types: dict[str, _Sized]
    edge_types: dict[str, int]
    slots: dict[str, _Sized] = {}


def manifest(written: Json) -> Json:
    content = copy.deepcopy(written)
    if content["version"] < 4:
        _to_version_4(content)
    _complete_options(content["origin"])
    return content


def checkpoint(written: Json) -> Json:
    content = copy.deepcopy(written)
    if content["version"] < 2:
        _name_the_method(content["origin"])
    search = content["position"].get("search")
    if content["version"] < 3 and search is not None and search["chosen"] is None:
        content["position"]["search"] = {}  # Its trials do not compare with today's, so the search begins again.
    _complete_options(content["origin"])
    return content


def report(content: Json) -> Json:
    """The first release pooled the scores of all held-out edges."""
    scores = content.get("scores")
    links = scores.get("held_out") if isinstance(scores, dict) else None
    if isinstance(links, dict) and "by_edge_type" not in links:
        links["by_edge_type"] = [dict(links)]
    return content


def profile_of(input_report: Json) -> Json:
    """Before 0.3, a report on an input had only counts."""
    summary = msgspec.convert(input_report.get("summary"), _Summary)
    nodes = {name: each.nodes for name, each in summary.node_types.items()}
    slots = {name: each.values for name, each in summary.slots.items()}
    return {"counts": {"nodes": nodes, "edges": summary.edge_types, "slot values": slots}}


def read_part(part: Part[Any], written: Json, read: ReadColumns) -> Any:
    """A part of the model whose manifest was `written` so, or None."""
    if part is SLOT_MAPS and written["version"] < 4:
        return {name: to_numpy((read(file) or {})["row"]) for name, file in written["slot_maps"].items()}
    if part is DISLIKED and written["version"] < 5:
        return _disliked(written, read)
    columns = read(file_of(part))
    if part is EDGES and (columns is None or "earlier" not in columns):
        return _edges(columns, written["origin"], read_part(SEEN, written, read))
    if part is BASIS and columns is not None and "low" not in columns:
        no_limit = np.full(len(columns["mean"]), np.inf, np.float32)
        columns |= as_columns({"low": -no_limit, "high": no_limit})
    return None if columns is None else part.from_columns(columns)


def _disliked(written: Json, read: ReadColumns) -> Adjacency | None:
    """Before version 5, dislikes were only the pairs that were seen and never made an edge."""
    schemas = (written.get("reading") or {}).get("edges", [])
    seen = (
        read_part(SEEN, written, read)
        if any(each["columns"].keys() & {"rating", "verdict"} for each in schemas)
        else None
    )
    return None if seen is None else Adjacency.without(seen, read_part(EDGES, written, read).known)


def _edges(columns: dict[str, pa.Array] | None, origin: Json, seen: Adjacency | None) -> SplitEdges | None:
    """Before version 3, only a model that held edges out or recommends has kept any."""
    if columns is None and seen is None:
        return None
    if columns is None:
        assert seen is not None
        return SplitEdges(merge([seen], both_ways=True), *[Adjacency.empty(seen.n_nodes)] * 2)
    trained = as_lists(columns["trained"])
    held_out = as_lists(columns["held_out"])
    nothing = Adjacency.empty(trained.n_nodes)
    if origin["unseen"] >= origin["options"]["holdout"]:
        return SplitEdges(trained, held_out, nothing)
    return SplitEdges(trained, nothing, held_out)  # A run before this one had trained on what it held out.


def _complete_options(origin: Json) -> None:
    """An option that came after a run counts as having been at its default."""
    method = method_named(origin["method"])
    neutral = having(declared(method.options_type), Trait.NEUTRAL)
    stored = origin["options"]
    origin.setdefault("by_time", stored.get("holdout_by") is not None)
    origin["options"] = {
        name: stored.get(name, usual) for name, usual in defaults_of(method).items() if name not in neutral
    }


def _name_the_method(origin: Json) -> None:
    """Before version 4, every run stored the options of all methods."""
    options = origin["options"]
    method = method_for(options)
    chosen = origin.setdefault("chosen", [])
    if "smoothing" not in options and "smooth" in chosen:  # Before version 3, only chosen steps went in rounds.
        options["smoothing"] = "rounds"
        chosen.append("smoothing")
    if "feature_mix" not in options and options["float_features"] is not None:
        options["feature_mix"] = "off"  # Version 1 ignored float features.
    defaults = defaults_of(method)
    given = origin.get("given")
    if given is None:  # Before version 3 there are only the values, so all that are not defaults count as given.
        skipped = [*having(train_options(), Trait.ONE_RUN), *chosen, *([] if options["epochs"] else ["epochs"])]
        given = {name: value for name, value in options.items() if value != defaults.get(name) and name not in skipped}
    origin["given"] = {name: value for name, value in given.items() if name in defaults}
    origin["method"] = method.name


def _to_version_4(content: Json) -> None:
    origin = content["origin"]
    _name_the_method(origin)
    id_types = {space["name"]: space["id_type"] for space in content["spaces"] if space["kind"] == "type"}
    recipe = {"task": "similarity", "factored_slots": [], "floats": {}, "split_slots": None} | content["recipe"]
    if recipe.get("features_by_type") is None:
        # Which type has which feature is certain only if a single type has any.
        candidates = list(content["slot_maps"] or id_types)
        names = [*recipe["floats"], *recipe["factored_slots"], *recipe["slots"]]
        recipe["features_by_type"] = dict.fromkeys(candidates, names if len(candidates) == 1 else None)
    content["recipe"] = recipe
    content["stages"] = _stages(content)
    if content.get("edge_ends") is None:
        content["edge_ends"] = list(dict.fromkeys(_ends_in(name, id_types) for name in origin["counts"]["edges"]))
    if content.get("reading") is None:
        nodes = NodeSchema(slots={name: form_of_width(width) for name, width in recipe["floats"].items()})
        schema = Schema(id_types, [], nodes, origin["options"].get("id_type") == "string")
        content["reading"] = msgspec.to_builtins(schema)
    content["profile"] = content.get("profile") or {"counts": origin["counts"]}


def _stages(content: Json) -> list[Json]:
    """Before version 4, the stages followed from the recipe."""
    recipe = content["recipe"]
    is_smoothed = recipe["smooth"] > 0
    stages = [
        {
            "stage": "Compose",
            "softsign": recipe["softsign"],
            "slot_weight": recipe["slot_weight"],
            "is_centred": is_smoothed,
        }
    ]
    if content.get("settings"):
        stages.append({"stage": "Propagate", "settings": content["settings"]})
    if recipe.get("gnn"):
        stages.append({"stage": "Convolve", "gnn": recipe["gnn"], "extends": file_of(LAYER_INPUTS) in content["files"]})
    if not is_smoothed:
        length = "short" if recipe["task"] == "recommend" else "usual"
        return [*stages, {"stage": "Blend"}, {"stage": "Place", "length": length}]
    in_rounds = content["origin"]["options"].get("smoothing") == "rounds"
    is_turned = bool(content.get("mix") or content.get("follows_fused"))
    return [
        *stages,
        {"stage": "Smooth", "steps": recipe["smooth"], "in_rounds": in_rounds},
        {"stage": "Fuse", "mix": content.get("mix"), "is_turned": is_turned},
        {"stage": "Place", "length": "unit"},
    ]


def _ends_in(edge_type: str, node_types: Collection[str]) -> EdgeEnds:
    """Version 1 has only names, such as user-item, user2item and user2buys2item."""
    words = re.split(r"[-2]", edge_type)
    is_pair = len(words) > 1 and words[0] in node_types and words[-1] in node_types
    return (words[0], words[-1]) if is_pair else (None, None)
