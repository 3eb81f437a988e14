"""From a file on disk to plain UTF-8."""

from __future__ import annotations

import codecs
import gzip
import os
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from headwater.errors import StepError
from headwater.formats import FORMATS, split_extension

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Aside = Callable[[str], str]
"""Gives a new path in scratch space, with this extension."""

# Left to choose among all encodings, charset-normalizer reads short cp1252 files as cp1250.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_BLOCK = 1 << 20


class Unpacked(NamedTuple):
    name: str  # as the user knows it
    path: str
    format: str


def unpack(name: str, path: str, aside: Aside) -> Unpacked:
    _, kind, packing = split_extension(os.path.basename(name))
    if packing:
        try:
            with open(path, "rb") as packed:
                content: Any
                if packing == "zip":
                    member, content = _only_member(name, packed)
                    kind = split_extension(member)[1] if kind == "packed" else kind
                else:
                    content = (gzip.open if packing == "gz" else zstd.open)(packed)
                with content, open(path := aside(""), "wb") as plain:
                    shutil.copyfileobj(content, plain, _BLOCK)
        except (EOFError, zlib.error, zstd.ZstdError, zipfile.BadZipFile, gzip.BadGzipFile, RuntimeError) as error:
            raise StepError(f"cannot unpack the file: {error}", "it may be cut short: fetch it again", name) from None
    if kind not in FORMATS.values():
        hint = f"give it one of these extensions: {', '.join('.' + each for each in FORMATS)}"
        raise StepError("cannot tell the file's format from its name", hint, name)
    return Unpacked(name, path, kind or "")


def _only_member(name: str, packed: IO[bytes]) -> tuple[str, IO[bytes]]:
    archive = zipfile.ZipFile(packed)
    members = [
        each.filename
        for each in archive.infolist()
        if not each.is_dir() and not any(part.startswith((".", "__MACOSX")) for part in each.filename.split("/"))
    ]
    if len(members) != 1:
        raise StepError(f"the archive holds {len(members)} files, not one", "unpack it into sources/", name)
    return members[0], archive.open(members[0])


def as_utf8(file: Unpacked, encoding: str | None, aside: Aside) -> tuple[str, str]:
    """The path of the file's text as UTF-8, and the encoding that it had."""
    if encoding is None:
        from charset_normalizer import from_bytes

        part = _telling_part(file.path)
        if part.count(b"\n\0") + part.count(b"\0\n") < part.count(b"\n") / 2 and not part.startswith(_UTF16_MARKS):
            part = part.replace(b"\0", b"")  # UTF-16 has one at each line's end, so these are strays
        best = from_bytes(part, cp_isolation=_ENCODINGS, threshold=1, preemptive_behaviour=False).best()
        if best is None:
            raise undecodable(file.name, "UTF-8, UTF-16 or Windows-1252")
        encoding = best.encoding
    encoding = codecs.lookup(encoding).name
    if encoding in ("ascii", "utf-8", "utf-8-sig"):
        return file.path, "utf-8"
    try:
        with (
            open(file.path, encoding=encoding, newline="") as text,
            open(path := aside(""), "w", encoding="utf-8", newline="") as copy,
        ):
            shutil.copyfileobj(text, copy, _BLOCK)
    except UnicodeError:
        raise undecodable(file.name, encoding) from None
    return path, encoding


def undecodable(name: str, encoding: str) -> StepError:
    return StepError(f"the file is not {encoding} text", "name its encoding with the source's `encoding` setting", name)


def holds_nul(name: str, text: str) -> StepError:
    line = text.count("\n", 0, text.index("\0")) + 1
    hint = "remove it; if the file is UTF-16 or UTF-32, say so with the source's `encoding` setting"
    return StepError(f"line {line} holds a NUL character", hint, name, line)


def _telling_part(path: str) -> bytes:
    """The first stretch of the file that is not plain ASCII, as only that can tell one encoding from another."""
    with open(path, "rb") as file:
        while block := file.read(_BLOCK) + file.readline(_BLOCK):
            block += file.read(1) if len(block) % 2 and file.peek(1)[:1] == b"\0" else b""  # all of a UTF-16 newline
            if not block.isascii() or b"\0" in block:
                return block
    return b"plain ASCII"
