"""DuckDB's errors, as the user should read them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

lazy import duckdb

from headwater.config import extensions
from headwater.errors import FULL_DISK, StepError, of_system

_NEEDS_EXTENSION = re.compile(r"\bINSTALL (\w+);|requires the extension \W?(\w+)")


def explain(error: duckdb.Error, file: str | None = None, first_line: int | None = None) -> StepError:
    """DuckDB's message, without its excerpt of our SQL, and with the line in the user's file."""
    if isinstance(error, duckdb.IOException):
        for number in (each for each in FULL_DISK if os.strerror(each) in str(error)):
            return StepError(*of_system(OSError(number, os.strerror(number)))[:2], file)
    message, *excerpt = re.split(r"\n+LINE (\d+):", str(error), maxsplit=1)
    line = first_line and first_line + (int(excerpt[0]) - 1 if excerpt else 0)
    first, _, rest = message.strip().partition("\n")
    hint = " ".join(rest.split()) or None
    if isinstance(error, duckdb.OutOfMemoryException):
        hint = "raise the setting `memory_limit`, or run fewer steps at once with -j"
    elif needed := _NEEDS_EXTENSION.search(message):
        hint = extensions.how_to_enable(needed[1] or needed[2])
    return StepError(first, hint, file, line)


@contextmanager
def as_step_errors(file: str | None) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise explain(error, file) from None
