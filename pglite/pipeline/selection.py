"""The options that name things in the data, resolved against the loaded graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._support.machine import thread_count
from pglite._support.progress import log
from pglite.errors import ConfigError, quoted, quoted_all, require_among
from pglite.graph.node_type import NodeType, type_codes
from pglite.graph.slots import FloatSlot, Slot
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.inputs import Inputs
from pglite.loaders.listed_nodes import are_listed, read_listed
from pglite.methods.choice import method_of
from pglite.methods.method import Method
from pglite.model.warm_start import WarmStart
from pglite.options.declaration import Trait, declared, flag, names_in
from pglite.options.run import RunOptions
from pglite.vectors.features.factors import suits_factoring
from pglite.vectors.features.used_columns import label_columns
from pglite.vectors.recipe import UsedSlots, recipe_of
from pglite.vectors.stage import Job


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
            is_exported &= are_listed(node_types, self.listed)
        return np.asarray(is_exported)


class Selection(NamedTuple):
    method: Method[Any]
    exported: ExportFilter
    warnings: list[str]


def select(
    graph: TypedGraph,
    whole_graph: TypedGraph,
    inputs: Inputs,
    options: RunOptions,
    warm_start: WarmStart | None,
    warn: Callable[[str], None],
) -> Selection:
    """`warn` is for what the method finds later, when the run is under way."""
    warnings: list[str] = []
    exported = _export_filter(graph, inputs, options, warnings)
    slots = _slots(graph, inputs.pglbox is not None, options, warm_start, warnings)
    job = Job(
        inputs, graph, whole_graph, slots, recipe_of(options, slots), warm_start, thread_count(options.threads), warn
    )
    method = method_of(options)(options, job)
    return Selection(method, exported, method.warnings + warnings)


def log_features(graph: TypedGraph, options: RunOptions, used: UsedSlots) -> None:
    """Name the columns that the run uses, and say what became of those that are named as labels."""
    if graph.slots:
        log.info("features: %s", quoted_all(used.by_name) or "none")
    # These are no faults of the input, so --strict lets them pass.
    for name in _unasked_labels(graph, options):
        others = [other for other in used.by_name if other != name]
        if name in used.by_name:
            advice = f"to leave it out, pass --slots {quote(','.join(others))}"
            log.warning("%s is named as a label, but stays a feature as in the last run; %s", quoted(name), advice)
        elif options.slots is None:
            advice = f"to use it, pass --slots {quote(','.join([*others, name]))}"
            log.warning("%s is named as a label, so it is not used as a feature; %s", quoted(name), advice)


def _export_filter(graph: TypedGraph, inputs: Inputs, options: RunOptions, warnings: list[str]) -> ExportFilter:
    types = None
    kept_types = inputs.nodes[0].kept_types if inputs.nodes else None
    if options.output_types is None and kept_types is not None:
        unlisted = [name for name in graph.type_names if name not in kept_types]
        if 0 < len(unlisted) < len(graph.type_names):
            warnings.append(f"ntype2files does not list these types, so they are not exported: {quoted_all(unlisted)}")
            types = list(kept_types)
    if options.output_types is not None:
        types = names_in(options.output_types)
        for name in types:
            require_among("node types", name, graph.type_names, "--output-types: ")
    exported = ExportFilter(types, read_listed(graph, "output_nodes", options, warnings))
    if not exported.among(graph.node_types).any():
        raise ConfigError("--output-types and --output-nodes leave no node to export")
    return exported


def _slots(
    graph: TypedGraph, is_pglbox: bool, options: RunOptions, warm_start: WarmStart | None, warnings: list[str]
) -> UsedSlots:
    """A warm start goes on training the slots that its model trained, and using a label that its model used."""
    last_trained = [] if warm_start is None else warm_start.trained_slots
    last_used = [] if warm_start is None else warm_start.manifest.recipe.feature_names
    left_out = [name for name in _unasked_labels(graph, options) if name not in last_used]
    wanted = _wanted_slots(graph, is_pglbox, options, warnings)
    wanted = {name: slot for name, slot in wanted.items() if name not in left_out}
    floats = {name: slot for name, slot in wanted.items() if isinstance(slot, FloatSlot)}
    keyed = {name: slot for name, slot in wanted.items() if name not in floats}
    # The translation of a PGLBox config always sets the common ones, so there they are no sign that slots are expected.
    changed = [name for name in options.changed(Trait.ON_SLOTS) if not (is_pglbox and name in declared(RunOptions))]
    if changed and not keyed:
        raise ConfigError(f"{flag(changed[0])} needs slots to train with, and this run has none")
    if options.feature_mix == "off":
        return UsedSlots(keyed, {}, {}, _by_type(graph, keyed))

    factored = {}
    # Whoever says how slots are to be trained, or wants raw vectors, has them trained.
    if options.fuses_features and not is_pglbox and not changed:
        for name, slot in keyed.items():
            if name not in last_trained and suits_factoring(slot, options.dim):
                factored[name] = slot
    if options.mix_weights() is not None and not floats and not factored:
        raise ConfigError("--feature-mix needs float features or slots that are not trained, and this run has none")
    trained = {name: slot for name, slot in keyed.items() if name not in factored}
    return UsedSlots(trained, factored, floats, _by_type(graph, wanted))


def _unasked_labels(graph: TypedGraph, options: RunOptions) -> list[str]:
    """The columns that are named as labels, and that --slots does not name."""
    widths = {name: slot.width if isinstance(slot, FloatSlot) else 0 for name, slot in graph.slots.items()}
    asked = [] if options.slots is None else names_in(options.slots)
    return [name for name in label_columns(widths) if name not in asked]


def _by_type(graph: TypedGraph, slots: Mapping[str, Slot]) -> dict[str, list[str]]:
    return {
        node_type.name: [name for name, slot in slots.items() if slot.covers_any(node_type.nodes)]
        for node_type in graph.node_types
    }


def _wanted_slots(graph: TypedGraph, is_pglbox: bool, options: RunOptions, warnings: list[str]) -> dict[str, Slot]:
    wanted = list(graph.slots) if options.slots is None else names_in(options.slots)
    if is_pglbox:
        # PGLBox's configs list slots that the data may lack, and leave out some that it has. They list no floats.
        wanted += [name for name, slot in graph.slots.items() if slot.kind == "float"]
        absent = [name for name in wanted if name not in graph.slots]
        if absent:
            warnings.append(f"no node has keys in these slots: {quoted_all(absent)}")
        unlisted = [name for name in graph.slots if name not in wanted]
        if unlisted:
            warnings.append(f"the config does not list these slots, so they are not used: {quoted_all(unlisted)}")
    else:
        for name in wanted:
            require_among("slots", name, list(graph.slots), "--slots: ")
    return {name: slot for name, slot in graph.slots.items() if name in wanted}
