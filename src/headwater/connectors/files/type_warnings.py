"""Warnings that say why a column which looks like numbers or dates was loaded as text, or may be codes."""

import re
from collections.abc import Sequence

from headwater.connectors.files.evidence import Collision
from headwater.connectors.files.type_inference import TextColumns, TypeInference
from headwater.connectors.files.value_parsers import TEXT, ValueParser
from headwater.wording import counted

_MOST_SEARCHES = 5  # each may read the whole file
_IDENTIFIER = re.compile(r"0\d+|\d{19,}")  # a postcode or a card number. With two of them, a column is meant as text
_HAS_DIGITS = re.compile(r"\W?\d|\w{3,9} \d\d?,? \d{4}")


def stray_value(file: str, column: str, kind: str, value: str) -> str:
    return (
        f"{file}: column `{column}` is text, not {kind}, because of `{value[:60]}`. Mend that value; if it means a"
        " missing one, list it in the source's `nulls`, with any others such as NA;"
        " if the column is text, say so with `types`"
    )


def kept_as_codes(file: str, collision: Collision) -> str:
    column, longer, shorter = collision
    return (
        f"{file}: column `{column}` is text, as `{longer}` and `{shorter}` would be one number."
        " Say what it is with the source's `types`: VARCHAR for codes, or DOUBLE"
    )


def merged_as_numbers(file: str, collision: Collision) -> str:
    column, longer, shorter = collision
    return (
        f"{file}: column `{column}` was read as numbers, so `{longer}` and `{shorter}` are equal."
        " Say what it is with the source's `types`: VARCHAR for codes, or DOUBLE"
    )


def explain(inference: TypeInference, groups: Sequence[TextColumns], columns: Sequence[int], files: str) -> list[str]:
    """A warning for each of `columns` that is text, though at least half of its first values are not."""
    suspects = {}
    for at in columns:
        if groups[0].chosen[at] is TEXT:
            sample = [value for group in groups for value in group.sample(at)]
            if usual := _usual_parsers(inference, sample):
                suspects[at] = usual
    warnings = []
    for at, usual in list(suspects.items())[:_MOST_SEARCHES]:
        found = (inference.first_misfit(group, at, usual) for group in groups)
        if value := next(filter(None, found), None):
            kind = "dates or times" if usual[0].type.startswith(("DATE", "TIME")) else "numbers"
            warnings.append(stray_value(files, groups[0].labels[at], kind, value))
    if warnings and len(suspects) > _MOST_SEARCHES:
        warnings.append(
            f"{files}: {counted(len(suspects) - _MOST_SEARCHES, 'more column')} may be text for that reason"
        )
    return warnings


def _usual_parsers(inference: TypeInference, sample: list[str]) -> list[ValueParser]:
    """The parsers that accept at least half of the sample."""
    values = inference.values_among(sample)
    likely = [value for value in values if _HAS_DIGITS.match(value)][:50]
    if not likely or 2 * sum(bool(_HAS_DIGITS.match(value)) for value in values) < len(values):
        return []
    if sum(bool(_IDENTIFIER.fullmatch(value)) for value in values) > 1:
        return []
    patterns = ((each, re.compile(each.pattern)) for each in inference.parsers)
    return [each for each, pattern in patterns if 2 * sum(bool(pattern.fullmatch(v)) for v in likely) >= len(likely)]
