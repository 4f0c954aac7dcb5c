"""Whether a run, or the check of its input, stays in memory or goes on from disk."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pglite._support.machine import free_memory, memory_budget, size
from pglite._support.progress import log
from pglite.backends.backend import Backend
from pglite.errors import ConfigError, printable
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.edges.edge_input import first_roles
from pglite.loaders.inputs import Inputs
from pglite.methods.choice import label_of, method_of
from pglite.methods.method import EdgeTraits
from pglite.model.store import StoredModel
from pglite.options.declaration import Trait, flag
from pglite.options.run import RunOptions
from pglite.pipeline.resources import memory_parts
from pglite.scratch.arrays import current_scratch, using_scratch
from pglite.scratch.files import DiskScratch

# The process grows a little between this choice and the check before training.
_MARGIN = 1.03


def needing_memory(inputs: Inputs, options: RunOptions, traits: EdgeTraits | None = None) -> Sequence[str]:
    """What keeps a run from going on from disk, as the user would name it. Without `traits`, there may be more."""
    method = method_of(options)
    if not method.runs_from_disk(traits):
        has_times = traits is not None and traits.has_times
        reason = " with times" if has_times else " without a column of relations"
        return [label_of(method) + (reason if method.runs_from_disk(None) else "")]
    writes_text = inputs.pglbox is not None and inputs.pglbox.writes_text
    return [*map(flag, options.changed(Trait.IN_MEMORY)), *(["PGLBox's text output"] if writes_text else [])]


def check_budget(inputs: Inputs, options: RunOptions) -> None:
    if options.memory is None:
        return
    # The first rows are read only for a method that minds what they hold.
    is_choosy = needing_memory(inputs, options) != needing_memory(inputs, options, EdgeTraits(False, False))
    roles = first_roles(inputs.edges[0]) if is_choosy and inputs.edges and inputs.graph is None else None
    traits = None if roles is None else EdgeTraits("relation" in roles, "time" in roles)
    if names := needing_memory(inputs, options, traits):
        raise ConfigError(
            f"{' and '.join(names)} cannot run from disk, and so cannot be used with --memory",
            advice="leave --memory out" + (", or drop the last run's by --no-memory" if options.warm_start else ""),
        )


@contextmanager
def within_budget(inputs: Inputs, options: RunOptions, backend: Backend, folder: Path | None) -> Iterator[None]:
    """Within this, work that does not fit may use the backend's scratch, and that may use files in `folder`."""
    scratch = None if folder is None or needing_memory(inputs, options) else backend.scratch(folder)
    with memory_budget(options.memory), using_scratch(scratch):
        yield


def traits_of(graph: TypedGraph) -> EdgeTraits:
    first = graph.edge_types[0]
    return EdgeTraits(len(first.relation_names) > 1, any(each.timed is not None for each in graph.edge_types))


def placed(graph: TypedGraph, options: RunOptions, last: StoredModel | None) -> TypedGraph:
    """The graph with its edges in memory if the whole run fits there, and else with all of them in the scratch."""
    scratch = current_scratch()
    if scratch is None or not graph.n_edges:
        return graph
    if not method_of(options).runs_from_disk(traits_of(graph)) or not (last is None or last.manifest.scores_in_pieces):
        return graph
    if not isinstance(scratch, DiskScratch):
        return graph.moved_to(scratch)
    parts = memory_parts(graph, options, last, keeps_tables=False)
    filed_bytes = sum(each.lists.nbytes for each in graph.edge_types if each.lists.scratch is not None)
    needed = Backend(options).memory_needed(parts) + filed_bytes
    free = free_memory()
    if _MARGIN * needed <= free:
        return graph.moved_to(None)
    words = "in memory this would need about %s more, and there is room for %s, so it goes on from disk in %s"
    log.info(words, size(needed), size(free), printable(scratch.folder))
    return graph.moved_to(scratch)
