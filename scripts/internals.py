"""The benchmarks' only way into pglite's private modules, so that a change to those breaks this file alone."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
from measure import THREADS

import pglite
from pglite._core.kernels.pairs import make_pairs
from pglite._core.kernels.skipgram import KERNELS, TILE_SIZE
from pglite._support import machine
from pglite.backends.backend import Backend
from pglite.backends.threads import ThreadRunner
from pglite.graph.node_type import type_codes
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walking.sampling import walk_tables
from pglite.graph.walking.walks import WalkPlan
from pglite.loaders.edges.edge_files import EdgeReader
from pglite.loaders.ids import Ids, IdSpace
from pglite.loaders.inputs import EdgeInput, Inputs
from pglite.loaders.report import Findings
from pglite.methods.choice import options_from
from pglite.options.inputs import InputOptions
from pglite.pipeline.selection import select
from pglite.training.gnn.blocks import BlockSampler
from pglite.training.gnn.recipe import gnn_recipe_of
from pglite.training.gnn.relations import choose_relations, relation_lists
from pglite.training.gnn.trainer import GnnTrainer, pass_positions
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.skipgram.passes import Pass, PassPlan, shared_negatives
from pglite.training.skipgram.task import Runner, SkipGramTask
from pglite.training.skipgram.trainer import SkipGramTrainer
from pglite.training.table_group import TableGroup
from pglite.training.trainer import TrainState


def graph_bytes(graph: pglite.Graph) -> int:
    return graph._graph.nbytes


def parse_edges(path: Path) -> list[tuple[Ids, Ids]]:
    """Guess the layout, check every line, and keep the sources and targets of every chunk."""
    findings = Findings(0)
    space = IdSpace("auto")
    reader = EdgeReader(EdgeInput(str(path), InputOptions()), lambda _: (space, space), findings)
    chunks = [batch.ends for (batch,) in reader.read(THREADS)]
    assert not findings.counts
    return chunks


def make_walker(graph: pglite.Graph, p: float = 1, q: float = 1) -> Callable[[np.ndarray, int, int], np.ndarray]:
    """A function from start rows, a number of walks and their length to the walks. A row is a place in graph.ids()."""
    walker = walk_tables([(graph._graph.walkable, 0)], p, q, THREADS).walker()

    def walk(starts: np.ndarray, n_walks: int, length: int) -> np.ndarray:
        walks, _ = walker.walk(starts, 0, 0, n_walks, length)
        return walks

    return walk


def kernel_names() -> tuple[str, ...]:
    return KERNELS


def bytes_a_position(**settings: object) -> float:
    """A tile reads and writes its centres, the contexts within its mean radius, and its negatives."""
    options = options_from(settings)
    n_rows = 2 * TILE_SIZE + options.window + 1 + shared_negatives(options)
    row_bytes = 4 * options.dim
    return 2 * n_rows * row_bytes / TILE_SIZE


class KernelWork:
    """One epoch's passes, made in advance so that the kernel can be timed without the walks."""

    def __init__(self, graph: pglite.Graph, **settings: object) -> None:
        self._graph = graph._graph
        self._options = options_from(settings)
        walks = WalkPlan(self._graph.routes(self._options), self._options, THREADS)
        plan = PassPlan(self._graph, walks, self._options)
        self.passes = [plan.make(0, number) for number in range(plan.n_passes)]
        self.n_flops = sum(self._count_flops(work) for work in self.passes)

    def new_trainer(self) -> Callable[[Pass], object]:
        """A function that trains one pass, on fresh tables."""
        runners = []

        def make_runner(task: SkipGramTask) -> ThreadRunner:
            runners.append(ThreadRunner(task))
            return runners[0]

        _start_trainer(self._graph, self._options, make_runner)
        return runners[0].train_pass

    def _count_flops(self, work: Pass) -> int:
        """A tile does three products over its real targets, and a multiply-add counts as two operations."""
        length = self._options.walk_length
        starts = np.tile(np.arange(0, length, TILE_SIZE), len(work.walks))
        first_contexts = np.maximum(starts - work.radii, 0)
        context_ends = np.minimum(starts + TILE_SIZE + work.radii, length)
        n_targets = context_ends - first_contexts + shared_negatives(self._options)
        return int(n_targets.sum()) * TILE_SIZE * self._options.dim * 3 * 2


