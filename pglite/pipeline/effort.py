"""The end of the step plan: the options that the method chooses from the graph, where they are not given."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from pglite.errors import DataError
from pglite.model.manifest import Fingerprint
from pglite.model.output import CHECKPOINT
from pglite.model.store import open_model
from pglite.options.declaration import as_flag
from pglite.pipeline.checkpoints import read_checkpoint
from pglite.pipeline.fingerprint import WARM_START, differences
from pglite.pipeline.output_dir import OutputDir
from pglite.pipeline.plan import Plan
from pglite.pipeline.progress import log


def with_effort(plan: Plan, given: Collection[str], output_dir: OutputDir | None) -> Plan:
    """A run that is resumed keeps the values that it began with."""
    values = _as_begun(plan.fingerprint, given, output_dir) if plan.options.resume else None
    if values is None:
        values = plan.method.choose(given)
    if values:
        log.info("chosen for this graph: %s", " ".join(as_flag(name, value) for name, value in values.items()))
    plan.method.options = msgspec.structs.replace(plan.options, **values)
    return replace(plan, fingerprint=_choosing(plan.fingerprint, values))


def _as_begun(today: Fingerprint, given: Collection[str], output_dir: OutputDir | None) -> dict[str, Any] | None:
    """The choices of the run in the output folder, if they make this one the same. It may have had another backend."""
    if output_dir is None:
        return None
    with suppress(DataError):  # There may be no run, and a damaged one is reported when it is resumed.
        if output_dir.has_checkpoint:
            begun = read_checkpoint(output_dir.path / CHECKPOINT).fingerprint
        else:
            begun = open_model(output_dir.path).manifest.fingerprint
        values = {name: begun.options[name] for name in begun.chosen if name not in given}
        if not differences(begun, _choosing(today, values), but=WARM_START):
            return values
    return None


def _choosing(fingerprint: Fingerprint, values: Mapping[str, Any]) -> Fingerprint:
    return msgspec.structs.replace(fingerprint, options={**fingerprint.options, **values}, chosen=list(values))
