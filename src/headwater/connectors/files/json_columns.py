"""From the keys of JSON rows to columns, whose names cannot differ only in letter case."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from headwater.config import ReadOptions
from headwater.connectors.files.evidence import Evidence
from headwater.connectors.files.json_types import JsonShape
from headwater.connectors.files.layout import distinct
from headwater.connectors.files.value_parsers import NULL_WORDS
from headwater.names import fold


def _null_words(options: ReadOptions) -> set[str]:
    return {"", *(NULL_WORDS if options.nulls is None else ())}


class JsonSurvey:
    """What the rows of one part hold under each key, as it is spelled."""

    def __init__(self, options: ReadOptions) -> None:
        self._nulls, self._words = set(options.nulls or ()), _null_words(options)
        self._folded: set[str] = set()
        self.shapes: dict[str, JsonShape] = {}
        self.clashing: set[str] = set()  # the folded keys that some row has in two spellings
        self.has_rows = False

    def add(self, record: dict[str, Any]) -> None:
        self.has_rows = True
        for key, value in record.items():
            if key not in self.shapes:
                self.shapes[key] = JsonShape(self._words)
                self._folded.add(fold(key))
            if not (isinstance(value, str) and value in self._nulls):
                self.shapes[key].add(value)
        if self.has_two_spellings:
            self.clashing.update(key for key, count in Counter(map(fold, record)).items() if count > 1)

    @property
    def has_two_spellings(self) -> bool:
        return len(self._folded) < len(self.shapes)


class JsonColumns:
    """The columns of all parts, by their folded names.

    `id` in one row and `ID` in the next are one column. Once any row has both, they are two in every row, and the
    later spelling is numbered as in a CSV's header.
    """

    def __init__(self, surveys: Mapping[int, JsonSurvey], options: ReadOptions, evidence: Evidence) -> None:
        self._evidence, self._nulls = evidence, set(options.nulls or ())
        self.declared = set(map(fold, options.types))
        for part, survey in surveys.items():
            evidence.parts[part]["keys"] = [[key, shape.state()] for key, shape in survey.shapes.items()]
            evidence.parts[part]["clashing keys"] = sorted(survey.clashing)
        states, folded = dict(evidence.facts("keys")), set(evidence.facts("clashing keys"))
        clashing = [key for key in states if fold(key) in folded]
        self._renamed = dict(zip(clashing, distinct(clashing, taken=states), strict=True))
        self._column_of: dict[str, str] = {}
        self.labels: dict[str, str] = {}
        self.shapes: dict[str, JsonShape] = {}
        for spelling, state in states.items():
            name = self._renamed.get(spelling, spelling)
            key = self._column_of[spelling] = fold(name)
            self.labels.setdefault(key, name or f"column{len(self.labels) + 1}")
            self.shapes.setdefault(key, JsonShape(_null_words(options))).recall(state)
        for survey in surveys.values():
            for spelling, shape in survey.shapes.items():
                self.shapes[self._column_of[spelling]].count_in(shape)

    def plain_types(self) -> dict[str, str] | None:
        """By label, the types as which DuckDB reads the values just as they are. None if some column has none."""
        types = {}
        for key, shape in self.shapes.items():
            kind = shape.plain_type()
            if not kind or (key in self.declared and kind not in ("VARCHAR", "BIGINT", "BOOLEAN")):
                return None
            types[self.labels[key]] = kind
        return None if self._renamed or not "".join(types).isprintable() else types

    def settle(self) -> dict[str, str]:
        """Each column's type."""
        types = {key: shape.settle(key in self.declared) for key, shape in self.shapes.items()}
        self._evidence.choose("renamed keys", self._renamed, "keys differ only in letter case")
        treatments = {self.labels[key]: shape.treatment() for key, shape in self.shapes.items()}
        self._evidence.choose_columns("keys", treatments)
        return types

    def conformed(self, record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """Once settled: the record's values by column, with `nulls` applied."""
        for spelling, value in record.items():
            if not (isinstance(value, str) and value in self._nulls):
                key = self._column_of[spelling]
                yield key, self.shapes[key].conform(value)
