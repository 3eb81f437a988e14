"""Long JSON values, such as lists of files, stored so that versions share all that they have in common.

The text is cut between items, at places that the items themselves decide. So a change at any position alters only the
chunk around it. The list of the chunks' ids is cut in the same way, and so on until one chunk is left, whose id stands
for the whole. Each chunk is stored once.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any
lazy import zlib

from headwater import digests
from headwater.store.catalog import Catalog

LONGEST_WHOLE = 2048  # bytes; a value up to this long stays in its version's row
_SHORTEST, _USUAL, _LONGEST = 128, 512, 4096  # bytes of a chunk, but for its last item

# JSON has no other line breaks, so these show where items end.
_encode_in_lines = json.JSONEncoder(separators=(",\n", ":")).encode


class Chunks:
    """Call it within the transaction that reads or writes the version: only that keeps its chunks from being swept."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def stored(self, value: Any) -> Any:
        """What to keep in place of a list or dictionary: itself if it is short, and else an id."""
        if not value or len(text := _encode_in_lines(value)) <= LONGEST_WHOLE:
            return value
        ids = self._put(0, text.encode().split(b"\n"))
        height = 1
        while len(ids) > 1:
            ids, height = self._put(height, [b"%d," % id for id in ids]), height + 1
        return ids[0]

    def _put(self, height: int, items: Sequence[bytes]) -> list[int]:
        texts = list(_cut(items))
        names = [digests.of_bytes(b"%d %b" % (height, text)) for text in texts]
        query = "SELECT c.id FROM json_each(?) j LEFT JOIN chunks c ON c.digest = j.value ORDER BY j.key"
        insert = (
            "INSERT INTO chunks (digest, height, text) VALUES (?, ?, ?)"
            " ON CONFLICT (digest) DO UPDATE SET height = excluded.height RETURNING id"  # a text may come twice
        )
        known = self._catalog.rows(query, [json.dumps(names)])
        return [
            id or self._catalog.value(insert, [name, height, text.decode()])
            for (id,), name, text in zip(known, names, texts, strict=True)
        ]

    def value(self, stored: Any) -> Any:
        """The reverse of `stored`."""
        return json.loads("".join(self.texts(stored))) if isinstance(stored, int) else stored

    def texts(self, id: int) -> list[str]:
        """The parts of a value's JSON, in order. Each ends after a comma between items, or with the whole."""
        ids = [id]
        while True:
            rows = self._rows(ids)
            if not rows[0][0]:
                return [text for _, text in rows]
            ids = _ids_in("".join(text for _, text in rows))

    def _rows(self, ids: Sequence[int]) -> list[tuple[int, str]]:
        query = "SELECT c.height, c.text FROM json_each(?) j CROSS JOIN chunks c ON c.id = j.value ORDER BY j.key"
        if len(rows := self._catalog.rows(query, [json.dumps(ids)])) < len(ids):
            raise self._catalog.damaged("a version's record lacks a part")
        return rows

    def distinct_texts(self, ids: Iterable[int]) -> list[str]:
        """The parts that these values have between them, in no order."""
        return self._distinct_texts(self._reachable(ids))

    def _distinct_texts(self, ids: set[int]) -> list[str]:
        return [text for height, text in self._rows(list(ids)) if not height]

    def items_beyond(self, own: int, other: int | None) -> dict[str, str]:
        """Of a dictionary of texts, the items in the parts that another lacks. So a few may be the other's too."""
        parts = self._distinct_texts(self._reachable([own]) - self._reachable([other] if other else []))
        items: dict[str, str] = json.loads("{" + ",".join(part.removeprefix("{")[:-1] for part in parts) + "}")
        return items

    def tester(self, test: Callable[[str], bool]) -> Callable[[int], bool]:
        """A function that tells whether all parts of a value pass `test`. It tries a part that they share once."""

        @cache
        def passes(id: int) -> bool:
            ((height, text),) = self._rows([id])
            return all(map(passes, _ids_in(text))) if height else test(text)

        return passes

    def _reachable(self, ids: Iterable[int]) -> set[int]:
        query = "SELECT text FROM chunks WHERE id IN (SELECT value FROM json_each(?)) AND height > 0"
        found: set[int] = set()
        new = set(ids)
        while new:
            found |= new
            rows = self._catalog.rows(query, [json.dumps(list(new))])
            new = {id for (text,) in rows for id in _ids_in(text)} - found
        return found

    def _in_use(self) -> set[int]:
        rows = self._catalog.rows(
            "WITH places(path) AS (VALUES ('$[1]'), ('$[2]'), ('$[3].files'))"
            " SELECT json_extract(body, path) FROM versions CROSS JOIN places WHERE json_type(body, path) = 'integer'"
        )
        return self._reachable(id for (id,) in rows)

    def sweep(self) -> None:
        """Delete all that no version has."""
        kept = json.dumps(list(self._in_use()))
        self._catalog.rows("DELETE FROM chunks WHERE id NOT IN (SELECT value FROM json_each(?))", [kept])


def _cut(items: Sequence[bytes]) -> Iterator[bytes]:
    """The chance that a chunk ends after an item is in proportion to the item's length."""
    start = size = 0
    checksum = zlib.crc32
    for end, item in enumerate(items, 1):
        size += len(item)
        if size >= _SHORTEST and (checksum(item) % _USUAL < len(item) or size >= _LONGEST):
            yield b"".join(items[start:end])
            start, size = end, 0
    if size:
        yield b"".join(items[start:])


def _ids_in(text: str) -> list[int]:
    ids: list[int] = json.loads(f"[{text[:-1]}]")
    return ids
