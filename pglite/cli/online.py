"""PGLBox's online_train: one run for each period's data as it arrives, each from the model before it."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import pyarrow.fs

from pglite._support import atomic, signals
from pglite._support.progress import log
from pglite.cli.display import start_display
from pglite.cli.exits import exit_code_of, show_error
from pglite.config_files import Config, OnlineConfig
from pglite.errors import BadInputError, ConfigError, GateError, PgliteError, printable
from pglite.loaders.files.uris import below, is_uri, open_uri
from pglite.model.output import holds_model
from pglite.paddle.pglbox_periods import DONE_FILE, PERIOD_FORMAT
from pglite.pipeline.plan import open_previous
from pglite.pipeline.request import read_request
from pglite.pipeline.train import run
from pglite.sources import naming_keys

_LOCAL_POLL_SECONDS = 1
_REMOTE_POLL_SECONDS = 30
# After a failure that is no fault of the data, the loop waits this long before each further attempt.
_RETRY_SECONDS = (1, 2, 5, 15, 30, 60, 120, 300, 600, 600)
# A period's process ends with this code if its data is bad or fails the gate.
_REJECTED = os.EX_DATAERR
_WRONG_CONFIG = 2
_WITHOUT_A_LAST_RUN = {"expire_after": None, "max_drift": None, "max_shrink": None, "gate": True}


def train_online(config: OnlineConfig, output: Path | None, flags: Mapping[str, object], quiet: bool) -> int:
    """It ends only on an error or a signal. SIGTERM is the usual way to stop it, and so counts as success."""
    start_display(quiet)
    root = output or config.working_root
    if root is None:
        raise ConfigError("expected -o OUT or working_root, the folder for the periods' models")
    try:
        with atomic.staging(Path(root)):  # Its lock keeps a second loop away from these periods.
            _train_periods(config, Path(root), flags, quiet)
    except SystemExit:
        log.info("stopped by SIGTERM")
    return 0


def _train_periods(config: OnlineConfig, root: Path, flags: Mapping[str, object], quiet: bool) -> None:
    period = config.periods.first
    # A period that was stopped goes on from its checkpoint, unless its data has changed since.
    flags = {**flags, "resume": True, "overwrite": True}
    last = _last_published(root)
    if last is not None:
        log.info("going on from the period %s", _name(last))
        period = max(period, last + config.periods.step)
        flags["warm_start"] = str(root / _name(last))

    def flags_now() -> dict[str, object]:
        """The options that compare a run with the last one have to wait until there is one."""
        has_last_run = config.has_warm_start or "warm_start" in flags
        return {**flags} if has_last_run else {**flags, **_WITHOUT_A_LAST_RUN}

    # A mistake in the config is refused now, and not once for every period.
    request = read_request(config.at(period), root / _name(period), flags_now(), must_publish=True)
    with naming_keys(request.inputs):
        open_previous(request)
    while True:
        _wait_for(below(config.periods.folder, _name(period), DONE_FILE))
        output = root / _name(period)
        if _settle(config.at(period), _name(period), output, flags_now(), quiet):
            log.info("published the period %s", _name(period))
            flags["warm_start"] = str(output)
        else:
            log.warning("the period %s failed on its data or at the gate, so it is skipped", _name(period))
        period += config.periods.step


def _settle(source: Config, name: str, output: Path, flags: Mapping[str, object], quiet: bool) -> bool:
    """Train a period until it is published or rejected, and return whether it was published."""
    waits = iter(_RETRY_SECONDS)
    while True:
        exit_code = _in_own_process(source, output, flags, quiet)
        if exit_code in (0, _REJECTED):
            return exit_code == 0
        seconds = next(waits, None)
        if exit_code == _WRONG_CONFIG or seconds is None:
            kind = ConfigError if exit_code == _WRONG_CONFIG else PgliteError
            raise kind(f"the period {name} cannot be trained; mend the cause and restart, or give a later start_time")
        log.warning("the period %s ended with exit code %s, and is tried again in %d s", name, exit_code, seconds)
        time.sleep(seconds)


def _last_published(root: Path) -> datetime | None:
    periods = []
    for folder in root.glob("*/*"):
        with suppress(ValueError):
            period = datetime.strptime(folder.relative_to(root).as_posix(), PERIOD_FORMAT)
            if holds_model(folder):
                periods.append(period)
    return max(periods, default=None)


def _wait_for(done_file: str) -> None:
    if not _exists(done_file):
        log.info("waiting for %s", printable(done_file))
    while not _exists(done_file):
        time.sleep(_REMOTE_POLL_SECONDS if is_uri(done_file) else _LOCAL_POLL_SECONDS)


def _exists(path: str) -> bool:
    if not is_uri(path):
        return Path(path).exists()
    try:
        filesystem, inner = open_uri(path)
        return bool(filesystem.get_file_info(inner).type != pyarrow.fs.FileType.NotFound)
    except ValueError as error:
        raise ConfigError(f"graph_data_hdfs_path: {error}") from None
    except OSError as error:  # A store that is down for a while must not end the loop.
        log.warning("cannot look for %s: %s", printable(path), error)
        return False


def _in_own_process(source: Config, output: Path, flags: Mapping[str, object], quiet: bool) -> int | None:
    """Returns its exit code. A crash or a lack of memory then costs one attempt only."""
    process = multiprocessing.get_context("spawn").Process(target=_train_period, args=(source, output, flags, quiet))
    process.start()
    try:
        process.join()
    finally:
        process.terminate()  # If the loop was stopped, the run saves a checkpoint and ends.
        process.join()
    return process.exitcode


def _train_period(source: Config, output: Path, flags: Mapping[str, object], quiet: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the loop too, which stops this process.
    signals.watch()
    threading.Thread(target=_end_with_loop, daemon=True).start()

    def train() -> int:
        try:
            run(source, output, flags, start_display(quiet), must_publish=True)
        except (BadInputError, GateError) as error:
            if signals.state.received is not None:  # A library may turn the signal's exception into another.
                raise
            show_error(str(error))
            return _REJECTED
        return 0

    sys.exit(exit_code_of(train))


def _end_with_loop() -> None:
    """If the loop is killed, its run must not hold the period's lock against a restart."""
    loop = multiprocessing.parent_process()
    assert loop is not None
    loop.join()
    signal.raise_signal(signal.SIGTERM)


def _name(period: datetime) -> str:
    return f"{period:{PERIOD_FORMAT}}"
