"""CSV, TSV and the like: find each file's layout, infer the columns' types, and write one typed table."""

import itertools
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import duckdb

from headwater.config import ReadOptions
from headwater.connectors.files import type_warnings
from headwater.connectors.files.decimal_codes import DecimalCodes
from headwater.connectors.files.declared_types import declared_types, misfit
from headwater.connectors.files.declared_values import quick_test
from headwater.connectors.files.evidence import Evidence
from headwater.connectors.files.layout import LONG_ROW, Layout, find_layout, tidy
from headwater.connectors.files.summary_rows import SummaryRows
from headwater.connectors.files.type_inference import MISFIT, OFF_STYLE, TextColumns, TypeInference, from_first_rows
from headwater.connectors.files.unpacking import FILE_NUMBER, Aside, Unpacked, by_part, described
from headwater.connectors.files.value_parsers import CAST, EMPTY
from headwater.names import fold
from headwater.sql_text import identifier

_SAMPLE_ROWS = 200
_SHORT_BYTES = 1_000_000
_PART = "__part_number"


def read[T](
    cursor: duckdb.DuckDBPyConnection,
    files: Sequence[Unpacked],
    options: ReadOptions,
    aside: Aside,
    write: Callable[[dict[int, str]], T],
    evidence: Evidence,
    is_one_file: bool,
) -> tuple[T | None, dict[str, Any]]:
    """The table, or None if the files hold nothing, and how they were read. `write` gets each part's query."""
    found = (find_layout(file, options, aside) for file in files)
    summaries = SummaryRows(options, is_one_file)
    layouts = [summaries.removed_from(layout) for layout in found if layout]
    if not layouts:
        return None, {}
    notes: dict[str, Any] = {
        "separator": ", ".join(dict.fromkeys(repr(each.separator) for each in layouts if len(each.names) > 1)),
        "header_row": ", ".join(dict.fromkeys(str(each.header_row) for each in layouts)),
    }
    try:
        readable = [each if each.is_plain else tidy(each, aside) for each in layouts]
        table = _DelimitedTable(cursor, readable, options, evidence)
        written, warnings = table.write(write), table.warnings()
    except duckdb.InvalidInputException, duckdb.ConversionException:
        # DuckDB stops at mixed line ends and at blank lines with spaces, as well as at rows that are really broken.
        table = _DelimitedTable(cursor, [tidy(each, aside) for each in layouts], options, evidence)
        written, warnings = table.write(write), table.warnings()
    return written, notes | {"columns": table.column_notes, "warnings": summaries.warnings() + warnings}


def _scan_key(layout: Layout) -> object:
    """Neighbouring files with the same key share one `read_csv`. A file with long rows needs its own size limit."""
    return layout.names, layout.header_row, layout.path if layout.longest > LONG_ROW else None


def _of_file(numbers: list[Any]) -> str:
    """SQL for the number that belongs to a row's file, among the files of one scan."""
    return str(numbers[0]) if len(set(numbers)) == 1 else f"list_extract({numbers}, file_index::BIGINT + 1)"


