"""Copies of a model's output folder: saved under a new name, packed for pickle, or opened for a warm start."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pglite._support import atomic
from pglite.model import store
from pglite.model.contents import Contents
from pglite.model.output import check_output, check_place


def save(contents: Contents, output: Path, overwrite: bool) -> None:
    """Publish the model in `output`, under the rules by which a run does."""
    check_place(output)
    with atomic.publishing(output, lambda folder: check_output(folder, overwrite, contents.extras())) as draft:
        contents.write(draft)


@contextmanager
def temporary_copy(contents: Contents) -> Iterator[Path]:
    """An output folder that vanishes after the block. Files that were pinned in it stay readable."""
    with tempfile.TemporaryDirectory(prefix="pglite-", ignore_cleanup_errors=True) as folder:
        contents.write(Path(folder))
        yield Path(folder)


def as_stored(contents: Contents) -> store.StoredModel:
    """The model's files, pinned."""
    if isinstance(contents, store.StoredModel):
        return contents
    with temporary_copy(contents) as folder:
        return store.open_model(folder)


def packed(contents: Contents) -> dict[str, bytes]:
    """The content of each file of the model's folder, by its path there."""
    with temporary_copy(contents) as folder:
        paths = [path for path in folder.rglob("*") if path.is_file()]
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def unpacked(files: dict[str, bytes]) -> store.StoredModel:
    with tempfile.TemporaryDirectory(prefix="pglite-", ignore_cleanup_errors=True) as folder:
        for name, content in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return store.open_model(Path(folder))
