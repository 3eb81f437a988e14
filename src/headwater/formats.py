"""The kinds of data file, as their names tell them."""

FORMATS = {
    "csv": "delimited",
    "tsv": "delimited",
    "txt": "delimited",
    "parquet": "parquet",
}
PACKINGS = ("gz", "zst", "zip")


def split_extension(name: str) -> tuple[str, str | None, str | None]:
    """`orders.csv.gz` is ("orders", "delimited", "gz"). A bare `orders.zip` has the format "packed": look inside."""
    stem, _, last = name.rpartition(".")
    if stem and last.lower() in PACKINGS:
        inner, kind, _ = split_extension(stem)
        return inner, kind or ("packed" if last.lower() == "zip" else None), last.lower()
    return (stem, FORMATS[last.lower()], None) if stem and last.lower() in FORMATS else (name, None, None)
