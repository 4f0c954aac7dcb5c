"""--task recommend: rows that are summed over the graph's hops, and trained to rank each node's edges."""

from functools import partial
from typing import Any, ClassVar

from pglite._support.machine import ceil_div
from pglite.backends.backend import Backend
from pglite.graph.typed_graph import TypedGraph
from pglite.methods.method import Method, Needs
from pglite.options.run import RunOptions
from pglite.training.propagation.graph import link_graph
from pglite.training.propagation.trainer import Inherited, PropagationTrainer
from pglite.training.trainer import Trainer, TrainState
from pglite.vectors.compose import Compose
from pglite.vectors.features.stages import blending
from pglite.vectors.place import Place
from pglite.vectors.propagate import Propagate
from pglite.vectors.stage import Stage

_NODE_BYTES = 100  # This covers a node's scales, masses and drawn negatives.


class RankingMethod(Method[RunOptions]):
    name = "ranking"
    options_type = RunOptions
    selector = ("task", "recommend")
    implied: ClassVar = {"smooth": 0, "shared_table": True, "device": "cpu", "precision": 32}
    limits = "has no walks, chooses its own settings and runs on one machine's CPU"
    loss_unit = "steps"

    def trainer(self, backend: Backend) -> Trainer:
        job = self.job
        inherited = None
        if job.last is not None and (last := job.last.stage(Propagate)) is not None:
            inherited = Inherited(last.settings, partial(job.last.last_trained, job.graph.node_types))
        return PropagationTrainer(link_graph(job.graph, job.inputs.edge_ends), self.options, inherited, job.warn)

    def stages(self, state: TrainState) -> list[Stage]:
        assert state.search is not None
        assert state.search.chosen is not None
        return [Compose(), Propagate(state.search.chosen), *blending(self.job), Place("short")]

    def report(self, state: TrainState) -> dict[str, Any]:
        assert state.search is not None
        return {"settings": state.search.chosen, "trials": state.search.trials}

    @classmethod
    def needs(cls, options: RunOptions, graph: TypedGraph, n_nodes: int) -> Needs:
        packed = n_nodes * 2 * ceil_div(options.dim, 16) * 16
        links = 8 * graph.n_entries * (2 if graph.has_directed_edges else 1)
        return Needs(
            # Training has four packed matrices and one of floats, and its links with and without the tuning edges.
            training=6 * packed + 2 * links + n_nodes * _NODE_BYTES,
            exporting=3 * packed + links,
            checkpoint=packed,
            parts=8 * n_nodes + 8 * graph.n_edges,
        )
