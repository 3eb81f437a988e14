"""The kinds of data file, as their names tell them, and what else a file's name or first bytes say."""

import os
import re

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


def partition_folders(name: str, pattern: str) -> list[str]:
    """The folders such as `year=2023` in the name of a file that `pattern` matched, below the pattern's fixed part."""
    if "=" not in name:  # this is asked of every file in every build
        return []
    pattern = os.path.normpath(os.path.expanduser(pattern))
    wildcard = re.search(r"[*?\[]", pattern)
    if not wildcard or name == pattern:
        return []
    depth = pattern.count("/", 0, wildcard.start())
    return [folder for folder in name.split("/")[depth:-1] if folder.find("=") > 0]


LFS_HINT = "install Git LFS and run `git lfs pull`; in GitHub Actions, check out with `lfs: true`"
_LFS_POINTER = rb"version https://(git-lfs|hawser)\.github\.com/spec/v1\r?\n(.*\n)*?oid sha256:"


def is_lfs_pointer(path: str) -> bool:
    """Whether the file is the short note that git checks out in place of a large file, where LFS is not set up."""
    if os.path.getsize(path) >= 1024:
        return False
    with open(path, "rb") as file:
        return re.match(_LFS_POINTER, file.read()) is not None


EXPORT_FORMATS = {
    **{extension: extension for extension in ("csv", "tsv", "parquet", "jsonl", "xlsx", "duckdb", "sqlite")},
    "ndjson": "jsonl",
    "ddb": "duckdb",
    "sqlite3": "sqlite",
    "db": "sqlite",
}
DATABASE_FORMATS = ("duckdb", "sqlite")
SHARED_FORMATS = (*DATABASE_FORMATS, "xlsx")  # an export has one table or sheet of such a file


def export_format(path: str) -> tuple[str | None, str]:
    """The format to write, and DuckDB's word for its compression. Only text is compressed."""
    stem, _, last = path.lower().rpartition(".")
    if compression := {"gz": "gzip", "zst": "zstd"}.get(last):
        inner = EXPORT_FORMATS.get(stem.rpartition(".")[2])
        return inner if inner in ("csv", "tsv", "jsonl") else None, compression
    return EXPORT_FORMATS.get(last), "none"
