"""The files of one version of a project."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from typing import NamedTuple
lazy import fnmatch
lazy import glob

from headwater import digests
from headwater.cache import make_home
from headwater.code.git import Repository
from headwater.code.globs import is_glob, is_hidden, matching
lazy from headwater.code.checkouts import check_out


class Replacement(NamedTuple):
    """Other text for a file, which holds wherever the file is still `base`. None stands for no file."""

    base: str | None
    text: str | None


class Tree:
    """The working tree as it is or, with a `commit`, that commit's files and the data that has landed beside them.

    A file has landed if no commit put it in the working tree, whether or not it is staged. A linked worktree starts
    with none, so what it lacks comes from the main worktree. `saved_flows` gives replacements by their files' names.
    """

    def __init__(
        self,
        root: str,
        home: str,
        repository: Repository | None,
        commit: str | None = None,
        saved_flows: Callable[[], Mapping[str, Replacement]] = dict,
    ) -> None:
        self.root, self.commit, self.repository = root, commit, repository
        self._home, self._saved_flows = home, saved_flows
        self._checkouts = os.path.join(home, "checkouts", "")

    @cached_property
    def folder(self) -> str:
        return self._checked_out(whole=False) if self.commit else self.root

    @cached_property
    def folder_in_whole_repository(self) -> str:
        """The same files, in a place from which `..` leads to the rest of the commit."""
        return self._checked_out(whole=True) if self.commit else self.root

    def _checked_out(self, whole: bool) -> str:
        assert self.repository and self.commit
        make_home(self._home)
        top = check_out(self.repository, self.commit, os.path.join(self._home, "checkouts"), whole)
        return os.path.normpath(os.path.join(top, self.repository.prefix))

    def code_files(self, folder: str) -> dict[str, str]:
        """Each file under `folder`: its path in the project, and its path on disk."""
        found = dict(_walk(self.folder, folder, set()))
        if folder == "flows":
            for name, (base, text) in self._saved_flows().items():
                if text_of(found.get(name)) == base:
                    found.pop(name, None)
                    found |= {} if text is None else {name: self._kept(text)}
        return found

    def _kept(self, text: str) -> str:
        """The path of a file with this text."""
        path = os.path.join(self._home, "cache", f"saved-{digests.of_value(text)}.toml")
        if text_of(path) != text:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(aside := f"{path}.{os.urandom(6).hex()}", "w", encoding="utf-8") as file:
                file.write(text)
            os.replace(aside, path)
        os.utime(path)  # gc removes those that are not used
        return path

    def data_files(self, folder: str) -> dict[str, str]:
        found = self.code_files(folder)
        for root, repository in self._landing_places:
            found = _landed(dict(_walk(root, folder, set())), repository) | found
        return dict(sorted(found.items()))

    def match(self, pattern: str, with_leftovers: bool = False) -> dict[str, str]:
        """The files that a path or glob names now, in order. A job's leftovers are such as `_temporary/`."""
        pattern = os.path.expanduser(pattern)
        found = self._match(pattern)
        doubtful = [name for name in found if "/_" in f"/{name}" or "$" in name]
        if doubtful and is_glob(pattern) and not with_leftovers:
            for name in set(doubtful).difference(matching(doubtful, os.path.normpath(pattern))):
                del found[name]
        return found

    def _match(self, pattern: str) -> dict[str, str]:
        if os.path.isabs(pattern):
            if (name := self._in_commit(pattern)) is None:
                return _glob("/", pattern)
            return {self.outside(each): path for each, path in self._match(name).items()}
        found = _glob(self._base_of(pattern), pattern)
        if not self._landing_places:
            return found
        for root, repository in self._landing_places:
            found = _landed(self._glob_along_own_links(root, pattern), repository) | found
        return dict(sorted(found.items()))

    def _in_commit(self, path: str) -> str | None:
        """The relative name for a full path that leads to what the commit may have its own copy of."""
        is_in_repository = self.commit and self.repository and path.startswith(os.path.join(self.repository.top, ""))
        return os.path.relpath(path, self.root) if is_in_repository and not path.startswith(self._home) else None

    def _glob_along_own_links(self, root: str, pattern: str) -> dict[str, str]:
        """The commit's link to a folder may lead elsewhere than the working tree's."""
        folder = os.path.dirname(re.split(r"[*?\[]", pattern)[0])
        base = self._base_of(pattern)
        lexical, real = os.path.join(os.path.realpath(base), folder), os.path.realpath(os.path.join(base, folder))
        if not self.commit or real == os.path.normpath(lexical):
            return _glob(root, pattern)
        if real.startswith(os.path.realpath(os.path.join(self._home, "checkouts"))):
            real = os.path.normpath(os.path.join(root, os.path.relpath(real, os.path.realpath(base))))
        found = _glob(real, pattern.removeprefix(folder).lstrip("/"))
        return {os.path.normpath(os.path.join(folder, name)): path for name, path in found.items()}

    def _base_of(self, name: str) -> str:
        return self.folder_in_whole_repository if os.path.normpath(name).startswith("..") else self.folder

    def locate(self, name: str) -> str:
        """The path on disk of a file or folder in the project. There may be nothing there."""
        if not self.commit or os.path.isabs(name := self._in_commit(name) or name):
            return self.outside(name)
        in_commit = os.path.normpath(os.path.join(self._base_of(name), name))
        return in_commit if os.path.lexists(in_commit) or not self._has_landed(name) else self.outside(name)

    def names_in(self, folder: str) -> set[str]:
        """The files and folders directly in a folder of the project."""
        names = set(os.listdir(self.locate(folder)))
        if self.commit and not os.path.isabs(folder) and os.path.isdir(here := self.outside(folder)):
            names = {name for name in os.listdir(here) if self._has_landed(os.path.join(folder, name))}
            if os.path.isdir(in_commit := os.path.join(self._base_of(folder), folder)):
                names.update(os.listdir(in_commit))
        return names

    def _has_landed(self, name: str) -> bool:
        assert self.repository
        path = self.outside(name)
        return os.path.lexists(path) and bool(_landed({name: path}, self.repository))

    def outside(self, path: str) -> str:
        """Where a path leads that is written to, or opened as a database: never into a checkout."""
        return os.path.normpath(os.path.join(self.root, os.path.expanduser(path)))

    def is_tracked(self, path: str) -> bool:
        checked_out = path.startswith(self._checkouts)
        return checked_out or (not self.commit and self.repository is not None and path in self.repository.tracked)

    @cached_property
    def _landing_places(self) -> list[tuple[str, Repository]]:
        if not (repository := self.repository):
            return []
        places = [(self.root, repository)] if self.commit else []
        if (main := repository.main_worktree) and os.path.exists(os.path.join(main, ".git")):
            root = os.path.normpath(os.path.join(main, repository.prefix))
            places.append((root, Repository(main, root)))
        return places


