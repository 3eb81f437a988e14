"""Hive partitions: a folder such as `year=2023` gives each row of the files in it a column."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import date
from urllib.parse import unquote

import duckdb

from headwater.config import ReadOptions
from headwater.connectors.files.declared_types import Retyping, misfit
from headwater.connectors.files.evidence import Evidence
from headwater.connectors.files.unpacking import FILE_NUMBER, Unpacked, by_part
from headwater.errors import StepError
from headwater.formats import partition_folders
from headwater.names import fold
from headwater.sql_text import file_list, identifier, literal

FILE_INDEX = "file_index"  # DuckDB's own numbering of the files of one scan, unless a column has that name
_CONFLICT = "a folder contradicts its file"
_NULL = "__HIVE_DEFAULT_PARTITION__"


def _is_whole(text: str) -> bool:
    """Whether it is a plain integer. `01` is not, as a number would lose the zero."""
    return re.fullmatch("0|-?[1-9][0-9]{0,17}", text) is not None


def _is_date(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False


def _type_of(text: str | None) -> str | None:
    if text is None:
        return None
    return "BIGINT" if _is_whole(text) else "DATE" if _is_date(text) else "VARCHAR"


def _decoded(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeError:  # the % was meant as itself
        return text


class Partitions:
    """The columns that the files' key=value folders give. An instance is falsy if there are none.

    Columns are keyed by their folded names. `_texts` has each one's value for each file, in the order of `files`.
    """

    def __init__(
        self, files: Sequence[Unpacked], pattern: str | None, options: ReadOptions, evidence: Evidence
    ) -> None:
        self._names, self._options, self._evidence = [file.name for file in files], options, evidence
        self._files_of = {part: slice(own[0].number, (own[-1].number or 0) + 1) for part, own in by_part(files).items()}
        self._texts: dict[str, list[str | None]] = defaultdict(lambda: [None] * len(files))
        if pattern and options.hive_partitioning is not False:
            for number, file in enumerate(files):
                for label, text in self._folders(file.name, pattern):
                    self._texts[fold(label)][number] = text
                    known = evidence.parts[file.part].setdefault("folders", [])
                    if (fact := [label, _type_of(text)]) not in known:
                        known.append(fact)
        self._labels: dict[str, str] = {}
        self._types: dict[str, str] = {}  # of each column that has a value
        for label, kind in evidence.facts("folders") or ():
            self._labels.setdefault(key := fold(label), label)
            if kind:
                self._types[key] = kind if self._types.get(key, kind) == kind else "VARCHAR"
        types = {label: self._types.get(key, "VARCHAR") for key, label in self._labels.items()}
        evidence.choose_columns("folders", types)

    def __bool__(self) -> bool:
        return bool(self._labels)

    def _folders(self, name: str, pattern: str) -> Iterable[tuple[str, str | None]]:
        """Each label and value. Of two folders with one key, the lower one counts."""
        found: dict[str, tuple[str, str | None]] = {}
        for folder in partition_folders(name, pattern):
            label, _, text = map(_decoded, folder.partition("="))
            label, _ = found.get(fold(label), (label, None))
            found[fold(label)] = label, None if text == _NULL or text in (self._options.nulls or ()) else text
        return found.values()

    def options_for_files(self) -> ReadOptions:
        """The files need not have a column that `types` names, if the folders give it."""
        types = {name: kind for name, kind in self._options.types.items() if fold(name) not in self._labels}
        return replace(self._options, types=types)

    def writer[T](
        self, cursor: duckdb.DuckDBPyConnection, write: Callable[[dict[int, str]], T]
    ) -> Callable[[dict[int, str]], T]:
        """A `write` that adds the folders' columns to the query of each part."""

        def write_joined(queries: dict[int, str]) -> T:
            try:
                return write(self._joined(cursor, queries))
            except duckdb.InvalidInputException as error:
                if _CONFLICT not in str(error):
                    raise
                hint = (
                    "move those rows, or set the source's `hive_partitioning` to false to take no column from folders"
                )
                raise StepError(_CONFLICT + str(error).partition(_CONFLICT)[2], hint) from None

        return write_joined

    def _joined(self, cursor: duckdb.DuckDBPyConnection, queries: dict[int, str]) -> dict[int, str]:
        """In each query, the folders' columns take the place of FILE_NUMBER, which says where a row is from."""
        table = cursor.sql(next(iter(queries.values())))
        own = {fold(name): (name, str(kind)) for name, kind in zip(table.columns, table.types, strict=True)}
        del own[FILE_NUMBER]
        declared = {fold(name): kind for name, kind in self._options.types.items()}
        typed = {
            key: self._as_declared(cursor, key, declared[key])
            if key in declared
            else (self._texts[key], self._types.get(key, "VARCHAR"))
            for key in self._labels
        }

        def joined(query: str, files: slice) -> str:
            items = {key: identifier(name) for key, (name, _) in own.items()}
            for key, (texts, kind) in typed.items():
                if key in own:
                    label, own_kind = own[key]
                    value = self._agreed(label, own_kind, texts, files, kind if key in declared else own_kind)
                else:
                    label, value = self._labels[key], _of_file(texts, files, kind)
                items[key] = f"{value} AS {identifier(label)}"
            return f"SELECT {', '.join(items.values())} FROM ({query})"

        return {part: joined(query, self._files_of[part]) for part, query in queries.items()}

    def _as_declared(self, cursor: duckdb.DuckDBPyConnection, key: str, kind: str) -> tuple[list[str | None], str]:
        """The folders' values as `types` reads them, and that type as DuckDB spells it."""
        label = self._labels[key]
        queries = {
            part: f"SELECT unnest({_list(self._texts[key][files])}::VARCHAR[]) AS {identifier(label)}"
            for part, files in self._files_of.items()
        }
        retyping = Retyping(cursor, replace(self._options, types={label: kind}), self._evidence, self._names[0])
        query = " UNION ALL ".join(retyping.declared(queries, topic=f"declared:{key}").values())
        try:
            rows = cursor.execute(f"SELECT {identifier(label)}::VARCHAR FROM ({query})").fetchall()
        except duckdb.InvalidInputException as error:
            raise misfit(error, self._names[0]) from None
        return [text for (text,) in rows], str(cursor.sqltype(kind))

    def _agreed(self, label: str, own_kind: str, texts: Sequence[str | None], files: slice, kind: str) -> str:
        """SQL for a column that files have too. The folder fills its gaps, and may not contradict it."""
        column, text = identifier(label), _of_file(texts, files, "VARCHAR")
        from_folder = f"TRY_CAST({text} AS {kind})"
        as_own = f"{column} = TRY_CAST({text} AS {own_kind})"
        agrees = f"{column} IS NULL OR {as_own} OR TRY_CAST({column} AS {kind}) = {from_folder}"
        file, holds = _of_file(self._names, files, "VARCHAR"), literal(f" holds `{label}` = `")
        message = f"concat('{_CONFLICT}: ', {file}, {holds}, coalesce({column}::VARCHAR, 'NULL'), '`')"
        return (
            f"CASE WHEN {text} IS NULL THEN CAST({column} AS {kind})"
            f" WHEN {from_folder} IS NOT NULL AND ({agrees}) THEN {from_folder} ELSE error({message}) END"
        )


