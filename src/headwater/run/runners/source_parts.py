"""Which stored rows came from which files of a source, so that a load can keep those of the files that are unchanged.

A part is a run of source files, nearly always one, that is kept or loaded as a whole. A block is a run of parts whose
rows share one stored file. Both stay few: when small blocks are joined, each becomes one part of the new block.
"""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from headwater import digests
from headwater.connectors.files.evidence import Facts, together
from headwater.plan.source_files import FileKey
from headwater.records import record
from headwater.store import StoredFile, Version, pieces
from headwater.store.pieces import Piece

MOST_PARTS = 128  # of small files in one load. Each part costs a query, and a line in the record of every later version
SMALL_BYTES = 1_000_000


@record()
class SourceState:
    chosen: dict[str, Any]  # how the columns are read, as in `Evidence`
    facts: list[Facts]  # each once
    blocks: list[list[list[int]]]  # for each part: its count of files, its count of rows, and its place in `facts`
    of: str  # the digest of all the files' keys


class Part(NamedTuple):
    keys: list[FileKey]
    facts: Facts
    rows: int


class Block(NamedTuple):
    parts: list[Part]
    file: StoredFile | None  # None if it has no rows

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def pieces_by_part(self) -> list[list[Piece]]:
        if not self.file:
            return [[] for _ in self.parts]
        whole = pieces.pieces_in(self.file)
        if sum(bool(part.rows) for part in self.parts) == 1:
            return [whole if part.rows else [] for part in self.parts]
        members = iter(Piece(self.file["name"], self.file, 0, self.rows).members())
        return [[next(members)] if part.rows else [] for part in self.parts]


class Place(NamedTuple):
    """A part, in the block that stores it."""

    block: Block
    at: int
    part: Part  # with newer facts than the block has, if its files were read again


def block_of(parts: list[Part], file: StoredFile | None) -> Block:
    if not file or not file["rows"]:
        return Block(parts, None)
    return Block(parts, file | {"of": digests.of_value([key for part in parts for key in part.keys])})


def blocks_in(version: Version, state: SourceState, keys: list[FileKey]) -> list[Block] | None:
    """`keys` are those of the version's own source files. None if its state does not describe its stored files."""
    if state.of != digests.of_value(keys):
        return None
    unused, files = iter(keys), (file for file in version.row_files if file["rows"])
    blocks = []
    for stored in state.blocks:
        parts = [Part(list(itertools.islice(unused, count)), state.facts[at], rows) for count, rows, at in stored]
        sizes = [part.rows for part in parts if part.rows]
        file = next(files, None) if sizes else None
        if sizes and not (file and "of" in file and file["rows"] == sum(sizes)):
            return None
        if file and len(sizes) > 1 and [member["rows"] for member in file.get("members", ())] != sizes:
            return None
        blocks.append(Block(parts, file))
    return None if next(files, None) else blocks


def state_of(blocks: Sequence[Block], chosen: dict[str, Any]) -> SourceState:
    numbers: dict[str, int] = {}

    def number(facts: Facts) -> int:
        return numbers.setdefault(json.dumps(facts, sort_keys=True), len(numbers))

    stored = [[[len(part.keys), part.rows, number(part.facts)] for part in block.parts] for block in blocks]
    keys = [key for block in blocks for part in block.parts for key in part.keys]
    return SourceState(chosen, [json.loads(each) for each in numbers], stored, digests.of_value(keys))


def places_in(blocks: Sequence[Block]) -> list[Place]:
    return [Place(block, at, part) for block in blocks for at, part in enumerate(block.parts)]


def matched(keys: list[FileKey], known: Sequence[Place]) -> Iterator[tuple[range, Place | None]]:
    """Cuts the files into runs: those that are a known part, and single files that are not."""
    starting_with: dict[FileKey, list[int]] = {}
    for number, place in enumerate(known):
        starting_with.setdefault(place.part.keys[0], []).append(number)
    start, following = 0, 0
    while start < len(keys):
        # Where files have equal content, the part that followed before keeps its block whole.
        for number in (*range(following, len(known))[:1], *starting_with.get(keys[start], ())):
            if keys[start : (stop := start + len(known[number].part.keys))] == known[number].part.keys:
                yield range(start, stop), known[number]
                start, following = stop, number + 1
                break
        else:
            yield range(start, start + 1), None
            start += 1


def batched(runs: list[tuple[range, Place | None]], sizes: Mapping[int, int]) -> list[tuple[range, Place | None]]:
    """Where very many small files are new, neighbours share a part. `sizes` has the bytes of each new file."""
    small = {files.start for files, place in runs if not place and sizes[files.start] < SMALL_BYTES}
    most = -(-len(small) // MOST_PARTS)
    found: list[tuple[range, Place | None]] = []
    for files, place in runs:
        if files.start in small and found and (last := found[-1][0]).start in small and len(last) < most:
            found[-1] = range(last.start, files.stop), None
        else:
            found.append((files, place))
    return found


def row_ids(places: Sequence[Place]) -> list[str]:
    """Equal lists mean equal rows."""
    ids = []
    for run in runs_in_one_block(places):
        by_part = run[0].block.pieces_by_part()
        ids += [piece.id for place in run for piece in by_part[place.at]]
    return ids


def runs_in_one_block(places: Sequence[Place]) -> Iterator[list[Place]]:
    """Neighbours that are neighbours in one block too."""
    run: list[Place] = []
    for place in places:
        if run and not (place.block is run[-1].block and place.at == run[-1].at + 1):
            yield run
            run = []
        run.append(place)
    if run:
        yield run


def as_one(parts: list[Part]) -> Part:
    keys = [key for part in parts for key in part.keys]
    return Part(keys, together(part.facts for part in parts), sum(part.rows for part in parts))
