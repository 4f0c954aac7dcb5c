"""The edges of one input."""

from dataclasses import dataclass

from pglite.graph.adjacency import Adjacency


@dataclass(frozen=True)
class EdgeType:
    name: str
    directed: bool
    n_edges: int  # as read, before reverse edges are added
    adjacency: Adjacency
