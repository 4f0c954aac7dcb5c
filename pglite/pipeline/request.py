"""What a run was asked to do, checked as far as that goes without reading any data."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pglite.config import TrainOptions
from pglite.errors import ConfigError, printable
from pglite.loaders.inputs import Inputs
from pglite.pipeline.validation import warn_or_fail
from pglite.sources import Source, resolve
from pglite.training.simd import chosen_kernel

_NEED_OUTPUT = ("overwrite", "dump_walks", "resume", "checkpoint_seconds")


@dataclass(frozen=True)
class Request:
    inputs: Inputs
    options: TrainOptions
    output: Path | None


def read_request(source: Source, output: Path | None, given: Mapping[str, object], *, must_publish: bool) -> Request:
    """With `must_publish`, a PGLBox config's working_root stands in for a missing `output`."""
    inputs, options = resolve(source, TrainOptions, given)
    chosen_kernel()  # This refuses a wrong PGLITE_KERNEL.
    if output is None and must_publish:
        if inputs.pglbox is None or inputs.pglbox.output is None:
            raise ConfigError("expected -o OUT, the folder for the results, or a PGLBox config with working_root")
        output = Path(inputs.pglbox.output)
    for name in _NEED_OUTPUT:
        if output is None and given.get(name):
            raise ConfigError(f"{name} needs an output folder")
    warn_or_fail(_idle_pglbox_keys(inputs, output), strict=options.strict)
    return Request(inputs, options, output)


def _idle_pglbox_keys(inputs: Inputs, output: Path | None) -> list[str]:
    if inputs.pglbox is None:
        return []
    keys_by_reason = defaultdict(list)
    for key, reason in inputs.pglbox.without_effect.items():
        keys_by_reason[reason].append(printable(key))
    if output is None and inputs.pglbox.output is not None:
        keys_by_reason["pglite.train writes only to the output it is given"].append("working_root")
    return [f"no meaning here: {', '.join(keys)} ({reason})" for reason, keys in keys_by_reason.items()]
