"""How much walking and smoothing a graph gets, where the options do not say. See docs/reference/training.md."""

from collections.abc import Collection
from typing import NamedTuple

from pglite._support.machine import ceil_div
from pglite.graph.walking.walk_options import DEEPWALK_WALKS
from pglite.options.declaration import Trait
from pglite.training.skipgram.options import SkipGramOptions

# Smoothing that pglite chooses goes in rounds of this many steps, except that a short one is a single round.
STEPS_PER_ROUND = 3
MOST_STEPS_IN_ONE_ROUND = 6

_WALK_LENGTH = 24  # This is three whole tiles.
_RATE = 0.05
# The walks visit a node this often for each edge that the graph has per node, within the next two limits.
_POSITIONS_PER_EDGE = 2.5
_LEAST_POSITIONS = 24
_MOST_POSITIONS = 312
# A small graph gets up to this many positions in all, which take about a second.
_CHEAP_POSITIONS = 7_000_000
# In a tiny graph smoothing finds nearly all there is. A node gets one position for every so many nodes of the graph,
# but no fewer than the second figure.
_NODES_PER_POSITION = 64
_TINY_POSITIONS = 120
# Plain smoothing makes up for less than rounds do, so it needs this many times the positions.
_PLAIN_FACTOR = 4
# A warm start takes less, unless the graph has grown by more than this factor.
_MOST_GROWTH = 1.25

_EDGES_PER_ROUND = 2.5
_LEAST_ROUNDS_IF_LARGE = 4
_MOST_ROUNDS = 10

# From disk, a sweep has at most this many walk positions for each node, and at most this many pairs.
_POSITIONS_IN_A_SWEEP = 8
PAIRS_IN_A_SWEEP = 24
# The pairs of a walk say much the same, so buckets may get one for about this many.
_PAIRS_FOR_A_DRAW = 4

# This is DeepWalk's setting. pglite chooses less where its rules hold, and otherwise keeps it.
FULL_EFFORT = {**DEEPWALK_WALKS, "lr": 0.025, "smooth": 10}


class GraphSize(NamedTuple):
    n_nodes: int
    n_edges: int

    @property
    def density(self) -> float:
        return self.n_edges / self.n_nodes


def draws_for_a_position(options: SkipGramOptions) -> int:
    """Fewer pairs leave more noise in the rows, which only smoothing in rounds takes out."""
    is_cleaned = options.smoothing == "rounds" and options.smooth >= MOST_STEPS_IN_ONE_ROUND
    return ceil_div(options.window + 1, _PAIRS_FOR_A_DRAW if is_cleaned else 1)


def positions_in_a_sweep(options: SkipGramOptions, n_nodes: int) -> int:
    return min(_POSITIONS_IN_A_SWEEP * n_nodes, ceil_div(PAIRS_IN_A_SWEEP * n_nodes, draws_for_a_position(options)))


def may_smooth_in_rounds(options: SkipGramOptions, *, is_divided: bool) -> bool:
    # Rounds read the vectors at random, and those that a cluster's driver makes need not fit its memory.
    # They also follow all edges alike, and so would drown any steering of the walks.
    is_on_driver = options.ray_address is not None and not is_divided
    return not is_on_driver and not options.changed(Trait.STEERS)


def choose_smoothing(size: GraphSize) -> int:
    """The number of steps. In a dense graph the communities stand out less from chance, and take longer to emerge."""
    least_rounds = MOST_STEPS_IN_ONE_ROUND // STEPS_PER_ROUND
    if size.n_nodes * _MOST_POSITIONS > _CHEAP_POSITIONS:
        least_rounds = _LEAST_ROUNDS_IF_LARGE
    n_rounds = min(max(least_rounds, round(size.density / _EDGES_PER_ROUND)), _MOST_ROUNDS)
    return STEPS_PER_ROUND * n_rounds


def choose_walks(
    size: GraphSize, options: SkipGramOptions, given: Collection[str], *, in_rounds: bool, n_last_nodes: int
) -> dict[str, float]:
    """Values for those of walks, walk_length and lr that are pglite's to choose. The others keep their defaults.

    `n_last_nodes` counts the nodes of the run that a warm start goes on from.
    """
    if "walks" in given or "walk_length" in given or options.changed(Trait.OBJECTIVE):
        return {}
    usual_positions = options.walks * options.walk_length
    positions = _positions(size)
    # Raw vectors have nothing but the walks. A GPU trains thousands of them at once, which needs the lower rate.
    if not options.smooth or options.device == "cuda":
        positions = usual_positions
    elif not in_rounds:
        positions *= _PLAIN_FACTOR
    if "lr" in given:
        positions = round(positions * max(1, _RATE / options.lr))
    positions = min(positions, usual_positions)

    is_warm = size.n_nodes <= _MOST_GROWTH * n_last_nodes
    is_usual = positions == usual_positions
    # A short walk might not get to the end of a metapath.
    length = options.walk_length if is_usual or options.metapaths is not None else _WALK_LENGTH
    n_walks = max(1, round(positions / length))
    chosen: dict[str, float] = {"walks": max(1, n_walks // 2) if is_warm else n_walks, "walk_length": length}
    if "lr" not in given:
        # A higher rate would move a warm start's vectors further from the last run's.
        chosen["lr"] = options.lr if is_usual or is_warm else _RATE
    return chosen


def _positions(size: GraphSize) -> int:
    """The walk positions for each node, before smoothing in rounds."""
    cheap = min(_CHEAP_POSITIONS / size.n_nodes, max(_TINY_POSITIONS, size.n_nodes / _NODES_PER_POSITION))
    wanted = max(_LEAST_POSITIONS, _POSITIONS_PER_EDGE * size.density, cheap)
    return round(min(wanted, _MOST_POSITIONS))
