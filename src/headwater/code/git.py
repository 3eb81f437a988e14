"""The questions that Headwater asks git. Nothing here changes a repository."""

from __future__ import annotations

import os
from functools import cached_property

from headwater.errors import Refusal

# A hook that runs Headwater inherits these, and they would aim every call at the hook's own folder and index.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")


class Repository:
    """The repository around a project, as it is when first asked."""

    def __init__(self, top: str, root: str) -> None:
        self.top = top
        self.prefix = "" if top == root else os.path.relpath(root, top)

    @classmethod
    def around(cls, root: str) -> Repository | None:
        top = root
        while not os.path.exists(os.path.join(top, ".git")):
            if top == (top := os.path.dirname(top)):
                return None
        found = cls(top, root)
        # A project in an ignored folder is not versioned by the repository that happens to lie around it.
        if found.prefix and found.ask("check-ignore", "--", f"./{found.prefix}/headwater.toml"):
            return None
        return found

    def ask(self, *arguments: str, **variables: str) -> str | None:
        """What git prints, or None where it answers no."""
        import subprocess

        environment = {name: value for name, value in os.environ.items() if name not in _INHERITED} | variables
        try:
            done = subprocess.run(
                ["git", *arguments], cwd=self.top, env=environment, capture_output=True, stdin=subprocess.DEVNULL
            )
        except FileNotFoundError:
            raise Refusal("the project is in a git repository, but git is not installed", "install git") from None
        if done.returncode > 1:  # carrying on as if there were no git could build a branch's code into the trunk
            message = done.stderr.decode(errors="replace").strip()
            raise Refusal(f"git {arguments[0]} failed: {message}", "mend the repository, so that `git status` works")
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    @cached_property
    def _refs(self) -> dict[str, list[str]]:
        listing = self.ask(
            "for-each-ref",
            "--format=%(refname)%00%(objectname)%00%(HEAD)%00%(symref)",
            "refs/heads",
            "refs/remotes/origin",
        )
        return {line[0]: line[1:] for line in (text.split("\0") for text in (listing or "").split("\n") if text)}

    @cached_property
    def branch(self) -> str | None:
        """The checked-out branch, which may have no commit yet. None on a detached HEAD."""
        ref = next((ref for ref, (_, mark, _) in self._refs.items() if mark == "*"), None)
        ref = ref or self.ask("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    @cached_property
    def head(self) -> str | None:
        return self.local_tip(self.branch) if self.branch else self.commit("HEAD")

    @property
    def default_branch(self) -> str | None:
        pointer = self._refs.get("refs/remotes/origin/HEAD")
        return pointer[2].removeprefix("refs/remotes/origin/") if pointer else None

    def local_tip(self, branch: str) -> str | None:
        return self._refs.get(f"refs/heads/{branch}", [None])[0]

    def remote_tip(self, branch: str) -> str | None:
        return self._refs.get(f"refs/remotes/origin/{branch}", [None])[0]

    def tip(self, branch: str) -> str | None:
        return self.local_tip(branch) or self.remote_tip(branch)

    def has_branch(self, branch: str) -> bool:
        return branch == self.branch or self.tip(branch) is not None

    def commit(self, ref: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    def merge_base(self, commit: str | None, other: str) -> str | None:
        """None where git cannot say: in a shallow clone, or for a commit that it no longer has."""
        return self.ask("merge-base", commit, other) if commit and self.commit(commit) else None

    def differs(self, commit: str, other: str | None) -> bool:
        """Whether the project's tracked files differ between two commits, or without `other`, from the working tree."""
        commits = [commit, other] if other else [commit]
        return (
            self.ask("--literal-pathspecs", "diff", "--quiet", "--no-ext-diff", *commits, "--", self.prefix or ".")
            is None
        )

    @cached_property
    def main_worktree(self) -> str | None:
        """From a linked worktree, the main one; for a bare repository, a folder inside it."""
        if os.path.isdir(os.path.join(self.top, ".git")):
            return None
        answer = self.ask("rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir") or ""
        own, common = answer.split("\n")
        if own == common:  # a submodule
            return None
        return os.path.dirname(common) if os.path.basename(common) == ".git" else os.path.join(common, "headwater")

    @cached_property
    def tracked(self) -> frozenset[str]:
        """The full paths of the files in the index."""
        names = (self.ask("ls-files", "-z") or "").split("\0")
        return frozenset(os.path.join(self.top, name) for name in names if name)

    def check_out(self, commit: str, folder: str, into: str) -> str:
        """Write `folder` as it is in `commit` to a folder under `into`, once, and answer that folder."""
        import shutil
        import tempfile

        tree = self.ask("rev-parse", "--verify", "--quiet", f"{commit}:{folder}")
        target = os.path.join(into, tree or "empty")
        try:
            os.utime(target)  # gc removes those that are not used
        except PermissionError:
            pass
        except FileNotFoundError:
            os.makedirs(into, exist_ok=True)
            aside = tempfile.mkdtemp(dir=into)
            try:
                os.mkdir(files := os.path.join(aside, "files"))
                if tree:
                    index = os.path.join(aside, "index")
                    self.ask("read-tree", "--no-sparse-checkout", tree, GIT_INDEX_FILE=index)
                    if self.ask("checkout-index", "--all", GIT_INDEX_FILE=index, GIT_WORK_TREE=files) is None:
                        raise Refusal(f"git could not write the files of {commit[:12]}", f"free some room for {into}")
                os.rename(files, target)
            except OSError:
                if not os.path.isdir(target):  # else another process got there first
                    raise
            finally:
                shutil.rmtree(aside, ignore_errors=True)
        return target
