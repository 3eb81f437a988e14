"""Where the table is in a delimited file: its separator, its header, and what stands above that."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import IO, NamedTuple

from headwater.config import ReadOptions
from headwater.connectors.files import backslashes
from headwater.connectors.files.unpacking import Aside, Unpacked
from headwater.errors import StepError
from headwater.names import fold
from headwater.records import record
from headwater.sql_text import file_list, literal
from headwater.wording import counted

_SEPARATORS = ",;\t|"
_HEAD = 1 << 17
_PREAMBLE = 50  # rows above the header that are looked through
_SAMPLE_ROWS = 200
MAX_ROW = 30_000_000  # characters
LONG_ROW = 400_000  # characters. A longer row, in UTF-8, could exceed DuckDB's default `max_line_size`
VALUE = re.compile(r"[-+]?\d[\d.,:/ T-]*([eE][-+]\d+)?")

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))


@record()
class Layout:
    name: str
    path: str
    separator: str
    header_row: int  # from 1; 0 where there is none
    names: tuple[str, ...]  # "" for a column without one
    sample: list[list[str]]  # the first rows below the header
    is_small: bool  # the sample is all of it
    padded: bool = False  # a space follows each separator
    is_plain: bool = True  # DuckDB can be handed the file as it is
    longest: int = 0  # the characters in the longest row, which only `tidy` counts
    dropped: frozenset[int] = frozenset()  # the lines at which rows begin that are no data
    number: int | None = None  # as in `Unpacked`
    part: int = 0

    def scan(self, paths: list[str]) -> str:
        """Everything is pinned, as DuckDB's guesses drop rows, and all is text until its type has been inferred."""
        columns = ", ".join(f"'c{position}': 'VARCHAR'" for position in range(len(self.names)))
        size = f", max_line_size = {4 * self.longest + 100}" if self.longest > LONG_ROW else ""
        return (
            f"read_csv({file_list(paths)}, auto_detect = false, header = {self.header_row > 0}, comment = '',"
            f""" delim = {literal(self.separator)}, quote = '"', escape = '"', strict_mode = true,"""
            f" compression = 'none', hive_partitioning = false, columns = {{{columns}}}{size})"
        )


class NumberedRow(NamedTuple):
    line: int
    cells: list[str]


def _open(path: str) -> IO[str]:
    return open(path, encoding="utf-8-sig", newline="")


def filled(row: list[str]) -> int:
    """How many of its cells are not blank."""
    return sum(map(bool, map(str.strip, row)))


def _not_blank(rows: Iterable[list[str]]) -> list[list[str]]:
    return [row for row in rows if row and (row[0].strip() or filled(row))]


def _head(name: str, path: str) -> tuple[str, bool]:
    """The first lines, and whether they are all."""
    with _open(path) as file:
        head = file.read(_HEAD) + file.readline(MAX_ROW)
        is_small = not file.read(1)
    if "\0" in head:
        line = head.count("\n", 0, head.index("\0")) + 1
        hint = "remove it; if the file is UTF-16 or UTF-32, say so with the source's `encoding` setting"
        raise StepError(f"line {line} holds a NUL character", hint, name, line)
    return head, is_small


def find_layout(file: Unpacked, options: ReadOptions, aside: Aside) -> Layout | None:
    """None for a file that holds nothing."""
    name, path = file.name, file.path
    head, is_small = _head(name, path)
    declared = re.match(r'"?sep=(.)"?[,;\t|]*\r?\n', head)  # Excel's own convention
    separator = options.separator or (declared[1] if declared else None)
    if backslashes.escapes_quotes(path, separator or _SEPARATORS):
        separator = separator or _find_separator(name, backslashes.without_escapes(head), options)
        path = backslashes.as_standard(path, separator, aside)
        head, is_small = _head(name, path)
    separator = separator or _find_separator(name, head, options)
    padded = False
    rows = list(csv.reader(io.StringIO(head, newline=""), delimiter=separator))
    if declared:
        rows[0] = []
    if not any(map(filled, rows)):
        return None
    if options.header_row is None and not options.separator and not declared:
        _refuse_one_column_as_several(name, rows, separator)
    header_row = _find_header(name, rows) if options.header_row is None else options.header_row
    if header_row > len(rows) or (header_row and not filled(rows[header_row - 1])):
        raise StepError(f"row {header_row} is empty, so it is no header", "mend the setting `header_row`", name)
    if header_row and len(header := rows[header_row - 1]) > 1 and all(cell.startswith(" ") for cell in header[1:]):
        padded = True
        rows = list(csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True))
    sample = _not_blank(rows[header_row : None if is_small else -1])
    if header_row:
        names = distinct([cell.strip() for cell in rows[header_row - 1]])
    else:
        names = tuple(f"column{n + 1}" for n in range(_width(sample)))
    return Layout(
        name=name,
        path=path,
        separator=separator,
        header_row=header_row,
        names=names,
        sample=sample,
        is_small=is_small,
        padded=padded,
        is_plain=header_row <= 1 and not padded and not declared,
        number=file.number,
        part=file.part,
    )


