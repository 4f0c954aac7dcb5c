"""A worker's part in training: the buckets of one turn."""

from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core import alias
from pglite._core.kernels import skipgram
from pglite._core.kernels.skipgram import TILE_SIZE
from pglite._support.arrays import Floats, Offsets, Rows
from pglite._support.machine import StopFlag, ceil_div, ordered_map, release_memory
from pglite.backends.partitioned.pairs import Run, batches
from pglite.backends.partitioned.partitions import HeldPartition, Partitions, Turn
from pglite.graph.sampling import negative_table
from pglite.scratch.arrays import FiledArray
from pglite.training.simd import chosen_kernel
from pglite.training.skipgram.kernel import Kernel, KernelSettings, Outcome, train_pass
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.skipgram.passes import N_USES, Pass
from pglite.training.slot_index import SlotIndex
from pglite.training.tables import Side, padded

_FEWEST_FRESH_NEGATIVES = 4
_LAG = 4


class Lesson(NamedTuple):
    """A turn, with all that it needs of its sweep."""

    turn: Turn
    runs: list[Run]
    centers: Partitions
    contexts: Partitions
    lr: float
    batch_pairs: int
    seed: int


class _Held(NamedTuple):
    """What one side of a bucket has for each row of its partition."""

    addresses: NDArray[np.uintp]
    nodes: Rows | None  # Only slots need them.


