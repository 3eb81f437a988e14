"""Which files a source must read, of those that it has now."""

from collections.abc import Mapping

from headwater.formats import partition_folders, split_extension
from headwater.plan.fingerprint import differences
from headwater.plan.reasons import Cause, Why
from headwater.plan.verdict import Run
from headwater.store import Version
from headwater.transforms import Transform
from headwater.wording import counted

type FileKey = tuple[str | None, ...]


def keys_of(files: Mapping[str, str], pattern: str) -> list[FileKey]:
    """All that shows of each file in its source's table: content, format and key=value folders, but not its name."""
    return [(digest, *split_extension(name)[1:], *partition_folders(name, pattern)) for name, digest in files.items()]


def with_changed_files(source: Transform, run: Run, present: list[Version]) -> Run:
    """`run`, limited to the files that the `present` version lacks if nothing else about the source has changed."""
    work = run.work
    assert work
    recipe = work.recipe

    def rewrite(cause: Cause) -> Cause:
        return Cause(Why.IS_RELOADED, [source.target], parts=[cause])

    if not present or source.traits.source_files == "set":
        return run._replace(rewrite=Cause(Why.IS_LOADED, [source.target]))
    old, (pattern,) = present[0].recipe, source.files
    if change := next(differences(source, old, {**recipe, "files": old["files"]}), None):
        return run._replace(rewrite=rewrite(change))
    if not old["files"]:
        return run._replace(rewrite=rewrite(Cause(Why.HAD_NO_FILES)))

    before, now = keys_of(old["files"], pattern), keys_of(recipe["files"], pattern)
    if now[: len(before)] != before:
        kept = {name: digest for name, digest in recipe["files"].items() if name in old["files"]}
        late = [name for name in recipe["files"] if name not in kept][:1]
        change = next(differences(source, old, {**recipe, "files": kept}), Cause(Why.FILE_SORTS_EARLIER, late))
        run = run._replace(rewrite=rewrite(change))
    known = set(before)
    new = [name for name, key in zip(recipe["files"], now, strict=True) if key not in known]
    if len(new) == len(now):
        return run
    loads = Cause(Why.LOADS_SOME_FILES, text=f"{len(new):,} of {counted(len(now), 'file')}")
    return run._replace(reason=(*run.reason, loads), work=work._replace(new_files=new))