def text_of(path: str | None) -> str | None:
    """None if there is no such file."""
    if path is None or not os.path.isfile(path):
        return None
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read()


def _landed(files: Mapping[str, str], repository: Repository) -> dict[str, str]:
    """A path may lead through a link to a folder."""
    if not files:
        return {}
    committed, real = repository.committed, cache(lambda folder: os.path.join(os.path.realpath(folder or "/"), ""))

    def is_committed(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return path in committed or real(folder) + name in committed

    return {name: path for name, path in files.items() if not is_committed(path)}


def _walk(base: str, folder: str, above: set[str]) -> Iterator[tuple[str, str]]:
    path = os.path.join(base, folder)
    if not os.path.isdir(path) or (real := os.path.realpath(path)) in above:  # a link back up would never end
        return
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if is_hidden(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(base, f"{folder}/{entry.name}", above | {real})
        else:
            yield f"{folder}/{entry.name}", entry.path


def _glob(base: str, pattern: str) -> dict[str, str]:
    if os.path.isfile(path := os.path.normpath(os.path.join(base, pattern))):
        return {os.path.normpath(pattern): path}
    if not is_glob(pattern):
        return {}
    folders, last = os.path.split(pattern)
    if last == "**":
        folders, last = pattern, "*"
    found: dict[str, str] = {}
    matched = glob.glob(os.path.join(folders, ""), root_dir=base, recursive=True) if is_glob(folders) else [folders]
    for folder in matched:
        found |= _files_in(base, folder, last)
    if set(folders.split("/")) - {""} == {"**"}:  # it matches the current folder too, which `glob` leaves out
        found |= _files_in(base, "", last)
    return dict(sorted(found.items()))


def _files_in(base: str, folder: str, pattern: str) -> dict[str, str]:
    """A folder's listing tells which entries are files, so this need not ask about each of a great many."""
    place = os.path.join(base, folder)
    if not is_glob(pattern):  # a file system that ignores case may find it under another spelling
        names = [pattern] if os.path.isfile(os.path.join(place, pattern)) else []
    else:
        try:
            with os.scandir(place) as entries:
                names = fnmatch.filter((entry.name for entry in entries if _is_file(entry)), pattern)
        except OSError:
            return {}
    prefix = "" if (tidy := os.path.normpath(folder)) == "." else os.path.join(tidy, "")
    path = os.path.join(os.path.normpath(os.path.join(base, tidy)), "")
    if ".." in folder:  # after a link, it leads elsewhere than the tidy path does
        names = [name for name in names if os.path.isfile(path + name)]
    return {prefix + name: path + name for name in names if not is_hidden(name)}


def _is_file(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_file()
    except OSError:  # a link that leads in a circle, or to where we may not look
        return False
