"""The default method: skip-gram on random walks, and smoothing."""

from collections.abc import Collection, Sequence
from typing import Any

from pglite.backends.backend import Backend
from pglite.methods.method import EdgeTraits
from pglite.methods.walks import WalkMethod
from pglite.training.skipgram.effort import FULL_EFFORT, GraphSize, choose_smoothing, choose_walks, may_smooth_in_rounds
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.trainer import Trainer, TrainState
from pglite.vectors.compose import Compose
from pglite.vectors.place import DrawTogether
from pglite.vectors.stage import Stage


class SkipGramMethod(WalkMethod[SkipGramOptions]):
    name = "skipgram"
    options_type = SkipGramOptions
    selector = ("task", "similarity")
    defaults = FULL_EFFORT

    def choose(self, given: Collection[str]) -> dict[str, Any]:
        size = GraphSize(self.job.graph.n_nodes, self.job.graph.n_edges)
        smoothing = {} if "smooth" in given else self._choose_smoothing(size)
        if not self.options.epochs:
            return smoothing
        in_rounds = smoothing.get("smoothing", self.options.smoothing) == "rounds"
        n_last_nodes = 0 if self.job.last is None else self.job.last.n_nodes
        return choose_walks(size, self.options, given, in_rounds=in_rounds, n_last_nodes=n_last_nodes) | smoothing

    def trainer(self, backend: Backend) -> Trainer:
        return backend.make_trainer(self.job.graph, self.routes, self.options, self.job.warn)

    def stages(self, state: TrainState) -> list[Stage]:
        options = self.options
        compose = Compose(options.softsign, options.weight_of_slots, is_centred=options.smooth > 0)
        # Smoothing uses the held-out edges anyway.
        return [compose, *([] if options.smooth else [DrawTogether()]), *self.last_stages()]

    @classmethod
    def runs_from_disk(cls, traits: EdgeTraits | None) -> bool:
        return True

    @classmethod
    def scores_in_pieces(cls, stages: Sequence[Stage]) -> bool:
        return True

    def _choose_smoothing(self, size: GraphSize) -> dict[str, Any]:
        """Plain smoothing needs no choice, since it has a default."""
        # Other smoothing than the last run's would move every vector.
        last = None if self.job.last is None else self.job.last.options
        last_in_rounds = last is not None and last["smoothing"] == "rounds"
        n_steps = last["smooth"] if last is not None and last_in_rounds else choose_smoothing(size)
        if self.options.smoothing is not None:
            return {"smooth": n_steps} if self.options.smoothing == "rounds" else {}
        # Many steps would wash out what a node's trained slots say.
        may_go_in_rounds = may_smooth_in_rounds(self.options, is_divided=self.job.graph.scratch is not None)
        if may_go_in_rounds and not self.job.slots.trained and (last is None or last_in_rounds):
            return {"smooth": n_steps, "smoothing": "rounds"}
        return {}
