"""The actor that makes a pass, pulls its rows, trains them and pushes the changes."""

import threading
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import pglite
from pglite._arrays import Floats, Rows
from pglite._core import skipgram
from pglite._machine import StopFlag, run_parts, slices
from pglite.backends.cuda import single_pass
from pglite.backends.ray.row_transfer import RowTransfer, ScratchArrays, ShardLayout
from pglite.backends.ray.session import from_shards, ray
from pglite.config import TrainOptions
from pglite.cuda.runtime import require_gpu
from pglite.training.skipgram.coverage import Coverage
from pglite.training.skipgram.kernel import Kernel, Method, Outcome, chosen_kernel, items_of, train_pass
from pglite.training.skipgram.passes import Pass, PassPlan
from pglite.training.slot_pooling import SlotIndex

CALLS_AT_ONCE = 2  # one trains while the other moves rows

_VISITS_IN_FLIGHT = 4  # to the average node, over all passes under way. 16 cost BlogCatalog 0.02 of F1.
_LEAST_POSITIONS, _MOST_FLOATS = 1 << 10, 1 << 26
_STIFFNESS = 0.5  # how far a pair takes its rows towards their best values, for a learning rate of 1


def pass_positions(n_nodes: int, options: TrainOptions) -> int:
    """The most in a worker's pass. The larger it is, the fewer rows it moves for each, and the staler they get."""
    positions = _VISITS_IN_FLIGHT * n_nodes // (CALLS_AT_ONCE * (options.workers or 1))
    return max(_LEAST_POSITIONS, min(positions, _MOST_FLOATS // max(options.dim, 64)))


@dataclass(frozen=True)
class Shared:
    """What workers only read. Its arrays lie in the object store, once on each machine."""

    shards: list[Any]
    plan: PassPlan
    slots: SlotIndex | None
    homes: dict[str, ShardLayout]  # by role
    visits: Floats  # each node's share
    method: Method
    options: TrainOptions


class Done(NamedTuple):
    outcome: Outcome
    paired: Rows  # these two list only the nodes that the worker has not reported before
    centers: Rows


class Worker:
    """It starts before the graph is loaded, so each call brings a reference to the Shared."""

    def __init__(self, n_threads: int) -> None:
        self._n_threads, self._scratch = n_threads, ScratchArrays()
        self._turn, self._loading = threading.Lock(), threading.Lock()

    def version(self, device: str) -> str:
        if device == "cuda":
            require_gpu()
        return pglite.__version__

    def train(self, reference: list[Any], walks: range) -> Done:
        """The list keeps Ray from fetching the object for every call."""
        with self._loading:
            if not hasattr(self, "_shared"):
                self._shared: Shared = ray().get(reference[0])
                self._coverage = Coverage(len(self._shared.visits), self._shared.method.allowed)
        shared, options, shards = self._shared, self._shared.options, self._shared.shards
        work = shared.plan.make_from(walks, [walks.start])
        items, bags = items_of(work, shared.slots, options)
        cargoes = {
            role: RowTransfer(role, own, shared.homes[role], self._scratch, self._n_threads)
            for role, own in items.items()
        }
        wanted = _by_shard({role: cargo.places for role, cargo in cargoes.items()})
        pulled = from_shards([shard.pull.remote(own) for shard, own in zip(shards, wanted, strict=True)])
        with self._turn:
            sides = {role: cargo.unpack([own[role] for own in pulled]) for role, cargo in cargoes.items()}
            kernel: Kernel = single_pass.train if options.device == "cuda" else self._on_threads
            method = shared.method._replace(kernel=chosen_kernel())
            outcome = train_pass(kernel, work, sides, bags, method, options, StopFlag())
            paired, centers = self._cover(work)
            scales = self._scales(work)
            changes = _by_shard(
                {role: cargo.changes(None if role == "slot" else scales) for role, cargo in cargoes.items()}
            )
            # Ray copies the arguments at once, which frees the scratch.
            pushes = [shard.push.remote(walks.start, *own) for shard, *own in zip(shards, wanted, changes, strict=True)]
        from_shards(pushes)
        n_bytes = sum(block.nbytes for own in pulled for blocks in own.values() for block in blocks)
        n_bytes += sum(each.nbytes for each in items.values())
        return Done(outcome._replace(n_bytes=2 * n_bytes), paired, centers)

    def _scales(self, work: Pass) -> Floats:
        """Alone, a pass takes a row 1 - exp(-a) of the way to its best value, and k in turn 1 - exp(-k a) of it.

        So k that start from the same value each add a k-th of that. It is all of a rare row's change, and a k-th of
        a hub's.
        """
        options = self._shared.options
        k, n_pairs = CALLS_AT_ONCE * (options.workers or 1), int(work.lengths.sum()) * (options.window + 1)
        a = self._shared.visits.take(work.nodes) * np.float32(_STIFFNESS * work.lr * n_pairs) + np.float32(1e-20)
        return np.asarray(np.expm1(-k * a) / (k * np.expm1(-a)), np.float32)

    def _cover(self, work: Pass) -> list[Rows]:
        nodes, flags = work.nodes[: work.n_walked], (self._coverage.paired, self._coverage.centers)
        before = [each.take(nodes) for each in flags]
        self._coverage.add(work)
        return [nodes[each.take(nodes) & ~old] for each, old in zip(flags, before, strict=True)]

    def _on_threads(self, work: Pass, *rest: Any) -> tuple[float, ...]:
        firsts, sums = np.r_[0, (-(-work.lengths // skipgram.TILE_SIZE)).cumsum()], []

        def train_part(part: slice) -> None:
            tiles = slice(firsts[part.start], None)
            hidden = None if work.hidden_ids is None else work.hidden_ids[tiles]
            by_tile = {"radii": work.radii[tiles], "pool": work.pool[tiles], "hidden_ids": hidden}
            own = replace(work, walks=work.walks[part], lengths=work.lengths[part], **by_tile)  # type: ignore[arg-type]
            sums.append(skipgram.train(own, *rest))

        run_parts(train_part, slices(len(work.walks), -(-len(work.walks) // self._n_threads)), self._n_threads)
        return tuple(np.sum(sums, axis=0).tolist())


def _by_shard(by_role: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(by_role, own, strict=True)) for own in zip(*by_role.values(), strict=True)]
