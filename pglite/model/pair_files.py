"""Scores a file of pairs, a batch at a time and in the file's order."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from pglite._support.arrays import Rows, to_arrow
from pglite._support.machine import thread_count
from pglite.config import InputOptions, check_options
from pglite.errors import DataError, printable
from pglite.graph.node_type import NodeLabels, find_nodes
from pglite.loaders.edges.edge_cells import EdgeBatch
from pglite.loaders.edges.edge_checks import check_files
from pglite.loaders.edges.edge_files import EdgeReader
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.node_types import NodeTypes
from pglite.loaders.report import Findings, require_ok
from pglite.model.node_vectors import NodeVectors, unknown_id
from pglite.model.recommend import Recommender, warn_of_untrained

OPTIONS = ("delimiter", "header", "columns", "types", "encoding", "threads")


def score_tables(
    recommender: Recommender, nodes: NodeVectors, path: str, given: Mapping[str, object]
) -> Iterator[pa.Table]:
    """Yield tables of source, target and score, at least one. A bad line or an unknown id raises DataError."""
    options = InputOptions(**check_options(InputOptions, given, among=OPTIONS))
    source_type, target_type = recommender.pair_types(options.end_types())
    labels = NodeLabels(nodes.types)
    findings = Findings(max_bad_rows=0, is_query=True)
    schema = recommender.schema
    source = EdgeInput(
        path,
        options,
        types=(source_type, target_type),
        types_are_defaults=options.types is None,
        schema=schema,
        use="pairs",
    )
    reader = EdgeReader(source, NodeTypes(nodes.id_type, schema.id_types).for_ends, findings)

    def table_of(sources: Rows, targets: Rows) -> pa.Table:
        columns = [labels.ids(sources), labels.ids(targets), to_arrow(recommender.score(sources, targets))]
        return pa.Table.from_arrays(columns, ["source", "target", "score"])

    n_pairs = 0
    n_untrained = 0
    for batches in reader.read(thread_count(options.threads)):
        if findings.failed:
            break
        if not batches:
            continue
        # A file that names each pair's types comes as a batch for each two types.
        order = np.argsort(np.concatenate([pairs.batch.lines for pairs in batches]), kind="stable")
        sources = np.concatenate([_find(nodes, pairs, 0) for pairs in batches])[order]
        targets = np.concatenate([_find(nodes, pairs, 1) for pairs in batches])[order]
        n_pairs += len(sources)
        n_untrained += recommender.count_untrained(sources, targets)
        yield table_of(sources, targets)
    check_files(reader.files if not findings.failed else [], findings)
    require_ok(findings.report(0, n_pairs, {}, strict=False))
    warn_of_untrained(n_untrained)
    if not n_pairs:
        yield table_of(np.empty(0, np.int32), np.empty(0, np.int32))


def _find(nodes: NodeVectors, pairs: EdgeBatch, side: int) -> Rows:
    type_name = pairs.types[side]
    ids = pairs.ends[side].to_array()
    found = find_nodes(nodes.of_type(type_name), ids)
    if (found < 0).any():
        row = int(found.argmin())
        where = printable(f"{pairs.batch.reading.file}, line {pairs.batch.line(row)}")
        raise DataError(f"{where}: {unknown_id(str(ids[row].as_py()), type_name)}")
    return found
