"""JSON and JSON Lines: each object is a row, and each key a column."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from headwater.config import Reading
from headwater.connectors.files.evidence import Evidence, Unlike
from headwater.connectors.files.readings import NULL_WORDS
from headwater.connectors.files.shapes import Number, Shape, as_json
from headwater.connectors.files.text import Aside, Unpacked, as_utf8, undecodable
from headwater.errors import StepError
from headwater.quoting import file_list, fold, identifier, literal

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SPACE = re.compile(r"[\s\ufeff\x1a]*")


def read(
    files: Sequence[Unpacked], options: Reading, aside: Aside, evidence: Evidence
) -> tuple[str | None, dict[str, Any]]:
    """A query for the table, or None if there are no rows. The columns that `types` names are left as text."""
    decoded = [(file, *as_utf8(file, options.encoding, aside)) for file in files]
    nulls = set(options.nulls or ())
    words = {"", *(NULL_WORDS if options.nulls is None else ())}
    labels: dict[str, str] = {}
    shapes: dict[str, Shape] = {}

    def rows() -> Iterator[dict[str, Any]]:
        for file, path, _ in decoded:
            for record, line in _records(file._replace(path=path)):
                row = {}
                for name, value in record.items():
                    if (key := fold(name)) in row:
                        message = f"the keys `{labels[key]}` and `{name}` differ only in letter case"
                        raise StepError(message, "rename one: column names ignore case", file.name, line)
                    if key not in labels:
                        labels[key], shapes[key] = name or f"column{len(labels) + 1}", Shape(words)
                    row[key] = None if isinstance(value, str) and value in nulls else value
                yield row

    for row in rows():
        for key, value in row.items():
            shapes[key].add(value)
    declared = set(map(fold, options.types))
    if earlier := evidence.earlier.get("shapes"):
        evidence.admit(labels.values(), [label for label, _ in earlier])
        labels = {fold(label): label for label, _ in earlier}
        shapes = {key: shapes.get(key, Shape(words)) for key in labels}
        for label, state in earlier:
            before, now = Shape().recall(state), shapes[fold(label)].recall(state, evidence.is_last)
            for shape in (before, now):
                shape.settle(fold(label) in declared)
            if before.treatment() != now.treatment():
                raise Unlike(f"the column `{label}` holds another kind of value")
    if not shapes:
        return None, {}
    evidence.found["shapes"] = [[labels[key], shape.state()] for key, shape in shapes.items()]
    places = {key: f"c{at}" for at, key in enumerate(shapes)}
    columns = ", ".join(f"{places[key]}: {literal(shape.settle(key in declared))}" for key, shape in shapes.items())
    longest = 1 << 24
    with open(path := aside(""), "w", encoding="ascii") as copy:
        for row in rows():
            text = json.dumps({places[key]: shapes[key].conform(value) for key, value in row.items()})
            longest = max(longest, copy.write(text + "\n"))
    query = (
        f"SELECT {', '.join(f'{places[key]} AS {identifier(label)}' for key, label in labels.items())}"
        f" FROM read_json({file_list([path])}, format = 'newline_delimited', records = true, columns = {{{columns}}},"
        f" maximum_object_size = {longest + 8}, hive_partitioning = false)"
    )
    return query, {"encoding": ", ".join(dict.fromkeys(encoding for *_, encoding in decoded))}


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        key = next((key for key, value in pairs if value != found[key]), None)
        if key is not None:
            raise ValueError(f"an object gives the key `{key}` two values")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=Number, parse_float=Number, parse_constant=Number)


def _records(file: Unpacked) -> Iterator[tuple[dict[str, Any], int]]:
    try:
        with open(file.path, encoding="utf-8-sig") as stream:
            is_lines = file.format == "jsonl" and stream.readline().strip() not in ("[", "{")
            stream.seek(0)
            for line, text in enumerate(stream if is_lines else [stream.read()], 1):
                yield from _objects(file.name, text, line)
    except UnicodeError:
        raise undecodable(file.name, "utf-8") from None


def _objects(name: str, text: str, line: int) -> Iterator[tuple[dict[str, Any], int]]:
    """Each object in a run of objects or arrays of them, and the line on which its top-level value starts."""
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
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                hint = 'write each row as an object, such as {"id": 1}, or use read_json(...) in SQL'
                raise StepError(f"a row is `{as_json(record)[:40]}`, which is no JSON object", hint, name, line)
            yield record, line
