"""A run's state between two stretches of training, kept in OUT/checkpoint until the run is published."""

import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from pglite._support import atomic, disk
from pglite._support.arrays import MakeMatrix
from pglite._support.pinned import PinnedFiles
from pglite._support.progress import Progress, log
from pglite.errors import ConfigError, DataError, printable
from pglite.model import upgrade
from pglite.model.manifest import MODEL, Fingerprint, StoredSpace
from pglite.model.output import CHECKPOINT, CHECKPOINT_FORMAT
from pglite.model.stored_tables import Sliced, read_arrays, read_tables, write_arrow, write_tables
from pglite.options.run import RunOptions
from pglite.pipeline.fingerprint import differences
from pglite.pipeline.output_dir import OutputDir, checkpoint_drafts
from pglite.training.table_group import Kind, TableGroup
from pglite.training.trainer import Arrays, Trainer, TrainState

VERSION = 3

_MANIFEST = "manifest.json"
_TRAINER_ARRAYS = "coverage.arrow"
_USUAL_SECONDS = 300
# The wait is at least this many times a checkpoint's own time, so that huge tables do not slow the run much.
_WAIT_PER_WRITE = 30


class CheckpointManifest(disk.Versioned, frozen=True, rename={"fingerprint": "origin", "state": "position"}):
    fingerprint: Fingerprint
    state: TrainState
    spaces: list[StoredSpace]
    n_inherited: dict[Kind, dict[str, int]]
    files: dict[str, disk.Stamp]


class Checkpoints:
    """The checkpoints of a run without an output folder: there are none. DiskCheckpoints fills in each method."""

    are_on_disk = False  # If the final tables are on disk, export may free those in memory.
    last: CheckpointManifest | None = None
    resumed_at: dict[str, int] | None = None
    n_saved = 0

    def fill(self, tables: TableGroup) -> None:
        """Read the last checkpoint's tables."""

    def saved_arrays(self, make_matrix: MakeMatrix) -> Arrays | None:
        """What the trainer gave the last checkpoint."""
        return None

    def is_due(self) -> bool:
        return False

    def save(self, tables: TableGroup, state: TrainState, trainer: Trainer) -> None:
        """Replace the last checkpoint in one step."""

    def go_back(self, reason: str) -> str:
        """Forget all since the last checkpoint, because of `reason`. Returns a warning that says so."""
        return f"{reason}, so the run went back to its start"

    def link_tables(self, draft: Path) -> tuple[list[StoredSpace], dict[str, disk.Stamp]]:
        """Put the last checkpoint's tables into a model's draft, so that they are written only once."""
        return [], {}

    def deferring_sigterm(self) -> AbstractContextManager[None]:
        """Inside this, SIGTERM makes a checkpoint due, and takes its usual course afterwards."""
        return nullcontext()

    def discarding_on(self, *errors: type[Exception]) -> AbstractContextManager[None]:
        """These errors would only come again, so they remove the checkpoint and the next --resume starts afresh."""
        return nullcontext()


