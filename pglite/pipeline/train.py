"""Starts a run, from Python or from the command line."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import msgspec

from pglite._machine import thread_count
from pglite.config import TrainOptions
from pglite.errors import ConfigError, printable
from pglite.loaders.inputs import Inputs
from pglite.model.model import Model
from pglite.model.warm_start import WarmStart
from pglite.pipeline.output_dir import Target
from pglite.pipeline.placement import open_placement
from pglite.pipeline.progress import Progress, log
from pglite.pipeline.stages import Run
from pglite.pipeline.validation import warn_or_fail
from pglite.sources import Source, resolve
from pglite.training.skipgram.kernel import chosen_kernel

_NEED_OUTPUT = ("overwrite", "dump_walks", "resume", "checkpoint_seconds")


def train(source: Source, output: str | os.PathLike[str] | None = None, **options: object) -> Model:
    """Train embeddings on the graph in `source`, and publish them in the folder `output` if one is given.

    The options are the flags of `pglite train`, with underscores: see docs/options.md. A wrong one raises ConfigError,
    bad input DataError, a failed gate GateError and a failed run PgliteError; nothing is published then.
    Threads update rows without locks, so a run repeats exactly with threads=1 only.
    """
    return run(source, None if output is None else Path(output), options, Progress())


def run(
    source: Source, output: Path | None, given: Mapping[str, object], progress: Progress, *, must_publish: bool = False
) -> Model:
    """With `must_publish`, a PGLBox config's working_root stands in for a missing `output`."""
    started = time.perf_counter()
    inputs, options = resolve(source, TrainOptions, given)
    chosen_kernel()
    if output is None and must_publish:
        if inputs.pglbox is None or inputs.pglbox.output is None:
            raise ConfigError("expected -o OUT, the folder for the results, or a PGLBox config with working_root")
        output = Path(inputs.pglbox.output)
    for name in (name for name in _NEED_OUTPUT if output is None and given.get(name)):
        raise ConfigError(f"{name} needs an output folder")
    _warn_of_keys(inputs, output, strict=options.strict)
    with ExitStack() as stack:
        target = None if output is None else Target(output, inputs, options, stack)
        previous = None
        if options.warm_start is not None:
            previous = WarmStart(Path(options.warm_start), options)
        placement = stack.enter_context(open_placement(options, None if target is None else target.staging))
        options = msgspec.structs.replace(options, threads=thread_count(options.threads))
        loaded = Run(inputs, options, previous, output, progress, placement)
        if target is None:
            return loaded.keep()
        if (model := target.finished(loaded.job.origin)) is not None:
            log.info("%s already holds this run", output)
            return model
        model = loaded.publish(target)
    n_nodes, seconds = len(model.embeddings()), time.perf_counter() - started
    log.info("wrote %s embeddings to %s in %.1f s", f"{n_nodes:,}", output, seconds)
    return model


def _warn_of_keys(inputs: Inputs, output: Path | None, *, strict: bool) -> None:
    if inputs.pglbox is None:
        return
    by_reason = defaultdict(list)
    for key, reason in inputs.pglbox.without_effect.items():
        by_reason[reason].append(printable(key))
    if output is None and inputs.pglbox.output is not None:
        by_reason["pglite.train writes only to the output it is given"].append("working_root")
    warn_or_fail(
        [f"no meaning here: {', '.join(keys)} ({reason})" for reason, keys in by_reason.items()], strict=strict
    )
