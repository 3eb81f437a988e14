"""What type inference learned from a source's files, in a form that can gain and lose some of them.

A source is cut into parts, most of which are one file. Each part has its own facts, and every choice of a column or a
type is made from the facts of all parts, in order. So a load can leave out the parts whose facts it is given. If it
comes to the choices that were made before, their stored rows are those that a load of all files would give.

Facts are what some rows have shown, and may be incomplete. That the other rows agree with a choice was checked as they
were written.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

lazy from headwater.connectors.files.json_types import merged_states

Facts = dict[str, Any]
"""JSON, by topic. It holds no value of any row, and no file's name."""

OBSTACLE = "obstacle"
"""Among the choices, if they were made on more than the facts: why the next load must read all files."""


class MustLoadAll(Exception):
    """The files that were left out must be read too. The message says why."""


class Collision(NamedTuple):
    """Two values of a column that differ as text and are equal as numbers, such as `1.10` and `1.1`."""

    column: str
    longer: str
    shorter: str


@dataclass
class Evidence:
    """By default, all files are one part, of which nothing is known."""

    parts: list[Facts] = field(default_factory=lambda: [{}])  # a load fills in those of the files that it reads
    part_of: Mapping[str, int] = field(default_factory=dict)  # for the name of each of those files
    earlier: dict[str, Any] = field(default_factory=dict)  # the choices made before, if some parts are left out
    earlier_facts: Facts = field(default_factory=dict)  # those that led to them
    chosen: dict[str, Any] = field(default_factory=dict)  # filled in by this load, as JSON
    collisions: list[Collision] = field(default_factory=list)  # one for each column that is text because of one

    def facts(self, topic: str) -> Any:
        """What all parts together have shown, or None."""
        return _of_topic(topic, self.parts)

    def choose(self, topic: str, choice: Any, if_changed: str) -> None:
        """Record a choice that must be the same for all parts."""
        if self.earlier and self.earlier.get(topic) != choice:
            raise MustLoadAll(if_changed)
        self.chosen[topic] = choice

    def choose_columns(self, topic: str, columns: Mapping[str, Any]) -> None:
        """The same for a list of columns, each with how it is read."""
        before = dict(self.earlier.get(topic, ()))
        faults = [
            *(f"the column `{name}` is new" for name in columns if name not in before),
            *(f"no file has the column `{name}` any more" for name in before if name not in columns),
            *(f"the column `{name}` has another type" for name in columns if columns[name] != before.get(name)),
            "the columns come in another order",
        ]
        self.choose(topic, [[name, how] for name, how in columns.items()], faults[0])


def together(parts: Iterable[Facts]) -> Facts:
    """The facts of several parts as those of one."""
    parts = list(parts)
    return {topic: _of_topic(topic, parts) for topic in sorted({topic for part in parts for topic in part})}


def _of_topic(topic: str, parts: list[Facts]) -> Any:
    merged = None
    for facts in {id(part): part[topic] for part in parts if topic in part}.values():  # equal parts may be one object
        merged = facts if merged is None else _MERGES[topic.partition(":")[0]](merged, facts)
    return merged


def _distinct(first: list[Any], second: list[Any]) -> list[Any]:
    return first + [each for each in second if each not in first]


def _either_bits(first: list[list[int]], second: list[list[int]]) -> list[list[int]]:
    return [list(map(operator.or_, *column, strict=True)) for column in zip(first, second, strict=True)]


_MERGES: dict[str, Callable[[Any, Any], Any]] = {
    "folders": _distinct,  # hive.py
    "headers": _distinct,  # delimited.py
    "schemas": _distinct,  # parquet.py
    "decimal commas": operator.or_,  # workbooks.py
    "keys": lambda first, second: merged_states(first, second),  # json_files.py; the lambda keeps its import lazy
    "clashing keys": _distinct,
    "cells": _either_bits,  # type_inference.py, for each of its three uses
    "dates": _either_bits,
    "declared": _either_bits,  # for a column from folders, its name follows a colon
}
