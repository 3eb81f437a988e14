"""Names and text, made safe for the place that they go."""

import re
from collections.abc import Callable, Iterable, Mapping

PLACEHOLDER = re.compile(r"(?<!\$)\{([^{}]+)\}")
_ASCII_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}


def fold(name: str) -> str:
    """A name without its letter case. DuckDB folds ASCII only, so we do too."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def backticked(name: str) -> str:
    """An identifier as Spark quotes it."""
    return "`" + name.replace("`", "``") + "`"


def qualified(parts: Iterable[str]) -> str:
    return ".".join(map(identifier, parts))


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def file_list(paths: Iterable[str]) -> str:
    """Paths as a DuckDB list. Its readers take `[`, `*` and `?` in any path for a glob, so those are escaped."""
    return "[" + ", ".join(literal(re.sub(r"[\[*?]", r"[\g<0>]", path)) for path in paths) + "]"


def filled(text: str, values: Mapping[str, str | None], encode: Callable[[str], str] = str) -> str:
    """Put each value for its `{name}`. Other braces stay, and a value is never read for braces itself."""
    return PLACEHOLDER.sub(lambda match: encode(values[match[1]] or "") if match[1] in values else match[0], text)


def size_in_bytes(size: str) -> int:
    """`500MB` or `4GiB`."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(I?)B", size.upper())):
        raise ValueError(size)
    return int(float(match[1]) * (1024 if match[3] else 1000) ** ("KMGT".index(match[2]) + 1))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int = 3) -> str:
    """`a`, `b`, `c` and 4 more."""
    shown = [f"`{name}`" for name in names]
    if len(shown) > most:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
