"""The kinds of data file, as their names tell them."""

FORMATS = {
    "csv": "delimited",
    "tsv": "delimited",
    "txt": "delimited",
    "parquet": "parquet",
    "json": "json",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "xlsx": "excel",
    "xlsm": "excel",
    "xls": "excel",
    "ods": "excel",
}
PACKINGS = ("gz", "zst", "zip")


def split_extension(name: str) -> tuple[str, str | None, str | None]:
    """`orders.csv.gz` is ("orders", "delimited", "gz"). A bare `orders.zip` has the format "packed": look inside."""
    stem, _, last = name.rpartition(".")
    if stem and last.lower() in PACKINGS:
        inner, kind, _ = split_extension(stem)
        return inner, kind or ("packed" if last.lower() == "zip" else None), last.lower()
    return (stem, FORMATS[last.lower()], None) if stem and last.lower() in FORMATS else (name, None, None)


EXPORT_FORMATS = {
    **{extension: extension for extension in ("csv", "tsv", "parquet", "jsonl", "xlsx", "duckdb", "sqlite")},
    "ndjson": "jsonl",
    "ddb": "duckdb",
    "sqlite3": "sqlite",
    "db": "sqlite",
}


def export_format(path: str) -> tuple[str | None, str]:
    """The format to write, and DuckDB's word for its compression. Only text is compressed."""
    stem, _, last = path.lower().rpartition(".")
    if compression := {"gz": "gzip", "zst": "zstd"}.get(last):
        inner = EXPORT_FORMATS.get(stem.rpartition(".")[2])
        return inner if inner in ("csv", "tsv", "jsonl") else None, compression
    return EXPORT_FORMATS.get(last), "none"
