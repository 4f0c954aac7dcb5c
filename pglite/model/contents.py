"""What a model holds, whether a run has left it in memory or it is read from a folder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite.graph.node_type import NodeLabels, all_ids
from pglite.graph.ranking import Scorer
from pglite.model.manifest import ModelManifest
from pglite.tables.sparse_table import SparseTable
from pglite.vectors.node_vectors import NodeVectors
from pglite.vectors.parts import Part, T

P = ParamSpec("P")


class Contents(ABC):
    def __init__(self, manifest: ModelManifest, name: str, folder: Path | None) -> None:
        self.manifest = manifest
        self.name = name  # Messages call the model this.
        self.folder = folder
        self._kept: dict[Hashable, Any] = {}

    @cached_property
    def nodes(self) -> NodeVectors:
        """These include the nodes that were not exported."""
        return self.read_nodes()

    @cached_property
    def has_vector(self) -> NDArray[np.bool_]:
        return self.nodes.has_vector

    @cached_property
    def scorer(self) -> Scorer:
        return self.manifest.method.scorer(self.nodes, self.manifest.stages, self.part)

    @cached_property
    def labels(self) -> NodeLabels:
        return NodeLabels(self.nodes.types)

    @cached_property
    def types_share_ids(self) -> bool:
        """Whether any id belongs to more than one node type."""
        if len(self.nodes.types) == 1:
            return False
        ids = all_ids(self.nodes.types)
        return bool(pc.count_distinct(ids).as_py() < len(ids))

    @cached_property
    def typed_ends(self) -> list[tuple[str, str]]:
        """The source and the target type of each edge type that names both."""
        names = self.nodes.names
        ends = self.manifest.edge_ends
        return [(str(source), str(target)) for source, target in ends if source in names and target in names]

    def once(self, function: Callable[Concatenate["Contents", P], T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """What the function makes of this model. It is kept for the next query, and all threads get the same."""
        key = (function, *arguments, *keywords.items())
        if key not in self._kept:
            self._kept.setdefault(key, function(self, *arguments, **keywords))
        value: T = self._kept[key]
        return value

    def part(self, part: Part[T]) -> T | None:
        """As `read`, but it is kept for the next query."""
        return self.once(type(self).read, part)

    def table(self, space: str, role: str) -> SparseTable:
        return self.once(type(self).read_table, space, role)

    def dictionary(self, slot: str) -> pa.Array | None:
        return self.once(type(self).read_dictionary, slot)

    def exported_types(self) -> pa.ChunkedArray:
        """The column `type` of the embeddings."""
        return self.labels.types(np.flatnonzero(self.nodes.exported).astype(np.int32))

    def for_few_queries(self) -> "Contents":
        """The same model, whose vectors may stay on disk. They then serve only a plain Scorer, for one search."""
        return self

    def in_memory(self) -> "Contents":
        """The same model, whose vectors are a matrix in memory."""
        return self

    @abstractmethod
    def read(self, part: Part[T]) -> T | None:
        """It is None if the model has no such part."""

    @abstractmethod
    def read_nodes(self) -> NodeVectors: ...

    @abstractmethod
    def read_table(self, space: str, role: str) -> SparseTable: ...

    @abstractmethod
    def read_dictionary(self, slot: str) -> pa.Array | None:
        """Only a slot of strings has one."""

    @abstractmethod
    def report(self) -> dict[str, Any]:
        """The content of report.json."""

    @abstractmethod
    def extras(self) -> list[str]:
        """The entries that `write` puts beside the model."""

    @abstractmethod
    def write(self, folder: Path) -> None:
        """Fill an empty folder."""
