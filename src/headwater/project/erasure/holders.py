"""What still holds old rows after a purge, each with its way out."""

import os
import shlex
from collections.abc import Iterator, Mapping, Set
from typing import Literal, NamedTuple

from headwater.config.settings import ExportSettings
from headwater.formats import export_format
from headwater.kinds.export import ExportSpec
from headwater.kinds.python import PythonSpec
from headwater.names import DatasetName
from headwater.plan.history import is_history
from headwater.plan.undeclared import ReadStates, gathers_from_outside
from headwater.project.datasets import survey
from headwater.project.erasure.reach import Reach, state_of_read
from headwater.project.scope import Scope
from headwater.store import Version
from headwater.store.lineage import undeclared_inputs
from headwater.wording import listed

HolderKind = Literal[
    "stale", "held", "orphan", "history", "unknown", "shared", "export", "remnant", "checkout", "backup", "place", "git"
]


class Holder(NamedTuple):
    kind: HolderKind
    name: str  # of a dataset, or a path or URL
    message: str
    hint: str


def holders_of(
    trunk: Scope, reach: Reach, checkouts: Mapping[str, Set[DatasetName]], is_cleansed: bool
) -> list[Holder]:
    """`checkouts` has those that stay, each with the views that read it. `is_cleansed` says that --where was given."""
    stale = _stale(trunk, reach)
    return [
        *_datasets(trunk, reach, stale, is_cleansed),
        *_exports(trunk, reach, stale),
        *_unknown_readers(trunk, reach),
        *_sharers(reach),
        *_checkouts(trunk, checkouts),
        *_copies_of_the_store(trunk),
        *_git_history(trunk, reach),
    ]


def _on_trunk(trunk: Scope, *words: str) -> str:
    """A command that acts on the trunk, whichever branch is checked out."""
    is_elsewhere = trunk.repository is not None and trunk.repository.branch != trunk.trunk
    return f"`{shlex.join(['headwater', *words, *(['--branch', trunk.trunk] if is_elsewhere else [])])}`"


def _stale(trunk: Scope, reach: Reach) -> set[DatasetName]:
    """The trunk's datasets that were made from other versions or files than its present ones, directly or not."""
    present = {name: pointer.version for name, pointer in reach.on_trunk.items()}
    own = {name for name, version in present.items() if version.id in reach.own}
    purged = present.get(reach.name)
    stale = {name for name in own if not purged or present[name].digest != purged.digest}
    if purged and survey(trunk, reach.name)[0].state not in ("fresh", "unsure"):
        stale.add(reach.name)
    inputs: dict[DatasetName, Set[DatasetName]] = {}
    for name in present.keys() - own:
        version, undeclared = present[name], undeclared_inputs(present[name], trunk.store.home)
        declared = {each for each, id in version.inputs.items() if id in reach.reached}
        inputs[name] = declared | (reach.datasets & undeclared.keys())
        is_current = all(each in reach.trunk and _has_read(trunk, version, each, reach) for each in inputs[name])
        if not is_current or _has_read_earlier_files(trunk, version, reach):
            stale.add(name)
    while below := {name for name, read in inputs.items() if not read.isdisjoint(stale)} - stale:
        stale |= below
    return stale


def _has_read(trunk: Scope, version: Version, name: DatasetName, reach: Reach) -> bool:
    """Whether it was made from what the trunk now has under that name."""
    input = reach.trunk[name].version
    if id := version.inputs.get(name):
        return reach.versions[id].digest == input.digest
    return undeclared_inputs(version, trunk.store.home)[name] == state_of_read(input)


def _has_read_earlier_files(trunk: Scope, version: Version, reach: Reach) -> bool:
    if not reach.files.were_read_by(version):
        return False
    if ReadStates(trunk.tree, trunk.file_digests).first_change(version):
        return True
    files = {
        trunk.tree.locate(name): each for name, each in version.recipe["files"].items() if reach.files.includes(name)
    }
    return not all(os.path.isfile(path) and trunk.file_digests.digest(path) == each for path, each in files.items())


