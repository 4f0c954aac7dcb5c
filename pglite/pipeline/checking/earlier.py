"""The earlier input that today's is compared with: that of a report, or of a model's run."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from pglite._support.atomic import published
from pglite._support.disk import require_local
from pglite.errors import ConfigError, DataError, printable
from pglite.loaders.report import Report
from pglite.model import store, upgrade
from pglite.model.copies import as_stored
from pglite.model.input_profile import InputProfile
from pglite.model.manifest import ModelManifest
from pglite.model.model import Model
from pglite.model.output import holds_model

_EXPECTED = "expected the output folder of a run, or a report of validate --json"


class Earlier(NamedTuple):
    profile: InputProfile
    model: store.StoredModel | None


def open_earlier(against: object) -> Earlier:
    if isinstance(against, Report):
        return Earlier(_in_report(against.as_dict(), "the report"), None)
    if isinstance(against, Model):
        model = as_stored(against._contents)
        return Earlier(profile_in(model.manifest), model)
    if not isinstance(against, str | os.PathLike) or not os.fspath(against):
        raise ConfigError(
            f"expected a path, a Report or a Model, found {printable(f'{against!r:.60}')}", subject="--against"
        )
    path = Path(against)
    require_local(path)
    if holds_model(published(path)):
        model = store.open_model(path)
        return Earlier(profile_in(model.manifest), model)
    if path.is_dir():
        raise DataError(f"{_EXPECTED}, found no readable model in {printable(path)}", subject="--against")
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise DataError(
            f"{_EXPECTED}, but cannot read {printable(path)}: {error.strerror}", subject="--against"
        ) from None
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{_EXPECTED}, but {printable(path)} is no JSON: {printable(error)}", subject="--against"
        ) from None
    return Earlier(_in_report(content, printable(path)), None)


def profile_in(manifest: ModelManifest) -> InputProfile:
    """It leaves out the slots that the run did not use, since those may come and go."""
    profile = manifest.profile
    used = set(manifest.recipe.feature_names)
    slots = {name: count for name, count in profile.counts["slot values"].items() if name in used}
    features = {name: feature for name, feature in profile.features.items() if name in used}
    return msgspec.structs.replace(profile, counts=profile.counts | {"slot values": slots}, features=features)


def _in_report(content: object, name: str) -> InputProfile:
    try:
        report = msgspec.convert(content, dict[str, Any])
        report = msgspec.convert(report.get("input", report), dict[str, Any])  # A run's report holds its input's.
        if report.get("nodes") == 0:
            raise DataError(
                f"{name} has nothing to compare with, since its input could not be read", subject="--against"
            )
        return msgspec.convert(report.get("profile") or upgrade.profile_of(report), InputProfile)
    except msgspec.ValidationError as error:
        raise DataError(
            f"{_EXPECTED}, but {name} is damaged or no report: {printable(error)}", subject="--against"
        ) from None
