"""Ragged batches, with Paddle's operations on them. The names in __all__ are public."""

from pglite.lod.dense import unzip, unzip_grad
from pglite.lod.ranks import RankTable, rank_table, reorder_by_rank, shrink_memory, shrink_memory_grad
from pglite.lod.tensor import LoDTensor

__all__ = [
    "LoDTensor",
    "RankTable",
    "rank_table",
    "reorder_by_rank",
    "shrink_memory",
    "shrink_memory_grad",
    "unzip",
    "unzip_grad",
]
