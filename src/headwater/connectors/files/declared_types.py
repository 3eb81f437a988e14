"""How `types`, `nulls` and date spellings apply to a table that has types of its own."""

from collections.abc import Collection
from typing import NamedTuple

import duckdb

from headwater.config import ReadOptions
from headwater.connectors.files.evidence import Evidence
from headwater.connectors.files.type_inference import MISFIT, TextColumns, TypeInference
from headwater.connectors.files.unpacking import FILE_NUMBER
from headwater.errors import StepError, did_you_mean
from headwater.names import fold
from headwater.sql_text import identifier


def declared_types(
    cursor: duckdb.DuckDBPyConnection, options: ReadOptions, columns: Collection[str], file: str
) -> dict[str, str]:
    """Each type as DuckDB spells it, by the folded name of its column."""
    types = {}
    for column, kind in options.types.items():
        if fold(column) not in map(fold, columns):
            own = [name for name in columns if name != FILE_NUMBER]
            hint = did_you_mean(column, own, f"its columns are {', '.join(own)}")
            raise StepError(f"`types` names the column `{column}`, which the file lacks", hint, file)
        try:
            types[fold(column)] = str(cursor.sqltype(kind))
        except duckdb.Error:
            hint = "use a DuckDB type, such as VARCHAR, BIGINT, DECIMAL(18,2) or DATE"
            raise StepError(f"`types` gives the column `{column}` the unknown type `{kind}`", hint) from None
    return types


def misfit(error: duckdb.Error, file: str) -> StepError:
    hint = "mend the value, add it to the source's `nulls`, or choose another type"
    return StepError(str(error).partition(f"{MISFIT}: ")[2] or MISFIT, hint, file)


class Retyping(NamedTuple):
    """Takes a query for each part, all with the same columns, and gives them back with some columns converted.

    With a `row_limit`, the new queries fail with MISFIT on a later value that would have led to other choices.
    """

    cursor: duckdb.DuckDBPyConnection
    options: ReadOptions
    evidence: Evidence
    file: str  # for errors to name
    row_limit: int | None = None

    def declared(self, queries: dict[int, str], topic: str = "declared") -> dict[int, str]:
        """With the settings applied. The columns that `types` names come as text, and a misfit raises MISFIT."""
        if not self.options.types and not self.options.nulls:
            return queries
        table = _Table(self.cursor, queries)
        types = declared_types(self.cursor, self.options, table.labels, self.file)
        wanted = [types.get(fold(label)) for label in table.labels]
        inference = TypeInference(self.cursor, self.options, self.evidence, topic)
        texts = self._inferred(inference, table, [kind not in (None, "VARCHAR") for kind in wanted])
        values = []
        for at, kind in enumerate(wanted):
            if kind:
                values.append(inference.declared(texts, at, kind))
            else:
                values.append(inference.text(at) if table.is_text[at] else f"c{at}")
        return table.select(values)

    def dated(self, queries: dict[int, str]) -> dict[int, str]:
        """With the text columns read as dates where they are dates, for a format that has no such type."""
        table = _Table(self.cursor, queries)
        declared = set(map(fold, self.options.types))
        inference = TypeInference(self.cursor, self.options, self.evidence, "dates", ("DATE", "TIMESTAMP"))
        may_be_dates = [table.is_text[at] and fold(label) not in declared for at, label in enumerate(table.labels)]
        chosen = self._inferred(inference, table, may_be_dates).chosen
        return table.select(
            [inference.value(each, at) if may_be_dates[at] else f"c{at}" for at, each in enumerate(chosen)]
        )

    def _inferred(self, inference: TypeInference, table: _Table, wanted: list[bool]) -> TextColumns:
        """Infer the types of the `wanted` columns. The others are blanked, so that they cost nothing."""
        cells = ", ".join(f"{f'c{at}' if is_in else 'NULL'}::VARCHAR AS c{at}" for at, is_in in enumerate(wanted))
        selects = [f"SELECT {cells}, {part} AS part {rows}" for part, rows in table.rows.items()]
        if not any(wanted):
            selects = [f"{selects[0]} WHERE false"]
        query = f"FROM ({selects[0] if self.row_limit else ' UNION ALL '.join(selects)})"
        texts = TextColumns(name=self.file, separator=",", query=query, labels=table.labels, samples_by_part=[])
        inference.decide([texts], self.row_limit)
        return texts


class _Table:
    def __init__(self, cursor: duckdb.DuckDBPyConnection, queries: dict[int, str]) -> None:
        first = cursor.sql(next(iter(queries.values())))
        self.labels: list[str] = first.columns
        self.is_text = [str(kind) == "VARCHAR" for kind in first.types]
        places = ", ".join(f"c{at}" for at in range(len(self.labels)))
        self.rows = {part: f"FROM ({query}) AS cells({places})" for part, query in queries.items()}

    def select(self, values: list[str]) -> dict[int, str]:
        """Queries with one value for each column, under the column's real name."""
        items = ", ".join(f"{value} AS {identifier(label)}" for value, label in zip(values, self.labels, strict=True))
        return {part: f"SELECT {items} {rows}" for part, rows in self.rows.items()}
