"""Lets DuckDB read JSON whose values it would not change, which is most JSON.

`JsonShape` still infers the types, so that they are the same as on the slow path through Python. But it need not see a
row whose keys and kinds of value it has met. One regular expression matches those, and DuckDB hands it only the rest.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import duckdb

from headwater.connectors.files.json_columns import JsonSurvey
from headwater.connectors.files.json_types import CLOCK, YEAR, JsonShape
from headwater.connectors.files.unpacking import FILE_NUMBER, Unpacked
from headwater.names import fold
from headwater.sql_text import file_list, literal

_FIRST_ROWS = 50
_MOST_ROWS = 200_000  # with more unusual ones, Python may as well read all
_LONGEST_PATTERN = 200_000  # characters; RE2 refuses one that is several times as long

# The numbers that a double might not hold. A match within a string only costs time.
_LONG_NUMBER = r"[:,\[]\s*(-?\d[\d.]{15,}(?:[eE][-+]?\d+)?)"
_DIGITS = r"trim(regexp_replace({}, '[eE].*|[-.]', '', 'g'), '0')"

_DAY = (  # the 29th of February is left to Python
    rf"{YEAR}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
)
_TIME = rf"{_DAY}[T ]{CLOCK}:[0-5]\d(?:\.\d{{1,6}})?"
_WHOLE = r"-?\d{1,15}"
_SHORT_FRACTIONS = "|".join(rf"\d{{{count}}}\.\d{{1,{15 - count}}}" for count in range(1, 15))
_EXPONENT = r"[eE][-+]?\d\d?"
_DOUBLE = rf"{_WHOLE}(?:{_EXPONENT})?|-?(?:{_SHORT_FRACTIONS})(?:{_EXPONENT})?"
_ANY_FRACTION = rf"-?\d+\.\d+(?:{_EXPONENT})?"
# For each kind of value, some values that cannot change the type of a shape which has that kind and stays plain.
_SAME_AS = {
    "truth": "true|false",
    "whole": _WHOLE,
    "big whole": r"-?(?:\d{1,18}|[1-8]\d{18})",
    "fraction": _DOUBLE,
    "other double": _DOUBLE,
    "text": r'"(?:[^"\\]|\\.)*"',
    "date": f'"{_DAY}"',
    "time": f'"{_TIME}"',
    "zoned time": f'"{_TIME}(?:Z|[-+]{CLOCK})"',
}


class NotPlain(Exception):
    """DuckDB would change a value, or cannot read the files."""


class PlainJson:
    """The files of one part."""

    def __init__(self, cursor: duckdb.DuckDBPyConnection, files: Sequence[Unpacked]) -> None:
        self._cursor, self._first_number = cursor, files[0].number
        paths = [file.path for file in files]
        self._files = f"{file_list(paths)}, format = 'auto', compression = 'uncompressed', hive_partitioning = false"
        for path in paths:  # DuckDB takes an array that was cut off after a comma for a whole one
            with open(path, "rb") as file:
                file.seek(max(os.path.getsize(path) - 1000, 0))
                if not file.read().rstrip().endswith((b"]", b"}")):
                    raise NotPlain

    def survey(self, survey: JsonSurvey, records_in: Callable[[str], Iterable[dict[str, Any]]]) -> None:
        """Show it every row that could tell it something, in order."""
        objects = f"read_json_objects({self._files})"
        usual, shown = None, 0
        try:
            self._cursor.execute(f"SELECT json FROM {objects} LIMIT {_FIRST_ROWS}")
            while texts := self._cursor.fetchmany(wanted := max(shown, _FIRST_ROWS)):
                for (text,) in texts:
                    for record in records_in(text):
                        survey.add(record)
                if survey.has_two_spellings or not all(shape.plain_type() for shape in survey.shapes.values()):
                    raise NotPlain
                if len(texts) < wanted:
                    break
                shown, pattern = shown + wanted, _object_pattern(survey.shapes)
                if len(pattern) > _LONGEST_PATTERN or shown > _MOST_ROWS:
                    raise NotPlain
                if pattern != usual:  # else the search goes on where it is
                    usual = pattern
                    is_usual = f"regexp_full_match(json, {literal(usual)})"
                    self._cursor.execute(f"SELECT json FROM {objects} WHERE NOT {is_usual}")
            if usual and any(leaf.has_long_fraction for leaf in _within(survey.shapes.values())):
                self._require_doubles(objects)
        except duckdb.InvalidInputException, duckdb.ConversionException, duckdb.BinderException:
            raise NotPlain from None

    def _require_doubles(self, objects: str) -> None:
        """More than 15 digits are kept only if they are a double's own, printed out."""
        double = "TRY_CAST(n AS DOUBLE)"
        written, shortest, longest = map(_DIGITS.format, ("n", f"{double}::VARCHAR", f"printf('%.17g', {double})"))
        if self._cursor.execute(f"""
            FROM (SELECT unnest(regexp_extract_all(json, '{_LONG_NUMBER}', 1)) AS n FROM {objects})
            WHERE NOT regexp_full_match(n, '-?\\d+') AND {written} NOT IN ({shortest}, {longest}) LIMIT 1
        """).fetchall():
            raise NotPlain

    def select(self, items: list[str], types: Mapping[str, str]) -> str:
        """A query for `items`, of rows whose keys have these types. If the files are numbered, it adds FILE_NUMBER."""
        if self._first_number is not None:
            if "file_index" in map(fold, types):  # the key would hide DuckDB's own column
                raise NotPlain
            items = [*items, f"file_index::BIGINT + {self._first_number} AS {FILE_NUMBER}"]
        columns = ", ".join(f"{literal(label)}: {literal(kind)}" for label, kind in types.items())
        return f"SELECT {', '.join(items)} FROM read_json({self._files}, records = true, columns = {{{columns}}})"


def _object_pattern(fields: Mapping[str, JsonShape]) -> str:
    """It is tried only on valid JSON, so it need not say where commas go."""
    pairs = (rf"{_string_pattern([key])}\s*:\s*(?:{_value_pattern(shape)})" for key, shape in fields.items())
    return rf"\{{\s*(?:(?:{'|'.join(pairs)})[\s,]*)*\}}"


def _value_pattern(shape: JsonShape) -> str:
    ways = ["null", *dict.fromkeys(_SAME_AS[kind] for kind in sorted(shape.kinds) if kind in _SAME_AS)]
    if shape.has_long_fraction:
        ways.append(_ANY_FRACTION)
    if "missing" in shape.kinds:
        ways.append(_string_pattern(shape.null_words))
    if "object" in shape.kinds:
        ways.append(_object_pattern(shape.fields))
    if shape.items:  # a separator follows each item, or one long number would pass for two short ones
        item = _value_pattern(shape.items)
        ways.append(rf"\[\s*(?:(?:{item})(?:\s*,\s*(?:{item}))*)?\s*\]")
    return "|".join(ways)


def _string_pattern(texts: Iterable[str]) -> str:
    spellings = {json.dumps(text, ensure_ascii=is_escaped) for text in texts for is_escaped in (False, True)}
    return f"(?:{'|'.join(re.sub(r'[][\\.^$*+?(){}|]', r'\\\g<0>', each) for each in sorted(spellings))})"


def _within(shapes: Iterable[JsonShape]) -> Iterator[JsonShape]:
    for shape in shapes:
        yield shape
        yield from _within([*shape.fields.values(), *filter(None, [shape.items])])
