"""Looking after the store: backup, restore, doctor and gc."""

import sys
from typing import Any

import click

from headwater.cli import options
from headwater.cli.options import project
from headwater.cli.output import say, show_json, show_problems, size
from headwater.wording import counted, listed
lazy from headwater.api.upkeep import DoctorAnswer, GcAnswer

_where = click.argument("where", metavar="[FILE_OR_URL]", required=False)


@click.group()
def store() -> None:
    """Back the catalog up, and restore it. By default it is kept beside the data on S3."""


@store.command()
@options.together(_where, options.as_json)
def backup(where: str | None, as_json: bool) -> None:
    """Copy the catalog. The data is not copied, but gc keeps what the latest backup needs."""
    written = project().backup(where)
    show_json({"backup": written}) if as_json else say(f"wrote {written}")


@store.command()
@click.option("--force", is_flag=True, help="Set this store's own catalog aside.")
@click.option("--take-over", is_flag=True, help="The original is gone for good: take over its files and exports.")
@options.together(_where, options.as_json)
def restore(where: str | None, as_json: bool, **given: Any) -> None:
    """Make a backup this store's catalog."""
    read = project().restore(where, **given)
    show_json({"restored": read}) if as_json else say(f"restored {read}")


@click.command()
@options.as_json
def doctor(as_json: bool) -> None:
    """Verify the catalog and every file's digest, and say how to mend them. Exits 1 if anything is wrong."""
    found = project().doctor()
    show_problems("error", found.problems)
    read = f"{counted(found.versions, 'version')} in {counted(found.files, 'file')}, {size(found.bytes)}"
    if as_json:
        show_json(DoctorAnswer.of(found))
    else:
        say(f"{read}: {counted(len(found.problems), 'problem') if found.problems else 'all sound'}")
    sys.exit(1 if found.problems else 0)


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what would be freed, and free nothing.")
@click.option("--retention", metavar="DURATION", help="How long an unused version is kept. [default: the setting, 7d]")
@click.option("--orphans", is_flag=True, help="Also let go of the trunk's datasets that nothing makes any more.")
@click.option("-y", "--yes", is_flag=True, help="With --orphans, also let go of those that hold history.")
@options.as_json
def gc(as_json: bool, **given: Any) -> None:
    """Free old versions, old logs and records, and the leftovers of crashes."""
    done = project().gc(**given)
    if as_json:
        return show_json(GcAnswer.of(done))
    if done.orphans:
        say(f"{'would drop' if done.dry_run else 'dropped'} the orphans {listed(done.orphans, 20)}")
    if done.kept_orphans:
        names = listed(done.kept_orphans, 20)
        say(f"kept the orphans {names}, whose accumulated rows cannot be made again; add --yes to drop them")
    if done.broken_history:
        names = listed(done.broken_history, 20)
        say(f"kept every version of {names}, whose history has missing or damaged files; run `headwater doctor`")
    counts = {"version": done.versions, "file": done.files, "log line": done.log_lines, "leftover": done.leftovers}
    if done.records:
        counts["old record"] = done.records
    things = ", ".join(counted(count, noun) for noun, count in counts.items())
    return say(f"{'would free' if done.dry_run else 'freed'} {size(done.bytes)}: {things}")
