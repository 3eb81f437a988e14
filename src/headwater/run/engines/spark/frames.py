"""Versions as DataFrames, and DataFrames as versions."""

import os
import re
from collections.abc import Sequence
from typing import Any

import duckdb

from headwater import digests
from headwater.columns import Column
from headwater.config import extensions
from headwater.errors import StepError, did_you_mean, require
from headwater.names import fold
from headwater.run.engines.outputs import Parts
from headwater.run.engines.spark import types
from headwater.run.engines.spark.cluster import SCRATCH, SHARED, address
from headwater.sql_text import backticked, file_list, identifier
from headwater.store import Content, Store, parquet, portable
from headwater.tables import refuse_repeats


def read(spark: Any, store: Store, version: Content, only: Sequence[str] | None = None) -> Any:
    by_name = {fold(column.name): column for column in version.columns}
    for name in only or ():
        if fold(name) not in by_name:
            raise StepError(f"`{version.dataset}` has no column `{name}`", did_you_mean(name, by_name))
    columns = [by_name[fold(name)] for name in only or by_name]
    schema = ", ".join(f"{backticked(each.name)} {types.stored_type(version.dataset, each)}" for each in columns)
    paths = [store.files.path(file) for file in version.row_files]
    paths = [address(path) for path in readable(paths, columns, spark.conf.get(SCRATCH))]
    frame = spark.read.schema(schema).parquet(*paths) if paths else spark.createDataFrame([], schema)
    if any(column.type in types.WIDE for column in columns):
        frame = frame.selectExpr(*(_value(version.dataset, column) for column in columns))
    return frame


def readable(paths: list[str], columns: list[Column], scratch: str) -> list[str]:
    """Files of these columns that any Spark can read: those that it wrote, and copies of the others.

    A copy lasts as long as the batch, for other steps that read the same.
    """
    given = []
    with duckdb.connect(config=extensions.CONFIG | {"temp_directory": ""}) as connection:
        for path in paths:
            if _is_sparks_own(connection, path):
                given.append(path)
                continue
            copy = os.path.join(scratch, f"{digests.of_value([path, columns])}.parquet")
            if not os.path.exists(copy):
                aside = os.path.join(scratch, f"{os.urandom(8).hex()}.parquet")
                names = ", ".join(identifier(column.name) for column in columns)
                portable.write(connection, f"SELECT {names} FROM {parquet.scan([path])}", aside)
                if os.path.exists(copy):  # another step made it meanwhile, and Spark may be reading that
                    copy = aside
                else:
                    os.replace(aside, copy)
            given.append(copy)
    return given


def _is_sparks_own(connection: duckdb.DuckDBPyConnection, path: str) -> bool:
    """Whether it is as `write` leaves a file. A source that another Spark wrote may have INT96, or newer encodings."""
    file = file_list([path])
    query = f"""
        SELECT EXISTS (FROM parquet_kv_metadata({file}) WHERE key = 'org.apache.spark.version') AND NOT EXISTS (
            FROM parquet_metadata({file})
            WHERE type = 'INT96' OR compression <> 'SNAPPY' OR regexp_matches(encodings, 'DELTA|SPLIT')
        )"""
    return bool(connection.execute(query).fetchall()[0][0])


def _value(dataset: str, column: Column) -> str:
    name = backticked(column.name)
    if column.type not in types.WIDE:
        return name
    message = f"Spark cannot hold the column `{column.name}` of `{dataset}`: a value has more than 38 digits"
    fail = f"raise_error(CAST(X'{message.encode().hex()}' AS string))"
    return f"CAST(IF(length(ltrim('-', {name})) > 38, {fail}, {name}) AS decimal(38,0)) AS {name}"


def write(frame: Any, folder: str) -> Parts:
    refuse_repeats(frame.columns)
    if not frame.columns:
        raise StepError("the result has no column", "select at least one")
    for name in [field.name for field in frame.schema if field.dataType.typeName() == "void"]:
        frame = frame.withColumn(name, frame[backticked(name)].cast("int"))  # a bare NULL, typed as DuckDB types it
    columns = [types.column_of(field) for field in frame.schema]
    frame.write.parquet(f"file://{folder}", compression="snappy")
    names = [name for name in os.listdir(folder) if name.startswith("part-")] if os.path.isdir(folder) else []
    if not names:  # even for no rows it writes one
        raise StepError(f"what Spark wrote did not arrive in {folder}", SHARED)
    names.sort(key=lambda name: [int(number) for number in re.findall(r"(?:^part-|[-.]c(?=\d+\.))(\d+)", name)])
    footer = require("pyarrow.parquet", "headwater[spark]").read_metadata
    files = [(path, footer(path).num_rows) for path in (os.path.join(folder, name) for name in names)]
    return Parts([file for file in files if file[1]] or files[:1], columns)
