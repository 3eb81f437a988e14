"""Infers the type of each column of text: it chooses the narrowest `ValueParser` that accepts all of its values.

A sample rules out most parsers in Python, and DuckDB then tries the rest on the rows. Where two parsers fit and give
different values, as day-first and month-first dates do, the other columns decide, or the load fails and names the
setting that would. In the SQL, columns are called c0, c1, ..., and `at` is always a column's position.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import duckdb

from headwater import config, digests
from headwater.connectors.files import declared_values
from headwater.connectors.files.evidence import OBSTACLE, Evidence, Facts, MustLoadAll, together
from headwater.connectors.files.value_parsers import (
    CAST,
    EMPTY,
    NULL_WORDS,
    TEXT,
    ValueParser,
    is_among,
    value_parsers,
)
from headwater.errors import StepError
from headwater.sql_text import literal

_WHOLE, _SHORT = "-?(?:0|[1-9][0-9]{0,13})", "-?(?:0|[1-9][0-9]{0,6})(?:[.][0-9]{1,6})?"
# The generated SQL raises these with error(...), and callers look for them in DuckDB's message.
MISFIT = "a value does not fit its column"
OFF_STYLE = "a fraction is written unlike the others"

_FIRST_ROWS = 4096


class _Shown(NamedTuple):
    """What some values of a column have shown, as one bit for each parser. A part's facts have one for each column."""

    ruled_out: int  # it rejects one of them
    witnessed: int  # one of them matches its `witness`, or it needs none. So this is 0 only if there are no values


@dataclass
class TextColumns:
    """The rows of files that share a separator, and so a way to write numbers and dates, as text."""

    name: str  # of the first file
    separator: str
    query: str  # its columns are c0, c1, ... and `part`
    labels: list[str]
    samples_by_part: list[tuple[int, list[list[str]]]]  # for some parts, some values of each column
    declared: dict[int, str] = field(default_factory=dict)  # the types that the settings give, by position
    # `TypeInference.decide` fills in the rest. In `fitting`, None stands for a column that has no values.
    fitting: list[list[ValueParser] | None] = field(default_factory=list)  # the parsers that could be chosen
    chosen: list[ValueParser] = field(default_factory=list)
    facts: dict[int, list[list[int]]] = field(default_factory=dict)  # by part
    is_profiled: bool = False  # the parsers were tried on all rows

    def sample(self, at: int) -> list[str]:
        return [value for _, columns in self.samples_by_part for value in columns[at]]


class Undecided(Exception):
    """The first rows are not enough to decide the types, so the caller must try again with all rows."""


def from_first_rows[T](attempt: Callable[[int | None], T]) -> T:
    """Infer the types from the first rows and write all, in one pass. If a later row disagrees, infer from all."""
    try:
        return attempt(_FIRST_ROWS)
    except Undecided:
        pass
    except duckdb.Error as error:
        if MISFIT not in str(error):
            raise
    return attempt(None)


def _is_witnessed(parser: ValueParser, values: Collection[str]) -> bool:
    return any(map(re.compile(parser.witness or "").search, values))


@cache
def _matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern).fullmatch


