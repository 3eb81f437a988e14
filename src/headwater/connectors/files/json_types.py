"""The type of a JSON value, inferred from every value that occurs under the same key."""

import json
import re
from collections.abc import Collection
from datetime import datetime
from decimal import Decimal
from typing import Any

from headwater.connectors.files.value_parsers import is_among
from headwater.names import fold
from headwater.sql_text import identifier

_MOST_FIELDS = 200  # an object with more keys than this is a map, whose keys are data
CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_MOMENT = re.compile(rf"{YEAR}-\d\d-\d\d([T ]{CLOCK}:[0-5]\d(?:\.\d{{1,6}})?(Z|[-+]{CLOCK})?)?", re.ASCII)
_LONG_FRACTION = re.compile(r"-?\d{1,20}\.\d{1,18}")
# Each type, narrowest first, with the kinds of value that it holds exactly. The kinds are stored with versions.
_KINDS_HELD = {
    "BOOLEAN": {"truth"},
    "BIGINT": {"whole", "big whole"},
    "DOUBLE": {"whole", "fraction", "other double"},
    "DECIMAL(38,18)": {"whole", "big whole", "fraction", "long fraction"},
    "DATE": {"date"},
    "TIMESTAMP": {"date", "time"},
    "TIMESTAMPTZ": {"zoned time"},
}
_NUMBERS = _KINDS_HELD["DOUBLE"] | _KINDS_HELD["DECIMAL(38,18)"]
_STRINGS = {"text", "missing", "date", "time", "zoned time"}


class JsonNumber(str):
    """A JSON number, as it was written."""


def _kind_of_number(text: str) -> str:
    if len(text) < 40 and text.lstrip("-").isdigit():
        size = abs(int(text))
        return "whole" if size <= 2**53 else "big whole" if size < 2**63 else "other number"
    plain = _LONG_FRACTION.fullmatch(text)
    if plain and len(text) < 16:
        return "fraction"
    if len(text.lower().partition("e")[2]) > 4:
        return "other number"
    double = float(text)
    if text == "NaN" or Decimal(text) in (Decimal(repr(double)), Decimal(f"{double:.17g}")):
        return "fraction" if plain else "other double"
    return "long fraction" if plain else "other number"


def _kind_of_text(text: str) -> str:
    if not (moment := _MOMENT.fullmatch(text)):
        return "text"
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return "text"
    return "zoned time" if moment[2] else "time" if moment[1] else "date"


def as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(key)}:{as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_json, value))}]"
    return value if isinstance(value, JsonNumber) else json.dumps(value, ensure_ascii=False, default=str)


def merged_states(first: list[Any], second: list[Any]) -> list[Any]:
    """Each is a list of keys, with the `state` of each key's shape."""
    shapes: dict[str, JsonShape] = {}
    for key, state in (*first, *second):
        shapes.setdefault(key, JsonShape()).recall(state)
    return [[key, shape.state()] for key, shape in shapes.items()]


