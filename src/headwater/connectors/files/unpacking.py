"""From a file on disk to its content, unpacked, if that is data at all."""

import gzip
import itertools
import json
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from compression import zstd
from typing import IO, Any, NamedTuple, Protocol

from headwater.errors import StepError
from headwater.formats import FORMATS, LFS_HINT, is_lfs_pointer, split_extension
from headwater.wording import counted

Aside = Callable[[str], str]
"""Gives a new path with this extension in the step's scratch space, for a file to be written aside from the store."""

BLOCK = 1 << 20
FILE_NUMBER = "__file_number"
"""An extra last column that says which file each row is from. Only Hive partitions need it, and number the files."""

# A name such as `<title>` with a separator after it is a column's.
_WEB_PAGE = re.compile(
    rb"(?:\s++|<!--.*?-->)*+<(?:!doctype\s|\?xml\s|(?:html|head|body|script|meta|title|style|link|div|table|h1|p)"
    rb"(?:\s[^>]*+)?>(?![,;|]|\t<))",
    re.IGNORECASE | re.DOTALL,
)
# Any other element that ends its line or leads to another. `<b>Name</b>,` is a column's name.
_ELEMENT = re.compile(rb"\s*+<([a-z][\w:.-]*+)(?:\s[^>]*+)?>(?![,;|]|\t<)(?>.*?</\1>)\.? *(?:[<\r\n]|\Z)", re.I | re.S)
_STATUS_LINE = re.compile(
    rb"\s*+(?:(?:http\S* |error:? |error code: )*+[45]\d\d[: -]+[a-z][a-z .!'-]*|error code: \d+|(?:(?:page |file )?not"
    rb" found|unauthori[sz]ed|forbidden|access denied|bad (?:request|gateway)|internal server error|too many requests"
    rb"|service unavailable|gateway time-?out)[.!]?)\s*",
    re.IGNORECASE,
)
_JSON_OBJECT = re.compile(rb'\s*+(?:\[\s*+)?\{\s*+"[^"\n]*+"\s*+:')


class Unpacked(NamedTuple):
    name: str  # as the user knows it
    path: str
    format: str
    number: int | None = None  # its place among the files, where each row must say which file it is from
    part: int = 0  # as in `Evidence`


class _InPart(Protocol):
    @property
    def part(self) -> int: ...


def described(names: Sequence[str]) -> str:
    """Several files, where a message is about all of them."""
    return names[0] if len(names) == 1 else f"{names[0]} and {counted(len(names) - 1, 'more file')}"


def by_part[T: _InPart](files: Iterable[T]) -> dict[int, list[T]]:
    return {part: list(run) for part, run in itertools.groupby(files, lambda file: file.part)}


def unpack(name: str, path: str, aside: Aside) -> Unpacked:
    _, kind, packing = split_extension(os.path.basename(name))
    _refuse_stand_in(name, path)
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
                    shutil.copyfileobj(content, plain, BLOCK)
        except (EOFError, zlib.error, zstd.ZstdError, zipfile.BadZipFile, gzip.BadGzipFile, RuntimeError) as error:
            raise StepError(f"cannot unpack the file: {error}", "it may be cut short: fetch it again", name) from None
        _refuse_stand_in(name, path)
    if kind not in FORMATS.values():
        hint = f"give it one of these extensions: {', '.join('.' + each for each in FORMATS)}"
        raise StepError("cannot tell the file's format from its name", hint, name)
    if kind == "delimited" and _is_json(path):
        hint = "it may be a server's error message: fetch it again; if it is the data, give it the extension .json"
        raise StepError("the file holds JSON, not delimited text", hint, name)
    return Unpacked(name, path, kind or "")


def _refuse_stand_in(name: str, path: str) -> None:
    """Refuse what a failed clone or download leaves in place of the data: an LFS pointer, or a server's error page."""
    if is_lfs_pointer(path):
        raise StepError("the file is a Git LFS pointer, not the data", LFS_HINT, name)
    start = _start(path)
    if len(start) < 100 and _STATUS_LINE.fullmatch(start):
        message = f"the file is a server's message, not data: `{start.decode(errors='replace').strip()}`"
        raise StepError(message, "fetch it again, from its direct URL, which may need a login", name)
    if _WEB_PAGE.match(start) or _ELEMENT.match(start):
        hint = "fetch it again, from its direct URL, which may need a login; save a page's table as CSV"
        raise StepError("the file is a web page (HTML or XML), not data", hint, name)


def _start(path: str) -> bytes:
    """The file's first bytes, without NULs or a byte order mark, so that ASCII looks the same in UTF-16 as in UTF-8."""
    with open(path, "rb") as file:
        return file.read(1 << 16).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")


def _is_json(path: str) -> bool:
    """Whether the file is one short JSON value. A file of rows that each begin with one is not."""
    if not _JSON_OBJECT.match(start := _start(path)):
        return False
    try:
        json.loads(start.decode(errors="replace"))
    except ValueError, RecursionError:
        return False
    return True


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