class TypeInference:
    """Chooses the parsers, and writes the SQL that applies them. `topic` is its key in the evidence."""

    def __init__(
        self,
        cursor: duckdb.DuckDBPyConnection,
        options: config.ReadOptions,
        evidence: Evidence,
        topic: str,
        types: tuple[str, ...] = ("",),
    ) -> None:
        """Only parsers whose type begins with one of `types` are tried."""
        self._cursor, self._options, self._evidence, self._topic = cursor, options, evidence, topic
        self.parsers = [e for e in value_parsers(options.decimal, options.date_format) if e.type.startswith(types)]
        self._bit = {each: 1 << at for at, each in enumerate(self.parsers)}
        self._need_no_witness = self._bits(each for each in self.parsers if not each.witness)
        self._words = {"", *(NULL_WORDS if options.nulls is None else options.nulls)}

    def decide(self, groups: Sequence[TextColumns], row_limit: int | None) -> None:
        """Set each group's `chosen`, from its first `row_limit` rows, or from all if that is None.

        What the first rows settle holds for all rows if every later value fits, and `value` checks that they do.
        """
        evidence, topic = self._evidence, self._topic
        basis = digests.of_value([self.parsers, [group.separator for group in groups]])[:16]
        if evidence.earlier and evidence.earlier.get(topic, {}).get("basis") != basis:
            raise MustLoadAll("the files differ in their separator, or were read by other rules")
        read = set(evidence.part_of.values())
        kept = [facts for part, facts in enumerate(evidence.parts) if part not in read] if evidence.earlier else []
        for group in groups:
            group.facts, group.is_profiled = {}, row_limit is None
            self._gather(group, row_limit, self._profile(group, row_limit), kept)
        for group in groups:
            self._settle_numbers(group, row_limit)
        types = [self._common_type([group.fitting[at] for group in groups]) for at in range(len(groups[0].labels))]
        for group in groups:
            group.chosen = [self._choose(group, at, kind, row_limit) for at, kind in enumerate(types)]
        if len(groups) == 1:
            self._record(groups[0], basis, row_limit)
        else:
            evidence.chosen[OBSTACLE] = "the files have differed in their separator"

    def _record(self, group: TextColumns, basis: str, row_limit: int | None) -> None:
        """Add to the evidence, unless the choices would change the rows that were left out."""
        chosen = [f"{each.type} ({each.name})" for each in group.chosen]
        for at, before in enumerate(self._evidence.earlier.get(self._topic, {}).get("parsers", ())):
            if before not in (chosen[at], f"{EMPTY.type} ({EMPTY.name})"):
                if row_limit:
                    raise Undecided
                raise MustLoadAll(f"the column `{group.labels[at]}` was {before} and may now be {chosen[at]}")
        self._evidence.chosen[self._topic] = {"basis": basis, "parsers": chosen}
        for part, facts in group.facts.items():
            self._evidence.parts[part][self._topic] = facts

    def _rows(self, group: TextColumns, row_limit: int | None) -> str:
        return f"({group.query} LIMIT {row_limit})" if row_limit else f"({group.query})"

    def _present(self, cell: str) -> str:
        """SQL for the cell without the spaces around it, or NULL if it stands for a missing value."""
        return f"CASE WHEN NOT {self._is_missing(cell)} THEN trim({cell}) END"

    def _is_missing(self, cell: str) -> str:
        return is_among(f"trim({cell})", self._words)

    def values_among(self, cells: Sequence[str]) -> list[str]:
        """Those that are not missing."""
        return [value for cell in cells if (value := cell.strip(" ")) not in self._words]

    def first_misfit(self, group: TextColumns, at: int, among: Sequence[ValueParser]) -> str | None:
        """The column's first value that none of these parsers accepts."""
        fits = " OR ".join(f"({each.fits('v')})" for each in among)
        values = f"SELECT {self._present(f'c{at}')} AS v FROM ({group.query})"
        query = f"FROM ({values}) WHERE CASE WHEN v IS NULL THEN false ELSE NOT ({fits}) END LIMIT 1"
        return next((value for (value,) in self._cursor.execute(query).fetchall()), None)

    def _bits(self, parsers: Iterable[ValueParser]) -> int:
        return sum(self._bit[each] for each in parsers)

    def _among(self, bits: int) -> list[ValueParser]:
        return [each for each in self.parsers if bits & self._bit[each]]

    def on_cells(self, group: TextColumns, row_limit: int | None, kinds: dict[int, int], query: str) -> list[Any]:
        """Run a query on the table `cells`, which has a row for each cell of the columns in `kinds`.

        That has the column's position as `place`, the number that `kinds` gives it as `kind`, the row's `part`, the
        raw text as `c` and the value as `v`. The columns are stacked like this because DuckDB's time grows with the
        square of the aggregates in a query.
        """
        if not kinds:
            return []
        texts = ", ".join(f"c{at}" for at in kinds)
        long = f"unnest({list(kinds)}) AS place, unnest({list(kinds.values())}) AS kind, unnest([{texts}]) AS c, part"
        cells = f"SELECT *, {self._present('c')} AS v FROM (SELECT {long} FROM {self._rows(group, row_limit)})"
        return self._cursor.execute(f"WITH cells AS ({cells}) {query}").fetchall()

    def _tried(
        self, group: TextColumns, row_limit: int | None, possible: list[list[ValueParser]]
    ) -> Iterator[tuple[int, int, str, _Shown]]:
        """Try each column's `possible` parsers on its rows, in one query. Columns with the same list share a `kind`.

        For each column and each part that has values in it, this gives one of those, and what they all have shown.
        """
        kinds = list(dict.fromkeys(map(tuple, filter(None, possible))))

        def where_any(*wanted: ValueParser) -> str:
            return f"kind IN ({', '.join(str(at) for at, kind in enumerate(kinds) if {*wanted} & {*kind}) or 'NULL'})"

        tried = list(dict.fromkeys(each for kind in kinds for each in kind))
        numbers = [each for each in tried if each.type in ("BIGINT", "DOUBLE", "DECIMAL(38,18)")]
        # Most values are plain numbers, which one cheap test settles for all the parsers that accept them.
        flags = (
            f"CASE WHEN {where_any(*numbers)} THEN regexp_full_match(v, '{pattern}') END AS {name}"
            for name, pattern in (("whole", _WHOLE), ("short", _SHORT))
        )
        tests = []
        for each in tried:
            fit, witness = each.fits("v"), f"regexp_matches(v, {literal(each.witness)})" if each.witness else "true"
            if each in numbers:
                is_short = each.type != "BIGINT" and each.convention == "."
                fit = f"CASE WHEN {'short' if is_short else 'whole'} THEN true ELSE {fit} END"
            only = f"CASE WHEN {where_any(each)} AND v IS NOT NULL THEN"
            tests.append(f", bool_and({only} {fit} END), bool_or({only} {witness} END)")
        rows = f"(SELECT *, {', '.join(flags)} FROM cells)"
        query = f"SELECT place, part, min(v){''.join(tests)} FROM {rows} GROUP BY place, part HAVING count(v) > 0"
        columns = {at: kinds.index(tuple(found)) for at, found in enumerate(possible) if found}
        for at, part, value, *results in self.on_cells(group, row_limit, columns, query):  # two for each parser
            misfits = (
                each for each, fits in zip(tried, results[::2], strict=True) if each in possible[at] and not fits
            )
            witnessed = (each for each, is_witnessed in zip(tried, results[1::2], strict=True) if is_witnessed)
            yield at, part, value, _Shown(self._bits(misfits), self._bits(witnessed))

    def _profile(self, group: TextColumns, row_limit: int | None) -> set[int]:
        """Add to the facts of the group's parts. Returns the columns that have cells, if only words such as NA."""
        every = (1 << len(self.parsers)) - 1
        ruled_out, with_cells = [0] * len(group.labels), set[int]()

        def note(part: int, at: int, shown: _Shown) -> None:
            facts = group.facts.setdefault(part, [[0, 0] for _ in group.labels])[at]
            facts[:] = facts[0] | shown.ruled_out, facts[1] | shown.witnessed

        def note_values(part: int, at: int, cells: Sequence[str]) -> int:
            if not (values := set(self.values_among(cells))):
                return 0
            misfits = self._bits(each for each in self.parsers if not all(map(_matcher(each.pattern), values)))
            witnessed = (each for each in self._among(every & ~misfits) if _is_witnessed(each, values))
            note(part, at, _Shown(misfits, self._need_no_witness | self._bits(witnessed)))
            return misfits

        for part, columns in group.samples_by_part:
            for at, cells in enumerate(columns):
                ruled_out[at] |= note_values(part, at, cells)
        # A sample with no values rules out no parser. For such a column, fetch any one value to go by.
        blank = {at: 0 for at, bits in enumerate(ruled_out) if not bits}
        query = "SELECT place, part, min(v) FROM cells WHERE c IS NOT NULL GROUP BY ALL"
        for at, part, value in self.on_cells(group, row_limit, blank, query):
            with_cells.add(at)
            ruled_out[at] |= note_values(part, at, [] if value is None else [value])
        possible = [self._among(every & ~bits) if bits else [] for bits in ruled_out]
        if row_limit:  # where the sample is written just as its declared type is, the write alone can check the rest
            for at, kind in group.declared.items():
                values = self.values_among(group.sample(at))
                first = next((each for each in possible[at] if _is_witnessed(each, values)), None)
                if first and declared_values.is_usual(kind, first):
                    possible[at] = []
        for at, part, value, shown in self._tried(group, row_limit, possible):
            note_values(part, at, [value])
            note(part, at, shown)
        return with_cells

    def _gather(self, group: TextColumns, row_limit: int | None, with_cells: set[int], kept: list[Facts]) -> None:
        """Set the group's `fitting`, from its own facts and from those of the parts that were left out."""
        facts = together([*kept, *({self._topic: each} for each in group.facts.values())])
        before = self._evidence.earlier_facts.get(self._topic)
        every = (1 << len(self.parsers)) - 1
        group.fitting = []
        for at, (ruled_out, witnessed) in enumerate(facts.get(self._topic) or [[0, 0]] * len(group.labels)):
            fits, has_values = every & ~ruled_out, bool(witnessed)
            if row_limit and not fits & witnessed and (fits if has_values else at in with_cells):
                raise Undecided
            # What only a lost file had ruled out was not tried on the others, which may hold its witness.
            if before and before[at][0] & fits & ~witnessed:
                raise MustLoadAll(f"the column `{group.labels[at]}` may have another type now")
            group.fitting.append(self._among(fits & witnessed) if has_values else None)

    def _settle_numbers(self, group: TextColumns, row_limit: int | None) -> None:
        """Decide between decimal point and decimal comma. `1.234` fits both, so the file's other columns decide."""
        marked = {at: found for at, found in enumerate(group.fitting) if found and found[0].convention in (".", ",")}
        marks = {at: {each.convention for each in found} & {".", ","} for at, found in marked.items()}
        with_comma = [at for at in marked if marks[at] == {","}]
        has_fractions = any(marked[at][0].type != "BIGINT" for at in with_comma)
        if not (has_fractions or group.separator == ";" or self._options.decimal):
            for at in with_comma:  # 192.168.100.200 is no number, unless the file says that it is a European one
                if row_limit:
                    raise Undecided
                group.fitting[at], marks[at] = [], set()
        shown = {mark for found in marks.values() if len(found) == 1 for mark in found}
        ambiguous = [at for at in marked if len(marks[at]) == 2]
        for at in ambiguous:
            point, comma = (next(each for each in marked[at] if each.convention == mark) for mark in ".,")
            if group.separator == ",":
                mark = None if "," in shown else "."
            elif len(shown) == 1:
                (mark,) = shown
            else:
                mark = "." if group.separator != ";" and point.type != "BIGINT" and not shown else None
            if mark is None:
                hint = 'set the source\'s `decimal` to "." or ","'
                self._refuse_if_they_differ(group, at, [point, comma], row_limit, hint)
            group.fitting[at] = [each for each in marked[at] if each.convention == (mark or ".")]

    def _common_type(self, fitting: list[list[ValueParser] | None]) -> str | None:
        """The narrowest type that fits a column in every group of files. None if no file has a value in it."""
        known = [{each.type for each in found} for found in fitting if found is not None]
        if not known:
            return None
        if len(known) > 1:  # one file may have whole numbers where another has fractions
            for types in known:
                if "BIGINT" in types:
                    types.update(("DOUBLE", "DECIMAL(38,18)"))
        shared = set.intersection(*known)
        return next((each.type for each in self.parsers if each.type in shared), "VARCHAR")

    def _choose(self, group: TextColumns, at: int, kind: str | None, row_limit: int | None) -> ValueParser:
        """The group's parser for a column that is to have the type `kind`."""
        fitting = group.fitting[at]
        if kind is None:
            return EMPTY
        if kind == "VARCHAR":
            return TEXT
        if fitting is None:
            return EMPTY._replace(type=kind, convert=f"NULL::{kind}")
        options = [each for each in fitting if each.type == kind]
        if not options:  # this group has only whole numbers, and another has fractions
            return next(e for e in self.parsers if e.type == kind and e.convention == (fitting[0].convention or "."))
        orders = [each for each in options if each.convention and each.convention.endswith("first")]
        if len(orders) > 1:  # such as 01/02/2024: follow the file's other date columns, if they fit only one order
            alone = [{each.convention for each in found} for found in group.fitting if found]
            shown = {next(iter(found)) for found in alone if len(found) == 1} & {each.convention for each in orders}
            if len(shown) != 1:
                formats = " or ".join(f'"{each.name}"' for each in orders)
                self._refuse_if_they_differ(
                    group, at, orders, row_limit, f"set the source's `date_format` to {formats}"
                )
            options = [each for each in orders if each.convention in shown] or orders
        if "%y" in options[0].name and not self._options.date_format:
            return self._with_century(group, at, options[0], row_limit)
        return options[0]

    def _with_century(self, group: TextColumns, at: int, parser: ValueParser, row_limit: int | None) -> ValueParser:
        """`24` is 2024 and `85` is 1985, but `55` could be a birthday or a pension date."""
        unsure = f"year({parser.convert}) BETWEEN 2040 AND 2068"
        rows = f"(SELECT {self._present(f'c{at}')} AS v FROM {self._rows(group, row_limit)})"
        query = f"SELECT v FROM {rows} WHERE {unsure.replace('@', 'v')} LIMIT 1"
        for (value,) in self._cursor.execute(query).fetchall():
            hint = (
                f'set the source\'s `date_format` to "{parser.name}" for 1969 to 2068, or keep it as text with `types`'
            )
            raise StepError(f"column `{group.labels[at]}`: the century of `{value}` is unclear", hint, group.name)
        return parser._replace(exact=f"NOT {unsure}")

    def _refuse_if_they_differ(
        self, group: TextColumns, at: int, options: list[ValueParser], row_limit: int | None, hint: str
    ) -> None:
        """Several parsers fit the column. That is harmless only if they agree on every value."""
        if row_limit:
            raise Undecided
        if self._evidence.earlier:  # the values on which they differ may be in a file that was left out
            raise MustLoadAll(f"the column `{group.labels[at]}` can be read in two ways")
        values = [each.value("v") for each in options]
        differ = " OR ".join(f"{values[0]} <> {other}" for other in values[1:])
        rows = f"(SELECT {self._present(f'c{at}')} AS v FROM {self._rows(group, None)})"
        query = f"SELECT v, {', '.join(f'{each}::VARCHAR' for each in values)} FROM {rows} WHERE {differ} LIMIT 1"
        for text, *results in self._cursor.execute(query).fetchall():
            ways = [each.convention if len(each.convention or "") > 1 else each.name for each in options]
            both = " or ".join(f"{result} ({way})" for result, way in zip(results, ways, strict=True))
            raise StepError(f"column `{group.labels[at]}` is ambiguous: `{text}` could be {both}", hint, group.name)

    def value(self, parser: ValueParser, at: int, cast: str | None = None) -> str:
        """SQL for the column's typed value. It fails, with MISFIT, on any value that the parser does not accept.

        `cast` is a column that holds its TRY_CAST already. Within a CASE, DuckDB would work that out twice.
        """
        cell = f"c{at}"
        if parser is TEXT:
            return self.text(at)
        if parser.name == EMPTY.name and parser.type == "VARCHAR":
            return f"CASE WHEN {self._is_missing(f'c{at}')} THEN {self.text(at)} ELSE error('{MISFIT}') END"
        quick, cast = "", cast or f"TRY_CAST({cell} AS {parser.type})"
        if parser.quick and not self._has_null_values:
            quick = f"WHEN {parser.quick.replace(CAST, cast).replace('@', cell)} THEN {cast}"
        if parser.off_style:
            quick += f" WHEN {parser.off_style.replace('@', f'trim({cell})')} THEN error('{OFF_STYLE}')"
        return (
            f"CASE {quick} WHEN {self._is_missing(f'c{at}')} THEN NULL"
            f" WHEN {parser.fits(f'trim({cell})')} THEN {parser.value(f'trim({cell})')} ELSE error('{MISFIT}') END"
        )

    def text(self, at: int) -> str:
        if not self._options.nulls:
            return f"c{at}"
        return f"CASE WHEN {is_among(f'c{at}', self._options.nulls)} THEN NULL ELSE c{at} END"

    def declared(self, group: TextColumns, at: int, kind: str, cast: str | None = None) -> str:
        """SQL for a column whose type the settings fix. Leading zeros may go, but no value is rounded or cut."""
        if kind == "VARCHAR":
            return self.text(at)
        parser, cell = group.chosen[at], f"c{at}"
        text = f"trim({cell})"
        value, exact = declared_values.converted(text, kind, parser, self._options.decimal)
        if not group.is_profiled and parser is not TEXT:  # a value that the parser rejects would lead to another one
            exact = "false" if parser.name == EMPTY.name else f"{parser.fits(text)} AND {exact}"
        quick, cast = "", cast or f"TRY_CAST({cell} AS {kind})"
        if (test := declared_values.quick_test(kind, parser)) and not self._has_null_values:
            quick = f"WHEN {test.replace(CAST, cast).replace('@', cell)} THEN {cast}"
        holds = literal(f"{MISFIT}: column `{group.labels[at]}` holds `")
        message = f"{holds} || {text} || {literal(f'`, which is no {kind}')}"
        return (
            f"CASE {quick} WHEN {self._is_missing(cell)} THEN NULL WHEN {exact} THEN {value} ELSE error({message}) END"
        )

    @property
    def _has_null_values(self) -> bool:
        """Whether a word for a missing value, such as -999, could pass a quick test."""
        return any(word in ("true", "false") or re.search("[0-9]", word) for word in self._words)
