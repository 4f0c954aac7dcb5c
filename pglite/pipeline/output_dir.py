"""The output folder of a run under way."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pglite._support import atomic, disk
from pglite.errors import ConfigError, printable
from pglite.methods.choice import method_of
from pglite.model import output, store
from pglite.model.manifest import Fingerprint
from pglite.model.model import Model, load
from pglite.options.run import RunOptions
from pglite.pipeline.fingerprint import WARM_START, differences
from pglite.pipeline.request import Request


@dataclass(frozen=True)
class OutputDir:
    """The output folder, while this run holds its lock."""

    path: Path
    staging: Path  # The new content is drafted here.
    extras: list[str]  # The run writes these entries beside the model.
    replaced: list[str]  # Publishing replaces these entries, and keeps all others.
    has_checkpoint: bool
    options: RunOptions

    def clear_draft(self) -> None:
        for entry in list(self.staging.iterdir()):
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()

    def finished_model(self, fingerprint: Fingerprint) -> Model | None:
        """With --resume, the published model if this very run made it.

        Another run's model is refused, unless the options allow it to be replaced.
        """
        if not self.options.resume or not output.holds_model(self.path):
            return None
        continues = _continues_in_place(self.path, self.options)
        may_replace = self.options.overwrite or continues
        if not self.has_checkpoint:
            old = store.open_model(self.path).manifest.fingerprint
            changes = differences(old, fingerprint, but=WARM_START if continues else None)
            if not changes:
                return load(self.path)
            if not may_replace:
                raise ConfigError(
                    f"{printable(self.path)} holds the model of another run: {'; '.join(changes)}. "
                    "Pass --overwrite to replace it",
                    subject="--resume",
                )
        output.check_output(self.path, may_replace, self.extras)
        return None


@contextmanager
def open_output(request: Request) -> Iterator[OutputDir | None]:
    """Lock the run's output folder, if it has one, and refuse a folder that must not be replaced."""
    if request.output is None:
        yield None
        return
    options = request.options
    path = disk.real(request.output)
    extras = _extras(request)
    output.check_place(request.output)
    with atomic.staging(request.output) as staging:
        _recover_checkpoint(path)
        # Whether --resume may replace a model shows only once the input is read, so `finished_model` decides that.
        may_replace = options.overwrite or options.resume or _continues_in_place(path, options)
        replaced = output.check_output(path, may_replace, extras)
        yield OutputDir(path, staging, extras, replaced, (path / output.CHECKPOINT).exists(), options)


def checkpoint_drafts(path: Path) -> Path:
    """The folder in which checkpoints are drafted. It lies outside the output, so that a kill leaves no draft there."""
    return atomic.work_folder(path) / output.CHECKPOINT


def _recover_checkpoint(path: Path) -> None:
    """Put back a checkpoint that a killed run had set aside to replace it. Opening its staging folder does that."""
    with atomic.staging(path / output.CHECKPOINT, checkpoint_drafts(path)):
        pass


def _continues_in_place(path: Path, options: RunOptions) -> bool:
    return options.warm_start is not None and disk.real(Path(options.warm_start)) == path


def _extras(request: Request) -> list[str]:
    extras = method_of(request.options).extras(request.options)
    if request.inputs.pglbox is not None and request.inputs.pglbox.writes_text:
        extras.append(output.PGLBOX_TEXT)
    if request.options.holdout:
        extras.append(output.HELD_OUT)
    return extras
