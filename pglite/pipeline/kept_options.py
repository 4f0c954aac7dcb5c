"""The options that a warm start takes over from the last run."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pglite.config import GNN_DEFAULTS, NEEDS, SET_BY_RECOMMEND, TrainOptions, as_flag, default_of, flag
from pglite.errors import ConfigError, DataError, GateError
from pglite.loaders.files.uris import is_uri
from pglite.model.store import A_PATH, ModelManifest
from pglite.sources import NEED_NODES

# These say where one run works and writes, and what it may do. The next run may be on another machine, and a gate that
# was opened for one night must not stay open.
_FOR_ONE_RUN = (
    *("threads", "device", "gpu_memory", "workers", "ray_address"),
    *("bad_rows", "overwrite", "resume", "warm_start", "gate"),
)
_FILES = ("nodes", "start_nodes", "output_nodes")
# Each of these options was set to suit the one that it maps to, so it is not kept once that is given another value.
_SUITS = {"margin": "loss", "temperature": "loss", "export_fanouts": "fanouts", "p": "metapaths", "q": "metapaths"}
_KEPT_FOR_A_FOLDER = ("dump_walks", "checkpoint_seconds")


def to_keep(settings: Mapping[str, Any], last: ModelManifest | None) -> dict[str, Any]:
    """What a run stores of the `settings` that were given to it or taken over, for the next run."""
    kept = {name: value for name, value in settings.items() if name not in _FOR_ONE_RUN and value is not None}
    for name in kept.keys() & _FILES:
        # A table has no path, and a URI may hold a secret.
        is_local = isinstance(kept[name], str | os.PathLike) and not is_uri(os.fspath(kept[name]))
        kept[name] = os.path.abspath(kept[name]) if is_local else A_PATH  # noqa: PTH100
    if last is not None and kept.get("epochs") == 0:  # The next run trains again, as the last one did.
        before = given_to(last)
        del kept["epochs"]
        kept |= {name: before[name] for name in ("epochs", "dump_walks") if name in before}
    return kept


def kept_options(
    last: ModelManifest, settings: Mapping[str, Any], spoken_for: Collection[str], *, has_output: bool
) -> dict[str, Any]:
    """The options of the `last` run that are neither among the given `settings` nor `spoken_for` by the source."""
    old = last.fingerprint.options
    if any(name in settings and settings[name] != old.get(name, default_of(name)) for name in ("task", "gnn")):
        return {}  # The run will be refused for that, which is a clearer reason than any other option.
    kept = {name: value for name, value in given_to(last).items() if name not in (*settings, *spoken_for)}
    now = kept | dict(settings)
    idle = [name for name, needed in NEEDS.items() if needed in settings and not settings[needed]]
    idle += [name for name, suited in _SUITS.items() if suited in settings and settings[suited] != old.get(suited)]
    if now.get("nodes") is None and "nodes" not in spoken_for:
        idle += [*NEED_NODES, "slots", "feature_mix", "slot_weight", "id_dropout", "slot_lr"]
    if not any(space.kind == "slot" for space in last.spaces):
        idle += ["slot_pool", "slot_optimizer", "slot_lr"]  # A PGLBox config sets these even without slots.
    if not has_output:
        idle += _KEPT_FOR_A_FOLDER
    if now.get("epochs") == 0:
        idle.append("dump_walks")
    kept = {name: value for name, value in kept.items() if name not in idle}
    for name in _FILES:
        if kept.get(name) == A_PATH:
            raise ConfigError(
                f"--warm-start: the last run had {flag(name)}, and the model does not say where to find that; "
                f"give it again, or go without it by {flag(f'no_{name}')} ({name}=None in Python)"
            )
    return kept


@contextmanager
def naming_kept(kept: Mapping[str, Any]) -> Iterator[None]:
    """Make an error that is about an option which the user did not give say where that option comes from."""
    try:
        yield
    except (ConfigError, DataError, GateError) as error:
        flags = [as_flag(name, value) for name, value in kept.items() if error.names(flag(name))]
        if flags:
            error.notes.append(f"this run takes {' '.join(flags)} over from the last one")
        raise


def given_to(last: ModelManifest) -> dict[str, Any]:
    """The options that a model's run was given or took over."""
    fingerprint = last.fingerprint
    if fingerprint.given is not None:
        return fingerprint.given
    # An older model has only the values, so an option counts as given if it was not at its default.
    old = fingerprint.options
    defaults = {name: default_of(name) for name in TrainOptions.__struct_fields__}
    if old.get("gnn"):
        defaults |= GNN_DEFAULTS
    if last.recipe.task == "recommend":
        defaults |= SET_BY_RECOMMEND
    given = {name: value for name, value in old.items() if value != defaults[name]}
    if "feature_mix" not in old and old["float_features"] is not None:
        given["feature_mix"] = "off"  # Runs from before that option ignored float features.
    skipped = [*_FOR_ONE_RUN, *fingerprint.chosen, *([] if old["epochs"] else ["epochs"])]
    return {name: value for name, value in given.items() if name not in skipped}
