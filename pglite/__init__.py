"""Graph files in, node embeddings out. The names in __all__ are the public interface; other submodules are private."""

import importlib.util
import logging

if importlib.util.find_spec("pglite._core.index") is None:
    raise ImportError(
        f"pglite's compiled modules are not built in {__path__[0]}. This is a source checkout, which hides any "
        "installed copy: run Python from another folder, or build it in place with `pip install -e .`"
    )

from pglite import lod, paddle
from pglite._core.row_buffer import RowBuffer
from pglite.errors import ConfigError, DataError, GateError, PgliteError
from pglite.graph.batches import Batch
from pglite.graph.graph import Graph
from pglite.loaders.report import Problem, Report
from pglite.lod import LoDTensor
from pglite.model.model import Model, load
from pglite.pipeline.run import train
from pglite.pipeline.validation import load_graph, validate
from pglite.tables.sparse_table import SparseTable

__version__ = "0.1.0"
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

logging.getLogger("pglite").addHandler(logging.NullHandler())
