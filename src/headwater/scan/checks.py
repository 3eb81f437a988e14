"""Reads the text of checks, wherever they are declared, and joins them to the project's macros and datasets."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import TYPE_CHECKING

from headwater import digests
from headwater.cache import Cache
from headwater.errors import Problem
from headwater.scan.sql.linking import Linker
from headwater.transforms import Check, Transform

if TYPE_CHECKING:
    from headwater.scan.sql.syntax import Parser


def declared(dataset: str, checks: Iterable[str], warn: Iterable[str], line: int | None = None) -> list[Check]:
    return [Check(dataset, text, warns, line) for warns, texts in ((False, checks), (True, warn)) for text in texts]


def link_checks(
    transforms: Iterable[Transform],
    linker: Linker,
    datasets: Container[str],
    cache: Cache,
    parser: Callable[[], Parser],
) -> None:
    """A check that cannot be read becomes a problem of its transform."""
    for transform in transforms:
        for check in transform.checks:
            if (facts := cache.get(check.text)) is None:
                from headwater.scan.sql.conditions import read_check

                cache.put(check.text, facts := read_check(check.text, parser()))
            query = check.query = Transform(transform.id, "sql", transform.file, check.line or transform.line, [])
            if "fault" in facts:
                query.problem(f"cannot read the check `{check.text}`: {facts['fault'][0]}", facts["fault"][1])
            else:
                linker.link_alone(query, facts["part"], datasets)
                check.unique, check.min_rows = facts.get("unique"), facts.get("min_rows")
                values = {name: repr(value) for name, value in query.variables.items()}
                check.code = digests.of_value([query.code, values, check.min_rows])[:32]
                if query.files:
                    query.problem(f"the check `{check.text}` reads a file", "make the file a source, and read that")
            transform.problems += [
                Problem(*each[:3], query.line) if each.file == query.file else each for each in query.problems
            ]
        transform.checks = [check for check in transform.checks if not check.query.problems]
    cache.save()
