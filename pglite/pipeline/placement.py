"""Where a run's tables lie and its kernels run. All else is the same everywhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pglite.config import TrainOptions
from pglite.cuda import runtime
from pglite.cuda.smoothing import Averager as GpuAverager
from pglite.model.smoothing import Averager, MakeAverager
from pglite.training.gpu import GpuRunner
from pglite.training.spaces import MakeTable, local_table
from pglite.training.task import Runner, Task
from pglite.training.threads import ThreadRunner


@dataclass(frozen=True)
class Placement:
    make_table: MakeTable = local_table
    make_runner: Callable[[Task], Runner] = ThreadRunner
    make_averager: MakeAverager = Averager


@contextmanager
def open_placement(options: TrainOptions) -> Iterator[Placement]:
    """Fails at once if what the options ask for is not there."""
    if options.device == "cuda":
        runtime.require_gpu()
        with runtime.memory(options.gpu_memory):
            yield Placement(make_runner=GpuRunner, make_averager=GpuAverager)
    else:
        yield Placement()
