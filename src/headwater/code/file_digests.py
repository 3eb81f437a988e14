"""The digests of data files as they are on disk now."""

import os
import time
from typing import NamedTuple

from headwater import digests
from headwater.cache import Cache

# A file can change again within one tick of its clock and show nothing. Some file systems tick every two seconds.
_SETTLED_NS = 2_000_000_000
_FINE_TICK_NS = 100_000_000
# The cache is written whole. For a large one, it is quicker to read a few small files again next time.
_BYTES_TO_OPEN = 20_000  # to open a file takes as long as to read this much
_BYTES_PER_ENTRY = 200  # it is written once the files that it lacks come to this much for each that it has


class Signature(NamedTuple):
    """What the file system says of a file. It changes whenever the file does, but for changes within one tick."""

    size: int
    modified_ns: int
    changed_ns: int
    inode: int

    @classmethod
    def of(cls, path: str, follow_links: bool = True) -> Signature:
        status = os.stat(path, follow_symlinks=follow_links)
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)

    def age_ns(self) -> int:
        return time.time_ns() - self.changed_ns

    def is_settled(self) -> bool:
        """Whether a change from now on would show. Times in whole seconds tell of a coarse clock."""
        return self.age_ns() > (_FINE_TICK_NS if self.changed_ns % 10**9 else _SETTLED_NS)


class _Seen(NamedTuple):
    signature: Signature
    digest: str
    was_settled: bool


class FileDigests:
    """Content decides: size and times only cache a digest, and not for a file written a moment ago."""

    def __init__(self, home: str) -> None:
        self._cache = Cache(home, "digests")
        self._seen: dict[str, _Seen] = {}
        self._unsaved_bytes = 0

    def digest(self, path: str) -> str:
        signature = Signature.of(path)
        if (seen := self._seen.get(path)) and seen.signature == signature:
            return seen.digest
        was_settled = signature.is_settled()
        cached_signature, digest = self._cache.get(path) or (None, "")
        if cached_signature != list(signature):
            may_cache = signature.age_ns() > _SETTLED_NS
            digest = digests.of_file(path)
            if may_cache:
                self._cache.put(path, [list(signature), digest])
                self._unsaved_bytes += _BYTES_TO_OPEN + signature.size
        self._seen[path] = _Seen(signature, digest, was_settled)
        return digest

    def still(self, path: str, digest: str) -> bool:
        """Whether a file that was just read has been `digest` all along."""
        seen = self._seen.get(path)
        try:
            looks_unchanged = seen and seen.digest == digest and seen.signature == Signature.of(path)
            if seen and looks_unchanged and (seen.was_settled or digests.of_file(path) == digest):
                return True
        except OSError:
            pass
        self._seen.pop(path, None)
        return False

    def save(self) -> None:
        if self._unsaved_bytes >= _BYTES_PER_ENTRY * len(self._seen):
            self._cache.save(spare=20_000)
            self._unsaved_bytes = 0