class DiskCheckpoints(Checkpoints):
    are_on_disk = True

    def __init__(
        self, output_dir: OutputDir, fingerprint: Fingerprint, options: RunOptions, progress: Progress, n_writers: int
    ) -> None:
        self._output_dir = output_dir
        self._folder = output_dir.path / CHECKPOINT
        self._fingerprint = fingerprint
        self._options = options
        self._progress = progress
        self._due_at: float | None = None
        self._got_sigterm = False
        self._n_writers = n_writers

    def resume(self) -> None:
        """Take up the checkpoint on disk, which must be whole and of this very run."""
        try:
            last = read_checkpoint(self._folder)
            changes = differences(last.fingerprint, self._fingerprint)
            if changes:
                raise ConfigError(
                    f"the checkpoint in {printable(self._folder)} is of another run: {'; '.join(changes)}"
                )
            PinnedFiles(self._folder, last.files).verify()
        except (ConfigError, DataError) as error:
            if self._options.overwrite:
                log.warning("starting afresh, since %s", error)
                return
            raise type(error)(f"--resume: {error}. Leave --resume out, or add --overwrite, to start afresh") from None
        self.last = last
        self._progress.split_off("checkpoints", 0)  # The report lists this stage even if no training is left.
        self.resumed_at = {"epochs": last.state.epoch, "passes": last.state.n_passes}
        log.info("resuming after %d epochs and %d passes", last.state.epoch, last.state.n_passes)

    def fill(self, tables: TableGroup) -> None:
        assert self.last is not None
        read_tables(PinnedFiles(self._folder, self.last.files), self.last.spaces, tables)
        tables.n_inherited = self.last.n_inherited

    def saved_arrays(self, make_matrix: MakeMatrix) -> Arrays | None:
        if self.last is None:
            return None
        files = PinnedFiles(self._folder, {_TRAINER_ARRAYS: self.last.files[_TRAINER_ARRAYS]})
        return read_arrays(files, _TRAINER_ARRAYS, make_matrix)

    def is_due(self) -> bool:
        return self._got_sigterm or (self._due_at is not None and time.monotonic() >= self._due_at)

    def save(self, tables: TableGroup, state: TrainState, trainer: Trainer) -> None:
        columns = {name: Sliced(array) for name, array in trainer.snapshot().items()}
        started = time.monotonic()
        entries = (MODEL, _MANIFEST, _TRAINER_ARRAYS)
        files: dict[str, disk.Stamp] = {}
        with atomic.publishing(self._folder, lambda _: entries, checkpoint_drafts(self._output_dir.path)) as draft:
            spaces = write_tables(draft, tables, tables.dense, files, self._n_writers)
            files[_TRAINER_ARRAYS] = write_arrow(draft / _TRAINER_ARRAYS, columns)
            manifest = CheckpointManifest(
                CHECKPOINT_FORMAT, VERSION, self._fingerprint, state, spaces, tables.n_inherited, files
            )
            disk.write_manifest(draft / _MANIFEST, manifest)
            self._output_dir.path.mkdir(exist_ok=True)
        self.last = manifest
        self.n_saved += 1
        seconds = time.monotonic() - started
        self._progress.split_off("checkpoints", seconds)
        self._due_at = time.monotonic() + self._wait(seconds)

    def go_back(self, reason: str) -> str:
        if self.last is None:
            return super().go_back(reason)
        self.last = read_checkpoint(self._folder)  # The state in memory has moved on since it was saved.
        log.info("resuming after %d epochs and %d passes", self.last.state.epoch, self.last.state.n_passes)
        return f"{reason}, so the run went back to its last checkpoint"

    def link_tables(self, draft: Path) -> tuple[list[StoredSpace], dict[str, disk.Stamp]]:
        assert self.last is not None
        atomic.link_tree(self._folder / MODEL, draft / MODEL)
        files = {name: stamp for name, stamp in self.last.files.items() if name != _TRAINER_ARRAYS}
        return self.last.spaces, files

    @contextmanager
    def deferring_sigterm(self) -> Iterator[None]:
        if self._due_at is None:
            self._due_at = time.monotonic() + self._wait(0)
        usual_handler = signal.getsignal(signal.SIGTERM)
        if threading.current_thread() is not threading.main_thread() or usual_handler in (None, signal.SIG_IGN):
            yield
            return
        signal.signal(signal.SIGTERM, self._note_sigterm)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, usual_handler)
            # This holds after an error too, since the same signal may have ended the workers.
            if self._got_sigterm:
                self._got_sigterm = False
                if self.last is not None:
                    log.warning("stopped by SIGTERM; --resume goes on from the checkpoint in %s", self._folder)
                signal.raise_signal(signal.SIGTERM)

    @contextmanager
    def discarding_on(self, *errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except errors:
            with suppress(OSError):
                shutil.move(self._folder, self._output_dir.staging / CHECKPOINT)
                self._output_dir.path.rmdir()  # This works only if nothing else is there.
            raise

    def _wait(self, seconds_to_write: float) -> float:
        return self._options.checkpoint_seconds or max(_USUAL_SECONDS, _WAIT_PER_WRITE * seconds_to_write)

    def _note_sigterm(self, number: int, frame: object) -> None:
        self._got_sigterm = True


def read_checkpoint(folder: Path) -> CheckpointManifest:
    return disk.read_manifest(folder / _MANIFEST, CheckpointManifest, CHECKPOINT_FORMAT, VERSION, upgrade.checkpoint)


def checkpoints_for(
    output_dir: OutputDir | None, fingerprint: Fingerprint, options: RunOptions, progress: Progress, n_writers: int
) -> Checkpoints:
    if output_dir is None:
        return Checkpoints()
    checkpoints = DiskCheckpoints(output_dir, fingerprint, options, progress, n_writers)
    if output_dir.has_checkpoint and options.resume:
        checkpoints.resume()
    elif output_dir.has_checkpoint:
        log.warning("starting afresh, though %s holds a checkpoint; --resume would go on from it", output_dir.path)
    return checkpoints
