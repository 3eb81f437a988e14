"""Excel and OpenDocument workbooks. A sheet is written out as CSV, row for row, and then loaded as any CSV is."""

import csv
import itertools
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple
from xml.etree import ElementTree

from headwater.config import ReadOptions
from headwater.connectors.files.evidence import Evidence
from headwater.connectors.files.sheet_xml import Sheet, amend, refuse_error
from headwater.connectors.files.unpacking import Aside, Unpacked
from headwater.connectors.files.value_parsers import NULL_WORDS
from headwater.errors import StepError, did_you_mean, require
from headwater.wording import listed

_NUMBER = re.compile(r"[-\d.,\s]+")
_DECIMAL_COMMA = re.compile(r"\s*-?\d[\d. ]*,(\d{1,2}|\d{4,})\s*")


class SheetsAsCsv(NamedTuple):
    files: list[Unpacked]
    options: ReadOptions  # the settings to read those files with
    names: list[str]  # of the sheets, each once


def as_delimited(files: Sequence[Unpacked], options: ReadOptions, aside: Aside, evidence: Evidence) -> SheetsAsCsv:
    """Write one sheet of each workbook as a CSV file in scratch space."""
    calamine = require("python_calamine", "headwater[excel]")
    sheets = [_sheet(calamine, file, options) for file in files]
    # Numeric cells get the same decimal mark as the numbers that the sheet stores as text. With two marks in one
    # file, 1.234 could be read as a thousand.
    words = {"", *NULL_WORDS, *(options.nulls or ())}
    for file, sheet in zip(files, sheets, strict=True):
        if any(_has_decimal_commas(column, words) for column in zip(*sheet.rows, strict=True)):
            evidence.parts[file.part]["decimal commas"] = True
    decimal = options.decimal or ("," if evidence.facts("decimal commas") else ".")
    copies = []
    for file, sheet in zip(files, sheets, strict=True):
        with open(path := aside(""), "w", encoding="utf-8", newline="") as copy:
            writer = csv.writer(copy, quoting=csv.QUOTE_ALL, lineterminator="\n")
            for number, row in enumerate(sheet.rows, 1):
                for at, cell in enumerate(row):
                    if isinstance(cell, calamine.CellError):
                        refuse_error(file.name, f"cell {_letters(at)}{number} of `{sheet.name}`", cell.value, options)
                        row[at] = ""
                writer.writerow([_text(cell, decimal) for cell in row])
        copies.append(file._replace(path=path))
    names = list(dict.fromkeys(sheet.name for sheet in sheets))
    return SheetsAsCsv(copies, replace(options, separator=",", decimal=decimal), names)


def _has_decimal_commas(column: Sequence[Any], null_words: set[str]) -> bool:
    """Whether the column holds text such as `1,5`, with nothing but numbers from there down."""
    texts = (cell for cell in reversed(column) if isinstance(cell, str) and cell.strip() not in null_words)
    return any(map(_DECIMAL_COMMA.fullmatch, itertools.takewhile(_NUMBER.fullmatch, texts)))


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e18 else repr(cell).replace(".", decimal)
    if isinstance(cell, timedelta):
        minutes, rest = divmod(abs(cell), timedelta(minutes=1))
        fraction = f".{rest.microseconds:06}" if rest.microseconds else ""
        return f"{'-' if cell.days < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{rest.seconds:02}{fraction}"
    return str(cell)


def _sheet(calamine: Any, file: Unpacked, options: ReadOptions) -> Sheet:
    try:
        with open(file.path, "rb") as stream:
            book = calamine.CalamineWorkbook.from_filelike(stream)
            name = _choose(calamine, book, file.name, options.sheet)
            cells = book.get_sheet_by_name(name, load_merged_cells=False)
            sheet = Sheet(file.name, name, cells.to_python(skip_empty_area=False, preserve_errors=True))
        if zipfile.is_zipfile(file.path):
            with zipfile.ZipFile(file.path) as archive:
                amend(sheet, archive, options)
    except (calamine.CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        hint = "save it again from a spreadsheet program, without a password"
        raise StepError(f"cannot read the workbook: {error}", hint, file.name) from None
    return sheet


def _choose(calamine: Any, book: Any, file: str, wanted: str | None) -> str:
    sheets = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
    names: list[str] = [each.name for each in sheets]
    if wanted is not None:
        for name in names:
            if name.casefold() == wanted.casefold():
                return name
        hint = did_you_mean(wanted, names, f"set `sheet` to one of {listed(names, 20)}")
        raise StepError(f"the workbook has no sheet `{wanted}`", hint, file)
    if not names:
        raise StepError("the workbook has no worksheet", "put the data back", file)
    if len(names) == 1:
        return names[0]
    filled = [each for each in sheets if book.get_sheet_by_name(each.name, load_merged_cells=False).height]
    shown: list[str] = [each.name for each in filled if each.visible == calamine.SheetVisibleEnum.Visible]
    choices = shown or [each.name for each in filled] or names[:1]
    if len(choices) > 1:
        raise StepError(f"the sheets {listed(choices, 20)} hold data", "choose with the source's `sheet` setting", file)
    return choices[0]
