"""Comments that begin with `@`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from headwater import clock
from headwater.errors import HeadwaterError
from headwater.scan.facts import Fault

_DIRECTIVE = re.compile(r"[\s*/-]*@(\s*)([A-Za-z_]+)(.*)")


def _timeout(text: str) -> float:
    if (seconds := clock.seconds(text)) <= 0:
        raise ValueError
    return seconds


def _incremental(text: str) -> Any:
    from headwater.scan.sql.incremental import read_directive

    return read_directive(text)


def _one(pattern: str, convert: Callable[[str], Any] = str.lower) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        if not re.fullmatch(pattern, text, re.IGNORECASE):
            raise ValueError
        return convert(text)

    return read


_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "always": (_one("", lambda _: True), "@always"),
    "dialect": (_one(r"\w+"), "@dialect postgres"),
    "engine": (_one("duckdb|spark"), "@engine spark"),
    "materialize": (_one("table|view"), "@materialize view"),
    "retries": (_one("[0-9]{1,4}", int), "@retries 2"),
    "timeout": (_timeout, "@timeout 10m"),
    "check": (_one(".+", str), "@check unique(id)"),
    "warn": (_one(".+", str), "@warn amount > 0"),
    "incremental": (_incremental, "@incremental append`, `upsert(id, updated_at)` or `partition(day) on orders"),
}


def read(comments: Iterable[tuple[str, int]]) -> tuple[dict[str, Any], list[Fault]]:
    found: dict[str, Any] = {}
    faults: list[Fault] = []
    for gap, word, rest, line in _candidates(comments):
        if word not in _READERS or gap:
            if meant := _near_miss(word.lower()):
                faults.append((f"unknown directive `@{gap}{word}`", f"did you mean `@{meant}`?", line))
            continue
        reader, example = _READERS[word]
        try:
            value = reader(rest)
        except (ValueError, HeadwaterError):
            faults.append((f"cannot read `{f'@{word} {rest}'.strip()}`", f"write it like `-- {example}`", line))
            continue
        if word in ("check", "warn"):
            found.setdefault("checks", []).append((value, word == "warn", line))
        elif found.setdefault(word, value) != value:
            faults.append((f"`@{word}` is given twice", "keep one", line))
    return found, faults


def _candidates(comments: Iterable[tuple[str, int]]) -> Iterator[tuple[str, str, str, int]]:
    for comment, first in comments:
        for line, text in enumerate(comment.removesuffix("*/").split("\n"), first):
            if match := _DIRECTIVE.fullmatch(text):
                yield match[1], match[2], match[3].strip(), line


def _near_miss(word: str) -> str | None:
    import difflib

    alike = [name for name in _READERS if name[:4] == word[:4]]
    return next(iter(difflib.get_close_matches(word, _READERS, n=1, cutoff=0.75) or alike), None)
