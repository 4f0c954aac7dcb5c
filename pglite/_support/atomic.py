"""Folders that are written beside their place, and then swapped into it in one step.

A writer's work folder holds its lock and its draft. Where two folders cannot be swapped, the draft is renamed `ready`
and the folder that it replaces is kept as `old`. While both exist, `old` is the published version.
"""

import ctypes
import errno
import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from pglite._support.disk import naming, real
from pglite.errors import PgliteError, printable


def work_folder(target: Path) -> Path:
    target = real(target)
    return target.with_name(f".{target.name}.pglite-tmp")


def published(target: Path) -> Path:
    """The folder to read: `target`, unless a writer is in the middle of replacing it, or was killed there."""
    if not real(target).name:
        return target
    work = work_folder(target)
    return work / "old" if _is_half_replaced(target, work) else target


@contextmanager
def publishing(target: Path, check: Callable[[Path], Collection[str]], work: Path | None = None) -> Iterator[Path]:
    """Yield an empty folder that becomes `target` in one step if the block succeeds, and vanishes otherwise.

    `check(target)` raises if it must not be replaced, and names the entries that may go. All others are kept.
    """
    with staging(target, work) as draft:
        replaced = check(real(target))
        yield draft
        publish(draft, target, replaced)


@contextmanager
def staging(target: Path, work: Path | None = None) -> Iterator[Path]:
    """Lock `target` against other writers, and yield an empty folder that vanishes unless it is published."""
    target = real(target)
    work = work or work_folder(target)
    with _locked(work, target):
        try:
            _recover(work, target)
            # The name is new each time, because an NFS client may still resolve a used one to the published folder.
            draft = work / _unique("new")
            draft.mkdir()
            yield draft
        finally:
            _recover(work, target)


def publish(
    draft: Path, target: Path, replaced: Collection[str], before_swap: Callable[[], None] | None = None
) -> None:
    """Swap a staging folder into place, with the entries of `target` that are not to be `replaced`."""
    target = real(target)
    if target.exists():
        link_tree(target, draft, replaced)
    _sync_tree(draft)
    if before_swap is not None:
        before_swap()
    if not target.exists():
        draft.rename(target)
    elif not _exchange(draft, target):
        ready = draft.rename(draft.with_name("ready"))
        _set_aside(target, draft.with_name("old"))
        ready.rename(target)
    _sync_folder(target.parent)


def is_mount_point(folder: Path) -> bool:
    """Also for a bind mount within one file system, which os.path.ismount misses."""
    if os.path.ismount(folder):
        return True
    absent = _unique(".absent")
    try:
        # Linux refuses a rename between two mounts before it looks for the file, so nothing is moved.
        (folder / absent).rename(folder.parent / absent)
    except OSError as error:
        return error.errno == errno.EXDEV
    return False


def link_tree(source: Path, destination: Path, skipped: Collection[str] = ()) -> None:
    """Add the entries that `destination` lacks, as hard links where the system allows, so that nothing is copied."""

    def left_out(folder: str, names: list[str]) -> list[str]:
        twin = destination / Path(folder).relative_to(source)
        present = [name for name in names if (twin / name).is_symlink() or (twin / name).is_file()]
        return [*present, *skipped] if twin == destination else present

    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:  # The file system has no hard links, or the file is another user's.
            shutil.copy2(old, new)

    shutil.copytree(source, destination, symlinks=True, ignore=left_out, copy_function=link, dirs_exist_ok=True)


@contextmanager
def _locked(work: Path, target: Path) -> Iterator[None]:
    """Hold the folder `work` for this process alone, and remove it afterwards."""
    path = work / "lock"
    made = [work, *takewhile(lambda folder: not folder.exists(), work.parents)]
    busy = PgliteError(f"another run is writing {printable(target)}")
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = path.open("w")
    except FileNotFoundError:
        raise busy from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_current = os.path.samestat(os.fstat(lock.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):
            raise busy from None
        if not is_current:  # Its last holder has just removed the file.
            raise busy
        try:
            yield
        finally:
            path.unlink()
            lock.close()  # NFS keeps the name of an open file.
            with suppress(OSError):  # One of them holds the result, or the next run has moved in.
                for folder in made:
                    folder.rmdir()


def _set_aside(target: Path, old: Path) -> None:
    try:
        target.rename(old)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # overlayfs cannot rename a folder of a lower layer, so the folder is rebuilt from links and then removed.
        twin = old.with_name(_unique("new"))
        link_tree(target, twin)
        _sync_tree(twin)
        twin.rename(old)
        _sync_folder(old.parent)
        shutil.rmtree(target)


def _is_half_replaced(target: Path, work: Path) -> bool:
    return os.path.isdir(work / "old") and (os.path.isdir(work / "ready") or not os.path.exists(target))  # noqa: PTH110, PTH112


def _recover(work: Path, target: Path) -> None:
    """Put back a folder that was set aside and not replaced, and remove all drafts."""
    if _is_half_replaced(target, work):
        if target.exists():
            link_tree(work / "old", target)
            _sync_tree(target)
        else:
            (work / "old").rename(target)
    # These are renamed first, so that a folder that is half removed is never taken for a whole one.
    for name in ("old", "ready"):
        if (work / name).exists():
            (work / name).rename(work / _unique("trash"))
    for folder in (*work.glob("new*"), *work.glob("trash-*")):
        shutil.rmtree(folder, ignore_errors=True)  # NFS keeps files that a reader has open. A later run removes them.


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically. False where the system cannot, as on NFS and overlayfs."""
    libc = ctypes.CDLL(None, use_errno=True)
    swap = 2  # RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS
    here = -100  # AT_FDCWD
    if hasattr(libc, "renameat2"):
        failed = libc.renameat2(here, bytes(first), here, bytes(second), swap)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(bytes(first), bytes(second), swap)
    else:
        return False
    code = ctypes.get_errno()
    if failed and code not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV):
        raise OSError(code, os.strerror(code), str(second))
    return not failed


def _sync_tree(root: Path) -> None:
    for folder, _, _ in os.walk(root):
        _sync_folder(Path(folder))


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with naming(folder):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _unique(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex}"
