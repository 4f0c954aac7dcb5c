"""Trains passes on a GPU. They are joined into groups, which share a rate, and these are cut into waves that fit."""

import logging
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from pglite._core.kernels.skipgram import NOISE_STARTS, TILE_SIZE
from pglite._support.machine import size, thread_count
from pglite.backends.cuda.rows import Resident, Travelling
from pglite.backends.cuda.wave_sizes import WaveSizes
from pglite.cuda.runtime import cupy, spare_bytes
from pglite.cuda.tiles import SlotArrays, TileTrainer, warps_for
from pglite.cuda.walks import Drawer, GpuWalker, Tiles
from pglite.cuda.waves import GpuSlots, Held, Numbering
from pglite.training.skipgram.kernel import Outcome
from pglite.training.skipgram.passes import decay, shared_negatives
from pglite.training.skipgram.task import SkipGramTask
from pglite.training.skipgram.visits import expected_visits
from pglite.training.tables import widths_of

# The host waits for the card after each group, to read its sums.
_GROUP_POSITIONS = 1 << 27
# Slots get one step a wave, and should get _SLOT_STEPS of them in an epoch.
_SLOT_STEPS = 2048
_MAX_SLOT_POSITIONS = 1 << 18
# Each warp should train this many tiles in a run. Hubs learn only from one tile to the next, so a short run has few.
_LEAST_TILES = 1 << 15

log = logging.getLogger("pglite")