def _list(texts: Sequence[str | None]) -> str:
    return f"[{', '.join('NULL' if text is None else literal(text) for text in texts)}]"


def _of_file(texts: Sequence[str | None], files: slice, kind: str) -> str:
    """SQL for the value that belongs to a row's file, which is one of `files`."""
    return f"list_extract({_list(texts[files])}::VARCHAR[]::{kind}[], {FILE_NUMBER} + 1 - {files.start})"


def numbered_parquet(paths: Sequence[str], first: int) -> str:
    """A query for Parquet files of one schema, with FILE_NUMBER."""
    scan = f"read_parquet({file_list(paths)}, hive_partitioning = false)"
    return f"SELECT *, {FILE_INDEX}::BIGINT + {first} AS {FILE_NUMBER} FROM {scan}"


def numbered_by_count(query: str, counts: Sequence[int], first: int) -> str:
    """`query` with FILE_NUMBER, where its rows are those of files with so many rows, in order."""
    ends = [0, *itertools.accumulate(counts)]

    def among(low: int, high: int) -> str:
        """A binary search in SQL, as a CASE with a branch for each file would cost every row all those tests."""
        if high - low == 1:
            return str(first + low)
        middle = (low + high) // 2
        return f"CASE WHEN {FILE_NUMBER} <= {ends[middle]} THEN {among(low, middle)} ELSE {among(middle, high)} END"

    rows = f"SELECT *, row_number() OVER () AS {FILE_NUMBER} FROM ({query})"
    return f"SELECT * REPLACE ({among(0, len(counts))} AS {FILE_NUMBER}) FROM ({rows})"
