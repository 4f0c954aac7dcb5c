"""Which edges a run holds out. `validate` counts the same ones."""

import numpy as np

from pglite.graph.holdout import HeldOut, hold_out, hold_out_latest
from pglite.graph.typed_graph import TypedGraph
from pglite.model.warm_start import WarmStart
from pglite.options.run import RunOptions
from pglite.training.history.log import recommended_edges
from pglite.vectors.history_parts import learned_events


def goes_by_time(graph: TypedGraph, options: RunOptions, warm_start: WarmStart | None) -> bool:
    """Whether --holdout takes the latest edges. A chain keeps its way, since it has trained on all other edges."""
    if options.holdout_by is not None:
        return any(edge_type.timed is not None for edge_type in graph.edge_types)
    has_order = any(each.timed is not None and np.ptp(each.timed.times) for each in recommended_edges(graph.edge_types))
    return has_order and options.task == "recommend" and (warm_start is None or warm_start.manifest.fingerprint.by_time)


def split(graph: TypedGraph, options: RunOptions, warm_start: WarmStart | None) -> tuple[TypedGraph, HeldOut | None]:
    """The graph to train on, and the rest."""
    if not options.holdout:
        return graph, None
    trained_before = None if warm_start is None else warm_start.maybe_trained(graph)
    if not goes_by_time(graph, options, warm_start):
        return hold_out(graph, options.holdout, options.holdout_seed, trained_before)
    learned = None if warm_start is None else learned_events(warm_start, graph)
    return hold_out_latest(graph, options.holdout, options.holdout_seed, trained_before, learned)
