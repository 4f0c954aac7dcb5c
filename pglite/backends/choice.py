"""The one place that reads the options to choose a backend."""

from pathlib import Path

from pglite.backends.backend import Backend
from pglite.options.run import RunOptions
from pglite.training.skipgram.options import SkipGramOptions


def backend_for(options: RunOptions, staging: Path | None = None, *, may_divide: bool = False) -> Backend:
    """`staging` is the folder in which the run drafts its output. If it `may_divide`, no process needs the graph."""
    if not isinstance(options, SkipGramOptions):
        return Backend(options)
    if options.workers is not None:
        from pglite.backends.ray.backend import RayBackend

        return RayBackend(options, staging, divides_graph=may_divide)
    if options.device == "cuda":
        from pglite.backends.cuda.backend import CudaBackend

        return CudaBackend(options)
    return Backend(options)
