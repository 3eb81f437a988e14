"""The data files of all versions, named by their content, so that each is stored once.

They are always written to and read from the local folder. With a bucket, each is also uploaded before it can be
published, and the folder is a cache.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from headwater import digests
from headwater.disk import flush_path
from headwater.errors import StepError
from headwater.store.leases import Leases
from headwater.store.versions import StoredFile, Version

if TYPE_CHECKING:
    from headwater.store.bucket import Bucket

_CLAIM = ".claimed"  # an empty file, which says that the one of that name is in use though it is not in the cache


class Files:
    def __init__(self, home: str, leases: Leases) -> None:
        self.folder = os.path.join(home, "data")
        self.bucket: Bucket | None = None
        self.cache_bytes = 0
        self._leases = leases
        self._unflushed: set[str] = set()

    def _local(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def path(self, file: StoredFile) -> str:
        """Where to read a file. It stays there for as long as the caller's lease lasts."""
        if self.bucket and not self._touch(file["name"], file["bytes"]):
            self._fetch(self.bucket, file)
        return self._local(file["name"])

    def paths(self, version: Version) -> list[str]:
        return [self.path(file) for file in version.files]

    def _fetch(self, bucket: Bucket, file: StoredFile) -> None:
        name, hint = file["name"], "`headwater build` makes it again"
        if not (place := bucket.place_of(name, file["bytes"])):
            raise StepError(f"the file {name} is gone from {bucket.url}", hint)
        self.prepare()
        aside = self._local(f"{os.urandom(8).hex()}.part")
        try:
            bucket.download(place, name, aside)
            if digests.of_file(aside) != name.partition(".")[0]:
                raise StepError(f"{place}/{name} is damaged", f"delete it, and {hint}")
            flush_path(aside)
            with self._leases.guard():
                os.replace(aside, self._local(name))
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(aside)
        self.trim()

    def is_whole(self, version: Version) -> bool:
        return all(self._is_there(file["name"], file["bytes"]) for file in version.files)

    def missing(self, files: Iterable[tuple[str, str, int]]) -> list[str]:
        """Of (dataset, file name, size), the datasets whose file is not there in full."""
        return sorted({dataset for dataset, name, size in files if not self._is_there(name, size)})

    def _is_local(self, name: str, size: int) -> bool:
        try:
            return os.stat(self._local(name)).st_size == size
        except FileNotFoundError:
            return False

    def _is_there(self, name: str, size: int) -> bool:
        return self._is_local(name, size) or (self.bucket is not None and self.bucket.place_of(name, size) is not None)

    def _touch(self, name: str, size: int) -> bool:
        with contextlib.suppress(OSError), self._leases.guard():  # it is gone, or the store may only be read
            os.utime(self._local(name))
        return self._is_local(name, size)

    def _cached(self) -> dict[str, tuple[int, float]]:
        found = {}
        for entry in os.scandir(self.folder) if os.path.isdir(self.folder) else ():
            with contextlib.suppress(FileNotFoundError):
                found[entry.name] = entry.stat().st_size, entry.stat().st_ctime
        return found

    def listing(self) -> dict[str, tuple[int, float]]:
        """Each file that this catalog may delete: its size, and when it was last written or claimed."""
        found = self._cached()
        if self.bucket:
            place = self.bucket.own_place()
            for name, size in (self.bucket.listing(place) if place else {}).items():
                found[name] = size, max(found.get(each, (0, 0.0))[1] for each in (name, name + _CLAIM))
        return found

    def delete(self, names: Iterable[str]) -> None:
        names = list(names)
        self._unlink(names)
        if self.bucket:
            self.bucket.delete(names)

    def set_aside(self, file: StoredFile) -> None:
        """Take a damaged file out of use. gc deletes it later."""
        with contextlib.suppress(OSError):
            os.rename(self._local(file["name"]), self._local(f"{file['name']}.damaged"))

    def _unlink(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._local(name))

    def trim(self) -> None:
        """Bring the cache down to its limit. What is in use stays, and so does any file that the bucket lacks."""
        if not (bucket := self.bucket) or not (idle := self._idle()):
            return
        bucket.forget()
        uploaded = {name for name, size in idle.items() if bucket.place_of(name, size)}
        with self._leases.guard(exclusive=True):
            excess = sum(size for size, _ in self._cached().values()) - self.cache_bytes
            for name, size in self._idle().items():
                if excess > 0 and name in uploaded:
                    self._unlink([name])
                    excess -= size

    def _idle(self) -> dict[str, int]:
        """If the cache is too full: the size of each file that no running batch or reader has used, oldest first."""
        cached = self._cached()
        if sum(size for size, _ in cached.values()) <= self.cache_bytes:
            return {}
        started = self._leases.survey()[0]
        oldest = sorted(cached.items(), key=lambda entry: entry[1][1])
        return {name: size for name, (size, used) in oldest if size and (started is None or used < started)}

    def take(self, aside: str, extension: str = ".parquet", digest: str | None = None) -> StoredFile:
        """Move a finished file in from scratch space. It is safe from a power cut only after `flush`."""
        file: StoredFile = {"name": (digest or digests.of_file(aside)) + extension, "bytes": os.stat(aside).st_size}
        path = self._local(file["name"])
        if os.path.exists(path):  # a published version may name it, so its place is never taken by unflushed bytes
            flush_path(aside)
        with self._leases.guard():
            os.replace(aside, path)
        self._unflushed.add(path)
        if self.bucket:
            self.bucket.upload(path, file["name"], file["bytes"])
        return file

    def send(self, files: Iterable[StoredFile]) -> None:
        """Upload those that only the folder has: they are from before there was a bucket, or from a failed upload."""
        for name, size in {(file["name"], file["bytes"]) for file in files} if self.bucket else ():
            if self.bucket and self._is_local(name, size) and not self.bucket.place_of(name, size):
                self.bucket.upload(self._local(name), name, size)

    def claim(self, files: list[StoredFile]) -> bool:
        """Whether these old files are whole. If so, gc leaves them for as long as the present lease lasts."""
        for file in files:
            if not self._touch(file["name"], file["bytes"]) and self.bucket:
                self.prepare()
                with self._leases.guard(), open(self._local(file["name"] + _CLAIM), "w") as mark:
                    os.utime(mark.fileno())
        self.send(files)
        return all(self._is_there(file["name"], file["bytes"]) for file in files)

    def flush(self, versions: Iterable[Version]) -> None:
        if paths := self._unflushed.intersection(self._local(f["name"]) for version in versions for f in version.files):
            self._unflushed -= paths
            for path in (*paths, self.folder):
                with contextlib.suppress(FileNotFoundError):  # publishing finds that out, and says so
                    flush_path(path)

    def prepare(self) -> None:
        if not os.path.isdir(self.folder):
            os.makedirs(self.folder, exist_ok=True)
            flush_path(os.path.dirname(self.folder))
