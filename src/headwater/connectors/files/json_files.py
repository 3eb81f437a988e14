"""JSON and JSON Lines: each object is a row, and each key a column."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import duckdb

from headwater.config import ReadOptions
from headwater.connectors.files import type_warnings
from headwater.connectors.files.evidence import Evidence
from headwater.connectors.files.json_columns import JsonColumns, JsonSurvey
from headwater.connectors.files.json_types import JsonNumber, as_json
from headwater.connectors.files.plain_json import NotPlain, PlainJson
from headwater.connectors.files.unpacking import FILE_NUMBER, Aside, Unpacked, by_part, described
from headwater.errors import StepError
from headwater.sql_text import file_list, identifier, literal

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SPACE = re.compile(r"[\s\ufeff\x1a]*")


def read[T](
    cursor: duckdb.DuckDBPyConnection,
    files: Sequence[Unpacked],
    options: ReadOptions,
    aside: Aside,
    write: Callable[[dict[int, str]], T],
    evidence: Evidence,
) -> tuple[T | None, list[str]]:
    """The table, or None if there are no rows, and warnings.

    `write` gets a query for each part, in which the columns in `types` are left as text.
    """
    parts = by_part(files)
    with suppress(NotPlain):  # reading it all finds the line to blame
        return _read_by_duckdb(cursor, parts, options, write, evidence), []
    surveys = {part: JsonSurvey(options) for part in parts}
    for file in files:
        for record in _records(file):
            surveys[file.part].add(record)
    if not any(survey.has_rows for survey in surveys.values()):
        return None, []
    columns = JsonColumns(surveys, options, evidence)
    if not (types := columns.settle()):
        return None, []
    names = described([file.name for file in files])
    warnings = [
        type_warnings.stray_value(names, columns.labels[key], "numbers", shape.stray)
        for key, shape in columns.shapes.items()
        if shape.stray and key not in columns.declared
    ]
    return write({part: _read_by_python(own, columns, types, aside) for part, own in parts.items()}), warnings


def _read_by_duckdb[T](
    cursor: duckdb.DuckDBPyConnection,
    parts: dict[int, list[Unpacked]],
    options: ReadOptions,
    write: Callable[[dict[int, str]], T],
    evidence: Evidence,
) -> T:
    """The fast path, on which DuckDB reads the files. It raises NotPlain if that could change a value."""
    if options.nulls:
        raise NotPlain
    readers = {part: PlainJson(cursor, own) for part, own in parts.items()}
    surveys = {part: JsonSurvey(options) for part in parts}
    try:
        for part, reader in readers.items():
            reader.survey(surveys[part], lambda text: _objects("", text, 1))
    except StepError:
        raise NotPlain from None
    columns = JsonColumns(surveys, options, evidence)
    plain = columns.plain_types()
    spellings = {key for survey in surveys.values() for key in survey.shapes}
    if not spellings or not plain or not spellings <= plain.keys():
        raise NotPlain
    items = []
    for key, kind in columns.settle().items():
        name = value = identifier(columns.labels[key])
        if kind.startswith(("DATE", "TIMESTAMP")) and not kind.endswith("]") and "missing" in columns.shapes[key].kinds:
            value = f"CASE WHEN {columns.shapes[key].is_missing(name)} THEN NULL ELSE {name} END"
        items.append(f"CAST({value} AS {kind}) AS {name}")
    queries = {part: reader.select(items, plain) for part, reader in readers.items()}
    try:
        return write(queries)
    except duckdb.BinderException:
        raise NotPlain from None
    except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
        if "JSON" not in str(error):  # as it is where an object has a key twice
            raise
        raise NotPlain from None


def _read_by_python(files: Sequence[Unpacked], columns: JsonColumns, types: dict[str, str], aside: Aside) -> str:
    """The slow path: Python reads every value, and writes it again in a form that DuckDB does not change."""
    places = {key: f"c{at}" for at, key in enumerate(types)}
    longest = 1 << 24
    with open(path := aside(""), "w", encoding="ascii") as copy:
        for file in files:
            for record in _records(file):
                row = {places[key]: value for key, value in columns.conformed(record)}
                if file.number is not None:
                    row[FILE_NUMBER] = file.number
                longest = max(longest, copy.write(json.dumps(row) + "\n"))
    typed = ", ".join(f"{places[key]}: {literal(kind)}" for key, kind in types.items())
    items = [f"{places[key]} AS {identifier(label)}" for key, label in columns.labels.items()]
    if files[0].number is not None:
        typed += f", {FILE_NUMBER}: 'INTEGER'"
        items.append(FILE_NUMBER)
    return (
        f"SELECT {', '.join(items)}"
        f" FROM read_json({file_list([path])}, format = 'newline_delimited', records = true, columns = {{{typed}}},"
        f" maximum_object_size = {longest + 8}, hive_partitioning = false)"
    )


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        key = next((key for key, value in pairs if value != found[key]), None)
        if key is not None:
            raise ValueError(f"an object gives the key `{key}` two values")
    return found


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=JsonNumber
)


def _records(file: Unpacked) -> Iterator[dict[str, Any]]:
    with open(file.path, encoding="utf-8-sig") as stream:
        is_lines = file.format == "jsonl" and stream.readline().strip() not in ("[", "{")
        stream.seek(0)
        if is_lines:
            for line, text in enumerate(stream, 1):
                yield from _objects(file.name, text, line)
        else:
            yield from _objects(file.name, stream.read(), line=1)


def _objects(name: str, text: str, line: int) -> Iterator[dict[str, Any]]:
    """Each object in a run of objects or arrays of them, which starts at `line`."""
    start = end = 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = _DECODER.raw_decode(text, start)
            if _SURROGATE.search(text, start, end):
                as_json(value).encode()
        except UnicodeEncodeError as error:
            message = f"a string holds half a character, {error.object[error.start]!a}"
            raise StepError(message, "remove that escape, or add its other half", name, line) from None
        except json.JSONDecodeError as error:
            line += text.rstrip().count("\n", start, error.pos)
            hint = "mend that line; if the file was cut short, fetch it again"
            raise StepError(f"this is not valid JSON: {error.msg.removesuffix(' at')}", hint, name, line) from None
        except (ValueError, RecursionError) as error:
            raise StepError(f"cannot read the JSON: {error}", "mend that value", name, line) from None
        records = value if isinstance(value, list) else [value]
        for record in records:
            if not isinstance(record, dict):
                hint = 'write each row as an object, such as {"id": 1}, or use read_json(...) in SQL'
                raise StepError(f"a row is `{as_json(record)[:40]}`, which is no JSON object", hint, name, line)
            yield record
