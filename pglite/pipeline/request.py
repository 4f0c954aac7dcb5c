"""What a run was asked to do, checked as far as that goes without reading any data."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pglite.config import TrainOptions, flag, shown
from pglite.errors import ConfigError, printable
from pglite.loaders.inputs import Inputs
from pglite.model.model import Model
from pglite.model.output import holds_model
from pglite.model.store import StoredModel
from pglite.model.stored_tables import MODEL
from pglite.model.warm_start import inherited_options, open_last_model
from pglite.paddle.pglbox_config import naming_keys
from pglite.pipeline.progress import log
from pglite.pipeline.validation import warn_or_fail
from pglite.sources import Source, inputs_and_options, read_source
from pglite.training.gnn.network import require_layers
from pglite.training.simd import chosen_kernel

_NEED_OUTPUT = ("overwrite", "dump_walks", "resume", "checkpoint_seconds")
_FOR_TRAINING = (
    "walks walk_length window p q metapaths start_nodes exclude_pairs max_walks loss margin temperature simgcl "
    "negatives negative_power lr weight_decay slot_lr id_dropout hcl dense_lr"
)
# This stands for the path of a warm start that is given as a Model.
_GIVEN_MODEL = "<model>"


@dataclass(frozen=True)
class Request:
    inputs: Inputs
    options: TrainOptions
    output: Path | None
    given: frozenset[str]  # These options were set by the caller, a config or the last run, and not by default.
    last_model: StoredModel | None  # A warm start that is given as a folder is opened later, under the output's lock.


def read_request(source: Source, output: Path | None, given: Mapping[str, object], *, must_publish: bool) -> Request:
    """With `must_publish`, a PGLBox config's working_root stands in for a missing `output`."""
    last_model = None
    warm_start = given.get("warm_start")
    if isinstance(warm_start, Model):
        last_model = warm_start._original.stored()
        given = {**given, "warm_start": _GIVEN_MODEL}
    described = read_source(source, TrainOptions, given)
    settings = described.settings
    if settings.get("warm_start"):
        settings = settings | {"warm_start": _output_folder(settings["warm_start"])}
        with naming_keys(described.keys):
            settings = _from_last_run(last_model, settings, has_config=described.is_config) | settings
    inputs, options = inputs_and_options(described, settings, for_training=True)
    chosen_kernel()  # This refuses a wrong PGLITE_KERNEL.
    if options.gnn is not None:
        with naming_keys(described.keys):
            require_layers(options.gnn)
    if output is None and must_publish:
        if inputs.pglbox is None or inputs.pglbox.output is None:
            raise ConfigError("expected -o OUT, the folder for the results, or a PGLBox config with working_root")
        output = Path(inputs.pglbox.output)
    for name in _NEED_OUTPUT:
        if output is None and given.get(name):
            raise ConfigError(f"{name} needs an output folder")
    warn_or_fail(_idle_pglbox_keys(inputs, output), strict=options.strict)
    if not options.epochs and inputs.pglbox is None:
        _warn_of_idle_options(described.settings, strict=options.strict)
    return Request(inputs, options, output, frozenset(settings), last_model)


def _warn_of_idle_options(settings: Mapping[str, object], *, strict: bool) -> None:
    """They are not refused, so that a config that trains also serves to export."""
    idle = [flag(name) for name in _FOR_TRAINING.split() if name in settings]
    if idle:
        warn_or_fail([f"--epochs 0 trains nothing, so these have no effect: {', '.join(idle)}"], strict=strict)


def _output_folder(warm_start: str) -> str:
    """A warm start may name OUT/model, as PGLBox's does, instead of OUT."""
    path = Path(warm_start)
    is_inner_folder = path.name == MODEL and not holds_model(path) and holds_model(path.parent)
    return str(path.parent) if is_inner_folder else warm_start


def _from_last_run(last_model: StoredModel | None, settings: dict[str, Any], *, has_config: bool) -> dict[str, Any]:
    """The options that a warm start takes over, because it needs them and they are not given."""
    manifest = (last_model or open_last_model(Path(settings["warm_start"]))).manifest
    inherited = inherited_options(manifest, settings)
    old_types = manifest.fingerprint.options.get("types")
    if old_types is not None and "types" not in settings and not has_config:
        inherited["types"] = old_types
    if inherited:
        listed = ", ".join(f"{flag(name)} {shown(value)}" for name, value in inherited.items())
        log.info("as in the last run: %s", listed)
    return inherited


def _idle_pglbox_keys(inputs: Inputs, output: Path | None) -> list[str]:
    if inputs.pglbox is None:
        return []
    keys_by_reason = defaultdict(list)
    for key, reason in inputs.pglbox.without_effect.items():
        keys_by_reason[reason].append(printable(key))
    if output is None and inputs.pglbox.output is not None:
        keys_by_reason["pglite.train writes only to the output it is given"].append("working_root")
    return [f"no meaning here: {', '.join(keys)} ({reason})" for reason, keys in keys_by_reason.items()]
