"""The trainer of GNNs. It learns from the pairs of random walks as skip-gram does, but in batches."""

from collections.abc import Callable, Generator
from functools import partial

import numpy as np

from pglite._core.index import Renumberer
from pglite._core.kernels.pairs import make_pairs
from pglite._support.arrays import Rows
from pglite._support.machine import ceil_div
from pglite.graph.node_type import type_codes
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walking.routes import Routes
from pglite.graph.walking.walks import WalkPlan
from pglite.training.gnn.blocks import BlockSampler
from pglite.training.gnn.inputs import BatchInputs, InputRows
from pglite.training.gnn.losses import Losses
from pglite.training.gnn.network import layers_for
from pglite.training.gnn.options import GnnOptions
from pglite.training.gnn.recipe import GnnRecipe
from pglite.training.gnn.relations import relation_lists
from pglite.training.pairs.trainer import PairTrainer, in_turns
from pglite.training.skipgram.kernel import Outcome
from pglite.training.skipgram.passes import decay
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import TableGroup
from pglite.training.trainer import Arrays

# A pass is one batch, since a walk's pairs share their nodes and so the work of encoding them.
# Its negatives are its own contexts, so it needs a number of walks even if they are long.
_FEWEST_WALKS = 64
_FEWEST_POSITIONS = 1 << 11
_MOST_POSITIONS = 1 << 13
MOST_PAIRS = 1 << 15  # A pass that has more is cut into several batches.


def pass_positions(options: GnnOptions) -> int:
    return min(max(_FEWEST_WALKS * options.walk_length, _FEWEST_POSITIONS), _MOST_POSITIONS)


class GnnTrainer(PairTrainer[GnnOptions]):
    """Threads train their passes without locks, so a run of native layers repeats exactly on one thread only."""

    def __init__(
        self, graph: TypedGraph, routes: Routes, options: GnnOptions, warn: Callable[[str], None], recipe: GnnRecipe
    ) -> None:
        super().__init__(graph, routes, options, warn)
        self._recipe = recipe

    def finish(self) -> None:
        self._tables.dense = self._layers.weights()
        self._tables.mark_trained("center", self._is_trained)
        if self._rows.slots is not None:
            self._tables.mark_trained("slot", self._rows.slots.used_by(self._is_trained))
        del self._tables, self._rows, self._sampler, self._walks  # Export needs their memory.

    def snapshot(self) -> Arrays:
        if not self.is_done():
            self._tables.dense = self._layers.weights()
        return {"paired": self._is_trained}

    def _prepare(self, tables: TableGroup, slots: SlotIndex | None, saved: Arrays | None) -> tuple[int, int]:
        graph = self._graph
        options = self._options
        recipe = self._recipe
        self._tables = tables
        self._rows = InputRows(tables, slots)
        self._is_trained = np.zeros(graph.n_nodes, np.bool_) if saved is None else saved["paired"].copy()
        self._types = type_codes(graph.node_types)
        self._sampler = BlockSampler(recipe, relation_lists(graph, recipe.relations), graph.walkable.degrees())
        self._layers = layers_for(recipe, options.dim, tables.dense, options.seed, options.dense_lr)
        self._walks = WalkPlan(self._routes, options, self._n_threads, self._stop, pass_positions(options))
        return self._walks.n_passes, 1

    def _train_passes(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        with self._layers.threads(self._n_threads) as n_at_once:
            yield from in_turns(partial(self._train_pass, epoch), passes, is_due, n_at_once, self._stop)

    def _train_pass(self, epoch: int, number: int) -> Outcome:
        options = self._options
        walks = self._walks.make(epoch, number)
        generator = np.random.default_rng([options.seed, epoch, number])
        seed = int(generator.integers(1 << 63))
        pairs = make_pairs(walks.nodes, walks.lengths, options.window, seed, self._types, self._routes.allowed)
        loss = 0.0
        if len(pairs):
            # A run that diverges is stopped by its loss, which says more than NumPy's warnings would.
            with np.errstate(all="ignore"):
                for batch in np.array_split(pairs, ceil_div(len(pairs), MOST_PAIRS)):
                    loss += self._train_batch(batch, generator, decay(walks.done))
        return Outcome(int(walks.lengths.sum()), loss, len(pairs), len(pairs))

    def _train_batch(self, pairs: Rows, generator: np.random.Generator, decay: float) -> float:
        """Returns the loss of the pairs. That of hcl is left out, since it is one of edges."""
        options = self._options
        types = self._types[pairs[:, 1]]
        order = types.argsort(kind="stable")
        centers = pairs[order, 0]
        contexts = pairs[order, 1]
        numbering = Renumberer(min(pairs.size, self._graph.n_nodes))
        numbering.renumber(centers)
        numbering.renumber(contexts)
        nodes, blocks = self._sampler.for_training(numbering.originals(), int(generator.integers(1 << 63)))

        inputs = BatchInputs(self._rows, nodes, options, generator)
        vectors, backward = self._layers.forward(inputs.values, blocks)
        grads = np.zeros_like(vectors)
        input_grads = np.zeros_like(inputs.values)
        losses = Losses(options, generator)
        loss = losses.pairs(vectors, grads, centers, contexts, types[order])
        if options.simgcl:
            loss += losses.simgcl(vectors, grads, centers, contexts)
        if options.hcl:
            losses.hcl(inputs.values, input_grads, blocks)
        backward(grads, input_grads)
        inputs.step(input_grads, decay)

        # With an alpha of 1, nothing but hcl reaches the neighbours.
        n_reached = len(nodes) if options.gnn_alpha < 1 or options.hcl else len(vectors)
        self._is_trained[nodes[:n_reached]] = True
        return loss
