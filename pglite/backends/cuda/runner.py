"""Trains on a GPU. Passes are joined into stretches, which share a rate, and these are cut into rounds that fit."""

import bisect
import logging
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import numpy as np

from pglite._core.skipgram import NOISE_STARTS, TILE_SIZE
from pglite._machine import size, thread_count
from pglite.backends.cuda.rows import Resident, Travelling
from pglite.config import TrainOptions
from pglite.cuda.rounds import GpuSlots, Held, Numbering
from pglite.cuda.runtime import Array, cupy, out_of_memory, spare_bytes
from pglite.cuda.smoothing import require_room
from pglite.cuda.tiles import SlotArrays, TileTrainer, warps_for
from pglite.cuda.walks import Drawer, GpuWalker, Tiles
from pglite.graph.walks import MIN_PASSES, WalkPlan
from pglite.training.skipgram.kernel import Outcome
from pglite.training.skipgram.passes import PassPlan, decay, shared_negatives
from pglite.training.skipgram.task import Task
from pglite.training.skipgram.visits import expected_visits
from pglite.training.table_group import widths_of

_STRETCH_POSITIONS = 1 << 27  # the host reads four sums after each
_ROUND_POSITIONS = 1 << 22
_TRAVELLING_POSITIONS = 1 << 20  # the host pins as much memory as such a round's rows take
_SLOT_POSITIONS, _SLOT_STEPS = 1 << 18, 2048  # slots get one step a round, and should get that many in an epoch
_LEAST_TILES = (
    1 << 15
)  # for each warp in a run. Hubs learn only from one tile to the next, so a short run has few warps.
_LEAST_SHARE = 16  # rounds may be this many times smaller, if the tables then stay on the card


