"""--approximate: faiss proposes candidates from a few of its cells, as many as a sample shows to be enough."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.ranking import keep_best_of_rows, sort_heaps
from pglite._support.arrays import Floats, Rows
from pglite._support.extras import require
from pglite._support.machine import slices
from pglite.graph.entries import Entries, offsets_of
from pglite.graph.ranking import Barred, Lists, Queries, TopK, addends_of

RECALL = 0.95

_MOST_POOR_LISTS = 0.01  # A mean would hide the queries whose best nodes all lie in another cell.
_SAMPLE_QUERIES = 1024
# With fewer of either, building the index takes longer than the exact search.
_FEWEST_QUERIES = 20_000
_FEWEST_CANDIDATES = 50_000
_CELLS_PER_ROOT = 2
_TRAINING_POINTS = 40  # faiss asks for about this many in each cell.
_TRAINING_ROUNDS = 6
_PART_NODES = 1 << 16
# The exact search reads a candidate this many times as fast as the index does.
_EXACT_ADVANTAGE = 20
_PROBE_GROWTH = 1.3
_MOST_SPARE = 100  # A query that must pass over more barred nodes than this may be left to the exact search.

log = logging.getLogger("pglite")


@dataclass(frozen=True)
class ApproximateTopK(TopK):
    """The scores in its lists are exact, but it may miss a node."""

    faiss: Any
    index: Any  # It holds the usable nodes alone, so it needs no filter.
    n_probes: int
    exact: TopK

    def prepare(self) -> None:
        """The exact search, which takes the queries that the index cannot serve, is prepared already."""

    def of_queries(self, queries: Queries, barred: Barred, watch: Callable[[Floats], None] | None = None) -> Lists:
        scorer = self.scorer
        n_queries = len(queries.vectors)
        if not n_queries:
            return self.exact.of_queries(queries, barred)
        vectors = scorer.prepared(queries.vectors)
        n_spare = min(_MOST_SPARE, int(np.bincount(barred.rows, minlength=1).max()))
        self.faiss.omp_set_num_threads(1)  # This holds for the calling thread, which is one of several.
        asked = vectors if scorer.biases is None else np.column_stack([vectors, np.ones(n_queries, np.float32)])
        probes = self.faiss.SearchParametersIVF(nprobe=self.n_probes)
        # The index has its numbers in bytes, so it proposes twice as many as are wanted.
        _, found = self.index.search(asked, 2 * self.k + n_spare, params=probes)

        # A boost may lift a node that the index would never propose.
        rows, nodes, addends = addends_of(queries, barred)
        is_found = found >= 0
        rows = np.r_[np.nonzero(is_found)[0], rows]
        nodes = np.r_[found[is_found], nodes].astype(np.int32)
        addends = np.r_[np.zeros(is_found.sum(), np.float32), addends]
        kept = np.flatnonzero(self.usable[nodes] & (self.among.start <= nodes) & (nodes < self.among.stop))
        kept = kept[np.argsort(rows[kept], kind="stable")]
        offsets = offsets_of(np.bincount(rows[kept], minlength=n_queries))
        candidates = Entries(offsets, nodes[kept], addends[kept, None]).summed()
        scores = candidates.values[:, 0] + scorer.of_entries(vectors, candidates)

        best = np.full((n_queries, self.k), -np.inf, np.float32)
        lists = np.full(best.shape, -1, np.int32)
        keep_best_of_rows(candidates.offsets, candidates.nodes, scores, best, lists)
        sort_heaps(best, lists)
        # A list must not come out short or poor merely because its cells were small, or full of what it has seen.
        is_open = is_found & (candidates.at_lists(found.astype(np.int32))[..., 0] > -np.inf)
        short = np.flatnonzero(is_open.sum(axis=1) < self.k)
        if len(short):
            lists[short], best[short] = self.exact.of_queries(queries.take(short), barred.take(short))
        return lists, best


def approximated(
    exact: TopK, lists_of: Callable[[TopK, NDArray[np.intp]], Rows], n_queries: int, n_threads: int
) -> TopK:
    """The quickest search that finds RECALL of the exact lists. `lists_of` searches for some of the queries."""
    faiss = require("faiss", "approximate", "--approximate")
    nodes = exact.among.start + np.flatnonzero(exact.usable[exact.among])
    if n_queries < _FEWEST_QUERIES or len(nodes) < _FEWEST_CANDIDATES:
        log.info("--approximate: the exact search is quicker for so few nodes, so the recall is 100%")
        return exact
    sample = np.sort(np.random.default_rng(0).choice(n_queries, min(n_queries, _SAMPLE_QUERIES), replace=False))

    def sample_lists(top_k: TopK) -> Rows:
        return np.vstack(list(top_k.in_blocks(lambda part: lists_of(top_k, sample[part]), len(sample), n_threads)))

    wanted = sample_lists(exact)
    index = _index_of(faiss, exact, nodes, n_threads)
    search = ApproximateTopK(exact.scorer, exact.usable, exact.among, exact.k, faiss, index, 1, exact)
    while search.n_probes * _EXACT_ADVANTAGE <= index.nlist:
        recalls = _recalls(wanted, sample_lists(search))
        poor_share = np.mean(recalls < 0.5)
        # The sample's own error is taken off, so that all lists are likely to reach the recall too.
        if recalls.mean() - recalls.std() / math.sqrt(len(recalls)) >= RECALL and poor_share <= _MOST_POOR_LISTS:
            cells = f"from {search.n_probes} of {index.nlist:,} cells"
            words = "--approximate: the recall is %.1f%% on %s sampled lists, and %.1f%% of them miss over half, %s"
            log.info(words, 100 * recalls.mean(), f"{len(sample):,}", 100 * poor_share, cells)
            return search
        search = replace(search, n_probes=math.ceil(search.n_probes * _PROBE_GROWTH))
    log.info("--approximate: these vectors form no cells that would be quicker to search, so the recall is 100%")
    return exact


def _index_of(faiss: Any, exact: TopK, nodes: NDArray[np.intp], n_threads: int) -> Any:
    scorer = exact.scorer

    def vectors_of(own: NDArray[np.intp]) -> Floats:
        vectors = scorer.targets[own]
        vectors *= scorer.scales_of(vectors)[:, None]
        return vectors if scorer.biases is None else np.column_stack([vectors, scorer.biases.of(own)])

    n_cells = int(_CELLS_PER_ROOT * math.sqrt(len(nodes)))
    training = vectors_of(nodes[:: max(1, len(nodes) // (n_cells * _TRAINING_POINTS))])
    faiss.omp_set_num_threads(n_threads)
    index = faiss.index_factory(training.shape[1], f"IVF{n_cells},SQ8", faiss.METRIC_INNER_PRODUCT)
    index.cp.niter = _TRAINING_ROUNDS
    index.cp.min_points_per_centroid = 1
    index.train(training)
    for part in slices(len(nodes), _PART_NODES):
        index.add_with_ids(vectors_of(nodes[part]), nodes[part])
    return index


def _recalls(wanted: Rows, found: Rows) -> NDArray[np.float64]:
    """For each query, the share of its `wanted` list that was found."""
    rows = np.arange(len(wanted))[:, None] << 32
    is_missed = (wanted >= 0) & ~np.isin(rows + wanted, rows + found)
    return np.asarray(1 - is_missed.sum(axis=1) / np.maximum((wanted >= 0).sum(axis=1), 1))
