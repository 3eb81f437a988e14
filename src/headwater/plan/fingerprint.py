"""A step's recipe, its fingerprint, and the difference between two recipes."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from headwater import digests
from headwater.code.file_digests import FileDigests
from headwater.code.globs import is_glob
from headwater.code.tree import Tree
from headwater.config import Settings
from headwater.errors import StepError
from headwater.formats import LFS_HINT, is_lfs_pointer, partition_folders, split_extension
from headwater.names import DatasetName
from headwater.plan.reasons import Cause, Why
from headwater.store import Built, Recipe
from headwater.store.versions import logic
from headwater.transforms import Transform

SCHEME = 2
"""Raise this when the same recipe would give other data. The golden tests pin it."""

PLACE_OF_FILES = "the place of its files"
"""In a recipe's setup, for a step whose result can show where its files lie."""

_DIGEST = re.compile(r" ?[0-9a-f]{64}$")  # it tells a reader nothing

Matches = dict[str, dict[str, str]]
"""For each path or glob that a step reads: the name of each file in the project, and its path on disk."""


Inputs = Mapping[DatasetName, Built | None]
"""The version of each input of a step. None stands for one that is yet to be built."""


def files_of(transform: Transform, tree: Tree) -> Matches:
    """A set of files is kept whole, with any `_SUCCESS` or `_metadata` that a table's glob would skip."""
    is_set = transform.traits.source_files == "set"
    return {pattern: tree.match(pattern, with_leftovers=is_set) for pattern in transform.files}


def paths_by_name(matches: Matches) -> dict[str, str]:
    """Each file once, whichever patterns matched it."""
    return {name: path for found in matches.values() for name, path in found.items()}


def match_files(transform: Transform, tree: Tree) -> Matches:
    """An unmounted share or a failed download looks like no data, so that is an error unless it is allowed."""
    if not transform.files:
        return {}
    matches = files_of(transform, tree)
    if transform.allow_empty:
        return matches
    hint = "if that can be right, set allow_empty = true"
    for pattern, found in matches.items():
        if not found:
            what = "matches no file" if is_glob(pattern) else "does not exist"
            raise StepError(f"{pattern} {what}", f"paths start at the project root; {hint}")
        if transform.traits.source_files != "set":
            for name, path in found.items():
                if os.stat(path).st_size == 0:
                    raise StepError(f"{name} is empty: it has no bytes", f"put the data back; {hint}")
    return matches


def refuse_lfs_pointers(matches: Matches, only: Iterable[str] | None = None) -> None:
    """Whatever reads a Git LFS pointer would take it for the data. `only` names the files that have not been read."""
    paths = paths_by_name(matches)
    for name in paths if only is None else only:
        if is_lfs_pointer(paths[name]):
            raise StepError("the file is a Git LFS pointer, and not the data", LFS_HINT, name)


def recipe_of(
    transform: Transform, inputs: Inputs, matches: Matches, file_digests: FileDigests, settings: Settings
) -> Recipe:
    """With an input that is yet to be built, the recipe can be explained, but it matches nothing."""
    traits, setup = transform.traits, {**transform.libraries, "timezone": settings.timezone}
    if how := traits.demand:  # the directive decides how the rows are stored, and may decide their order
        setup["@incremental"] = " ".join([how["strategy"], *how.get("key", ()), "on", *how["drivers"]])
    if settings.encoding and traits.decodes_files:
        setup["encoding"] = settings.encoding
    if traits.source_files and (keys := _partition_keys(matches)):
        setup["the columns from its folders"] = keys
    paths = paths_by_name(matches)
    if transform.sees_paths or (traits.is_view and paths):
        setup[PLACE_OF_FILES] = digests.of_value(paths)
    return {
        "scheme": SCHEME,
        "code": transform.code,
        "setup": setup,
        "variables": variables_of(transform),
        "files": {name: file_digests.digest(path) for name, path in paths.items()},
        "inputs": {name: version.digest if version else None for name, version in inputs.items()},
    }


def _partition_keys(matches: Matches) -> str:
    names = ((name, pattern) for pattern, found in matches.items() for name in found if "=" in name)
    folders = (each for name, pattern in names for each in partition_folders(name, pattern))
    return ", ".join(sorted({folder.partition("=")[0] for folder in folders}))


def variables_of(transform: Transform) -> dict[str, str]:
    return {name: digests.of_value(repr(value)) for name, value in transform.variables.items()}


def logic_of(transform: Transform) -> str:
    return logic(transform.code, variables_of(transform))


def fingerprint(transform: Transform, recipe: Recipe) -> str:
    if transform.traits.source_files == "table":
        # What its files are called does not show in the table, beyond their format and their key=value folders.
        (pattern,) = transform.files
        files = [
            (split_extension(name)[1:], digest, *(partition_folders(name, pattern) if "=" in name else ()))
            for name, digest in recipe["files"].items()
        ]
        return digests.of_value({**recipe, "files": files})
    return digests.of_value(recipe)


def are_alike_but_for(old: Recipe, new: Recipe, *parts: str) -> bool:
    ignored = dict.fromkeys(parts)
    return {**old, **ignored} == {**new, **ignored}


def are_outputs_of(versions: Sequence[Built], fingerprint: str) -> bool:
    """Whether each is, in its place, an output of a run with this fingerprint."""
    return all((each.fingerprint, each.slot) == (fingerprint, at) for at, each in enumerate(versions))


def differences(transform: Transform, old: Recipe, new: Recipe) -> Iterator[Cause]:
    if old["scheme"] != new["scheme"]:
        yield Cause(Why.OTHER_RELEASE)
        return
    if old["code"] != new["code"]:
        yield Cause(Why.SETTINGS_CHANGED if transform.traits.declared_in_settings else Why.CODE_CHANGED)
        return
    for name in _changed(old["setup"], new["setup"]):
        before, after = (_DIGEST.sub("", recipe["setup"].get(name, "none")) for recipe in (old, new))
        if before == after:
            yield Cause(Why.REINSTALLED if after else Why.SETUP_CHANGED, (name,))
        else:
            yield Cause(Why.SETUP_CHANGED, (name,), f" from {before} to {after}" if before and after else "")
    files = _changed(old["files"], new["files"])
    changes: dict[Why, Sequence[str]] = {
        Why.VARIABLES_CHANGED: _changed(old["variables"], new["variables"]),
        Why.FILES_APPEARED: [name for name in files if name not in old["files"]],
        Why.FILES_WENT_AWAY: [name for name in files if name not in new["files"]],
        Why.FILES_CHANGED: sorted(name for name in files if name in old["files"] and name in new["files"]),
        Why.INPUTS_CHANGED: [name for name in _changed(old["inputs"], new["inputs"]) if new["inputs"].get(name)],
    }
    yield from (Cause(why, tuple(names)) for why, names in changes.items() if names)


def _changed[Name: str](old: Mapping[Name, Any], new: Mapping[Name, Any]) -> list[Name]:
    if old == new:
        return []
    return [name for name in {**new, **old} if old.get(name) != new.get(name)]
