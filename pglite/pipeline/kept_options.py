"""The options that a warm start takes over from the last run."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pglite.errors import ConfigError, DataError, GateError
from pglite.loaders.files.uris import is_uri
from pglite.methods.choice import selectors, train_options
from pglite.model.manifest import A_PATH, ModelManifest
from pglite.options.declaration import Declaration, Trait, as_flag, declared, flag, having


def to_keep(settings: Mapping[str, Any], last: ModelManifest | None) -> dict[str, Any]:
    """What a run stores of the `settings` that were given to it or taken over, for the next run."""
    one_run = having(train_options(), Trait.ONE_RUN)
    kept = {name: value for name, value in settings.items() if name not in one_run and value is not None}
    for name in kept.keys() & having(train_options(), Trait.PATH).keys():
        # A table has no path, and a URI may hold a secret.
        is_local = isinstance(kept[name], str | os.PathLike) and not is_uri(os.fspath(kept[name]))
        kept[name] = os.path.abspath(kept[name]) if is_local else A_PATH  # noqa: PTH100
    if last is not None and kept.get("epochs") == 0:  # The next run trains again, as the last one did.
        before = last.fingerprint.given
        del kept["epochs"]
        kept |= {name: before[name] for name in ("epochs", "dump_walks") if name in before}
    return kept


def kept_options(
    last: ModelManifest, settings: Mapping[str, Any], spoken_for: Collection[str], *, has_output: bool
) -> dict[str, Any]:
    """The options of the `last` run that are neither among the given `settings` nor `spoken_for` by the source."""
    old = last.fingerprint.options
    if any(name in settings and settings[name] != old.get(name) for name in selectors()):
        return {}  # The run will be refused for that, which is a clearer reason than any other option.
    kept = {name: value for name, value in last.fingerprint.given.items() if name not in (*settings, *spoken_for)}
    now = kept | dict(settings)
    own = declared(last.method.options_type)
    idle = [name for name, each in own.items() if _is_outdated(each, settings, old)]
    if now.get("nodes") is None and "nodes" not in spoken_for:
        idle += [*having(own, Trait.ON_NODE_FILE), "slots", "feature_mix"]
        idle += having(own, Trait.ON_SLOTS).keys() - having(own, Trait.FIXED).keys()
    if not last.names("slot"):
        idle += having(own, Trait.ON_SLOTS)  # A PGLBox config sets some of these even without slots.
    if not has_output:
        idle += having(own, Trait.ON_OUTPUT)
    if now.get("epochs") == 0:
        idle.append("dump_walks")
    kept = {name: value for name, value in kept.items() if name not in idle}
    for name in having(own, Trait.PATH):
        if kept.get(name) == A_PATH:
            raise ConfigError(
                f"the last run had {flag(name)}, and the model does not say where to find that",
                advice=f"give it again, or go without it by {flag(f'no_{name}')} ({name}=None in Python)",
                subject="--warm-start",
            )
    return kept


def _is_outdated(option: Declaration, settings: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Whether today's `settings` end the option that it needs, or change the one that it was set to suit."""
    if option.needs is not None and not settings.get(option.needs, True):
        return True
    return option.suits is not None and settings.get(option.suits, old[option.suits]) != old[option.suits]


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
