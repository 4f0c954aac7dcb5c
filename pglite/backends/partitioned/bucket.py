"""Trains batches of one bucket's pairs. Their nodes are rows of its two partitions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core import alias
from pglite._core.index import Renumberer
from pglite._core.kernels import skipgram
from pglite._core.kernels.buckets import n_plain_negatives, train_plain
from pglite._core.kernels.skipgram import TILE_SIZE
from pglite._support.arrays import Floats, Offsets, Rows
from pglite._support.machine import StopFlag, ceil_div
from pglite.graph.walking.sampling import negative_table
from pglite.training.simd import chosen_kernel
from pglite.training.skipgram.kernel import Kernel, KernelSettings, Outcome, train_pass
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.skipgram.passes import N_USES, Pass
from pglite.training.slot_index import SlotIndex
from pglite.training.tables import Side, padded

_FEWEST_FRESH_NEGATIVES = 4
_LAG = 4
_MOST_PLAIN_NEGATIVES = 5  # The plain kernel lets two stand for all.


class Rules(NamedTuple):
    """What is the same for all buckets of a run."""

    options: SkipGramOptions
    settings: KernelSettings
    negative_weights: Floats
    type_offsets: Offsets
    slots: SlotIndex | None
    state_offset: int | None  # If the optimizer keeps a state, that lies this many bytes into a row.

    @property
    def is_plain(self) -> bool:
        options = self.options
        has_extras = self.slots is not None or options.softsign or options.clip or options.weight_decay
        is_usual = (options.optimizer, options.loss, options.precision, options.device) == ("sgd", "sigmoid", 32, "cpu")
        has_more_terms = options.simgcl or options.negatives > _MOST_PLAIN_NEGATIVES
        return is_usual and not (has_extras or has_more_terms or options.shared_table)


class PartitionRows(NamedTuple):
    """The address and the node of each row of a partition."""

    addresses: NDArray[np.uintp]
    nodes: Rows


class Bucket:
    def __init__(
        self,
        rules: Rules,
        centers: PartitionRows,
        contexts: PartitionRows,
        slot_rows: Side | None,
        lr: float,
        stop: StopFlag,
    ) -> None:
        self._rules = rules
        self._options = rules.options
        self._settings = rules.settings._replace(kernel=chosen_kernel())  # The driver may have another CPU.
        self._centers = centers
        self._contexts = contexts
        self._slots = None if rules.slots is None or slot_rows is None else (rules.slots, slot_rows)
        self._lr = lr
        self._stop = stop
        self._type_offsets = contexts.nodes.searchsorted(rules.type_offsets)
        weights = np.maximum(rules.negative_weights[contexts.nodes], np.float32(1e-30))
        self._negatives = negative_table(weights, self._type_offsets)

    def train(self, pairs: Rows, seed: int) -> Outcome:
        """The outcome's progress counts pairs."""
        train = self._train_plain if self._rules.is_plain else self._train_tiles
        loss, n_measured = train(pairs, np.random.default_rng(seed))
        return Outcome(0, loss, n_measured, len(pairs), n_passes=0, progress=len(pairs))

    def _train_plain(self, pairs: Rows, random: np.random.Generator) -> tuple[float, float]:
        """The pairs of a group share their negatives, so each type of context is trained apart."""
        settings = self._settings
        by_type = {0: pairs}
        if len(self._type_offsets) > 2:
            types = self._types_of(pairs[:, 1])
            by_type = {each: pairs[types == each] for each in np.flatnonzero(np.bincount(types)).tolist()}
        sums = np.zeros(2)
        for node_type, own in by_type.items():
            wanted = np.full(n_plain_negatives(len(own)), node_type, np.int16)
            seed = random.bit_generator.random_raw()
            negatives = alias.draw(self._negatives, seed, len(wanted), self._type_offsets, wanted)
            rows = (self._centers.addresses, self._contexts.addresses, padded(settings.dim))
            sizes = (self._lr * settings.pair_weight, settings.negatives, settings.max_shift)
            sums += train_plain(settings.kernel, own, negatives, *rows, *sizes)
        return float(sums[0]), float(sums[1])

    def _train_tiles(self, pairs: Rows, random: np.random.Generator) -> tuple[float, float]:
        work = self._pass_of(pairs, random)
        is_shared = self._options.shared_table
        center_rows, context_rows = np.split(work.nodes, [work.n_walked])
        centers = self._centers.addresses.take(center_rows)
        contexts = self._contexts.addresses.take(context_rows)
        if is_shared:
            sides = {"center": self._side(np.r_[centers, contexts])}
        else:  # Among the contexts, the centres' numbers are never used.
            unused = np.full_like(centers, contexts[0])
            sides = {"center": self._side(centers), "context": self._side(np.r_[unused, contexts])}
        bags = None
        if self._slots is not None:
            index, slot_rows = self._slots
            nodes = self._centers.nodes[center_rows]
            bags = index.bags(np.r_[nodes, self._contexts.nodes[context_rows]] if is_shared else nodes)
            sides["slot"] = slot_rows.take(bags.items)
        outcome = train_pass(self._kernel(), work, sides, bags, self._settings, self._options, self._stop)
        return outcome.loss, outcome.n_measured

    def _side(self, addresses: NDArray[np.uintp]) -> Side:
        offset = self._rules.state_offset
        return Side(addresses, None if offset is None else addresses + np.uintp(offset))

    def _kernel(self) -> Kernel:
        if self._options.device == "cuda":
            from pglite.backends.cuda import single_pass

            return single_pass.train
        return skipgram.train

    def _pass_of(self, pairs: Rows, random: np.random.Generator) -> Pass:
        """Tiles with a radius of 0. The pass numbers the rows of its centres, and then those of the other side."""
        options = self._options
        if len(self._type_offsets) > 2:  # A negative counts against the contexts of its own type only.
            pairs = pairs[self._types_of(pairs[:, 1]).argsort(kind="stable")]
        if len(pairs) % TILE_SIZE == 1:  # The kernel would pass over a tile of one position.
            pairs = np.r_[pairs, pairs[:1]]
        n_tiles = ceil_div(len(pairs), TILE_SIZE)
        lengths = np.minimum(len(pairs) - TILE_SIZE * np.arange(n_tiles, dtype=np.int32), TILE_SIZE)
        radii = np.zeros(n_tiles, np.int32)
        ends = np.full((2, n_tiles * TILE_SIZE), -1, np.int32)
        ends[:, : len(pairs)] = pairs.T
        seed, rounding_seed = random.bit_generator.random_raw(2).tolist()
        pool = self._draw_negatives(ends[1], lengths, seed)

        centers = self._numbered([ends[0, : len(pairs)]], 0)
        contexts = self._numbered([ends[1, : len(pairs)], pool.reshape(-1)], len(centers))
        rows = np.r_[centers, contexts]
        walks = np.hstack([side.reshape(n_tiles, TILE_SIZE) for side in ends])

        # Excluded pairs were never drawn, so the centres' own types do not matter.
        types = None
        if len(self._type_offsets) > 2:
            types = np.r_[np.zeros(len(centers), np.int16), self._types_of(contexts)]
        hidden_ids = None
        if self._slots is not None and options.id_dropout:
            hidden_ids = np.packbits(random.random(n_tiles * TILE_SIZE) < options.id_dropout)
        noise = random.random(skipgram.NOISE_STARTS + padded(options.dim), np.float32) if options.simgcl else None
        return Pass(
            rows, len(centers), walks, lengths, radii, pool, _LAG, self._lr, types, hidden_ids, noise, rounding_seed
        )

    def _numbered(self, arrays: list[Rows], first: int) -> Rows:
        """Replace rows by numbers from `first` on, and return the row of each number."""
        if self._slots is None and self._options.device == "cpu":
            rows = np.concatenate(arrays)
            for array in arrays:
                array[:] = np.arange(first, first + len(array), dtype=np.int32)
                first += len(array)
            return rows
        # With one number for each distinct row, its slots are pooled once, and a GPU can tell the hubs.
        numbering = Renumberer(sum(map(len, arrays)))
        for array in arrays:
            numbering.renumber(array)
            array += first
        return numbering.originals()

    def _draw_negatives(self, contexts: Rows, lengths: Rows, seed: int) -> Rows:
        """A row of fresh negatives for each tile, and some more rows for the tiles at the end to reuse."""
        n_fresh = max(_FEWEST_FRESH_NEGATIVES, ceil_div(4 * self._options.negatives, 5))
        n_tiles = len(lengths)
        tiles = np.arange(n_tiles + (N_USES - 1) * _LAG)
        if len(self._type_offsets) == 2:
            return alias.draw(self._negatives, seed, len(tiles) * n_fresh).reshape(-1, n_fresh)
        # Each takes the type of one of the contexts that it is fresh for.
        tiles = np.maximum(tiles - (N_USES - 1) * _LAG, 0)[:, None]
        places = (tiles * n_fresh + np.arange(n_fresh)) % lengths[tiles]
        wanted = self._types_of(contexts[tiles * TILE_SIZE + places]).reshape(-1)
        return alias.draw(self._negatives, seed, len(wanted), self._type_offsets, wanted).reshape(-1, n_fresh)

    def _types_of(self, contexts: Rows) -> NDArray[np.int16]:
        return (self._type_offsets.searchsorted(contexts, "right") - 1).astype(np.int16)