class JsonShape:
    """`add` every value, then `settle` the type, then `conform` each value to it."""

    def __init__(self, null_words: Collection[str] = ()) -> None:
        self.null_words = null_words  # missing values, unless the column is text
        self.kinds: set[str] = set()
        self.fields: dict[str, JsonShape] = {}
        self.items: JsonShape | None = None
        self._type = "VARCHAR"
        self.has_long_fraction = False
        self._numbers = self._strays = 0
        self._first_stray = ""

    def add(self, value: Any) -> None:
        if isinstance(value, str):
            if isinstance(value, JsonNumber):
                kind = _kind_of_number(value)
            else:
                kind = "missing" if value in self.null_words else _kind_of_text(value)
            self.kinds.add(kind)
            if kind in _NUMBERS:
                self.has_long_fraction = self.has_long_fraction or (len(value) > 16 and "whole" not in kind)
                self._numbers += 1
            elif kind != "missing":
                self._strays += 1
                self._first_stray = self._first_stray or as_json(value)
        elif isinstance(value, bool):
            self.kinds.add("truth")
        elif isinstance(value, list):
            self.kinds.add("list")
            self.items = self.items or JsonShape()
            for item in value:
                self.items.add(item)
        elif value is not None:
            self.kinds.add("object")
            if "map" not in self.kinds:
                for key, item in value.items():
                    (self.fields.get(key) or self.fields.setdefault(key, JsonShape())).add(item)
                self._forget_keys_of_map()

    def _forget_keys_of_map(self) -> None:
        if len(self.fields) > _MOST_FIELDS or "map" in self.kinds:
            self.kinds.add("map")
            self.fields = {}

    def state(self) -> list[Any]:
        """What the values have shown, as JSON to store with the version. `recall` reads it back."""
        fields = [[key, shape.state()] for key, shape in self.fields.items()]
        return [sorted(self.kinds), fields, self.items and self.items.state()]

    def recall(self, state: list[Any]) -> JsonShape:
        """Add the values that `state` stands for."""
        kinds, fields, items = state
        self.kinds.update(kinds)
        for key, inner in fields:
            self.fields.setdefault(key, JsonShape()).recall(inner)
        self._forget_keys_of_map()
        if items:
            self.items = (self.items or JsonShape()).recall(items)
        return self

    def count_in(self, other: JsonShape) -> None:
        """Add the other's counts, which `stray` goes by and `state` leaves out."""
        self._numbers, self._strays = self._numbers + other._numbers, self._strays + other._strays
        self._first_stray = self._first_stray or other._first_stray

    def treatment(self) -> list[Any]:
        """Once settled: equal for two shapes that conform values alike."""
        if self._type == "VARCHAR":
            return [self._type, self.kinds.isdisjoint(("list", "object"))]
        return [self._type, *(shape.treatment() for shape in (*self.fields.values(), self.items) if shape)]

    @property
    def stray(self) -> str | None:
        """Where most values are numbers, the first that is none, or one that no type holds."""
        return self._first_stray if self._numbers >= self._strays > 0 else None

    @property
    def _is_struct(self) -> bool:
        names = {fold(key) for key in self.fields if key and key.isprintable()}
        return self.kinds == {"object"} and 0 < len(names) == len(self.fields)

    def is_missing(self, text: str) -> str:
        """The SQL condition that a text is a missing value."""
        return is_among(text, self.null_words)

    def plain_type(self) -> str | None:
        """The type as which DuckDB reads the values just as they are, dates still being text. None if there is none."""
        if self.kinds == {"list"} and self.items:
            return (item := self.items.plain_type()) and f"{item}[]"
        if self._is_struct:
            fields = {identifier(key): shape.plain_type() for key, shape in self.fields.items()}
            return None if None in fields.values() else f"STRUCT({', '.join(f'{k} {t}' for k, t in fields.items())})"
        kinds = {"VARCHAR": _STRINGS} | {kind: _KINDS_HELD[kind] for kind in ("BOOLEAN", "BIGINT", "DOUBLE")}
        return next((kind for kind, holds in kinds.items() if self.kinds <= holds), None)

    def settle(self, as_text: bool = False) -> str:
        kinds = self.kinds - {"missing"}
        if as_text or not kinds:
            self._type = "VARCHAR"
        elif self.kinds == {"list"} and self.items:
            self._type = f"{self.items.settle()}[]"
        elif self._is_struct:
            fields = (f"{identifier(key)} {shape.settle()}" for key, shape in self.fields.items())
            self._type = f"STRUCT({', '.join(fields)})"
        else:
            self._type = next((kind for kind, holds in _KINDS_HELD.items() if kinds <= holds), "VARCHAR")
        return self._type

    def conform(self, value: Any) -> Any:
        """Numbers go to DuckDB as text, since its JSON parser would round the long ones."""
        if value is None:
            return None
        if self._type == "VARCHAR":
            is_plain = isinstance(value, str) and self.kinds.isdisjoint(("list", "object"))
            return value if is_plain else as_json(value)
        if isinstance(value, str) and not isinstance(value, JsonNumber) and value in self.null_words:
            return None
        if isinstance(value, dict):
            return {key: self.fields[key].conform(item) for key, item in value.items()}
        return list(map(self.items.conform, value)) if self.items else value
