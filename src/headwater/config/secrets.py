"""Secrets stand in the settings as `${NAME}`, and come from the environment only when a step needs them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from headwater.config.settings import NAMED_TABLES, Settings
from headwater.errors import StepError

_REFERENCE = re.compile(r"\$\{(\w+)\}")
_SHORTEST = 4  # hiding every "1" or "ab" would garble a log, and give the secret away by where it is missing


def expand(text: str, owner: str, encode: Callable[[str], str] = str) -> str:
    """`encode` is applied to a value that is only a part of the text, such as the password in a URL."""

    def value(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise StepError(f"{owner} needs the environment variable {match[1]}, which is not set", "export it first")
        return os.environ[match[1]] if match[0] == text else encode(os.environ[match[1]])

    return _REFERENCE.sub(value, text)


def scrubber(settings: Settings, *texts: str) -> Callable[[str], str]:
    """A function that takes every secret of these settings, or that `texts` name, out of a text."""
    entries = [
        asdict(entry) for table in NAMED_TABLES if table != "sources" for entry in getattr(settings, table).values()
    ]
    names = {name for text in _texts([*entries, *texts]) for name in _REFERENCE.findall(text)}
    values = {
        form for name in names if os.environ.get(name) for form in _forms(os.environ[name]) if len(form) >= _SHORTEST
    }
    if not values:
        return str
    pattern = re.compile("|".join(map(re.escape, sorted(values, key=len, reverse=True))))
    return lambda text: pattern.sub("***", text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _forms(secret: str) -> Iterator[str]:
    """A secret as it may be printed: whole or by lines, encoded for a URL, or just the password in it."""
    from urllib.parse import quote, unquote

    passwords = [a or b for a, b in re.findall(r"://[^/:@]*:(.+)@|password=([^&\s]+)", secret)]
    for each in (secret, *secret.splitlines(), *passwords):
        yield from (each, quote(each, safe=""), unquote(each), repr(each)[1:-1])
