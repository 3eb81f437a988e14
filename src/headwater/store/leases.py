"""Who is using the store now. These are kernel locks, so a dead process holds none."""

from __future__ import annotations

import contextlib
import fcntl
import os
import weakref
from collections.abc import Iterator


class Lease:
    """Held by a running batch or an open reader. Its folder is that holder's scratch space."""

    def __init__(self, folder: str) -> None:
        os.mkdir(folder)
        self.folder = folder
        descriptor = os.open(folder, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        self.release = weakref.finalize(self, _release, folder, descriptor)


def _release(folder: str, descriptor: int) -> None:
    remove_folder(folder)
    os.close(descriptor)


def remove_folder(folder: str) -> None:
    try:
        os.rmdir(folder)
    except OSError:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


class Leases:
    def __init__(self, home: str) -> None:
        self.folder = os.path.join(home, "run")

    def take(self, name: str) -> Lease:
        os.makedirs(self.folder, exist_ok=True)
        with self.guard():
            return Lease(os.path.join(self.folder, name))

    def is_held(self, name: str) -> bool:
        try:
            with _locked(os.path.join(self.folder, name), fcntl.LOCK_SH | fcntl.LOCK_NB):
                return False
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False

    def guard(self, exclusive: bool = False) -> contextlib.AbstractContextManager[None]:
        """Shared for the moment in which a file or lease comes into use, and exclusive while gc deletes."""
        return _locked(self.folder, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)


@contextlib.contextmanager
def _locked(path: str, how: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
