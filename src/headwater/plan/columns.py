"""Skipping by column: a step that reads none of the columns that changed need not run."""

from typing import NamedTuple

from headwater.columns import Column
from headwater.names import fold
from headwater.plan.fingerprint import Inputs, are_alike_but_for, are_outputs_of
from headwater.programs import ALL_COLUMNS, ColumnUse
from headwater.store import Built, Recipe, Store, Version
from headwater.transforms import Transform


class Comparison(NamedTuple):
    """If these columns hold the same values in the same order, the reader cannot tell the two versions apart."""

    old: Version
    new: Built
    columns: list[str]


def comparisons(
    transform: Transform, present: list[Version], recipe: Recipe, inputs: Inputs, store: Store
) -> list[Comparison]:
    """What would prove the present outputs right for these inputs. Empty where the catalog alone rules that out."""
    output = present[0]
    only_inputs_differ = are_alike_but_for(output.recipe, recipe, "inputs")
    are_from_one_run = are_outputs_of(present, output.fingerprint)
    if transform.traits.is_view or output.observed.always or not only_inputs_differ or not are_from_one_run:
        return []
    found = []
    for name, new in inputs.items():
        if new is None or name not in output.inputs:
            return []
        if new.digest != output.recipe["inputs"][name]:
            old = store.versions.get(output.inputs[name])
            if not old or old.collected or (old.kind, new.kind, old.rows) != ("table", "table", new.rows):
                return []
            if (columns := _read(transform.columns.get(name, ALL_COLUMNS), old, new)) is None:
                return []
            found.append(Comparison(old, new, columns))
    return found


def columns_read(use: ColumnUse, version: Built) -> list[Column]:
    """In the version's order."""
    seen = _seen_by(use, version)
    return [column for column in version.columns if column in seen.by_name or column in seen.by_star]


def _read(use: ColumnUse, old: Built, new: Built) -> list[str] | None:
    """The columns that are read, if both versions have them alike."""
    seen = _seen_by(use, new)
    if _seen_by(use, old) != seen:
        return None
    return list(dict.fromkeys(column.name for column in seen.by_name + seen.by_star))


class _VisibleSchema(NamedTuple):
    """All that a reader can tell of a version's schema."""

    by_name: list[Column]  # sorted, as their order does not show
    by_star: list[Column]
    existing: set[str]


def _seen_by(use: ColumnUse, version: Built) -> _VisibleSchema:
    names, left_out = set(use["names"]), use["all_but"]
    return _VisibleSchema(
        by_name=sorted(column for column in version.columns if fold(column.name) in names),
        by_star=[] if left_out is None else [column for column in version.columns if fold(column.name) not in left_out],
        existing={fold(column.name) for column in version.columns}.intersection(use["must_exist"]),
    )