class GpuRunner:
    """If rows travel, each buffer exists twice, and waves take them in turn. Otherwise `turn` is always 0."""

    def __init__(self, task: SkipGramTask) -> None:
        self._task = task
        options = task.options
        walks = task.walks
        self._group_walks = _GROUP_POSITIONS // options.walk_length
        self._walker = GpuWalker(*walks.tables, walks.routes.starts, walks.routes.first_hops)
        self._trainer = _tile_trainer(task)
        dropout = 0 if task.slots is None else options.id_dropout
        negatives = task.passes.negatives
        self._drawer = Drawer(negatives, self._trainer.types, task.passes.type_offsets, options.window, dropout)
        self._paired = cupy().zeros(task.graph.n_nodes, np.uint8)
        self._centers = cupy().zeros(task.graph.n_nodes, np.uint8)
        self._noise = cupy().empty(NOISE_STARTS + options.dim + 32, np.float32) if options.simgcl else None

        # Waves get what is left of the card's memory, so they are sized last.
        sizes = WaveSizes(task, self._max_wave_walks())
        travels, self._wave_walks = sizes.choose(spare_bytes())
        self._make_buffers(sizes.capacities(self._wave_walks, travels), n_turns=2 if travels else 1)
        self._place_rows(travels)
        where = "stay in host memory, and each wave's rows travel" if travels else "stay on the GPU"
        log.info("the tables (%s) %s", size(sizes.table_bytes), where)

    def train(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        schedule = self._task.walks
        for group in schedule.groups(passes, self._group_walks, is_due):
            walks = schedule.walks_of(epoch, group.start, len(group))
            waves = [walks[first : first + self._wave_walks] for first in range(0, len(walks), self._wave_walks)]
            if self._noise is not None:
                random = np.random.default_rng([self._task.options.seed, epoch, group.start])
                self._noise.set(random.random(self._noise.size, np.float32))
            self._trainer.sums.fill(0)
            rate_share = decay(schedule.done_before(walks.start))
            if self._travelling:
                self._train_travelling(waves, rate_share)
            else:
                for wave_walks in waves:
                    self._make_wave(wave_walks, 0)
                    self._train_wave(wave_walks, 0, rate_share)
            loss, n_measured, n_pairs, n_tokens = self._trainer.sums.get().tolist()
            yield Outcome(int(n_tokens), loss, n_measured, n_pairs, len(group))

    def sync(self) -> None:
        for rows in self._resident.values():
            rows.write_back()
        coverage = self._task.coverage
        coverage.paired |= self._paired.get() > 0
        coverage.centers |= self._centers.get() > 0

    def _max_wave_walks(self) -> int:
        schedule = self._task.walks
        walk_length = self._task.options.walk_length
        n_walks = schedule.group_size(self._group_walks) * schedule.walks_per_pass
        if self._task.slots is None:
            return n_walks
        pass_positions = schedule.walks_per_pass * walk_length
        positions = max(schedule.n_passes * pass_positions // _SLOT_STEPS, pass_positions)
        positions = min(positions, _MAX_SLOT_POSITIONS)
        return min(n_walks, max(1, positions // walk_length))

    def _make_buffers(self, capacities: dict[str, int], n_turns: int) -> None:
        task = self._task
        options = task.options
        n_negatives = shared_negatives(options)
        self._tiles = [Tiles.empty(self._wave_walks, options.walk_length, n_negatives) for _ in range(n_turns)]
        self._numberings: dict[str, list[Numbering]] = {}
        for role, capacity in capacities.items():
            self._numberings[role] = [Numbering(task.tables.n_rows(role), capacity) for _ in range(n_turns)]
        self._slots = None
        if task.slots is not None:
            offsets, items, opens_bag, _ = task.slots
            self._slots = GpuSlots(offsets, items, opens_bag, capacities["center"], capacities["slot"], options.dim)

    def _place_rows(self, travels: bool) -> None:
        task = self._task
        n_threads = thread_count(task.options.threads)
        self._copies = cupy().cuda.Stream(non_blocking=True)
        self._resident: dict[str, Resident] = {}
        self._travelling: dict[str, Travelling] = {}
        for role in task.tables.roles:
            side = task.tables.addresses(role)
            widths = widths_of(task.options, role)
            if travels:
                self._travelling[role] = Travelling(side, widths, n_threads, self._numberings[role], self._copies)
            else:
                self._resident[role] = Resident(side, widths, n_threads)

    def _train_travelling(self, waves: list[range], rate_share: float) -> None:
        """While a wave is trained, the last one's rows go back to the host and the next one's come."""
        work = cupy().cuda.get_current_stream()

        def copy(action: Callable[[Travelling, int], None], turn: int, after: Any) -> Any:
            """Start the copies once the event `after` has passed. Returns the event of their end."""
            self._copies.wait_event(after)
            for rows in self._travelling.values():
                action(rows, turn)
            return self._copies.record()

        self._make_wave(waves[0], 0)
        arrived = copy(Travelling.fetch, 0, work.record())
        trained = None
        for number, walks in enumerate(waves):
            turn = number % 2
            other = 1 - turn
            is_first = number == 0
            is_last = number == len(waves) - 1
            work.wait_event(arrived)
            if not is_first:
                # Rows that both waves hold were fetched before the last wave changed them.
                for role, rows in self._travelling.items():
                    self._numberings[role][turn].catch_up(rows.held[turn], rows.held[other])
            if not is_last:
                self._make_wave(waves[number + 1], other)
            made = work.record()
            self._train_wave(walks, turn, rate_share)
            last_trained = trained
            trained = work.record()
            if not is_first:
                copy(Travelling.retire, other, last_trained)
            if not is_last:
                arrived = copy(Travelling.fetch, other, made)
        copy(Travelling.retire, turn, trained)

    def _make_wave(self, walks: range, turn: int) -> None:
        """Walk, draw the negatives, and number the rows that they need."""
        options = self._task.options
        tiles = self._tiles[turn].first(len(walks))
        self._walker.walk(options.seed, walks.start, tiles.walks, tiles.lengths)
        self._drawer.draw(options.seed, walks.start, tiles)
        for role, numberings in self._numberings.items():
            numbering = numberings[turn]
            numbering.clear()
            if role == "slot":
                assert self._slots is not None
                self._slots.number(self._numberings["center"][turn], numbering)
            else:
                numbering.add(tiles.walks)
                if role == "context" or options.shared_table:
                    numbering.add(tiles.negatives)

    def _train_wave(self, walks: range, turn: int, rate_share: float) -> None:
        options = self._task.options
        slots = self._slots
        held: dict[str, Held] = {role: rows.held for role, rows in self._resident.items()}
        held |= {role: rows.held[turn] for role, rows in self._travelling.items()}
        numbered = {role: numberings[turn] for role, numberings in self._numberings.items()}
        slot_arrays = SlotArrays()
        if slots is not None:
            slots.pull(numbered["center"], held["slot"])
            slot_arrays = SlotArrays(slots.parts, slots.grads, slots.has_slots, numbered["center"].places)
        tiles = self._tiles[turn].first(len(walks))
        centers = held["center"]
        contexts = held.get("context", centers)
        covered = (self._paired, self._centers)
        self._trainer.train(tiles, centers, contexts, slot_arrays, options.lr * rate_share, self._noise, covered)
        if slots is not None:
            slot_lr = options.slot_lr * rate_share
            clip = options.clip or 0
            slots.step(numbered["center"], numbered["slot"], held["slot"], options.slot_optimizer, slot_lr, clip)


def _tile_trainer(task: SkipGramTask) -> TileTrainer:
    options = task.options
    visits = expected_visits(task)
    n_positions = options.epochs * task.walks.n_passes * task.walks.walks_per_pass * options.walk_length
    n_warps = min(warps_for(visits.n_nodes), 1 + n_positions // (TILE_SIZE * _LEAST_TILES))
    max_contexts = min(TILE_SIZE + 2 * options.window, options.walk_length)
    return TileTrainer(
        task.settings,
        n_warps,
        visits.shares,
        task.passes.types,
        max_contexts,
        shared_negatives(options),
        has_extras=task.slots is not None or options.simgcl,
    )
