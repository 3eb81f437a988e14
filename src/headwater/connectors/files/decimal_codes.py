"""Codes that look like numbers: a column that holds both `1.10` and `1.1` is text, as numbers would merge the two.

Comparing all values would slow every load. But two can only merge where a column writes its fractions unevenly, so the
first rows suggest a style, the load itself checks that each value keeps to it, and only then are values compared.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from headwater.columns import Column
from headwater.connectors.files.evidence import Collision, Evidence, MustLoadAll
from headwater.connectors.files.type_inference import TextColumns, TypeInference
from headwater.connectors.files.value_parsers import TEXT, ValueParser
from headwater.errors import StepError
from headwater.names import fold

Style = int | str
"""How a column writes its fractions: the count of decimals that all have, or one of the words below. Stored as JSON."""
_SHORTEST = "shortest"  # no fraction ends in a zero, but for `.0`
_UNEVEN = "uneven"  # there is no one style, but no two values are equal as numbers
_CODES = "codes"  # two values are equal as numbers, so the column is text

_SHORT_NUMBER = re.compile(r"-?[0-9]{1,7}([.,])([0-9]{1,7})")
# `1.0` beside `1` is how programs write whole numbers, so a value with no fraction does not count.
_IS_CODE = "regexp_full_match(v, '[0-9]{1,7}[.][0-9]{1,7}')"


class DecimalCodes:
    """Amends the parsers chosen for `columns`. Call `assume_styles`, then `examine_all_values` on an OFF_STYLE."""

    def __init__(
        self, inference: TypeInference, groups: Sequence[TextColumns], columns: Sequence[int], evidence: Evidence
    ) -> None:
        self._inference, self._groups, self._evidence = inference, groups, evidence
        self._labels = groups[0].labels
        self._inferred = [list(group.chosen) for group in groups]
        self.columns = [at for at in columns if any(_has_fractions(group.chosen[at]) for group in groups)]
        self.collisions: list[Collision] = []

    def assume_styles(self) -> None:
        """Guess each column's style from its first rows, and make its parser check that every value keeps to it."""
        earlier = self._evidence.earlier.get("styles", {})
        fractions = {at: self._first_fractions(at) for at in self.columns}
        does_pad = any(each.endswith("0") and len(each) > 1 for found in fractions.values() for each in found)
        styles = {at: earlier.get(self._labels[at]) or _likely_style(fractions[at], does_pad) for at in self.columns}
        if _UNEVEN in styles.values():
            self.examine_all_values()
        else:
            self._apply(styles, is_proven=False)

    def _first_fractions(self, at: int) -> set[str]:
        return {
            found[2]
            for group, inferred in zip(self._groups, self._inferred, strict=True)
            for value in group.sample(at)
            if (found := _SHORT_NUMBER.fullmatch(value.strip())) and found[1] == inferred[at].convention
        }

    def _with_points(self) -> TextColumns:
        """All rows, with the marks swapped in the columns that have a decimal comma."""
        selects = []
        for group, inferred in zip(self._groups, self._inferred, strict=True):
            cells = (
                f"translate(c{at}, ',.', '.,') AS c{at}" if inferred[at].convention == "," else f"c{at}"
                for at in self.columns
            )
            selects.append(f"SELECT {', '.join(cells)}, part {group.query}")
        return replace(self._groups[0], query=" UNION ALL ".join(selects))

    def whole_number_collisions(self) -> list[Collision]:
        """Columns of numbers whose first rows hold a pair such as `250.0` and `250`, which codes could be too."""
        twins = []
        for at in self.columns:
            if _has_fractions(parser := self._groups[0].chosen[at]):
                values = {value.strip() for group in self._groups for value in group.sample(at)}
                wholes = (value for value in values if value.isdecimal() and value != "0")
                if whole := min((each for each in wholes if f"{each}{parser.convention}0" in values), default=None):
                    twins.append(Collision(self._labels[at], longer=f"{whole}{parser.convention}0", shorter=whole))
        return twins

    def examine_all_values(self) -> None:
        """Find each column's style from all its values, and make it text if two of them would be one number."""
        if self._evidence.earlier:
            raise MustLoadAll(
                "decimals are written unevenly, so that all files must be searched for codes such as 1.10"
            )
        rows = self._with_points()
        codes = f"FROM cells WHERE {_IS_CODE}"
        decimals = "length(split_part(v, '.', 2))"
        padded = "suffix(v, '0') AND NOT suffix(v, '.0')"
        query = f"SELECT place, bool_or({padded}), min({decimals}), max({decimals}) {codes} GROUP BY place"
        styles: dict[int, Style] = dict.fromkeys(self.columns, _SHORTEST)
        found = self._inference.on_cells(rows, None, dict.fromkeys(self.columns, 0), query)
        for at, is_padded, fewest, most in found:
            if is_padded:
                styles[at] = most if fewest == most else _UNEVEN

        uneven = {at: 0 for at, style in styles.items() if style == _UNEVEN}
        pairs = f"SELECT place, [max(v), min(v)] AS pair {codes} GROUP BY place, rtrim(v, '0') HAVING min(v) <> max(v)"
        examples = self._inference.on_cells(
            rows, None, uneven, f"SELECT place, min(pair) FROM ({pairs}) GROUP BY place"
        )
        for at, (longer, shorter) in sorted(examples):
            styles[at] = _CODES
            mark = self._inferred[0][at].convention or "."
            self.collisions.append(Collision(self._labels[at], longer.replace(".", mark), shorter.replace(".", mark)))
        self._evidence.collisions = self.collisions
        self._apply(styles, is_proven=True)

    def _apply(self, styles: dict[int, Style], is_proven: bool) -> None:
        self._evidence.chosen["styles"] = {self._labels[at]: style for at, style in styles.items()}
        for group, inferred in zip(self._groups, self._inferred, strict=True):
            for at, style in styles.items():
                if style == _CODES:
                    group.chosen[at] = TEXT
                elif is_proven or not _has_fractions(inferred[at]):
                    group.chosen[at] = inferred[at]
                else:
                    group.chosen[at] = _held_to(style, inferred[at])


