"""Reads the edge files that `pglite eval` is given, as edges between a stored model's nodes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pglite._support.arrays import Rows
from pglite.config import InputOptions
from pglite.graph.adjacency import Adjacency, EdgeBlock, build_adjacency
from pglite.graph.node_type import NODE_TYPE, NodeType, find_nodes
from pglite.loaders.inputs import EdgeInput, Inputs
from pglite.loaders.lists import read_typed_pairs
from pglite.loaders.load import load_part
from pglite.model import store
from pglite.model.edge_ends import share_ids, typed_by_column
from pglite.model.node_vectors import NodeVectors
from pglite.sources import resolve

LAYOUT_OPTIONS = ("delimiter", "header", "columns", "types")

_SOURCE_FLAG = "--type: "
_TARGET_FLAG = "--among: "


class _FileEdges(NamedTuple):
    """An edge (s, t) of `blocks` leads from the model's node sources[s] to its node targets[t]. -1 is no node."""

    blocks: list[EdgeBlock]
    sources: Rows
    targets: Rows
    n_edges: int


@dataclass(frozen=True)
class EdgeFileReader:
    """Finds the ends of a file's edges among a model's nodes, and leaves out the edges with an unknown end."""

    stored: store.StoredModel
    nodes: NodeVectors
    options: dict[str, Any]  # These are the input options that the user gave.
    source_type: str | None
    target_type: str | None

    def read_tested(self, source: str) -> tuple[Adjacency, int]:
        """Return the edges to predict, from source to target, and the number of all edges in the file."""
        edges = self._read(source, with_disliked=False)
        # Where the file itself gives the types, --type and --among select among its edges.
        self._keep_only(edges.sources, self.source_type, _SOURCE_FLAG)
        self._keep_only(edges.targets, self.target_type, _TARGET_FLAG)
        return self._adjacency(edges, directed=True), edges.n_edges

    def read_known(self, source: str) -> Adjacency:
        """Return the edges that the model was trained on, each leading both ways."""
        return self._adjacency(self._read(source, with_disliked=True), directed=False)

    def _read(self, source: str, *, with_disliked: bool) -> _FileEdges:
        has_layout = any(name in self.options for name in LAYOUT_OPTIONS)
        typed_pairs = None if has_layout else read_typed_pairs(source)
        if typed_pairs is None:
            return self._load(source, with_disliked)
        listed_sources, listed_targets = typed_pairs
        sources = self.nodes.find_listed(listed_sources, self.source_type)
        targets = self.nodes.find_listed(listed_targets, self.target_type)
        rows = np.arange(len(sources), dtype=np.int32)
        block = EdgeBlock(np.column_stack([rows, rows]), None)
        return _FileEdges([block], sources, targets, len(rows))

    def _load(self, source: str, with_disliked: bool) -> _FileEdges:
        """Read anything that `pglite train` takes as its edges."""
        given = self.options | {
            "directed": True,
            "id_type": self.nodes.id_type,
            "task": self.stored.manifest.recipe.task,
        }
        inputs, options = resolve(source, InputOptions, given)
        graph = load_part(Inputs(self._with_types(inputs.edges), [], schema=self.stored.manifest.schema), options)
        sources = self._find(graph.node_types, self.source_type, _SOURCE_FLAG)
        targets = self._find(graph.node_types, self.target_type, _TARGET_FLAG)
        blocks = []
        for edge_type in graph.edge_types:
            blocks += [EdgeBlock(block.ends, None) for block in edge_type.blocks(weighted=False)]
            if with_disliked and edge_type.disliked is not None:
                blocks.append(EdgeBlock(edge_type.disliked, None))
        return _FileEdges(blocks, sources, targets, graph.n_edges)

    def _with_types(self, inputs: list[EdgeInput]) -> list[EdgeInput]:
        """Give the columns their types in the model, or an unseen user could pass for an item of the same id."""
        if self.source_type or self.target_type or not share_ids(self.nodes.types):
            return inputs
        return [typed_by_column(edges, self.stored.edge_ends) for edges in inputs]

    def _find(self, file_types: list[NodeType], type_name: str | None, flag: str) -> Rows:
        """The model's node for each of the file's, or -1. `type_name` is for those that the file gives no type."""
        found = [np.empty(0, np.int32)]
        for file_type in file_types:
            if file_type.name == NODE_TYPE:
                found.append(find_nodes(self.nodes.of_type(type_name, flag), file_type.ids))
            else:
                found.append(self.nodes.matching([file_type]))
        return np.concatenate(found)

    def _keep_only(self, found: Rows, type_name: str | None, flag: str) -> None:
        """Replace the nodes of every other type by -1."""
        if type_name is not None:
            wanted = self.nodes.of_type(type_name, flag)[0].nodes
            found[(found < wanted.start) | (found >= wanted.stop)] = -1

    def _adjacency(self, edges: _FileEdges, *, directed: bool) -> Adjacency:
        blocks = []
        for block in edges.blocks:
            has_source = edges.sources[block.ends[:, 0]] >= 0
            has_target = edges.targets[block.ends[:, 1]] >= 0
            blocks.append(block.take(has_source & has_target))
        edges.blocks.clear()  # Their memory is freed before the adjacency takes its own.
        n_nodes = len(self.nodes.vectors)
        return build_adjacency(blocks, (edges.sources, edges.targets), n_nodes, directed=directed, weighted=False)
