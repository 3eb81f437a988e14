"""Following builds, from any process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from headwater import clock
from headwater.cli import options
from headwater.cli.options import project
from headwater.cli.output import number, say, show_json, show_list, when

if TYPE_CHECKING:
    from headwater.store import Build

_reference = click.argument("reference", metavar="ID", shell_complete=options.dataset_names)
log_options: Any = options.together(
    click.option("--tail", type=click.IntRange(0), metavar="N", help="Only the last N lines."),
    click.option("--since", metavar="WHEN", help="Only what follows a line's number, a time, or a duration ago (10m)."),
    click.option("-f", "--follow", is_flag=True, help="Go on until the build ends."),
)


@click.group()
def builds() -> None:
    """Follow builds, from any process.

    ID is a build's id, a batch's group_id, or a dataset's name for its last build.
    """


@builds.command("list")
@click.argument("dataset", required=False, shell_complete=options.dataset_names)
@click.option(
    "--status", type=click.Choice(["PENDING", "RUNNING", "SUCCESS", "FAILED", "CANCELLED"], case_sensitive=False)
)
@click.option("-n", "--limit", default=50, show_default=True, type=click.IntRange(1), help="Builds to list.")
@click.option("--branch", metavar="NAME", help="Only this branch's builds.")
@options.as_json
def list_builds(as_json: bool, **given: Any) -> None:
    """List builds, newest first."""
    found = project().builds.list(**given)
    show_json(found) if as_json else show_builds(found)


@builds.command("show")
@options.together(_reference, options.as_json)
def show_build(reference: str, as_json: bool) -> None:
    """Show one build, or every build of a batch."""
    records = project().builds
    found = records.find(reference)
    if found[0].group_id == reference:
        show_json(records.batch(reference)) if as_json else show_builds(found)
    elif as_json:
        show_json(found[0])
    else:
        facts = {key: ", ".join(map(str, v)) if isinstance(v, list) else v for key, v in found[0].as_dict().items()}
        show_list((), [(f"{key}:", value) for key, value in facts.items() if value not in (None, "")])


@builds.command()
@_reference
@options.together(log_options)
@options.as_json
def logs(reference: str, as_json: bool, **given: Any) -> None:
    """Print what a build printed, and its error."""
    show_logs(project().builds.find(reference), as_json, **given)


def show_logs(found: Sequence[Build], as_json: bool, **given: Any) -> None:
    records = project().builds
    lines = ((build, line) for build in found for line in records.log(build.id, **given))
    if as_json:
        show_json([{"build": b.id, "number": n, "at": clock.iso(at), "text": text} for b, (n, at, text) in lines])
        return
    for build, line in lines:
        say(f"{build.target_id} | {line.text}" if len(found) > 1 else line.text)


@builds.command()
@options.together(_reference, options.as_json)
def cancel(reference: str, as_json: bool) -> None:
    """Stop a batch, or one build and what waits for it."""
    found = project().builds.cancel(reference)
    show_json(found) if as_json else show_builds(found)


def show_builds(found: Sequence[Build]) -> None:
    rows = [
        (
            *(each.id, each.group_id, each.branch, each.target_id, each.status, when(each.started)),
            *("" if each.seconds is None else clock.spoken(each.seconds), number(each.rows)),
            (each.error or "").partition("\n")[0] or ("reused" if each.reused else each.reason),
        )
        for each in found
    ]
    show_list(("ID", "BATCH", "BRANCH", "TARGET", "STATUS", "STARTED", "TOOK", "ROWS", "WHY"), rows, right=[0, 6, 7])
