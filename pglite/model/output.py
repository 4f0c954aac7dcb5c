"""The output folder: what may stand in it, and when a run may replace it."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pglite._support import atomic, disk, machine
from pglite.errors import ConfigError, DataError, PgliteError, printable
from pglite.methods.walks import WALKS
from pglite.model import upgrade
from pglite.model.manifest import EMBEDDINGS, FORMAT, MANIFEST, MODEL, REPORT, VERSION, ModelManifest

BAD_ROWS = "bad_rows.tsv"
PAGE = "report.html"
HELD_OUT = "held_out.parquet"
PGLBOX_TEXT = "embedding"
FAILED_REPORT = "failed_report.json"
CHECKPOINT = "checkpoint"
CHECKPOINT_FORMAT = "pglite checkpoint"


def check_place(output: Path) -> None:
    """Refuse a path at which no folder can be published."""
    output = disk.real(output)
    shown = printable(output)
    if os.path.lexists(output) and not output.is_dir():
        raise ConfigError(f"the output {shown} exists and is not a folder")
    if atomic.is_mount_point(output) or Path.cwd().is_relative_to(output):
        raise ConfigError(
            f"the output {shown} is a mount point or holds the current folder, so it cannot be replaced in one step",
            advice="name a new folder inside it",
        )
    home = _nearest_parent(output)
    if not home.is_dir() or not os.access(home, os.W_OK | os.X_OK):
        raise ConfigError(f"cannot create the output {shown}: {printable(home)} is not a writable folder")


def check_output(output: Path, overwrite: bool, extras: Collection[str]) -> list[str]:
    """Refuse an output folder that must not be replaced. Returns the entries that a run replaces.

    The caller holds the folder's lock, or it could take another run's half-made changes for a user's files.
    """
    output = disk.real(output)
    shown = printable(output)
    unfinished = [FAILED_REPORT]  # A run that did not finish leaves these behind.
    if _holds(output / CHECKPOINT, "manifest.json", CHECKPOINT_FORMAT):
        unfinished.append(CHECKPOINT)
    if holds_model(output):
        if not overwrite:
            raise ConfigError(f"the output {shown} already holds a model", advice="pass --overwrite to replace it")
    elif output.exists() and any(entry.name not in unfinished for entry in output.iterdir()):
        raise ConfigError(
            f"the output {shown} holds other files and no pglite model", advice="name a new or empty folder"
        )
    from_runs = list(unfinished)
    with suppress(DataError):
        manifest = disk.read_manifest(output / MANIFEST, ModelManifest, FORMAT, VERSION, upgrade.manifest)
        from_runs += manifest.extras
    for name in (*extras, CHECKPOINT):
        if os.path.lexists(output / name) and name not in from_runs:
            raise ConfigError(
                f"this run would replace {printable(output / name)}, which no run wrote", advice="move it first"
            )
    return [EMBEDDINGS, REPORT, MODEL, BAD_ROWS, PAGE, CHECKPOINT, *from_runs]


def holds_model(output: Path) -> bool:
    return _holds(output, MANIFEST, FORMAT)


def is_part_of_model(path: Path, output: Path | None = None) -> bool:
    """Whether the path belongs to any stored model, or to the one that a run is about to write in `output`."""
    path = disk.real(path)
    folders = [parent for parent in path.parents if holds_model(parent)]
    if output is not None:
        folders.append(disk.real(output))
    names = (EMBEDDINGS, MODEL, REPORT, CHECKPOINT, HELD_OUT, WALKS)
    return any(path.is_relative_to(disk.real(folder / name)) for folder in folders for name in names)


def require_disk(output: Path, n_bytes: int) -> None:
    free = shutil.disk_usage(_nearest_parent(disk.real(output))).free
    if n_bytes > free:
        raise PgliteError(
            f"the output {printable(output)} needs about {machine.size(n_bytes)}, "
            f"and {machine.size(free)} is free on its disk"
        )


def _holds(folder: Path, manifest: str, name: str) -> bool:
    """Whether the folder's `manifest` declares the format `name`."""
    found = disk.format_of(folder / manifest)
    if found is None:  # The manifest is missing or damaged, so the first table has to tell.
        return (folder / MODEL / "space-0/center").is_dir()
    return found == name


def _nearest_parent(path: Path) -> Path:
    return next(parent for parent in path.parents if parent.exists())
