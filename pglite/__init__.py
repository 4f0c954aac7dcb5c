"""Graph files in, node embeddings out. The names in __all__ and pglite.torch are public; the rest is private."""

import importlib.util
from typing import TYPE_CHECKING

if importlib.util.find_spec("pglite._core.index") is None:
    raise ImportError(
        f"pglite's compiled modules are not built in {__path__[0]}. This is a source checkout, which hides any "
        "installed copy: run Python from another folder, or build it in place with `pip install -e .`"
    )

if TYPE_CHECKING:
    from pglite._public import *  # noqa: F403

__version__ = "0.5.0"
__all__ = [  # noqa: F405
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

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The first use of a public name imports them all. Until then, the command line can set up its signals."""
        # The name torch is not in __all__, so that `from pglite import *` needs no extra.
        if name in ("lod", "paddle", "torch"):
            return importlib.import_module(f"pglite.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'pglite' has no attribute {name!r}")
        value = getattr(importlib.import_module("pglite._public"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