def _width(rows: list[list[str]]) -> int:
    """The most common number of fields in a row."""
    counts = Counter(map(len, _not_blank(rows)))
    return max(counts, key=lambda width: (counts[width], width), default=1)


class _SeparatorScore(NamedTuple):
    """The greater is the better, and the fields are in order of importance."""

    even_rows: int
    fits_first_row: bool
    minus_stray_quotes: int
    width: int


def _find_separator(name: str, head: str, options: ReadOptions) -> str:
    """The one that cuts the most rows into the same number of fields."""
    scores = {}
    for separator in _SEPARATORS:
        if separator in head:
            reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator)
            rows = _not_blank(itertools.islice(reader, 300))[(options.header_row or 1) - 1 :]
            wide = [row for row in rows if len(row) > 1]
            width = _width(wide)
            even = [row for row in wide if len(row) == width]
            # Under a header of one field, `12,5` is a number and not a second column.
            if even and (even[0] is rows[0] or _is_header_like(even[0], rows[0], separator)):
                stray_quotes = sum('"' in cell for row in even for cell in row) if '"' in head else 0
                scores[separator] = _SeparatorScore(len(even), even[0] is rows[0], -stray_quotes, width)
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    if len(ranked) > 1 and scores[ranked[0]] == scores[ranked[1]] and "\t" not in ranked[:2]:
        message = f"the separator could be {ranked[0]!r} or {ranked[1]!r}"
        raise StepError(message, "choose with the source's `separator` setting", name, 1)
    if ranked:
        return "\t" if scores.get("\t") == scores[ranked[0]] else ranked[0]
    return next((separator for separator in _SEPARATORS if separator not in head), "\x1f")  # one column


def _is_header_like(row: list[str], first: list[str], separator: str) -> bool:
    """Whether `row`, below a line without the separator, is a header under a title, rather than a value."""
    if len(first) > 1:
        return True
    is_words = all(not VALUE.fullmatch(cell.strip()) for cell in row[:1]) and not any(c[:1] == " " for c in row[1:2])
    return (is_words or len(row) > 2) and not all(VALUE.fullmatch(cell.strip()) for cell in row)


def _refuse_one_column_as_several(name: str, rows: list[list[str]], separator: str) -> None:
    """`name` right above `Smith,John` may be a title above a header, or the header of a column with commas in it."""
    if len(rows[0]) != 1 or not re.fullmatch(r"\w+", rows[0][0]):
        return
    first = next((at for at, row in enumerate(rows) if len(row) > 1), None)
    if first is None or not all(rows[:first]):  # a blank line sets a title apart
        return
    if not any(VALUE.fullmatch(cell.strip()) for row in rows[first:] if len(row) > 1 for cell in row):
        message = f"`{rows[0][0]}` could be a title, or the name of one column whose values hold {separator!r}"
        hint = "for a title, set the source's `header_row`; for one column, a `separator` that the file lacks"
        raise StepError(message, hint, name, 1)


def _find_header(name: str, rows: list[list[str]]) -> int:
    """Titles and blank rows are passed over. So are narrow notes, if a blank row parts them from the table."""
    width = _width(rows)
    used = max(filled(row) for row in rows[: _PREAMBLE * 2])
    not_blank = (NumberedRow(number, row) for number, row in enumerate(rows, 1) if filled(row))
    numbered = list(itertools.islice(not_blank, _PREAMBLE))
    titles = itertools.takewhile(lambda row: filled(row.cells) == 1 and (row.cells[0].strip() or used > 2), numbered)
    skipped = len(list(titles)) if used > 1 and width > 1 else 0
    number, header = numbered[min(skipped, len(numbered) - 1)]
    if filled(header) < used - 1 or len(header) < width:  # this row may be a note, with the real header below it
        enough = max(used - 1, filled(header) + 1)
        fuller = next((row for row in numbered if row.line > number and filled(row.cells) >= enough), None)
        if fuller and not VALUE.fullmatch(fuller.cells[0].strip()):
            row_above = rows[fuller.line - 2]
            if not filled(row_above):
                number, header = fuller
            elif len(header) == width and not any(VALUE.fullmatch(cell.strip()) for cell in fuller.cells):
                raise StepError(f"the header could be row {number} or row {fuller.line}", _HEADER_HINT, name, number)
    _refuse_data_as_header(name, number, header, [row.cells for row in numbered if row.line > number])
    return number


