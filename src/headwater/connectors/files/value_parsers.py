"""The parsers that turn text into numbers, dates and booleans. Each accepts only what it converts exactly.

A cast proves nothing: DuckDB turns `1.6` into the integer 2, `0x1F` into 31, and `NO` into false.
"""

from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

from headwater.sql_text import literal

NULL_WORDS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "\\N", "-")
"""Missing values, but only among numbers, dates and truth values: among text, NA is Namibia."""


class ValueParser(NamedTuple):
    """One way to write a type's values. In its SQL, `@` stands for the value without the spaces around it.

    A digest of these fields is stored with each source's version. After any change to them, the next load of a source
    reads all its files again.
    """

    name: str
    type: str
    pattern: str  # every value matches it, in Python and in DuckDB alike
    convert: str  # SQL for the typed value, which is NULL if the text cannot be converted
    convention: str | None = None  # the decimal mark, or the order of day and month
    witness: str | None = None  # a pattern that at least one value must match, or the column is more likely codes
    exact: str | None = None  # SQL for a further condition on every value
    quick: str | None = None  # SQL for a cheap test that passes the usual value, for which a plain cast is right
    off_style: str | None = None  # SQL that is true of a value which may be a code: see decimal_codes.py

    def value(self, text: str) -> str:
        return self.convert.replace("@", text)

    def fits(self, text: str) -> str:
        tests = [f"regexp_full_match(@, {literal(self.pattern)})", f"{self.convert} IS NOT NULL", self.exact]
        return " AND ".join(f"({test})" for test in tests if test).replace("@", text)


EMPTY = ValueParser("empty", "VARCHAR", "", "NULL::VARCHAR")
TEXT = ValueParser("text", "VARCHAR", "", "@")
CAST = "$cast"  # in a quick test, the value cast to the parser's type
_PRINTS_BACK = f"{CAST}::VARCHAR = @"


def is_among(text: str, words: Collection[str]) -> str:
    """SQL for: it is NULL or one of the words. A bare IN on each column would cost the square of their number."""
    return f"({text} IS NULL OR {text} IN ({', '.join(map(literal, sorted(words)))}))" if words else f"({text} IS NULL)"


def plain_number(decimal: str) -> str:
    """SQL for a number's text, without its grouping and with a decimal point."""
    grouping = ("," if decimal == "." else ".") + "' \u2019\u00a0\u202f"
    marks = literal(decimal + "\u2212" + grouping)
    return f"translate(@, {marks}, '.-')"


def significant_digits(text: str) -> str:
    """SQL for a number's digits, without its exponent and the zeros at either end."""
    return f"trim(regexp_replace({text}, '[eE].*|[^0-9]', '', 'g'), '0')"


def _fits_a_double(plain: str) -> str:
    """SQL for: a double keeps the number. More than 15 digits fit only if they are a double's own, printed out."""
    double, digits = f"TRY_CAST({plain} AS DOUBLE)", significant_digits("@")
    shortest = significant_digits(f"{double}::VARCHAR")
    as_long = significant_digits(f"printf('%.*e', length({digits}) - 1, {double})")
    is_small = "regexp_full_match(@, '[^eE]{1,15}([eE][-+]?[0-9]{1,2})?|[^1-9eE]*([eE].*)?')"
    return f"CASE WHEN {is_small} THEN true WHEN {digits} = {shortest} THEN true ELSE {digits} = {as_long} END"


# Among numbers grouped by a point, one that cannot be an IP address such as 192.168.100.200.
_PAST_255 = "(25[6-9]|2[6-9][0-9]|[3-9][0-9]{2})"
_NO_ADDRESS = "[^0-9.]|^[0-9]+([.][0-9]+){1,2}$|([.][0-9]+){4}|[.]0" + f"|^{_PAST_255}[.]|[.]{_PAST_255}"


def _numbers() -> Iterator[ValueParser]:
    whole, sign = "(0|[1-9][0-9]*)", "[-\u2212]?"
    yield ValueParser("whole numbers", "BIGINT", f"-?{whole}", "TRY_CAST(@ AS BIGINT)", quick=_PRINTS_BACK)
    for decimal, group, words in ((".", ",", "a decimal point"), (",", ".", "a decimal comma")):
        plain, marks = plain_number(decimal), f"{group}'\u2019\u00a0\u202f"
        grouped = f"[1-9][0-9]{{0,2}}([{marks}][0-9]{{3}})+"
        yield ValueParser(
            f"whole numbers grouped by `{group}`",
            "BIGINT",
            f"{sign}({whole}|{grouped})",
            f"TRY_CAST({plain} AS BIGINT)",
            decimal,
            witness=_NO_ADDRESS if group == "." else None,
        )
        integer = f"({whole}|{grouped.replace(marks, marks + ' ')})"
        fraction = f"{sign}({integer}([{decimal}][0-9]*)?|[{decimal}][0-9]+)"
        yield ValueParser(
            f"numbers with {words}",
            "DOUBLE",
            f"{fraction}([eE][-+]?[0-9][0-9]?[0-9]?)?|-?(inf|Inf|Infinity)",
            f"TRY_CAST({plain} AS DOUBLE)",
            decimal,
            witness=f"[{decimal}]|[eE][-+]",
            exact=_fits_a_double(plain),
            quick=r"strlen(@) < 16 AND regexp_full_match(@, '-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?')"
            if decimal == "."
            else None,
        )
        yield ValueParser(
            f"long numbers with {words}",
            "DECIMAL(38,18)",
            f"{sign}{integer}([{decimal}][0-9]{{1,18}})?",
            f"TRY_CAST({plain} AS DECIMAL(38,18))",
            decimal,
            witness=f"[{decimal}]",
        )


