"""What a run was asked to do, checked as far as that goes without reading any data."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from pglite._support.progress import log
from pglite.config_files import Config
from pglite.errors import ConfigError, printable
from pglite.loaders.inputs import Inputs
from pglite.methods.choice import train_options
from pglite.model.copies import as_stored
from pglite.model.manifest import MODEL
from pglite.model.model import Model
from pglite.model.output import holds_model
from pglite.model.store import StoredModel
from pglite.model.warm_start import open_last_model
from pglite.options.declaration import Declarations, Trait, as_flag, flag, having
from pglite.options.run import RunOptions
from pglite.paddle.pglbox_config import naming_keys
from pglite.pipeline.examine import warn_or_fail
from pglite.pipeline.kept_options import kept_options, naming_kept, to_keep
from pglite.pipeline.placing import check_budget
from pglite.sources import Source, inputs_and_options, read_source
from pglite.training.simd import chosen_kernel

# This stands for the path of a warm start that is given as a Model.
_GIVEN_MODEL = "<model>"


@dataclass(frozen=True)
class Request:
    inputs: Inputs
    options: RunOptions
    output: Path | None
    given: frozenset[str]  # These options were set by the caller, a config or the last run, and not by default.
    kept: dict[str, Any]  # These of them come from the last run.
    to_keep: dict[str, Any]  # These of them are stored for the next run.
    is_period: bool  # The input is one period of online training.
    last_model: StoredModel | None  # A run has it only if its warm start is given as a Model.


def read_request(source: Source, output: Path | None, given: Mapping[str, object], *, must_publish: bool) -> Request:
    """With `must_publish`, a PGLBox config's working_root stands in for a missing `output`."""
    request = settle(source, train_options(), given, has_output=must_publish or output is not None)
    inputs = request.inputs
    options = request.options
    chosen_kernel()  # This refuses a wrong PGLITE_KERNEL.
    if output is None and must_publish:
        if inputs.pglbox is None or inputs.pglbox.output is None:
            raise ConfigError("expected -o OUT, the folder for the results, or a PGLBox config with working_root")
        output = Path(inputs.pglbox.output)
    for name in having(train_options(), Trait.ON_OUTPUT):
        if output is None and given.get(name):
            raise ConfigError(f"{name} needs an output folder")
    warn_or_fail(_idle_pglbox_keys(inputs, output), strict=options.strict)
    if not options.trains and inputs.pglbox is None:
        _warn_of_idle_options(request.given - request.kept.keys(), strict=options.strict)
    # Another run may replace a folder until this one has the output's lock, so that is opened again later.
    last_model = request.last_model if options.warm_start == _GIVEN_MODEL else None
    return replace(request, output=output, last_model=last_model)


def settle(source: Source, accepted: Declarations, given: Mapping[str, object], *, has_output: bool) -> Request:
    """The inputs and the options, with those that a warm start takes over. The caller may give the `accepted`."""
    given_model = given.get("warm_start")
    if isinstance(given_model, Model):
        given_model = as_stored(given_model._contents)
    if isinstance(given_model, StoredModel):
        given = {**given, "warm_start": _GIVEN_MODEL}

    @cache
    def last_run(folder: str) -> StoredModel:
        return given_model if isinstance(given_model, StoredModel) else open_last_model(Path(_output_folder(folder)))

    # A graph object is read before the options are complete, so it needs the last run's at once.
    folder: Any = given.get("warm_start")
    is_folder = bool(folder) and isinstance(folder, str | os.PathLike)
    earlier = last_run(os.fspath(folder)).manifest.fingerprint.given if is_folder else {}
    described = read_source(source, accepted, given, earlier)
    settings: dict[str, Any] = described.settings | ({"nodes": given["nodes"]} if "nodes" in given else {})
    last_model = None
    last = None
    kept = {}
    if settings.get("warm_start"):
        with naming_keys(described.keys):
            last_model = last_run(settings["warm_start"])
            last = last_model.manifest
            kept = kept_options(last, settings, described.spoken_for, has_output=has_output)
        if not described.is_config and len(last.schema.edges) == 1:
            # A config's entry may have set these for itself.
            own = [name for name in ("directed", "weighted") if getattr(last.schema.edges[0], name)]
            kept |= {name: True for name in own if name not in settings}
        settings["warm_start"] = _output_folder(settings["warm_start"])
    if kept:
        log.info("as in the last run: %s", " ".join(as_flag(name, value) for name, value in kept.items()))
    settings = kept | settings
    with naming_kept(kept), naming_keys(described.keys):
        others = {name: value for name, value in settings.items() if name != "nodes"}
        inputs, options = inputs_and_options(replace(described, nodes=settings.get("nodes")), others, for_training=True)
        check_budget(inputs, options)
    named = frozenset(name for name, value in settings.items() if value is not None)
    is_period = isinstance(source, Config) and source.period is not None
    return Request(inputs, options, None, named, kept, to_keep(settings, last), is_period, last_model)


def _warn_of_idle_options(settings: Collection[str], *, strict: bool) -> None:
    """They are not refused, so that a config that trains also serves to export."""
    idle = [flag(name) for name in having(train_options(), Trait.ON_TRAINING) if name in settings]
    if idle:
        warn_or_fail([f"--epochs 0 trains nothing, so these have no effect: {', '.join(idle)}"], strict=strict)


def _output_folder(warm_start: str) -> str:
    """A warm start may name OUT/model, as PGLBox's does, instead of OUT."""
    path = Path(warm_start)
    is_inner_folder = path.name == MODEL and not holds_model(path) and holds_model(path.parent)
    return str(path.parent) if is_inner_folder else warm_start


def _idle_pglbox_keys(inputs: Inputs, output: Path | None) -> list[str]:
    if inputs.pglbox is None:
        return []
    keys_by_reason = defaultdict(list)
    for key, reason in inputs.pglbox.without_effect.items():
        keys_by_reason[reason].append(printable(key))
    if output is None and inputs.pglbox.output is not None:
        keys_by_reason["pglite.train writes only to the output it is given"].append("working_root")
    return [f"no meaning here: {', '.join(keys)} ({reason})" for reason, keys in keys_by_reason.items()]