@dataclass
class TurnTrainer:
    """Each worker has a copy."""

    files: dict[str, list[tuple[slice, FiledArray]]]  # Each role has each node type's nodes and their rows.
    state_offset: int | None  # If the optimizer keeps a state, that lies this many bytes into a row.
    negative_weights: Floats
    type_offsets: Offsets
    slots: SlotIndex | None
    settings: KernelSettings
    options: SkipGramOptions
    n_threads: int

    def train(self, lesson: Lesson, slot_rows: Side | None, stop: StopFlag) -> Generator[Outcome, None, None]:
        """While one partition of contexts is trained, another thread gives back the last and fetches the next."""
        center, order = lesson.turn
        random = np.random.default_rng(lesson.seed)
        release_memory()
        own = HeldPartition(lesson.centers, self.files["center"])
        own.swap_for(center)
        centers = _Held(own.addresses, None if self.slots is None else lesson.centers.nodes(center))
        files = self.files.get("context", self.files["center"])
        trained, moved = (HeldPartition(lesson.contexts, files) for _ in range(2))
        is_diagonal = self.options.shared_table and order == [center]
        moved.swap_for(order[0] if order and not is_diagonal else None)
        with ThreadPoolExecutor(1) as mover:
            for context, following in zip(order, [*order[1:], None], strict=False):
                trained, moved = moved, trained
                moving = mover.submit(moved.swap_for, following)
                contexts = _Held((own if is_diagonal else trained).addresses, lesson.contexts.nodes(context))
                train_batch = self._batch_trainer(lesson.lr, centers, contexts, slot_rows, stop)
                seeded = ((each, random.integers(2**62)) for each in batches(lesson.runs, context, lesson.batch_pairs))
                n_threads = 1 if self.options.device == "cuda" else self.n_threads
                with closing(ordered_map(train_batch, seeded, n_threads, stop.set)) as outcomes:
                    yield from outcomes
                moving.result()
        trained.swap_for(None)
        own.swap_for(None)

    def _batch_trainer(
        self, lr: float, centers: _Held, contexts: _Held, slot_rows: Side | None, stop: StopFlag
    ) -> Callable[[tuple[Rows, Any]], Outcome]:
        assert contexts.nodes is not None
        context_nodes = contexts.nodes
        type_offsets = context_nodes.searchsorted(self.type_offsets)
        negatives = negative_table(np.maximum(self.negative_weights[context_nodes], np.float32(1e-30)), type_offsets)
        settings = self.settings._replace(kernel=chosen_kernel())  # The driver may have another CPU.
        is_shared = self.options.shared_table

        def train_batch(batch: tuple[Rows, Any]) -> Outcome:
            pairs, seed = batch
            work = self._pass_of(pairs, negatives, type_offsets, lr, np.random.default_rng(seed))
            center_rows, context_rows = np.split(work.nodes, [work.n_walked])
            addresses = np.r_[centers.addresses.take(center_rows), contexts.addresses.take(context_rows)]
            sides = dict.fromkeys(self.files, self._side(addresses))
            if not is_shared:
                sides["center"] = self._side(addresses[: work.n_walked])
            bags = None
            if self.slots is not None and slot_rows is not None and centers.nodes is not None:
                nodes = centers.nodes[center_rows]
                bags = self.slots.bags(np.r_[nodes, context_nodes[context_rows]] if is_shared else nodes)
                sides["slot"] = slot_rows.take(bags.items)
            outcome = train_pass(self._kernel(), work, sides, bags, settings, self.options, stop)
            return outcome._replace(n_tokens=0, n_passes=0, progress=len(pairs))

        return train_batch

    def _side(self, addresses: NDArray[np.uintp]) -> Side:
        return Side(addresses, None if self.state_offset is None else addresses + np.uintp(self.state_offset))

    def _kernel(self) -> Kernel:
        if self.options.device == "cuda":
            from pglite.backends.cuda import single_pass

            return single_pass.train
        return skipgram.train

    def _pass_of(
        self, pairs: Rows, negatives: NDArray[Any], type_offsets: NDArray[Any], lr: float, random: np.random.Generator
    ) -> Pass:
        """Tiles with a radius of 0. The pass numbers the centres, then their contexts, then the negatives."""
        options = self.options
        # The kernel passes over a tile of one position, so such a pair gets the company of another.
        n_pairs = len(pairs) + (len(pairs) % TILE_SIZE == 1)
        n_tiles = ceil_div(n_pairs, TILE_SIZE)
        walks = _tiles_of(n_pairs)
        lengths = np.minimum(n_pairs - TILE_SIZE * np.arange(n_tiles, dtype=np.int32), TILE_SIZE)
        radii = np.zeros(n_tiles, np.int32)
        n_fresh = max(_FEWEST_FRESH_NEGATIVES, ceil_div(4 * options.negatives, 5))
        n_extra_rows = (N_USES - 1) * _LAG
        n_draws = (n_tiles + n_extra_rows) * n_fresh
        rows = np.empty(2 * n_pairs + n_draws, np.int32)
        ends = rows[: 2 * n_pairs].reshape(2, n_pairs)
        ends[:, -1] = pairs[0]
        ends[:, : len(pairs)] = pairs.T
        seed, rounding_seed = random.bit_generator.random_raw(2).tolist()
        n_types = len(type_offsets) - 1
        types = None
        if n_types == 1:
            rows[2 * n_pairs :] = alias.draw(negatives, seed, n_draws)
        else:
            # Excluded pairs were never drawn, so the centres' own types do not matter.
            types = np.tile((type_offsets.searchsorted(ends[1], "right") - 1).astype(np.int16), 2)
            wanted = skipgram.negative_types(walks, lengths, radii, types, n_types, n_fresh, n_extra_rows).reshape(-1)
            rows[2 * n_pairs :] = alias.draw(negatives, seed, n_draws, type_offsets, wanted)
            types = np.r_[types, wanted]
        pool = np.arange(2 * n_pairs, len(rows), dtype=np.int32).reshape(-1, n_fresh)
        hidden_ids = None
        if self.slots is not None and options.id_dropout:
            hidden_ids = np.packbits(random.random(n_tiles * TILE_SIZE) < options.id_dropout)
        noise = random.random(skipgram.NOISE_STARTS + padded(options.dim), np.float32) if options.simgcl else None
        return Pass(rows, n_pairs, walks, lengths, radii, pool, _LAG, lr, types, hidden_ids, noise, rounding_seed)


def _tiles_of(n_pairs: int) -> Rows:
    centers = np.arange(ceil_div(n_pairs, TILE_SIZE) * TILE_SIZE, dtype=np.int32).reshape(-1, TILE_SIZE)
    walks = np.hstack([centers, centers + n_pairs])
    walks[-1, np.tile(centers[-1] >= n_pairs, 2)] = -1
    return walks
