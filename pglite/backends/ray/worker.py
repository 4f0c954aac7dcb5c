"""The actor that makes a pass, pulls its rows, trains them and pushes the changes."""

import threading
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import pglite
from pglite._core.kernels import skipgram
from pglite._support.arrays import Floats, Rows
from pglite._support.machine import StopFlag, run_parts, slices
from pglite.backends.ray.row_transfer import RowTransfer, ScratchArrays, ShardLayout
from pglite.backends.ray.session import from_shards, ray
from pglite.cuda.runtime import require_gpu
from pglite.training.simd import chosen_kernel
from pglite.training.skipgram.coverage import Coverage
from pglite.training.skipgram.kernel import Kernel, KernelSettings, Outcome, rows_of, train_pass
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.skipgram.passes import Pass, PassPlan
from pglite.training.slot_index import SlotIndex
from pglite.training.tables import Side

# One call trains while the other moves rows.
CALLS_AT_ONCE = 2

# All the passes under way visit the average node this often. At 16, BlogCatalog's F1 is 0.02 lower.
_VISITS_IN_FLIGHT = 4
_MIN_POSITIONS = 1 << 10
_MAX_FLOATS = 1 << 26
# At a learning rate of 1, a pair takes its rows this far towards their best values.
_STIFFNESS = 0.5


def pass_positions(n_nodes: int, options: SkipGramOptions) -> int:
    """The most positions in a worker's pass. A larger pass moves fewer rows for each, and its rows get staler."""
    positions = _VISITS_IN_FLIGHT * n_nodes // (CALLS_AT_ONCE * (options.workers or 1))
    return max(_MIN_POSITIONS, min(positions, _MAX_FLOATS // max(options.dim, 64)))


@dataclass(frozen=True)
class WorkerTask:
    """What workers only read. Its arrays lie in the object store, once on each machine."""

    shards: list[Any]
    passes: PassPlan
    slots: SlotIndex | None
    layouts: dict[str, ShardLayout]  # There is one for each role.
    visit_shares: Floats
    settings: KernelSettings
    options: SkipGramOptions


class PassResult(NamedTuple):
    """The two lists of nodes hold only those that the worker has not reported before."""

    outcome: Outcome
    paired: Rows
    centers: Rows


class Worker:
    """It starts before the graph is loaded, so each call brings a reference to the WorkerTask."""

    def __init__(self, n_threads: int) -> None:
        self._n_threads = n_threads
        self._scratch = ScratchArrays()
        self._training = threading.Lock()
        self._loading = threading.Lock()
        self._is_loaded = False

    def version(self, device: str) -> str:
        if device == "cuda":
            require_gpu()
        return pglite.__version__

    def train(self, reference: list[Any], walks: range) -> PassResult:
        """The reference comes in a list, which keeps Ray from fetching the object for every call."""
        self._load(reference[0])
        task = self._task
        work = task.passes.make_from(walks, [walks.start])
        numbers, bags = rows_of(work, task.slots, task.options)
        transfers = {}
        for role in numbers:
            transfers[role] = RowTransfer(role, numbers[role], task.layouts[role], self._scratch, self._n_threads)
        wanted = _by_shard({role: transfer.places for role, transfer in transfers.items()})
        pulled = from_shards([shard.pull.remote(places) for shard, places in zip(task.shards, wanted, strict=True)])

        with self._training:
            sides = {}
            for role, transfer in transfers.items():
                sides[role] = transfer.unpack([blocks[role] for blocks in pulled])
            settings = task.settings._replace(kernel=chosen_kernel())  # The driver may have another CPU.
            outcome = train_pass(self._kernel(), work, sides, bags, settings, task.options, StopFlag())
            paired, centers = self._newly_covered(work)
            scales = self._scales(work)
            changes = {}
            for role, transfer in transfers.items():
                changes[role] = transfer.changes(None if role == "slot" else scales)
            # Ray copies the arguments at once, which frees the scratch arrays for the next call.
            pushes = []
            for shard, places, blocks in zip(task.shards, wanted, _by_shard(changes), strict=True):
                pushes.append(shard.push.remote(walks.start, places, blocks))
        from_shards(pushes)

        row_bytes = sum(block.nbytes for by_role in pulled for blocks in by_role.values() for block in blocks)
        place_bytes = sum(each.nbytes for each in numbers.values())
        return PassResult(outcome._replace(n_bytes=2 * (row_bytes + place_bytes)), paired, centers)

    def _load(self, reference: Any) -> None:
        with self._loading:
            if not self._is_loaded:
                self._task: WorkerTask = ray().get(reference)
                self._coverage = Coverage(len(self._task.visit_shares), self._task.settings.allowed)
                self._is_loaded = True

    def _kernel(self) -> Kernel:
        if self._task.options.device == "cuda":
            from pglite.backends.cuda import single_pass

            return single_pass.train
        return self._train_on_threads

    def _scales(self, work: Pass) -> Floats:
        """The share of each row's change to send, so that passes which run at once do not overshoot.

        Alone, a pass takes a row 1 - exp(-a) of the way to its best value, and k passes in turn take it 1 - exp(-k a)
        of the way. So k passes that start from the same value each add a k-th of that. This is all of a rare row's
        change, and a k-th of a hub's.
        """
        options = self._task.options
        k = CALLS_AT_ONCE * (options.workers or 1)
        n_pairs = int(work.lengths.sum()) * (options.window + 1)
        a = self._task.visit_shares.take(work.nodes) * np.float32(_STIFFNESS * work.lr * n_pairs) + np.float32(1e-20)
        return np.asarray(np.expm1(-k * a) / (k * np.expm1(-a)), np.float32)

    def _newly_covered(self, work: Pass) -> tuple[Rows, Rows]:
        coverage = self._coverage
        nodes = work.nodes[: work.n_walked]
        was_paired = coverage.paired[nodes]
        was_center = coverage.centers[nodes]
        coverage.add(work)
        return nodes[coverage.paired[nodes] & ~was_paired], nodes[coverage.centers[nodes] & ~was_center]

    def _train_on_threads(
        self, work: Pass, centers: Side, contexts: Side, settings: KernelSettings, stop: NDArray[np.uint8]
    ) -> tuple[float, ...]:
        tiles_per_walk = -(-work.lengths // skipgram.TILE_SIZE)
        first_tiles = np.r_[0, tiles_per_walk.cumsum()]
        sums = []

        def train_part(part: slice) -> None:
            tiles = slice(first_tiles[part.start], None)
            piece = replace(
                work,
                walks=work.walks[part],
                lengths=work.lengths[part],
                radii=work.radii[tiles],
                pool=work.pool[tiles],
                hidden_ids=None if work.hidden_ids is None else work.hidden_ids[tiles],
            )
            sums.append(skipgram.train(piece, centers, contexts, settings, stop))

        walks_per_thread = -(-len(work.walks) // self._n_threads)
        run_parts(train_part, slices(len(work.walks), walks_per_thread), self._n_threads)
        return tuple(np.sum(sums, axis=0).tolist())


def _by_shard(by_role: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """Turn a list of shards for each role into a dict of roles for each shard."""
    return [dict(zip(by_role, values, strict=True)) for values in zip(*by_role.values(), strict=True)]