def _datasets(trunk: Scope, reach: Reach, stale: Set[DatasetName], is_cleansed: bool) -> Iterator[Holder]:
    for name, pointer in sorted(reach.on_trunk.items()):
        version, transform = pointer.version, trunk.graph.producers.get(name)
        if version.kind == "export":
            continue
        has_history = is_history(version, transform)
        if transform is None:
            if name in stale or has_history:
                message = f"`{name}` is an orphan: nothing makes it any more, so it keeps the rows that it had"
                yield Holder("orphan", name, message, "run `headwater gc --orphans`, and purge again")
            continue
        if pointer.held and name in stale:
            release = _on_trunk(trunk, "rollback", name, "--release")
            hint = f"run {release} and {_on_trunk(trunk, 'build')}, and purge again"
            yield Holder("held", name, f"`{name}` is held by a rollback, so builds leave its old rows", hint)
        elif name in stale:
            why = "is not up to date" if name == reach.name else "was made from earlier rows"
            build = _on_trunk(trunk, "build")
            if transform.traits.incremental and gathers_from_outside(version):  # a plain build stops there, and asks
                build = (
                    f"{_on_trunk(trunk, 'build', name, '--target-only', '--keep-history')} once its inputs are clean"
                )
            yield Holder("stale", name, f"`{name}` {why}", f"run {build}, and purge again")
        if has_history and not (is_cleansed and name == reach.name):
            message = f"`{name}` keeps history: rows that are gone from its source stay in it, and in all below it"
            steps = f"take them out with `{shlex.join(['headwater', 'purge', name])} --where CONDITION`"
            if version.kind != "table":
                steps = f"run {_on_trunk(trunk, 'build', name, '--full-refresh')}, which discards all its history"
            yield Holder("history", name, message, f"unless you have done so, {steps}; then build, and purge again")


def _exports(trunk: Scope, reach: Reach, stale: Set[DatasetName]) -> Iterator[Holder]:
    have_run = {reach.versions[id].dataset for id in reach.reached if reach.versions[id].kind == "export"}
    declared = {each.target for each in trunk.graph.transforms if isinstance(each.spec, ExportSpec)}
    for name in sorted(have_run | (declared & reach.below(trunk.graph))):
        transform = trunk.graph.producers.get(name)
        if not transform or not isinstance(transform.spec, ExportSpec):
            message = f"the export `{name}` is no longer in the settings, and what it wrote stays"
            yield Holder("export", name, message, "delete the rows where it wrote them")
            continue
        if transform.spec.options.key:
            message = f"the export `{name}` has a `key`, so it never deletes a row from its table"
            yield Holder("export", name, message, "delete the rows in that database")
        elif name in stale or (name in have_run and name not in reach.trunk):
            message = f"the export `{name}` was written from earlier rows"
            yield Holder("export", name, message, f"run {_on_trunk(trunk, 'build', name)}")
        if name in have_run and (remnants := _remnants(transform.spec.options)):
            where, way_out = remnants
            message = f"what the export `{name}` wrote before may still be in {where}"
            yield Holder("remnant", name, message, f"once the rows are gone from the export, {way_out}")


def _remnants(options: ExportSettings) -> tuple[str, str] | None:
    """Where a destination keeps rows that were replaced, and how to be rid of them. Other files are written anew."""
    path = options.path or ""
    if not path:
        return "PostgreSQL's dead rows, log and backups", "run `VACUUM FULL` on its table, and let those others expire"
    if path.startswith("s3://"):
        listing = "`aws s3api list-object-versions`"
        return f"earlier versions of {path}", f"delete those that {listing} shows, if the bucket keeps versions"
    match export_format(path)[0]:
        case "sqlite":
            command = shlex.join(["sqlite3", path, "VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"])
            return f"the free pages or the log of {path}", f"run `{command}`"
        case "duckdb":
            copy = "copy it with DuckDB's `COPY FROM DATABASE` and put the copy in its place"
            return f"the free blocks of {path}", f"{copy}; or, if it holds nothing else, delete it and build"
    return None