def pinned_bytes(options: TrainOptions, n_nodes: int) -> int:
    """Of host memory, if rows travel. cupy may round each buffer up to twice its size."""
    n_rows = min(n_nodes, _TRAVELLING_POSITIONS) + min(
        n_nodes, _TRAVELLING_POSITIONS * (1 + shared_negatives(options) // TILE_SIZE)
    )
    return 2 * n_rows * 4 * sum(widths_of(options, "center"))


class GpuRunner:
    def __init__(self, task: Task) -> None:
        self._task, options = task, task.options
        n_threads, n_nodes = thread_count(options.threads), task.graph.n_nodes
        self._plan = plan = WalkPlan(task.routes, options, n_threads, max_positions=task.max_positions)
        passes, n_negatives = PassPlan(task.graph, plan, options), shared_negatives(options)
        if options.smooth:
            require_room(task.graph.undirected)
        visits = expected_visits(task, plan, passes.type_offsets)
        n_positions = plan.n_passes * plan.walks_per_pass * options.walk_length
        n_warps = min(warps_for(visits.n_nodes), 1 + options.epochs * n_positions // (TILE_SIZE * _LEAST_TILES))
        self._walker = GpuWalker(*plan.tables, task.routes.starts, task.routes.first_hops)
        self._trainer = TileTrainer(
            *(task.method, n_warps, visits.shares, passes.types),
            *(min(TILE_SIZE + 2 * options.window, options.walk_length), n_negatives),
            has_extras=task.slots is not None or options.simgcl,
        )
        dropout = 0 if task.slots is None else options.id_dropout
        self._drawer = Drawer(passes.negatives, self._trainer.types, passes.type_offsets, options.window, dropout)
        self._covered = (cupy().zeros(n_nodes, np.uint8), cupy().zeros(n_nodes, np.uint8))
        self._noise = cupy().empty(NOISE_STARTS + options.dim + 32, np.float32) if options.simgcl else None

        pass_positions = plan.walks_per_pass * options.walk_length
        self._n_joined = max(1, min(plan.n_passes // MIN_PASSES, _STRETCH_POSITIONS // pass_positions))
        most_walks = self._n_joined * plan.walks_per_pass
        if task.slots is not None:
            positions = min(max(n_positions // _SLOT_STEPS, pass_positions), _SLOT_POSITIONS)
            most_walks = min(most_walks, max(1, positions // options.walk_length))
        sizes = _Sizes(task, most_walks)
        travels, self._round_walks = sizes.choose(spare_bytes())
        capacities, n_turns = sizes.capacities(self._round_walks, travels), 1 + travels
        self._tiles = [Tiles.empty(self._round_walks, options.walk_length, n_negatives) for _ in range(n_turns)]
        self._numberings = {
            role: [Numbering(len(task.families[role].keys), capacity) for _ in range(n_turns)]
            for role, capacity in capacities.items()
        }
        self._slots = None
        if task.slots is not None:
            self._slots = GpuSlots(*task.slots[:3], capacities["center"], capacities["slot"], options.dim)
        self._copies = cupy().cuda.Stream(non_blocking=True)
        self._resident: dict[str, Resident] = {}
        self._travelling: dict[str, Travelling] = {}
        for role, family in task.families.items():
            rows = (family.side(), widths_of(options, role), n_threads)
            if travels:
                self._travelling[role] = Travelling(*rows, self._numberings[role], self._copies)
            else:
                self._resident[role] = Resident(*rows)
        where = "stay in host memory, and each round's rows travel" if travels else "stay on the GPU"
        logging.getLogger("pglite").info("the tables (%s) %s", size(sizes.table_bytes), where)

    def train(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        options, sums = self._task.options, self._trainer.sums
        for number in passes[:: self._n_joined]:
            if number > passes.start and is_due():
                return
            walks = self._plan.walks_of(epoch, number, self._n_joined)
            rounds = [walks[at : at + self._round_walks] for at in range(0, len(walks), self._round_walks)]
            if self._noise is not None:
                self._noise.set(np.random.default_rng([options.seed, epoch, number]).random(self._noise.size, "f4"))
            sums.fill(0)
            share = decay(self._plan.done_before(walks.start))
            if self._travelling:
                self._travel(rounds, share)
            for own in rounds if self._resident else ():
                self._make(own, 0)
                self._train(own, 0, share)
            loss, n_measured, n_pairs, n_tokens = sums.get().tolist()
            yield Outcome(int(n_tokens), loss, n_measured, n_pairs, min(self._n_joined, passes.stop - number))

    def sync(self) -> None:
        for rows in self._resident.values():
            rows.write_back()
        coverage = self._task.coverage
        coverage.paired |= self._covered[0].get() > 0
        coverage.centers |= self._covered[1].get() > 0

    def _travel(self, rounds: list[range], share: float) -> None:
        """While a round is trained, the last one's rows go back and the next one's come."""
        work, copies = cupy().cuda.get_current_stream(), self._copies

        def copy(action: Callable[[Travelling, int], None], turn: int, after: Any) -> Any:
            copies.wait_event(after)
            for rows in self._travelling.values():
                action(rows, turn)
            return copies.record()

        self._make(rounds[0], 0)
        arrived, trained = copy(Travelling.fetch, 0, work.record()), None
        for number, walks in enumerate(rounds):
            turn, other, following = number % 2, 1 - number % 2, rounds[number + 1 : number + 2]
            work.wait_event(arrived)
            for role, rows in self._travelling.items() if number else ():
                self._numberings[role][turn].catch_up(rows.held[turn], rows.held[other])
            for own in following:
                self._make(own, other)
            made = work.record()
            self._train(walks, turn, share)
            before, trained = trained, work.record()
            if number:
                copy(Travelling.retire, other, before)
            if following:
                arrived = copy(Travelling.fetch, other, made)
        copy(Travelling.retire, turn, trained)

    def _make(self, walks: range, turn: int) -> None:
        seed, tiles = self._task.options.seed, self._tiles[turn].first(len(walks))
        self._walker.walk(seed, walks.start, tiles.walks, tiles.lengths)
        self._drawer.draw(seed, walks.start, tiles)
        for role, numberings in self._numberings.items():
            numberings[turn].clear()
            if role == "slot":
                assert self._slots is not None
                self._slots.number(self._numberings["center"][turn], numberings[turn])
                continue
            numberings[turn].add(tiles.walks)
            if role == "context" or self._task.options.shared_table:
                numberings[turn].add(tiles.negatives)

    def _train(self, walks: range, turn: int, share: float) -> None:
        options, slots, parts = self._task.options, self._slots, SlotArrays()
        held: dict[str, Held] = {role: rows.held for role, rows in self._resident.items()}
        held |= {role: rows.held[turn] for role, rows in self._travelling.items()}
        numbered: dict[str, Array] = {role: numberings[turn] for role, numberings in self._numberings.items()}
        if slots is not None:
            slots.pull(numbered["center"], held["slot"])
            parts = SlotArrays(slots.parts, slots.grads, slots.has_slots, numbered["center"].places)
        tiles, centers = self._tiles[turn].first(len(walks)), held["center"]
        targets = held.get("context", centers)
        self._trainer.train(tiles, centers, targets, parts, options.lr * share, self._noise, self._covered)
        if slots is not None:
            how = (options.slot_optimizer, options.slot_lr * share, options.clip or 0)
            slots.step(numbered["center"], numbered["slot"], held["slot"], *how)


class _Sizes:
    """What rounds need of the card, if no two of their rows are the same."""

    def __init__(self, task: Task, most_walks: int) -> None:
        self._task, self._most_walks, options = task, most_walks, task.options
        self._n_items = {role: len(family.keys) for role, family in task.families.items()}
        self._row_bytes = {role: 4 * sum(widths_of(options, role)) for role in task.families}
        self._n_tiles = -(-options.walk_length // TILE_SIZE)
        self.table_bytes = sum(n * self._row_bytes[role] for role, n in self._n_items.items())
        if task.slots is not None:
            self._most_values = np.sort(np.diff(task.slots.offsets))[::-1].cumsum()  # that n + 1 nodes have

    def choose(self, n_bytes: int) -> tuple[bool, int]:
        """Whether rows travel, and the walks in a round."""
        for travels, positions in ((False, _ROUND_POSITIONS), (True, _TRAVELLING_POSITIONS)):
            most = min(self._most_walks, max(1, positions // self._task.options.walk_length))
            n_walks = bisect.bisect(range(1, most + 1), n_bytes, key=partial(self._bytes, travels=travels))
            if n_walks > (0 if travels else most // _LEAST_SHARE):
                return travels, n_walks
        raise out_of_memory(self._bytes(1, travels=True))

    def capacities(self, n_walks: int, travels: bool) -> dict[str, int]:
        """The most items in a round, for each role whose items are numbered."""
        options, n_nodes = self._task.options, self._task.graph.n_nodes
        walked = n_walks * options.walk_length
        met = min(walked + n_walks * self._n_tiles * shared_negatives(options), n_nodes)
        found = {"center": met} if options.shared_table else {"center": min(walked, n_nodes), "context": met}
        if self._task.slots is None:
            return found if travels else {}
        n_values = max(1, min(int(self._most_values[found["center"] - 1]), self._n_items["slot"]))
        return (found if travels else {"center": found["center"]}) | {"slot": n_values}

    def _bytes(self, n_walks: int, travels: bool) -> int:
        options, slots, capacities = self._task.options, self._task.slots, self.capacities(n_walks, travels)
        turn = n_walks * (4 * options.walk_length + 4 + self._n_tiles * (5 + 4 * shared_negatives(options)))
        turn += sum(
            4 * (self._n_items[role] + n) + travels * n * self._row_bytes[role] for role, n in capacities.items()
        )
        total = 2 * turn if travels else turn + self.table_bytes
        if slots is not None:
            total += sum(each.nbytes for each in slots[:3] if each is not None)
            total += (2 * capacities["center"] + capacities["slot"]) * 4 * (options.dim + 1)
        return total
