"""Where a run's tables lie and its kernels run. All else is the same everywhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pglite._arrays import MakeMatrix, filed_matrix, zero_matrix
from pglite.backends.cuda.runner import GpuRunner
from pglite.backends.ray.backend import Cluster
from pglite.backends.ray.session import connected
from pglite.backends.threads import ThreadRunner
from pglite.config import TrainOptions
from pglite.cuda import runtime
from pglite.cuda.smoothing import GpuAverager
from pglite.model.smoothing import Averager, MakeAverager
from pglite.training.skipgram.task import Runner, Task
from pglite.training.table_group import MakeTable, local_table


@dataclass(frozen=True)
class Placement:
    make_table: MakeTable = local_table
    make_runner: Callable[[Task], Runner] = ThreadRunner
    make_averager: MakeAverager = Averager
    make_matrix: MakeMatrix = zero_matrix  # for the exported vectors
    restart: Callable[[], None] = lambda: None  # after a shard is lost


@contextmanager
def open_placement(options: TrainOptions, staging: Path | None = None) -> Iterator[Placement]:
    """Fails at once if what the options ask for is not there. `staging` is where the run writes."""
    if options.workers is not None:
        folders = [Path(each) for each in (staging, options.warm_start) if each is not None]
        with connected(options):
            cluster = Cluster(options, folders)
            try:
                cluster.start()
                make_matrix = zero_matrix if staging is None else partial(filed_matrix, staging.parent)
                yield Placement(cluster.make_table, cluster.make_runner, Averager, make_matrix, cluster.start)
            finally:
                cluster.stop()
    elif options.device == "cuda":
        runtime.require_gpu()
        with runtime.memory(options.gpu_memory):
            yield Placement(make_runner=GpuRunner, make_averager=GpuAverager)
    else:
        yield Placement()