def _unknown_readers(trunk: Scope, reach: Reach) -> Iterator[Holder]:
    """The first release kept no sign of a read through Project, so the code must tell. That is only a guess."""
    users = {
        name
        for name, transform in trunk.graph.producers.items()
        if isinstance(transform.spec, PythonSpec) and transform.spec.function["uses_project"]
    }
    unknown = {
        version.dataset
        for version in reach.versions.values()
        if version.recipe["scheme"] == 1
        and version.id not in reach.reached
        and not version.collected
        and (version.dataset in users or "Project" in (version.observed.always or ""))
    }
    for name in sorted(unknown):
        message = f"`{name}` used Project under an earlier release, which did not record the datasets that it read"
        purge = shlex.join(["headwater", "purge", name])
        yield Holder("unknown", name, message, f"if it read any of these, build it and run `{purge}`")


def _sharers(reach: Reach) -> Iterator[Holder]:
    """A file is stored once, so one that another dataset has too cannot go."""
    erased = {file["name"] for version in reach.erased for file in version.files if file.get("rows") != 0}
    erased -= {file["name"] for version in reach.staying if version.id in reach.reached for file in version.files}
    sharers = {
        version.dataset
        for version in reach.versions.values()
        if version.id not in reach.reached
        and not version.collected
        and any(file["name"] in erased for file in version.files)
    }
    for name in sorted(sharers):
        message = f"a version of `{name}` has the very same file as one that is erased"
        purge = shlex.join(["headwater", "purge", name])
        yield Holder("shared", name, message, f"remove the rows at its source too, build, and run `{purge}`")


def _checkouts(trunk: Scope, checkouts: Mapping[str, Set[DatasetName]]) -> Iterator[Holder]:
    for folder, views in sorted(checkouts.items()):
        message = (
            f"{os.path.relpath(folder, trunk.root)} has the files of a commit, for the view {listed(sorted(views))}"
        )
        hint = "build that view again with its branch checked out, or delete that branch; then purge again"
        yield Holder("checkout", folder, message, hint)


def _copies_of_the_store(trunk: Scope) -> Iterator[Holder]:
    store, bucket = trunk.store, trunk.store.files.bucket
    backups = {url for url in bucket.top_level() if url.endswith(".db")} if bucket else set()
    if latest := store.catalog.remembered("latest backup"):
        backups.add(latest)
    for where in sorted(backups):
        message = f"the backup {where} has the logs and answers as they were, and may need files that are erased"
        again = shlex.join(["headwater", "store", "backup", where])
        hint = f"unless it is newer than the purge, replace it with `{again}`; delete older copies and object versions"
        yield Holder("backup", where, message, hint)
    for name in sorted(os.listdir(store.home)):
        if ".replaced-" in name and not name.endswith(("-wal", "-shm")):
            path = os.path.join(store.home, name)
            message = f"{os.path.relpath(path, trunk.root)} is a catalog that `store restore` set aside"
            yield Holder("backup", path, message, "delete it, with any -wal and -shm file of that name")
    for place in bucket.other_places() if bucket else ():
        message = f"{place} is another catalog's place in the bucket, so nothing is deleted there"
        hint = "purge with that catalog too; if it is gone, see docs/guides/erase-a-person.md#another-catalogs-place"
        yield Holder("place", place, message, hint)


def _git_history(trunk: Scope, reach: Reach) -> Iterator[Holder]:
    if not (git := trunk.repository):
        return
    marks = {mark for id in reach.own for mark in reach.files.marks_of(reach.versions[id])}
    if not marks and not reach.files.patterns:
        return
    listing = git.ask("log", "--all", "--reflog", "--format=", "--name-only", "--no-renames", "-z") or ""
    ever = {os.path.relpath(os.path.join(git.top, name), trunk.root) for name in set(listing.split("\0")) if name}
    tracked = sorted(path for path in ever if reach.files.mark(path) in marks or reach.files.includes(path))
    if tracked:
        hint = "rewrite that history, as with `git filter-repo`, in every clone and on the server"
        yield Holder("git", tracked[0], f"git's history has {listed(tracked)}", hint)