def seconds_a_token(graph: pglite.Graph, **settings: object) -> float:
    """Time walking and training from the end of the first pass, which leaves out making the tables."""
    trainer = _start_trainer(graph._graph, options_from({"threads": THREADS, **settings}), ThreadRunner)
    times = []
    tokens = []
    while not trainer.is_done():
        for advance in trainer.train(lambda: False):
            times.append(time.perf_counter())
            tokens.append(advance.n_tokens)
    return (times[-1] - times[0]) / sum(tokens[1:])


def gnn_batches(graph: pglite.Graph, n_batches: int, **settings: object) -> list[dict[str, np.ndarray]]:
    """The first batches of a GNN of one layer, as its trainer walks and samples them."""
    typed = graph._graph
    options = options_from(settings)
    recipe = gnn_recipe_of(options, choose_relations(typed, options, [], print))
    sampler = BlockSampler(recipe, relation_lists(typed, recipe.relations), typed.walkable.degrees())
    plan = WalkPlan(typed.routes(options), options, THREADS, max_positions=pass_positions(options))
    codes = type_codes(typed.node_types)
    batches = []
    for number in range(min(n_batches, plan.n_passes)):
        walks = plan.make(0, number)
        pairs = make_pairs(walks.nodes, walks.lengths, options.window, number, codes, None)
        paired, places = np.unique(pairs, return_inverse=True)
        nodes, (block,) = sampler.for_training(paired, number)
        edges = {"sources": block.sources, "targets": block.targets}
        batches.append({"pairs": places.reshape(-1, 2), "nodes": nodes, **edges})
    return batches


def gnn_pairs_a_second(graph: pglite.Graph, n_batches: int, **settings: object) -> float:
    """Time walking, sampling and training of that many batches, on tables that are made beforehand."""
    typed = graph._graph
    options = options_from({"threads": THREADS, **settings})
    tables = TableGroup(options, 1, Backend(options).make_table)
    tables.admit(typed, {})
    recipe = gnn_recipe_of(options, choose_relations(typed, options, [], print))
    trainer = GnnTrainer(typed, typed.routes(options), options, print, recipe)
    state = TrainState()
    trainer.start(tables, tables.add_rows(typed), state, None)
    start = time.perf_counter()
    for _ in trainer.train(lambda: state.n_passes >= n_batches):
        pass
    return sum(n_pairs for _, n_pairs in state.curve) / (time.perf_counter() - start)


def adjacency_arrays(graph: pglite.Graph) -> dict[str, np.ndarray]:
    edges = graph._graph.walkable
    return {"offsets": edges.offsets, "neighbors": edges.neighbors}


def _start_trainer(
    graph: TypedGraph, options: SkipGramOptions, make_runner: Callable[[SkipGramTask], Runner]
) -> SkipGramTrainer:
    job = select(graph, Inputs([], []), options, None, print).method.job
    tables = TableGroup(options, 1, Backend(options).make_table)
    tables.admit(graph, job.slots.trained)
    trainer = SkipGramTrainer(graph, graph.routes(options), options, print, make_runner)
    trainer.start(tables, tables.add_rows(graph), TrainState(), None)
    return trainer


@contextmanager
def forced_to_disk(n_center_partitions: int, n_context_partitions: int) -> Iterator[None]:
    """No budget is small enough to put a small graph on disk, since Python itself takes more."""
    with (
        mock.patch("pglite.pipeline.placing._MARGIN", math.inf),
        mock.patch(
            "pglite.backends.partitioned.trainer.partition_counts",
            return_value=(n_center_partitions, n_context_partitions),
        ),
        mock.patch("pglite.backends.partitioned.node_rows.partition_count", return_value=n_center_partitions),
        mock.patch("pglite.backends.partitioned.columns.block_bytes", return_value=64),
    ):
        yield


def cluster_environment(home: Path) -> dict[str, str]:
    """It keeps a Ray that spans machines from asking metadata addresses, and from sending statistics."""
    from pglite.backends.ray.session import _private

    return _private(home) | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_AUTH_MODE": "token"}


def free_memory() -> int:
    return machine.free_memory()
