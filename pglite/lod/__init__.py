"""Ragged batches, with Paddle's operations on them. The names in __all__ are public."""

from pglite.lod.dense import unzip, unzip_grad
from pglite.lod.ranks import rank_table, reorder_by_rank, shrink_memory, shrink_memory_grad
from pglite.lod.tensor import LoDTensor

__all__ = [
    "LoDTensor",
    "rank_table",
    "reorder_by_rank",
    "shrink_memory",
    "shrink_memory_grad",
    "unzip",
    "unzip_grad",
]
