"""Writes a run's walks. They depend only on the options, so they are made again instead of being kept."""

from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pglite._support.arrays import named, to_arrow
from pglite._support.disk import StampedFile
from pglite._support.machine import ordered_map
from pglite.graph.node_type import all_ids, type_codes
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walks import WalkPlan


def dump_walks(path: Path, graph: TypedGraph, plan: WalkPlan, n_epochs: int, n_threads: int) -> None:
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