_HEADER_HINT = "set the source's `header_row`: the header's row, or 0 if there is none"


def _refuse_data_as_header(name: str, number: int, header: list[str], below: list[list[str]]) -> None:
    """A number or date in the header, above a column of them, may be the first row of a file without a header."""
    values = [at for at, cell in enumerate(header) if VALUE.fullmatch(cell.strip())]
    if not values:
        return
    columns = [[row[at].strip() for row in below if at < len(row) and row[at].strip()] for at in range(len(header))]
    numeric = [at for at, column in enumerate(columns) if column and all(map(VALUE.fullmatch, column))]
    if any(at not in values and header[at].strip() for at in numeric):
        return
    # Years, months and dates are common as column names, unless the values below them look just the same.
    periods = all(re.fullmatch(r"(1[89]|2[01])\d\d(-\d\d)?", header[at].strip()) for at in values)
    dates = len(values) > 1 and all(len(re.findall("[-/.]", header[at])) == 2 for at in values)
    own_kind = any(
        len(cell) == len(header[at].strip()) and cell[:2] == header[at].strip()[:2]
        for at in values
        for cell in columns[at][:1]
    )
    labels = [header[at].strip() for at in values]
    counting = any(labels == [str(n) for n in range(start, start + len(values))] for start in (0, 1))  # 0, 1, 2, ...
    are_names = ((periods or dates) and not own_kind) or (counting and len(values) > 2)
    if numeric and not are_names:
        message = f"row {number} holds values, such as `{header[values[0]]}`, and may be no header"
        raise StepError(message, _HEADER_HINT, name, number)


def distinct(header: Sequence[str], taken: Iterable[str] = ()) -> tuple[str, ...]:
    """A name that comes again gets a number: `total`, `total_2`."""
    names, unavailable = [], set(map(fold, [*header, *taken]))
    seen: set[str] = set()
    for name in header:
        if name and fold(name) in seen:
            name = next(new for count in itertools.count(2) if fold(new := f"{name}_{count}") not in unavailable)
            unavailable.add(fold(name))
        seen.add(fold(name))
        names.append(name)
    return tuple(names)


def tidy(layout: Layout, aside: Aside) -> Layout:
    """Write the table alone, as plain CSV. This is also what finds and names the line of a broken row."""
    longest, sample = 0, list[list[str]]()
    with open(path := aside(""), "w", encoding="utf-8", newline="") as copy:
        writer = csv.writer(copy, delimiter=layout.separator, quoting=csv.QUOTE_ALL, lineterminator="\n")
        for row in _even_rows(layout):
            writer.writerow(row)
            longest = max(longest, sum(map(len, row)) + 3 * len(row))
            if len(sample) < _SAMPLE_ROWS:
                sample.append(row)
    return replace(
        layout,
        path=path,
        header_row=0,
        sample=sample,
        padded=False,
        is_plain=True,
        longest=longest,
        dropped=frozenset(),
    )


def _even_rows(layout: Layout) -> Iterator[list[str]]:
    """Each row, with as many fields as the header."""
    width = len(layout.names)
    named = max(position + 1 for position, name in enumerate(layout.names) if name)
    for line, row in numbered_rows(layout):
        if len(row) == width:
            yield row
        elif (row and len(row) < named) or filled(row[width:]):
            raise StepError(
                f"line {line} has {counted(len(row), 'field')} where the header has {named}",
                "mend or remove that line; if the separator or the header was misjudged, set the source's"
                " `separator` or `header_row`",
                layout.name,
                line,
            )
        else:
            yield (row + [""] * width)[:width]


def numbered_rows(layout: Layout) -> Iterator[NumberedRow]:
    """The rows below the header. A blank line is one only in a file of one column, where it is how NULL is written."""
    line, keeps_blanks = 1, len(layout.names) == 1
    with _open(layout.path) as file:
        options = {"delimiter": layout.separator, "skipinitialspace": layout.padded}
        above = csv.reader(file, **options)  # type: ignore[arg-type]
        lines = filter(None, (text.removesuffix("\x1a") for text in file))
        reader = csv.reader(lines, strict=True, **options)  # type: ignore[arg-type]
        try:
            for _ in itertools.islice(above, layout.header_row):
                line = above.line_num + 1
            for row in reader:
                if (keeps_blanks or any(map(str.strip, row))) and line not in layout.dropped:
                    yield NumberedRow(line, row)
                line = above.line_num + reader.line_num + 1
        except csv.Error as error:
            hint = 'close the quote, and write a quote inside a quoted field as ""'
            raise StepError(
                f"the quotes in the row at line {line} are broken: {error}", hint, layout.name, line
            ) from None
