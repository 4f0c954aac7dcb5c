"""--gnn: layers over sampled neighbours, trained on the pairs of random walks."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pglite.backends.backend import Backend
from pglite.errors import ConfigError
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.inputs import Inputs
from pglite.methods.method import Needs
from pglite.methods.walks import WalkMethod
from pglite.training.gnn.network import require_layers
from pglite.training.gnn.options import NATIVE_LAYERS, GnnOptions
from pglite.training.gnn.recipe import gnn_recipe_of
from pglite.training.gnn.relations import choose_relations
from pglite.training.gnn.trainer import MOST_PAIRS, GnnTrainer, pass_positions
from pglite.training.trainer import Trainer, TrainState
from pglite.vectors.compose import Compose
from pglite.vectors.layers import Convolve
from pglite.vectors.stage import Job, Stage

_TORCH_COPIES = 4  # PyTorch keeps each edge's message and each relation's steps for the way back.


class GnnMethod(WalkMethod[GnnOptions]):
    name = "gnn"
    options_type = GnnOptions
    selector = ("gnn", None)
    defaults: ClassVar = {
        "smooth": 0,
        "walks": 10,
        "walk_length": 8,
        "window": 3,
        "loss": "nce",
        "negatives": 10,
        "optimizer": "adagrad_v2",
        "lr": 0.01,
    }
    implied: ClassVar = {"shared_table": True, "device": "cpu", "precision": 32}
    limits = "trains one table of 32 bits on one machine's CPU, with negatives from each batch"
    walks_reach_all_trained = False  # The neighbours of the walks are trained too.

    def __init__(self, options: GnnOptions, job: Job) -> None:
        super().__init__(options, job)
        last = None if job.last is None else job.last.stage(Convolve)
        inherited = [] if last is None else last.gnn.relations
        self.gnn = gnn_recipe_of(options, choose_relations(job.graph, options, inherited, self.warnings.append))

    def trainer(self, backend: Backend) -> Trainer:
        return GnnTrainer(self.job.graph, self.routes, self.options, self.job.warn, self.gnn)

    def stages(self, state: TrainState) -> list[Stage]:
        # Smoothing and float features move the vectors out of the layers' space.
        is_last = not self.options.smooth and not self.job.slots.floats
        return [Compose(self.options.softsign), Convolve(self.gnn, extends=is_last), *self.last_stages()]

    @classmethod
    def check(cls, options: GnnOptions, inputs: Inputs) -> None:
        super().check(options, inputs)
        require_layers(options.gnn)

    @classmethod
    def check_warm_start(cls, options: GnnOptions, last: Mapping[str, Any], name: str) -> None:
        if last["fanouts"].count(",") != options.fanouts.count(","):
            expected = f"as many hops as --fanouts {last['fanouts']} in {name}"
            raise ConfigError(f"expected {expected}, found {options.fanouts}", subject="--warm-start")
        super().check_warm_start(options, last, name)

    @classmethod
    def needs(cls, options: GnnOptions, graph: TypedGraph, n_nodes: int) -> Needs:
        walks = super().needs(options, graph, n_nodes)
        lists = graph.n_entries * (16 if graph.is_weighted else 4) + 8 * n_nodes * (1 + len(graph.edge_types))
        batch = _batch_bytes(options, graph)
        takes_turns = options.gnn not in NATIVE_LAYERS
        layers = len(options.hop_fanouts()[0]) * n_nodes * 4 * options.dim
        n_copies = 1 if options.warm_start is None else 3  # Carrying reads the last run's too.
        return Needs(
            training=walks.training + lists + (_TORCH_COPIES * batch if takes_turns else 0),
            each_thread=0 if takes_turns else batch,
            exporting=walks.exporting + lists + n_copies * layers,
            parts=layers,
        )


def _batch_bytes(options: GnnOptions, graph: TypedGraph) -> int:
    """A batch's inputs, outputs and their gradients, if each node has the graph's mean degree."""
    n_nodes = max(graph.n_nodes, 1)  # validate estimates an empty graph too.
    n_types = len(graph.edge_types)
    # All layers but LightGCN keep a result for each relation, and an edge type is usually two relations.
    rows_per_target = 4 if options.gnn == "lightgcn" else 4 + 2 * n_types
    n_reached = float(min(n_nodes, pass_positions(options)))
    n_rows = 2.0 * MOST_PAIRS if options.simgcl else 0.0
    for fanout in options.hop_fanouts()[0]:
        n_rows += rows_per_target * n_reached
        n_reached = min(n_nodes, n_reached * (1 + min(fanout * n_types, graph.n_entries / n_nodes)))
    return int((n_rows + 3 * n_reached) * 4 * options.dim)
