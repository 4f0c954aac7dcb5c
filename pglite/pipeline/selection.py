"""The options that name things in the data, resolved against the loaded graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote

import numpy as np
from numpy.typing import NDArray

from pglite.config import InputOptions, TrainOptions, default_of, flag, names_in
from pglite.errors import ConfigError, printable, quoted, require_among
from pglite.graph.node_type import NODE_TYPE, NodeType, find_nodes, type_codes
from pglite.graph.routes import Routes
from pglite.graph.slots import FloatSlot, Slot
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.inputs import Inputs, NodeInput
from pglite.loaders.load import load_part
from pglite.model.used_columns import label_columns
from pglite.model.warm_start import WarmStart
from pglite.pipeline.progress import log
from pglite.training.encoder import UsedSlots
from pglite.training.features.factors import suits_factoring

_NEED_SLOTS = ("slot_weight", "id_dropout")
# The translation of a PGLBox config always sets these, so there they are no sign that the user expects slots.
_SET_BY_PGLBOX = ("slot_pool", "slot_optimizer", "slot_lr")


@dataclass(frozen=True)
class ExportFilter:
    """Which nodes go into embeddings.parquet. A field that is None sets no condition."""

    types: list[str] | None
    listed: list[NodeType] | None

    def among(self, node_types: Sequence[NodeType]) -> NDArray[np.bool_]:
        """Whether each node is exported. They may include carried nodes, which the graph lacks."""
        by_type = np.array([self.types is None or node_type.name in self.types for node_type in node_types])
        is_exported = by_type[type_codes(node_types)]
        if self.listed is not None:
            is_exported &= _are_listed(node_types, self.listed)
        return np.asarray(is_exported)


@dataclass(frozen=True)
class Selection:
    routes: Routes
    slots: UsedSlots
    exported: ExportFilter
    warnings: list[str]


def select(graph: TypedGraph, inputs: Inputs, options: TrainOptions, warm_start: WarmStart | None = None) -> Selection:
    warnings: list[str] = []
    routes = _routes(graph, options, warnings)
    exported = _export_filter(graph, inputs, options, warnings)
    slots = _slots(graph, inputs.pglbox is not None, options, warm_start, warnings)
    return Selection(routes, slots, exported, warnings)


def log_features(graph: TypedGraph, options: TrainOptions, used: UsedSlots) -> None:
    """Name the columns that the run uses, and say what became of those that are named as labels."""
    if graph.slots:
        log.info("features: %s", _names(used.by_name) or "none")
    # These are no faults of the input, so --strict lets them pass.
    for name in _unasked_labels(graph, options):
        others = [other for other in used.by_name if other != name]
        if name in used.by_name:
            advice = f"to leave it out, pass --slots {quote(','.join(others))}"
            log.warning("%s is named as a label, but stays a feature as in the last run; %s", quoted(name), advice)
        elif options.slots is None:
            advice = f"to use it, pass --slots {quote(','.join([*others, name]))}"
            log.warning("%s is named as a label, so it is not used as a feature; %s", quoted(name), advice)


def _routes(graph: TypedGraph, options: TrainOptions, warnings: list[str]) -> Routes:
    starts = _listed(graph, "start_nodes", options, warnings)
    may_start = None if starts is None else _are_listed(graph.node_types, starts)
    routes = graph.routes(options, may_start)
    if routes.unreached and options.gnn is None:  # A GNN trains the neighbours of the walks too.
        warnings.append(f"no metapath reaches these node types, so they are not trained: {_names(routes.unreached)}")
    if routes.idle:
        warnings.append(f"no start node begins these metapaths: {_names(routes.idle)}")
    return routes


def _export_filter(graph: TypedGraph, inputs: Inputs, options: TrainOptions, warnings: list[str]) -> ExportFilter:
    types = None
    kept_types = inputs.nodes[0].kept_types if inputs.nodes else None
    if options.output_types is None and kept_types is not None:
        unlisted = [name for name in graph.type_names if name not in kept_types]
        if 0 < len(unlisted) < len(graph.type_names):
            warnings.append(f"ntype2files does not list these types, so they are not exported: {_names(unlisted)}")
            types = list(kept_types)
    if options.output_types is not None:
        types = names_in(options.output_types)
        for name in types:
            require_among("node types", name, graph.type_names, "--output-types: ")
    exported = ExportFilter(types, _listed(graph, "output_nodes", options, warnings))
    if not exported.among(graph.node_types).any():
        raise ConfigError("--output-types and --output-nodes leave no node to export")
    return exported


def _slots(
    graph: TypedGraph, is_pglbox: bool, options: TrainOptions, warm_start: WarmStart | None, warnings: list[str]
) -> UsedSlots:
    """A warm start goes on training the slots that its model trained, and using a label that its model used."""
    last_trained = [] if warm_start is None else warm_start.trained_slots
    last_used = [] if warm_start is None else warm_start.manifest.recipe.feature_names
    left_out = [name for name in _unasked_labels(graph, options) if name not in last_used]
    wanted = _wanted_slots(graph, is_pglbox, options, warnings)
    wanted = {name: slot for name, slot in wanted.items() if name not in left_out}
    floats = {name: slot for name, slot in wanted.items() if isinstance(slot, FloatSlot)}
    keyed = {name: slot for name, slot in wanted.items() if name not in floats}
    slot_options = _NEED_SLOTS if is_pglbox else _NEED_SLOTS + _SET_BY_PGLBOX
    changed = [name for name in slot_options if getattr(options, name) != default_of(name)]
    if changed and not keyed:
        raise ConfigError(f"{flag(changed[0])} needs slots to train with, and this run has none")
    if options.feature_mix == "off":
        return UsedSlots(keyed, {}, {}, _by_type(graph, keyed))

    factored = {}
    # Whoever says how slots are to be trained, or wants raw vectors, has them trained.
    if options.smooth and not is_pglbox and not changed:
        for name, slot in keyed.items():
            if name not in last_trained and suits_factoring(slot, options.dim):
                factored[name] = slot
    if options.mix_weights() is not None and not floats and not factored:
        raise ConfigError("--feature-mix needs float features or slots that are not trained, and this run has none")
    trained = {name: slot for name, slot in keyed.items() if name not in factored}
    return UsedSlots(trained, factored, floats, _by_type(graph, wanted))


def _unasked_labels(graph: TypedGraph, options: TrainOptions) -> list[str]:
    """The columns that are named as labels, and that --slots does not name."""
    widths = {name: slot.width if isinstance(slot, FloatSlot) else 0 for name, slot in graph.slots.items()}
    asked = [] if options.slots is None else names_in(options.slots)
    return [name for name in label_columns(widths) if name not in asked]


def _by_type(graph: TypedGraph, slots: Mapping[str, Slot]) -> dict[str, list[str]]:
    return {
        node_type.name: [name for name, slot in slots.items() if slot.covers_any(node_type.nodes)]
        for node_type in graph.node_types
    }


def _wanted_slots(graph: TypedGraph, is_pglbox: bool, options: TrainOptions, warnings: list[str]) -> dict[str, Slot]:
    wanted = list(graph.slots) if options.slots is None else names_in(options.slots)
    if is_pglbox:
        # PGLBox's configs list slots that the data may lack, and leave out some that it has. They list no floats.
        wanted += [name for name, slot in graph.slots.items() if slot.kind == "float"]
        absent = [name for name in wanted if name not in graph.slots]
        if absent:
            warnings.append(f"no node has keys in these slots: {_names(absent)}")
        unlisted = [name for name in graph.slots if name not in wanted]
        if unlisted:
            warnings.append(f"the config does not list these slots, so they are not used: {_names(unlisted)}")
    else:
        for name in wanted:
            require_among("slots", name, list(graph.slots), "--slots: ")
    return {name: slot for name, slot in graph.slots.items() if name in wanted}


def _listed(graph: TypedGraph, name: str, options: TrainOptions, warnings: list[str]) -> list[NodeType] | None:
    """The nodes in the file of the option `name`."""
    path = getattr(options, name)
    if path is None:
        return None
    has_strings = any(node_type.id_type == "string" for node_type in graph.node_types)
    reading = InputOptions(
        id_type="string" if has_strings else "int",
        encoding=options.encoding,
        float_features=options.float_features,
        node_id_column=options.node_id_column,
        threads=options.threads,
    )
    listed = load_part(Inputs([], [NodeInput(path, reading)]), reading)
    n_found = int(_are_listed(graph.node_types, listed.node_types).sum())
    if not n_found:
        raise ConfigError(f"{flag(name)}: no node of {printable(path)} is in the graph")
    if n_found < listed.n_nodes:
        warnings.append(f"{listed.n_nodes - n_found:,} nodes of {printable(path)} ({flag(name)}) are not in the graph")
    return listed.node_types


def _are_listed(node_types: Sequence[NodeType], listed: Sequence[NodeType]) -> NDArray[np.bool_]:
    is_listed = np.zeros(node_types[-1].nodes.stop, np.bool_)
    for listed_type in listed:
        candidates = [node_type for node_type in node_types if listed_type.name in (node_type.name, NODE_TYPE)]
        if candidates:
            nodes = find_nodes(candidates, listed_type.ids)
            is_listed[nodes[nodes >= 0]] = True
    return is_listed


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))
