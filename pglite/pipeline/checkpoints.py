"""A run's state between two passes, kept in OUT/checkpoint until the run is published."""

import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from pglite import _files, _staging
from pglite._arrays import to_arrow, to_numpy
from pglite._pinned import PinnedFiles
from pglite.config import TrainOptions
from pglite.errors import ConfigError, DataError, printable
from pglite.model.output import CHECKPOINT, CHECKPOINT_FORMAT
from pglite.model.store import Fingerprint
from pglite.model.stored_tables import MODEL, StoredSpace, read_arrow, read_spaces, write_arrow, write_spaces
from pglite.pipeline.fingerprint import differences
from pglite.pipeline.progress import log
from pglite.training.skipgram.coverage import Coverage
from pglite.training.table_group import Changes, Kind, Spaces

VERSION = 1
CURVE_POINTS = 50

_MANIFEST, _COVERAGE = "manifest.json", "coverage.arrow"
_SECONDS = 300
_WAIT_PER_WRITE = 30  # so that checkpoints of huge tables still take only a thirtieth of the run


class TrainState(msgspec.Struct):
    """How far training has come. Passes depend on their numbers alone, so there is no generator to save."""

    epoch: int = 0
    n_passes: int = 0  # done in that epoch
    worker_tokens: list[int] = []
    n_bytes: int = 0  # moved between workers and shards
    losses: list[float] = []  # the mean for a pair and its negatives, by epoch
    # (loss, measured pairs), summed over equal stretches of the run
    curve: list[tuple[float, float]] = msgspec.field(default_factory=lambda: [(0.0, 0.0)] * CURVE_POINTS)
    loss: float = 0  # this and the next two are the epoch's sums so far
    n_measured: float = 0
    n_pairs: float = 0
    changes: dict[Kind, dict[str, Changes]] | None = None  # once the tables are final


class CheckpointManifest(_files.Versioned, frozen=True):
    origin: Fingerprint
    position: TrainState
    spaces: list[StoredSpace]
    n_inherited: dict[Kind, dict[str, int]]
    files: dict[str, _files.Stamp]


def work_folder(output: Path) -> Path:
    """Where checkpoints are drafted. It lies outside OUT, so that a kill leaves no draft there."""
    return _staging.work_folder(output) / CHECKPOINT


def recover(output: Path) -> None:
    """Put back a checkpoint that a killed run had set aside to replace it. The caller holds the output's lock."""
    with _staging.staging(_files.real(output) / CHECKPOINT, work_folder(output)):
        pass


class Checkpoints:
    """For a run that holds the output's lock."""

    def __init__(self, output: Path, staging: Path, origin: Fingerprint, options: TrainOptions) -> None:
        self.folder = _files.real(output) / CHECKPOINT
        self.last: CheckpointManifest | None = None
        self.resumed_at: dict[str, int] | None = None
        self.spent = 0.0  # seconds
        self._staging, self._origin, self._seconds = staging, origin, options.checkpoint_seconds
        self._may_overwrite = options.overwrite
        self._next = 0.0
        self._terminated = False

    def resume(self) -> None:
        """Take up the checkpoint on disk, which must be whole and of this very run."""
        try:
            last = _files.read_manifest(self.folder / _MANIFEST, CheckpointManifest, CHECKPOINT_FORMAT, VERSION)
            if changes := differences(last.origin, self._origin):
                raise ConfigError(f"the checkpoint in {printable(self.folder)} is of another run: {'; '.join(changes)}")
            PinnedFiles(self.folder, last.files).verify()
        except (ConfigError, DataError) as error:
            if self._may_overwrite:
                log.warning("starting afresh, since %s", error)
                return
            raise type(error)(f"--resume: {error}. Leave --resume out, or add --overwrite, to start afresh") from None
        self.last, at = last, last.position
        self.resumed_at = {"epochs": at.epoch, "passes": at.n_passes}
        log.info("resuming after %d epochs and %d passes", at.epoch, at.n_passes)

    def go_back(self) -> None:
        """To the last one saved. Its position has moved on in memory since."""
        if self.last is not None:
            self.last = _files.read_manifest(self.folder / _MANIFEST, CheckpointManifest, CHECKPOINT_FORMAT, VERSION)

    def fill(self, spaces: Spaces) -> None:
        assert self.last is not None
        read_spaces(PinnedFiles(self.folder, self.last.files), self.last.spaces, spaces)
        spaces.n_inherited = self.last.n_inherited

    def restore(self, coverage: Coverage) -> None:
        assert self.last is not None
        files = PinnedFiles(self.folder, {_COVERAGE: self.last.files[_COVERAGE]})
        coverage.paired[:], coverage.centers[:] = map(to_numpy, read_arrow(files, _COVERAGE))

    def is_due(self) -> bool:
        return self._terminated or time.monotonic() >= self._next

    def save(self, spaces: Spaces, coverage: Coverage, position: TrainState) -> None:
        started, files = time.monotonic(), dict[str, _files.Stamp]()
        work = work_folder(self.folder.parent)
        with _staging.publishing(self.folder, lambda _: (MODEL, _MANIFEST, _COVERAGE), work) as new:
            stored = write_spaces(new, spaces, files)
            flags = {"paired": to_arrow(coverage.paired), "centers": to_arrow(coverage.centers)}
            write_arrow(new, _COVERAGE, flags, files)
            last = CheckpointManifest(
                CHECKPOINT_FORMAT, VERSION, self._origin, position, stored, spaces.n_inherited, files
            )
            _files.write_manifest(new / _MANIFEST, last)
            self.folder.parent.mkdir(exist_ok=True)
        self.last, took = last, time.monotonic() - started
        self.spent += took
        self._next = time.monotonic() + (self._seconds or max(_SECONDS, _WAIT_PER_WRITE * took))

    def link_tables(self) -> tuple[list[StoredSpace], dict[str, _files.Stamp]]:
        """The last checkpoint's tables are the model's, so they are written only once."""
        assert self.last is not None
        _staging.link_tree(self.folder / MODEL, self._staging / MODEL)
        return self.last.spaces, {name: stamp for name, stamp in self.last.files.items() if name != _COVERAGE}

    def discard(self) -> None:
        """For a run that has failed for good, so that the next --resume starts afresh."""
        with suppress(OSError):
            shutil.move(self.folder, self._staging / CHECKPOINT)
            self.folder.parent.rmdir()  # if nothing else is there

    @contextmanager
    def stretch(self) -> Iterator[None]:
        """Training up to the next checkpoint. A SIGTERM makes that due, and takes its usual course afterwards."""
        self._next = self._next or time.monotonic() + (self._seconds or _SECONDS)
        usual = signal.getsignal(signal.SIGTERM)
        if threading.current_thread() is not threading.main_thread() or usual in (None, signal.SIG_IGN):
            yield
            return
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, usual)
            if self._terminated:  # also after an error, since the same signal may have ended the shards
                self._terminated = False
                if self.last is not None:
                    log.warning("stopped by SIGTERM; --resume goes on from the checkpoint in %s", self.folder)
                signal.raise_signal(signal.SIGTERM)