def require_no_codes(chosen: Mapping[str, Any]) -> None:
    """For a source that loses a file, which may have held one of the two values that make a column text."""
    for column, style in chosen.get("styles", {}).items():
        if style == _CODES:
            raise MustLoadAll(f"all must be searched for the codes, such as 1.10 beside 1.1, that make `{column}` text")


def refuse_turning_to_text(evidence: Evidence, present: Sequence[Column], file: str | None) -> None:
    """A price of `9.50` that a spreadsheet saves as `9.5` must not make the readers of a number compare text."""
    kinds = {fold(name): kind for name, kind, _ in present}
    for column, longer, shorter in evidence.collisions:
        if (kind := kinds.get(fold(column), "")).startswith(("DOUBLE", "DECIMAL", "BIGINT")):
            message = f"column `{column}` has been {kind}, and holds both `{longer}` and `{shorter}`, as codes would"
            raise StepError(message, "say what it is with the source's `types`: DOUBLE, or VARCHAR for codes", file)


def _likely_style(fractions: set[str], does_pad: bool) -> Style:
    """A few values may fit either style. A program that pads one column with zeros most likely pads them all."""
    counts = set(map(len, fractions))
    if does_pad and len(counts) == 1 and counts != {1}:
        return counts.pop()
    return _UNEVEN if any(each.endswith("0") and len(each) > 1 for each in fractions) else _SHORTEST


def _has_fractions(parser: ValueParser) -> bool:
    return parser.convention in (".", ",") and parser.type != "BIGINT"


def _held_to(style: Style, parser: ValueParser) -> ValueParser:
    """The parser, with patterns for the fractions that keep to the style and for the codes that do not."""
    if isinstance(style, int):
        keeping = f"[0-9]{{{style}}}"
        breaking = "|".join(f"[0-9]{{{count}}}" for count in range(1, 8) if count != style)
    else:
        keeping, breaking = "[0-9]*[1-9]|0|[0-9]{8,}", "[0-9]{1,6}0"
    quick = f"strlen(@) < 16 AND regexp_full_match(@, '-?(?:0|[1-9][0-9]*)(?:[.](?:{keeping}))?')"
    return parser._replace(
        quick=quick if parser.convention == "." else None,
        off_style=f"regexp_full_match(@, '[0-9]{{1,7}}[{parser.convention}](?:{breaking})')",
    )
