"""Copies of a model's output folder: saved under a new name, packed for pickle, or opened for a warm start."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import msgspec

from pglite._support import atomic, disk
from pglite.errors import DataError, printable
from pglite.model import store
from pglite.model.output import check_output, check_place

_BLOCK_BYTES = 1 << 24


class Original(Protocol):
    """What a model's output folder is made from: the run that is still in memory, or a stored folder."""

    @property
    def name(self) -> str:
        """What messages call the model."""

    def report(self) -> dict[str, Any]:
        """The content of report.json."""

    def extras(self) -> list[str]:
        """The entries that `write` puts beside the model."""

    def write(self, folder: Path) -> None:
        """Fill an empty folder."""

    def stored(self) -> store.StoredModel:
        """The model's files, pinned."""


@dataclass(frozen=True)
class StoredOriginal:
    """A model that was opened from an output folder, which a later run may have replaced since."""

    model: store.StoredModel
    name: str

    def report(self) -> dict[str, Any]:
        return parse_report(self.model)

    def extras(self) -> list[str]:
        """Extras are not pinned, so they are known to be this model's only while the folder still holds it."""
        folder = self.model.files.folder
        try:
            is_current = store.open_model(folder).manifest == self.model.manifest
        except DataError:
            return []
        return [name for name in self.model.manifest.extras if is_current and (folder / name).exists()]

    def write(self, folder: Path) -> None:
        model = self.model
        for name, stamp in model.manifest.files.items():
            source = model.files.open(name)
            with disk.StampedFile(folder / name) as file:
                for start in range(0, stamp.size, _BLOCK_BYTES):
                    file.write(source.read_at(_BLOCK_BYTES, start))
        extras = self.extras()
        for name in extras:
            extra = model.files.folder / name
            copy = shutil.copytree if extra.is_dir() else shutil.copy
            copy(extra, folder / name)
        disk.write_manifest(folder / store.MANIFEST, msgspec.structs.replace(model.manifest, extras=extras))
        if model.report is not None:
            with disk.StampedFile(folder / store.REPORT) as file:
                file.write(model.report)

    def stored(self) -> store.StoredModel:
        return self.model


def parse_report(model: store.StoredModel) -> dict[str, Any]:
    path = model.files.folder / store.REPORT
    if model.report is None:
        raise DataError(f"{printable(path)}: expected a run's report, found no readable file")
    try:
        return msgspec.convert(json.loads(model.report), dict[str, Any])
    except (ValueError, msgspec.ValidationError) as error:
        raise DataError(f"{printable(path)}: expected a run's report: {error}") from None


def save(original: Original, output: Path, overwrite: bool) -> None:
    """Publish the model in `output`, under the rules by which a run does."""
    check_place(output)
    with atomic.publishing(output, lambda folder: check_output(folder, overwrite, original.extras())) as draft:
        original.write(draft)


@contextmanager
def temporary_copy(original: Original) -> Iterator[Path]:
    """An output folder that vanishes after the block. Files that were pinned in it stay readable."""
    with tempfile.TemporaryDirectory(prefix="pglite-", ignore_cleanup_errors=True) as folder:
        original.write(Path(folder))
        yield Path(folder)


def packed(original: Original) -> dict[str, bytes]:
    """The content of each file of the model's folder, by its path there."""
    with temporary_copy(original) as folder:
        paths = [path for path in folder.rglob("*") if path.is_file()]
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def unpacked(files: dict[str, bytes]) -> store.StoredModel:
    with tempfile.TemporaryDirectory(prefix="pglite-", ignore_cleanup_errors=True) as folder:
        for name, content in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return store.open_model(Path(folder))