class _DelimitedTable:
    """Several files as one table. Columns are matched by name, and files with the same separator form a group."""

    def __init__(
        self, cursor: duckdb.DuckDBPyConnection, layouts: list[Layout], options: ReadOptions, evidence: Evidence
    ) -> None:
        self._inference, self._layouts = TypeInference(cursor, options, evidence, "cells"), layouts
        self.column_notes: dict[str, str] = {}  # once written: how each column was parsed, for the user
        self._cursor, self._evidence = cursor, evidence
        self._is_numbered = layouts[0].number is not None
        for part, own in by_part(layouts).items():
            evidence.parts[part]["headers"] = [list(names) for names in dict.fromkeys(each.names for each in own)]
        headers = evidence.facts("headers")
        self._named = {fold(name) for names in headers for name in names}
        self._labels: dict[str, str] = {}
        for names in headers:
            for label in self._labels_of(names):
                self._labels.setdefault(fold(label), label)
        evidence.choose_columns("labels", {label: key in self._named for key, label in self._labels.items()})
        self._types = declared_types(cursor, options, self._labels.values(), layouts[0].name)
        separators = dict.fromkeys(layout.separator for layout in layouts)
        self._undeclared = [at for at, key in enumerate(self._labels) if key not in self._types]
        self._groups = [self._texts([each for each in layouts if each.separator == mark]) for mark in separators]

    def _labels_of(self, names: Sequence[str]) -> list[str]:
        """The header, with a name such as `column3` made up for each blank cell."""
        spare = (f"column{at + 1}" for at in range(len(names)))
        return [
            name or (other + "_" if other in self._named else other) for name, other in zip(names, spare, strict=True)
        ]

    def _places(self, layout: Layout) -> dict[str, int]:
        return {fold(label): at for at, label in enumerate(self._labels_of(layout.names))}

    def _texts(self, layouts: list[Layout]) -> TextColumns:
        firsts = (next(run) for _, run in itertools.groupby(layouts, _scan_key))
        return TextColumns(
            name=layouts[0].name,
            separator=layouts[0].separator,
            query=self._rows(layouts),
            labels=list(self._labels.values()),
            samples_by_part=[(layout.part, self._sample(layout)) for layout in firsts],
            declared={at: self._types[key] for at, key in enumerate(self._labels) if key in self._types},
        )

    def _sample(self, layout: Layout) -> list[list[str]]:
        rows = layout.sample[:_SAMPLE_ROWS]
        found = {key: [row[at] for row in rows if at < len(row)] for key, at in self._places(layout).items()}
        # A sample that no parser accepts saves trying any on the rows.
        return [["text"] if self._types.get(key) == "VARCHAR" else found.get(key, []) for key in self._labels]

    def _rows(self, layouts: list[Layout]) -> str:
        """The text in these files, which have one separator."""
        selects = []
        for _, run in itertools.groupby(layouts, _scan_key):
            alike = list(run)
            places = self._places(alike[0])
            items = [
                f"{f'c{places[key]}' if key in places else 'NULL::VARCHAR'} AS t{at}"
                for at, key in enumerate(self._labels)
            ]
            cells = ", ".join(f"c{at}" for at in places.values())
            items.append(_of_file([each.part for each in alike]))
            if self._is_numbered:
                items.append(_of_file([each.number for each in alike]))
            select = f"SELECT {', '.join(items)} FROM {alike[0].scan([each.path for each in alike])}"
            if len(places) > 1:  # with one column, a blank line is a NULL
                select += f" WHERE CASE WHEN c0 > '!' THEN true ELSE trim(concat({cells})) <> '' END"
            selects.append(select)
        columns = [*(f"c{at}" for at in range(len(self._labels))), "part"]
        if self._is_numbered:
            columns.append(FILE_NUMBER)
        return f"FROM ({' UNION ALL '.join(selects)}) AS texts({', '.join(columns)})"

    def warnings(self) -> list[str]:
        """Once written: why columns that look like numbers or dates are text."""
        files = described([layout.name for layout in self._layouts])
        columns = [at for at in self._undeclared if at not in self._codes.columns]
        warnings = [type_warnings.kept_as_codes(files, each) for each in self._codes.collisions]
        warnings += [type_warnings.merged_as_numbers(files, each) for each in self._codes.whole_number_collisions()]
        return warnings + type_warnings.explain(self._inference, self._groups, columns, files)

    def write[T](self, write: Callable[[dict[int, str]], T]) -> T:
        attempt = partial(self._infer_and_write, write)
        is_small = len(self._layouts) == 1 and self._layouts[0].is_small
        try:
            return attempt(None) if is_small and self._undeclared else from_first_rows(attempt)
        except duckdb.Error as error:
            if MISFIT not in str(error):
                raise
            raise misfit(error, self._layouts[0].name) from None

    def _infer_and_write[T](self, write: Callable[[dict[int, str]], T], row_limit: int | None) -> T:
        self._inference.decide(self._groups, row_limit)
        self._codes = DecimalCodes(self._inference, self._groups, self._undeclared, self._evidence)
        self._codes.assume_styles()
        try:
            return self._write(write)
        except duckdb.InvalidInputException as error:
            if OFF_STYLE not in str(error):
                raise
        self._codes.examine_all_values()
        return self._write(write)

    def _write[T](self, write: Callable[[dict[int, str]], T]) -> T:
        """A short file takes longer to plan a query for than to read, so the short ones are read in one."""
        parts = by_part(self._layouts)
        short = [part for part, own in parts.items() if sum(os.path.getsize(each.path) for each in own) < _SHORT_BYTES]
        if len(short) < 3:
            return write({part: self._query(own) for part, own in parts.items()})
        table = f"memory.main.__rows_{os.urandom(8).hex()}"  # unlike a temporary one, other cursors can read it
        rows = self._query([layout for part in short for layout in parts.pop(part)], with_part=True)
        self._cursor.execute(f"CREATE TABLE {table} AS {rows}")
        try:
            queries = {part: f"SELECT * EXCLUDE ({_PART}) FROM {table} WHERE {_PART} = {part}" for part in short}
            return write(dict(sorted((queries | {part: self._query(own) for part, own in parts.items()}).items())))
        finally:
            self._cursor.execute(f"DROP TABLE {table}")

    def _query(self, layouts: list[Layout], with_part: bool = False) -> str:
        """Each file gets the parsers of its group, but the rows stay in the order of the files."""
        groups = {group.separator: group for group in self._groups}
        runs = itertools.groupby(layouts, lambda layout: layout.separator)
        return " UNION ALL ".join(self._select(groups[mark], list(run), with_part) for mark, run in runs)

    def _select(self, group: TextColumns, layouts: list[Layout], with_part: bool) -> str:
        items, casts, unnamed = [], ["*"], []
        self.column_notes = {}
        for at, (key, label) in enumerate(self._labels.items()):
            parser, kind = group.chosen[at], self._types.get(key)
            if kind and CAST in (quick_test(kind, parser) or ""):
                casts.append(f"TRY_CAST(c{at} AS {kind}) AS cast{at}")
                value = self._inference.declared(group, at, kind, f"cast{at}")
            elif kind:
                value = self._inference.declared(group, at, kind)
            elif CAST in (parser.quick or ""):
                casts.append(f"TRY_CAST(c{at} AS {parser.type}) AS cast{at}")
                value = self._inference.value(parser, at, f"cast{at}")
            else:
                value = self._inference.value(parser, at)
            if parser is EMPTY and key not in self._named:  # what a separator at the end of each line leaves
                unnamed.append(f"coalesce({value}, '') <> 'a value'")  # always true, but it makes the check run
            else:
                items.append(f"{value} AS {identifier(label)}")
                self.column_notes[label] = "set by `types`" if kind else parser.name
        if self._is_numbered:
            items.append(FILE_NUMBER)
        if with_part:
            items.append(f"texts.part AS {_PART}")
        rows = f"FROM (SELECT {', '.join(casts)} {self._rows(layouts)}) AS texts"
        return f"SELECT {', '.join(items)} {rows}" + (f" WHERE {' AND '.join(unnamed)}" if unnamed else "")
