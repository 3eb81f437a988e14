"""Who is using the store now. These are kernel locks, so a dead process holds none."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
import weakref
from collections.abc import Iterator

_CLOCK_GRAIN = 0.02  # a file's times can lag the clock by this much


def lease_name(letter: str) -> str:
    """A name that no other has, and that tells when it was made."""
    return f"{letter}{time.time_ns() // 10**6:011x}{os.urandom(3).hex()}"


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
        with self.guard():
            return Lease(os.path.join(self.folder, name))

    def take_for_reading(self) -> Lease:
        """Where there is no store, or it may only be read, a lease elsewhere still gives scratch space."""
        name = lease_name("r")
        with contextlib.suppress(OSError):
            if os.path.exists(os.path.join(os.path.dirname(self.folder), "catalog.db")):
                return self.take(name)
        import tempfile

        return Lease(os.path.join(tempfile.gettempdir(), f"headwater-{name}"))

    def is_held(self, name: str) -> bool:
        try:
            with _locked(os.path.join(self.folder, name), fcntl.LOCK_SH | fcntl.LOCK_NB):
                return False
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False

    def survey(self) -> tuple[float | None, list[str]]:
        """When the oldest holder began, if there is any, and the folders that dead ones left."""
        held = {name: self.is_held(name) for name in (os.listdir(self.folder) if os.path.isdir(self.folder) else ())}
        starts = [int(name[1:12], 16) / 1000 - _CLOCK_GRAIN for name in held if held[name]]
        return min(starts, default=None), [os.path.join(self.folder, name) for name in held if not held[name]]

    def guard(self, exclusive: bool = False) -> contextlib.AbstractContextManager[None]:
        """Shared for the moment in which a file or lease comes into use, and exclusive while gc deletes."""
        if not os.path.isdir(self.folder):
            os.makedirs(self.folder, exist_ok=True)
        return _locked(self.folder, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)


@contextlib.contextmanager
def _locked(path: str, how: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
