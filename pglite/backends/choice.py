"""The one place that reads the options to choose a backend."""

from pathlib import Path

from pglite._support.scratch import Scratch
from pglite.backends.backend import Backend
from pglite.options.run import RunOptions
from pglite.training.skipgram.options import SkipGramOptions


def backend_for(options: RunOptions, staging: Path | None = None) -> Backend:
    """`staging` is the folder in which the run drafts its output, if it has one."""
    if not isinstance(options, SkipGramOptions):
        return Backend(options)
    if options.workers is not None:
        from pglite.backends.ray.backend import RayBackend

        return RayBackend(options, staging)
    if options.device == "cuda":
        from pglite.backends.cuda.backend import CudaBackend

        return CudaBackend(options)
    return Backend(options)


def suited(backend: Backend, options: RunOptions, scratch: Scratch | None) -> Backend:
    """The same backend, unless the graph has been put on disk."""
    if scratch is None:
        return backend
    from pglite.backends.disk.backend import DiskBackend

    return DiskBackend(options, scratch)
