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


def expand(text: str, owner: str, encode: Callable[[str], str] = str, between: Callable[[str], str] = str) -> str:
    """`encode` is applied to a value that is only a part of the text, such as the password in a URL.

    `between` is applied to the rest of the text, so that what it puts there is never taken for a reference.
    """
    if whole := _REFERENCE.fullmatch(text):
        return _value(whole[1], owner)
    pieces = enumerate(_REFERENCE.split(text))
    return "".join(encode(_value(piece, owner)) if at % 2 else between(piece) for at, piece in pieces)


def expand_url(url: str, owner: str, between: Callable[[str], str] = str) -> str:
    """A variable may hold the URL's start, its host with a port, or some of its path; elsewhere it is one value."""
    from urllib.parse import quote

    pieces, done = _REFERENCE.split(url), ""
    for at, piece in enumerate(pieces):
        if at % 2 == 0:
            done += between(piece)
        elif not done:
            done = _value(piece, owner)
        else:
            is_login = done.count("/") == 2 and "@" in "".join(pieces[at:]).partition("/")[0]
            done += quote(_value(piece, owner), safe="" if is_login or "?" in done else ":/")
    return done


def _value(name: str, owner: str) -> str:
    if not os.environ.get(name):
        raise StepError(f"{owner} needs the environment variable {name}, which is not set", "export it first")
    return os.environ[name]


def scrubber(settings: Settings, *texts: str) -> Callable[[str], str]:
    """A function that takes every secret of these settings, or that `texts` name, out of a text."""
    entries = [
        asdict(entry) for table in NAMED_TABLES if table != "sources" for entry in getattr(settings, table).values()
    ]
    texts = (*texts, settings.openlineage.url or "", settings.openlineage.api_key or "", "${OPENLINEAGE_API_KEY}")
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
