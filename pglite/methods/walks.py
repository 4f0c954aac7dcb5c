"""What the methods that learn from random walks share."""

from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pglite._support.arrays import Rows, named, to_arrow
from pglite._support.disk import StampedFile
from pglite._support.machine import ordered_map
from pglite.errors import ConfigError, quoted_all
from pglite.graph.node_type import all_ids, type_codes
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walking import metapaths
from pglite.graph.walking.walks import WalkPlan, seeded_for_run
from pglite.loaders.inputs import Inputs
from pglite.loaders.listed_nodes import are_listed, read_listed
from pglite.methods.method import Method, Needs
from pglite.training.pairs.options import PairOptions
from pglite.training.trainer import TrainState
from pglite.vectors.features.stages import blending, fusing
from pglite.vectors.place import Place
from pglite.vectors.smooth import Smooth
from pglite.vectors.smoothing import smoothing_bytes
from pglite.vectors.stage import Job, Stage

WALKS = "walks.parquet"

PairOptionsT = TypeVar("PairOptionsT", bound=PairOptions)


class WalkMethod(Method[PairOptionsT]):
    walks_reach_all_trained: ClassVar[bool] = True

    def __init__(self, options: PairOptionsT, job: Job) -> None:
        super().__init__(options, job)
        starts = read_listed(job.graph, "start_nodes", options, self.warnings)
        self.routes = job.graph.routes(options, None if starts is None else are_listed(job.graph.node_types, starts))
        if self.routes.unreached and self.walks_reach_all_trained:
            unreached = quoted_all(self.routes.unreached)
            self.warnings.append(f"no metapath reaches these node types, so they are not trained: {unreached}")
        if self.routes.idle:
            self.warnings.append(f"no start node begins these metapaths: {quoted_all(self.routes.idle)}")

    def last_stages(self) -> list[Stage]:
        options = self.options
        if options.smooth:
            return [Smooth(options.smooth, options.smoothing == "rounds"), *fusing(self.job), Place("unit")]
        return [*blending(self.job), Place()]

    def report(self, state: TrainState) -> dict[str, Any]:
        return {"tokens": sum(state.worker_tokens), "worker_tokens": state.worker_tokens, "bytes_moved": state.n_bytes}

    def listed_nodes(self) -> dict[str, Rows]:
        return {} if self.options.start_nodes is None else {"start_nodes": self.routes.starts}

    def write_extras(self, folder: Path, run: int) -> None:
        if self.options.dump_walks:
            walks = WalkPlan(self.routes, seeded_for_run(self.options, run), self.job.n_threads)
            _dump_walks(folder / WALKS, self.job.graph, walks, self.options.epochs, self.job.n_threads)

    @classmethod
    def extras(cls, options: PairOptionsT) -> list[str]:
        return [WALKS] if options.dump_walks else []

    @classmethod
    def check(cls, options: PairOptionsT, inputs: Inputs) -> None:
        if options.metapaths is not None:
            edges = [metapaths.Declared(each.edge_type, *each.types, each.options.directed) for each in inputs.edges]
            metapaths.check(metapaths.parse(options.metapaths), edges, options.walk_length)
        if options.exclude_pairs is not None:
            metapaths.parse_pairs(options.exclude_pairs)

    @classmethod
    def check_warm_start(cls, options: PairOptionsT, last: Mapping[str, Any], name: str) -> None:
        if bool(last["smooth"]) != bool(options.smooth):
            raise ConfigError(
                f"{name} has --smooth {last['smooth']}, and raw and smoothed vectors lie in different "
                f"spaces; found --smooth {options.smooth}",
                subject="--warm-start",
            )

    @classmethod
    def needs(cls, options: PairOptionsT, graph: TypedGraph, n_nodes: int) -> Needs:
        step_bytes = 8 if (options.p, options.q) == (1, 1) else 16
        is_plain = options.smooth and options.smoothing != "rounds"
        return Needs(
            training=graph.n_entries * step_bytes if graph.is_weighted else 0,
            exporting=smoothing_bytes(n_nodes) if is_plain else 0,
        )


def _dump_walks(path: Path, graph: TypedGraph, plan: WalkPlan, n_epochs: int, n_threads: int) -> None:
    """Walks depend only on the options, so they are made again instead of being kept."""
    ids = all_ids(graph.node_types)
    codes = type_codes(graph.node_types)
    id_type = pa.uint64() if ids.type == pa.uint64() else pa.string()
    schema = pa.schema([("epoch", pa.int32()), ("ids", pa.list_(id_type)), ("types", pa.list_(pa.string()))])

    def batch_of(epoch_and_pass: tuple[int, int]) -> pa.RecordBatch:
        epoch, number = epoch_and_pass
        walks, lengths, _ = plan.make(epoch, number)
        nodes = walks[walks >= 0]
        offsets = to_arrow(np.r_[0, lengths.cumsum()].astype(np.int32))
        columns = [
            to_arrow(np.full(len(walks), epoch, np.int32)),
            pa.ListArray.from_arrays(offsets, ids.take(to_arrow(nodes)).cast(id_type)),
            pa.ListArray.from_arrays(offsets, named(codes[nodes], graph.type_names)),
        ]
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    passes = product(range(n_epochs), range(plan.n_passes))
    with StampedFile(path) as file, pq.ParquetWriter(file, schema) as writer:
        for batch in ordered_map(batch_of, passes, n_threads):
            writer.write_batch(batch)
