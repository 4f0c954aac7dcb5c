"""Translates the keys of PGLBox's online_train, which trains on one period's folder after another."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from pglite.errors import ConfigError, quoted, without_secrets
from pglite.loaders.files.uris import below

PERIOD_FORMAT = "%Y%m%d/%H"
DONE_FILE = "to.hadoop.done"

_KEYS = ("train_mode", "graph_data_hdfs_path", "start_time", "time_delta")
_MAX_HOURS = 100_000


class Periods(NamedTuple):
    folder: str  # It holds each period's data, under the period's name.
    first: datetime
    step: timedelta


def is_online(config: Mapping[str, Any]) -> bool:
    return config.get("train_mode") == "online_train"


def periods_of(config: Mapping[str, Any]) -> Periods:
    folder, start, hours = (str(config.get(key) or "") for key in _KEYS[1:])
    if (
        not folder
        or isinstance(config["graph_data_hdfs_path"], bool | list | dict)
        or re.match(r"(hdfs|afs):(?!//)", folder)
    ):
        raise ConfigError(
            "graph_data_hdfs_path: expected the periods' folder, as a path or a URI such as hdfs://host/data, "
            f"found {quoted(without_secrets(folder))}"
        )
    try:
        first = datetime.strptime(start, PERIOD_FORMAT)
    except ValueError:
        raise ConfigError(f"start_time: expected YYYYMMDD/HH, as in 20250131/08, found {quoted(start)}") from None
    if not re.fullmatch(r"[0-9]{1,6}", hours) or not 1 <= int(hours) <= _MAX_HOURS:
        raise ConfigError(f"time_delta: expected whole hours from 1 to {_MAX_HOURS:,}, found {quoted(hours)}")
    return Periods(folder, first, timedelta(hours=int(hours)))


def for_period(config: Mapping[str, Any], period: datetime) -> dict[str, Any]:
    """The config of one ordinary run on that period's data, which is read where it lies."""
    ordinary = {key: value for key, value in config.items() if key not in _KEYS}
    return ordinary | {"graph_data_local_path": below(periods_of(config).folder, f"{period:{PERIOD_FORMAT}}")}
