"""What versions need in order to be read: their files, and for a view its inputs and the checkouts that it reads."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Set

from headwater.store.catalog import Catalog
from headwater.store.chunks import Chunks

CHECKOUTS = "checkouts"

# Thousands of versions may each list thousands of files. These find names in the parts of the JSON, which they share.
_NAME = re.compile(r'"name": ?"([^"]+)"')
_CHECKOUT = re.compile(rf'/\.headwater/({CHECKOUTS}/[^/"]+)(?=/)')

_WITH_INPUTS_OF_VIEWS = """
    WITH RECURSIVE needed(id) AS (
        SELECT value FROM json_each(?)
        UNION SELECT i.value FROM needed JOIN versions v USING (id), json_each(v.inputs) i WHERE v.kind = 'view'
    )
    SELECT json_extract(body, '$[1]'), iif(kind = 'view', json_extract(body, '$[2]'), '')
    FROM versions JOIN needed USING (id)
"""

FileList = str | int
"""A version's files as they are stored: JSON, or the id of its chunks."""


def needed_by(catalog: Catalog, versions: Collection[int]) -> set[str]:
    """The name of each data file, and `checkouts/NAME` for each checkout."""
    rows = catalog.rows(_WITH_INPUTS_OF_VIEWS, [json.dumps(list(versions))])
    return names_in(catalog, [files for files, _ in rows]) | _found(catalog, _CHECKOUT, [view for _, view in rows])


def file_lists(catalog: Catalog) -> dict[int, FileList]:
    """Of each version that is not collected, oldest first."""
    return dict(catalog.rows("SELECT id, json_extract(body, '$[1]') FROM versions WHERE NOT collected ORDER BY id"))


def names_in(catalog: Catalog, lists: Collection[FileList]) -> set[str]:
    return _found(catalog, _NAME, lists)


def made_only_of(catalog: Catalog, lists: Mapping[int, FileList], names: Set[str]) -> list[int]:
    """The versions that have files, and none but these."""

    def is_among(text: str) -> bool:
        return all(name in names for name in _NAME.findall(text))

    if not names:
        return []
    are_chunks_among = Chunks(catalog).tester(is_among)
    return [
        id
        for id, files in lists.items()
        if (are_chunks_among(files) if isinstance(files, int) else files != "[]" and is_among(files))
    ]


def _found(catalog: Catalog, pattern: re.Pattern[str], values: Collection[str | int]) -> set[str]:
    whole: Iterable[str] = (each for each in values if isinstance(each, str))
    parts = Chunks(catalog).distinct_texts(each for each in values if isinstance(each, int))
    return {name for text in (*whole, *parts) for name in pattern.findall(text)}


def present_versions(catalog: Catalog) -> list[int]:
    """Those that any branch points to."""
    return [id for (id,) in catalog.rows("SELECT DISTINCT version FROM pointers")]
