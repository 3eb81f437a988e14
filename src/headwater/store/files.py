"""The data files of all versions, named by their content, so that each is stored once."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from headwater import digests
from headwater.store.leases import Leases
from headwater.store.versions import StoredFile, Version


class Files:
    def __init__(self, home: str, leases: Leases) -> None:
        self.folder = os.path.join(home, "data")
        self._leases = leases
        self._unflushed: set[str] = set()

    def path(self, file: StoredFile) -> str:
        return f"{self.folder}/{file['name']}"

    def paths(self, version: Version) -> list[str]:
        return [self.path(file) for file in version.files]

    def is_whole(self, version: Version) -> bool:
        return all(self._is_there(file["name"], file["bytes"]) for file in version.files)

    def missing(self, files: Iterable[tuple[str, str, int]]) -> list[str]:
        """Of (dataset, file name, size), the datasets whose file is not there in full."""
        return sorted({dataset for dataset, name, size in files if not self._is_there(name, size)})

    def _is_there(self, name: str, size: int) -> bool:
        try:
            return os.stat(f"{self.folder}/{name}").st_size == size
        except FileNotFoundError:
            return False

    def listing(self) -> dict[str, tuple[int, float]]:
        """Each file's size, and when it was last written or claimed."""
        statuses = {entry.name: entry.stat() for entry in os.scandir(self.folder)} if os.path.isdir(self.folder) else {}
        return {name: (status.st_size, status.st_ctime) for name, status in statuses.items()}

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self.folder}/{name}")

    def take(self, aside: str, extension: str = ".parquet", digest: str | None = None) -> StoredFile:
        """Move a finished file in from scratch space. It is safe from a power cut only after `flush`."""
        file: StoredFile = {"name": (digest or digests.of_file(aside)) + extension, "bytes": os.stat(aside).st_size}
        path = self.path(file)
        if os.path.exists(path):  # a published version may name it, so its place is never taken by unflushed bytes
            _flush(aside)
        with self._leases.guard():
            os.replace(aside, path)
        self._unflushed.add(path)
        return file

    def claim(self, files: list[StoredFile]) -> bool:
        """Whether these old files are whole. If so, gc leaves them for as long as the present lease lasts."""
        with contextlib.suppress(OSError), self._leases.guard():  # it is gone, or the store may only be read
            for file in files:
                os.utime(self.path(file))
        return all(self._is_there(file["name"], file["bytes"]) for file in files)

    def flush(self, versions: Iterable[Version]) -> None:
        if paths := self._unflushed.intersection(path for version in versions for path in self.paths(version)):
            self._unflushed -= paths
            for path in (*paths, self.folder):
                with contextlib.suppress(FileNotFoundError):  # publishing finds that out, and says so
                    _flush(path)

    def prepare(self) -> None:
        if not os.path.isdir(self.folder):
            os.makedirs(self.folder, exist_ok=True)
            _flush(os.path.dirname(self.folder))


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
