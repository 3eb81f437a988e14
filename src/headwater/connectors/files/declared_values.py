"""SQL that casts text to a type that the settings declare, and refuses a value that would be rounded or cut."""

import re

from headwater.connectors.files.value_parsers import CAST, ValueParser, plain_number, significant_digits

_WHOLE = re.compile("(?:U?(?:TINY|SMALL)INT|U?INTEGER|BIGINT)")
_DECIMAL = re.compile(r"DECIMAL\((\d+),(\d+)\)")


def converted(text: str, kind: str, parser: ValueParser, decimal: str | None) -> tuple[str, str]:
    """The value, and the condition that it is exact. `parser` is the one that fits the whole column."""
    numeric = re.search("INT|DECIMAL|DOUBLE|FLOAT", kind) and "INTERVAL" not in kind
    if numeric:
        mark = parser.convention or decimal
        source = plain_number(mark).replace("@", text) if mark in (".", ",") else text
        wide = "DOUBLE"
    else:
        source = parser.value(text) if parser.type.startswith(("DATE", "TIME")) else text
        wide = "TIMESTAMP" if kind == "DATE" else kind
    cast = f"TRY_CAST({source} AS {kind})"
    exact = f"{cast} IS NOT NULL"
    if wide != kind and kind != "FLOAT":
        exact += f" AND {cast}::VARCHAR::{wide} = TRY_CAST({source} AS {wide})"
    return cast, f"{exact} AND ({_keeps_number(source, cast, kind) if numeric else _keeps_time(text, kind, parser)})"


def is_usual(kind: str, parser: ValueParser) -> bool:
    """Whether the parser is the one for the way in which DuckDB writes that type."""
    return quick_test(kind, parser) is not None and (parser.type == "BIGINT") == bool(_WHOLE.fullmatch(kind))


def quick_test(kind: str, parser: ValueParser) -> str | None:
    """As a parser's `quick`. It passes only values that the parser accepts, and for which a plain cast is exact."""
    if kind == parser.type:
        return parser.quick
    if parser.type not in ("BIGINT", "DOUBLE") or parser.convention not in (None, "."):
        return None
    if _WHOLE.fullmatch(kind):
        return f"{CAST}::VARCHAR = @" + ("" if parser.type == "BIGINT" else " AND strlen(@) < 16")
    if found := _DECIMAL.fullmatch(kind):
        places = int(found[2])
    elif kind in ("DOUBLE", "FLOAT"):
        places = 13
    else:
        return None
    fraction = f"(?:[.][0-9]{{1,{places}}})?" if places and parser.type == "DOUBLE" else ""
    return f"{CAST} IS NOT NULL AND strlen(@) < 16 AND regexp_full_match(@, '-?(?:0|[1-9][0-9]*){fraction}')"


def _keeps_number(text: str, cast: str, kind: str) -> str:
    """SQL for: the cast has all the digits. To ask for a float is to ask for rounding, but not to zero or infinity."""
    digits = significant_digits(text)
    if kind in ("DOUBLE", "FLOAT"):
        return f"CASE WHEN isfinite({cast}) AND {cast} <> 0 THEN true ELSE {digits} = '' END"
    is_short = f"length({text}) < 16 AND {cast} <> 0"
    return f"CASE WHEN {is_short} THEN true ELSE {digits} = {significant_digits(f'{cast}::VARCHAR')} END"


def _keeps_time(text: str, kind: str, parser: ValueParser) -> str:
    """SQL for: a cast loses nothing. DuckDB would cut nanoseconds, and drop the offset of a text that it reads."""
    if not re.fullmatch(r"(DATE|TIME|INTERVAL)[A-Z_ ]*", kind):
        return "true"
    places = {"DATE": 0, "TIMESTAMP_S": 0, "TIMESTAMP_MS": 3}.get(kind, 9 if "_NS" in kind else 6)
    lost = rf":\d\d[.]\d{{{places}}}\d*[1-9]"
    if "TIME ZONE" not in kind and "TIME ZONE" not in parser.type:
        lost += r"|:\d\d([.]\d+)? ?([-+][0:]*[1-9]|[A-Za-z]+/)"
    return f"NOT regexp_matches({text}, '{lost}')"
