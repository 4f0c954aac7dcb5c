"""The stage that averages each vector with its neighbours'."""

from typing import ClassVar

from pglite.vectors.node_vectors import UNTRAINED
from pglite.vectors.rounds import smooth_in_rounds
from pglite.vectors.smoothing import whiten_and_smooth
from pglite.vectors.stage import NewNodes, Stage, Work


class Smooth(Stage):
    """It cannot place a node without edges, which is left untrained."""

    title: ClassVar[str] = "smooth"

    steps: int
    in_rounds: bool = False

    def apply(self, work: Work) -> None:
        nodes = work.nodes
        edges = work.job.graph.undirected
        n_threads = work.job.n_threads
        has_edges = edges.degrees() > 0
        nodes.vectors[~has_edges] = 0
        nodes.statuses[~has_edges] = UNTRAINED
        if self.in_rounds:
            narrow = work.backend.narrow_rows(nodes.vectors, edges, n_threads)
            smooth_in_rounds(nodes.vectors, nodes.has_vector, narrow, self.steps, n_threads, work.advance)
        else:
            averager = work.backend.make_averager(edges, n_threads)
            whiten_and_smooth(nodes.vectors, nodes.has_vector, averager, self.steps, n_threads, work.advance)

    def extend(self, new: NewNodes) -> None:
        """Smoothing has moved the space, so what the earlier stages made of a new node means nothing in it."""
        new.vectors[~new.is_fixed] = 0
        new.has_estimate[:] = False

    def facts(self) -> dict[str, object]:
        return {"smoothing steps": self.steps}
