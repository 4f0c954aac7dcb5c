"""The public names, which the package imports from here on first use."""

from pglite import lod, paddle
from pglite._core.row_buffer import RowBuffer
from pglite.errors import ConfigError, DataError, GateError, PgliteError
from pglite.graph.batches import Batch
from pglite.graph.graph import Graph
from pglite.loaders.report import Problem, Report
from pglite.lod import LoDTensor
from pglite.model.model import Model, load
from pglite.pipeline.train import train
from pglite.pipeline.validation import load_graph, validate
from pglite.tables.sparse_table import SparseTable

__all__ = [
    "Batch",
    "ConfigError",
    "DataError",
    "GateError",
    "Graph",
    "LoDTensor",
    "Model",
    "PgliteError",
    "Problem",
    "Report",
    "RowBuffer",
    "SparseTable",
    "load",
    "load_graph",
    "lod",
    "paddle",
    "train",
    "validate",
]
