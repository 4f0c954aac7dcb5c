"""Applies --missing-nodes to the edges that name a node which the node files lack."""

from collections import Counter, defaultdict

import numpy as np

from pglite._support.arrays import Rows
from pglite.errors import quoted
from pglite.loaders.edges.edge_cells import EdgeBatch, Spaces
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.report import SHOWN_PER_CODE, Findings, Severity

_OUTCOMES = {"create": "it is created", "drop": "the edge is dropped", "fail": "see --missing-nodes"}
_SIDES = ("source", "target")


class MissingNodes:
    """The check of one EdgeList. A node type that no node file lists is not checked."""

    def __init__(self, source: EdgeInput, spaces: Spaces, findings: Findings) -> None:
        self._source = source
        self._policy = source.options.missing_nodes
        self._findings = findings
        self._limits = np.array([space.n_declared or np.iinfo(np.int32).max for space in spaces], np.int32)
        self._is_untyped = source.types == (None, None)
        self._n_edges = 0
        self._n_missing = np.zeros(2, np.int64)
        self._counts: Counter[str] = Counter()
        self._first: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)

    def check(self, edges: EdgeBatch, ends: Rows) -> None:
        batch = edges.batch
        missing = (ends >= self._limits) & batch.good[:, None]
        has_missing_end = missing[:, 0] | missing[:, 1]
        self._n_edges += int(np.count_nonzero(batch.good))
        self._n_missing += [np.count_nonzero(missing[:, side]) for side in range(2)]
        rows = np.flatnonzero(has_missing_end)
        file = batch.reading.file
        self._counts[file] += len(rows)
        for row in rows[: SHOWN_PER_CODE - len(self._first[file])]:
            shown = quoted(edges.ends[0 if missing[row, 0] else 1].spelled(row))
            message = f"expected an id from the node file, found {shown}; {_OUTCOMES[self._policy]}"
            self._first[file].append((batch.line(row), message))
        if self._policy != "create":
            batch.skip("missing node", has_missing_end)

    def report(self) -> None:
        """Call this after the last `check`."""
        is_unlisted = self._n_missing == self._n_edges
        if self._policy == "create" and self._is_untyped and is_unlisted.sum() == 1 and self._n_edges > SHOWN_PER_CODE:
            message = f"the node file lists no {_SIDES[is_unlisted.argmax()]}, so they are all created"
            advice = "if it is for one kind of node alone, name both kinds, as with --types user,item"
            self._findings.add("warning", "missing-node", self._source.name, None, message, advice=advice)
            return
        severity: Severity = "error" if self._policy == "fail" else "warning"
        for file, count in self._counts.items():
            self._findings.add_lines(severity, "missing-node", file, count, self._first[file])