_ISO = "[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}"
_CLOCK = r"[0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?"
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_FIELDS = {
    "%d": "[0-9]{1,2}",
    "%m": "[0-9]{1,2}",
    "%Y": "[0-9]{4}",
    "%y": "[0-9]{2}",
    "%b": "[A-Za-z]{3}",
    "%B": "[A-Za-z]{3,9}",
}
_SPELLINGS = {
    "day first": ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y"),
    "month first": ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"),
    "year first": ("%y/%m/%d", "%y-%m-%d"),
    None: (
        "%d.%m.%Y",
        "%d.%m.%y",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%d-%b-%Y",
        "%d-%b-%y",
        "%d %b %Y",
        "%d %B %Y",
        "%b %d, %Y",
        "%B %d, %Y",
        "%b %d %Y",
        "%d/%b/%Y",
    ),
}


def _pattern(spelling: str) -> str:
    strict = spelling.startswith("%y") or spelling == "%d.%m.%y"  # 1.2.10 is a version number
    pattern = spelling.replace(".", "[.]")
    for field, digits in _FIELDS.items():
        pattern = pattern.replace(field, digits.replace("{1,2}", "{2}") if strict else digits)
    return pattern


def _spelled(spelling: str, pattern: str, convention: str | None) -> Iterator[ValueParser]:
    if "%z" in spelling or "%Z" in spelling:
        yield ValueParser(spelling, "TIMESTAMP WITH TIME ZONE", pattern, f"try_strptime(@, {literal(spelling)})")
        return
    timed = "%H" in spelling or "%I" in spelling
    if not timed:
        yield ValueParser(spelling, "DATE", pattern, f"try_strptime(@, {literal(spelling)})::DATE", convention)
    with_times = [] if timed else [f"{spelling} {clock}" for clock in _CLOCKS]
    formats = ", ".join(map(literal, [spelling, *with_times]))
    yield ValueParser(
        spelling, "TIMESTAMP", f"{pattern}( {_CLOCK}( [AP]M)?)?", f"try_strptime(@, [{formats}])", convention
    )


def _iso() -> Iterator[ValueParser]:
    seconds = "CASE WHEN regexp_matches(@, '[ T][0-9]+:[0-9]+ ?[-+Z]')"
    seconds += " THEN regexp_replace(@, '(:[0-9]+) ?([-+Z])', '\\1:00\\2') ELSE @ END"
    for kind, pattern, text in (
        ("DATE", _ISO, "@"),
        ("TIMESTAMP", f"{_ISO}([ T]{_CLOCK})?", "@"),
        ("TIMESTAMP_NS", f"{_ISO}([ T]{_CLOCK.replace('1,6', '1,9')})?", "@"),
        ("TIMESTAMP WITH TIME ZONE", f"{_ISO}[ T]{_CLOCK}(Z| UTC|[-+][0-9]{{2}}(:?[0-9]{{2}})?)", seconds),
        ("TIME", r"[0-9]{2}:[0-9]{2}|[0-9]{1,2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,6})?", "@"),
    ):
        length = {"DATE": 10, "TIMESTAMP": 19}.get(kind)
        quick = f"strlen(@) = {length} AND {_PRINTS_BACK}" if length else None
        yield ValueParser("ISO 8601", kind, pattern, f"TRY_CAST({text} AS {kind})", quick=quick)


@cache
def value_parsers(decimal: str | None, date_format: str | None) -> tuple[ValueParser, ...]:
    """Every parser that these settings allow, the narrowest type first."""
    truth = "true|false|TRUE|FALSE|True|False"
    found = list(_spelled(date_format, ".*[0-9].*", None)) if date_format else []
    found.append(
        ValueParser("true or false", "BOOLEAN", truth, "TRY_CAST(@ AS BOOLEAN)", quick="@ IN ('true', 'false')")
    )
    numbers = [each for each in _numbers() if decimal is None or each.convention in (None, decimal)]
    found += sorted(numbers, key=lambda each: ("BIGINT", "DOUBLE", "DECIMAL(38,18)").index(each.type))
    found += _iso()
    if not date_format:
        for convention, spellings in _SPELLINGS.items():
            for spelling in spellings:
                found += _spelled(spelling, _pattern(spelling), convention)
    return tuple(found)
