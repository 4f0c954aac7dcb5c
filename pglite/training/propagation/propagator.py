"""Turns rows into vectors by summing them over the graph's hops, and takes gradients back the same way."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.propagation import Kernels
from pglite._support.arrays import Floats, mapped_words
from pglite._support.machine import run_parts
from pglite.training.propagation.graph import LinkGraph
from pglite.training.propagation.settings import LengthSettings
from pglite.training.simd import chosen_kernel

Packed: TypeAlias = NDArray[np.uint32]  # It holds two numbers in each word.


class Propagator:
    """With A the scaled adjacency and W the `inputs`, the vectors are W + AW + AAW and so on, for some hops.

    A is symmetric, so the same sum takes the vectors' gradient back to W.
    """

    def __init__(self, n_nodes: int, dim: int, n_threads: int, spare: Floats | None = None) -> None:
        """Hops may borrow a `spare` matrix of floats, which `units` leaves all zeros."""
        self.kernels = Kernels(chosen_kernel(), dim)
        self.n_threads = n_threads
        self.inputs = self.new_matrix(n_nodes)
        self.lengths = np.empty(n_nodes, np.float32)
        self._is_borrowing = spare is not None
        self._results = self.new_matrix(n_nodes)
        self._between = self.new_matrix(n_nodes) if spare is None else spare.view(np.uint32).reshape(2, n_nodes, -1)[0]

    def new_matrix(self, n_nodes: int) -> Packed:
        """Packed zeros. A large matrix starts on a page, so that its rows take whole cache lines."""
        return mapped_words(n_nodes, self.kernels.width // 4).view(np.uint32)

    def on_parts(self, graph: LinkGraph, function: Callable[[slice], object]) -> None:
        run_parts(function, graph.parts, self.n_threads)

    def units(self, graph: LinkGraph, n_hops: int) -> Packed:
        """The vectors at length 1. Their lengths go to `lengths`. The next call overwrites both."""
        units = self._propagate(graph, n_hops, self.lengths)
        if self._is_borrowing:
            self.on_parts(graph, lambda part: self._between[part].fill(0))
        return units

    def sums(self, graph: LinkGraph, n_hops: int) -> Packed:
        return self._propagate(graph, n_hops, None)

    def unpack(self, graph: LinkGraph, units: Packed, scales: Floats, out: Floats) -> None:
        """Write each node's unit vector times its scale into `out`, which need not have the padding."""

        def unpack_part(part: slice) -> None:
            rows = np.empty((part.stop - part.start, self.kernels.width), np.float32)
            self.kernels.gather(units, np.arange(part.start, part.stop, dtype=np.int32), rows)
            np.multiply(rows[:, : out.shape[1]], scales[part, None], out=out[part])

        self.on_parts(graph, unpack_part)

    def exported_lengths(self, graph: LinkGraph, settings: LengthSettings) -> Floats:
        """The lengths for the last `units`. Each type's median is 1, so that they compare from night to night."""
        lengths = self.lengths**settings.length_power * graph.degrees**settings.degree_power
        has_edges = graph.links.degrees() > 0
        for node_type in graph.node_types:
            linked = lengths[node_type.nodes][has_edges[node_type.nodes]]
            if len(linked):
                lengths[node_type.nodes] /= np.median(linked)
        return np.asarray(lengths, np.float32)

    def _propagate(self, graph: LinkGraph, n_hops: int, lengths: Floats | None) -> Packed:
        # Horner's rule, W + A(W + AW), needs only the last hop's result beside W.
        before = self.inputs
        for hop in range(n_hops):
            after = self._results if (n_hops - hop) % 2 else self._between
            self._hop(graph, before, after, lengths if hop == n_hops - 1 else None)
            before = after
        return before

    def _hop(self, graph: LinkGraph, before: Packed, after: Packed, lengths: Floats | None) -> None:
        scales = graph.hop_scales
        edges = graph.edges(scales)

        def hop_part(part: slice) -> None:
            self.kernels.hop(edges, scales, before, self.inputs, after, lengths, part.start, part.stop)

        self.on_parts(graph, hop_part)
