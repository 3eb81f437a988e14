"""plan, build and propagate."""

import json
import os
import sys
from collections.abc import Callable
from typing import IO, Any

import click

from headwater.cli import options
from headwater.cli.options import project
from headwater.cli.output import say, show_json, show_list, tell
from headwater.cli.progress import Progress
from headwater.errors import Refusal
from headwater.names import dataset_name
from headwater.wording import counted
lazy from headwater.api.builds import BatchAnswer
lazy from headwater.api.plans import PlanAnswer
lazy from headwater.cli import review
lazy from headwater.plan import Plan
lazy from headwater.project import Batch

_targets: Any = options.together(
    click.argument("targets", metavar="[TARGET]...", nargs=-1, shell_complete=options.dataset_names),
    click.option("--target-only", is_flag=True, help="Leave out the targets' upstream, and read it as it is."),
)
_run_options: Any = options.together(
    click.option("--force", is_flag=True, help="Run every selected step, changed or not."),
    click.option("--full-refresh", is_flag=True, help="Force, and also discard the rows that the targets accumulated."),
    click.option("-y", "--yes", is_flag=True, help="Let --full-refresh discard the history of datasets not named."),
    click.option("--keep-history", is_flag=True, help="Go on from the targets' accumulated rows, whatever changed."),
    click.option("--take-over", is_flag=True, help="Let the named exports write where another store has been writing."),
    click.option(
        "--verify", is_flag=True, help="Also run in full what is built in parts, and fail if the rows differ."
    ),
    click.option("-k", "--keep-going", is_flag=True, help="After a failure, cancel only what lies below it."),
    options.jobs,
    click.option("--atomic", is_flag=True, help="Publish the whole batch in one step, or nothing."),
    click.option("--wait", is_flag=True, help="Queue behind a batch that writes the same datasets."),
    options.branch,
    options.variables,
    options.as_json,
)


@click.command()
@options.together(_targets, _run_options)
@click.option("--base", metavar="REF", help="Review the code against a git ref; exit 2 if anything would break.")
@click.option(
    "--format", "form", type=click.Choice(["text", "markdown", "json"]), default="text", help="How to answer."
)
def plan(targets: tuple[str, ...], as_json: bool, base: str | None, form: str, **given: Any) -> None:
    """Show what build would do with the same arguments, and why."""
    as_json = click.get_current_context().meta["json"] = as_json or form == "json"
    if base is not None:
        chosen = {name: given[name] for name in ("target_only", "branch", "vars")}
        if unusable := [f"--{name.replace('_', '-')}" for name, value in given.items() if value and name not in chosen]:
            message = f"--base reviews code and plans no run, so it cannot take {', '.join(unusable)}"
            raise Refusal(message, "leave out --base to see what such a build would run")
        review.show(project().review(base, *targets, **chosen), "json" if as_json else form)
    elif form == "markdown" and not as_json:
        review.show_plan_markdown(project().plan(targets, **given))
    else:
        _show_plan(project().plan(targets, **given), as_json)


@click.command()
@options.together(_targets, _run_options)
@click.option("--trace", type=click.File("w", lazy=False), metavar="FILE", help="Write a Chrome trace of the batch.")
def build(targets: tuple[str, ...], as_json: bool, trace: IO[str] | None, **given: Any) -> None:
    """Build the targets after their upstream; everything, if none is named.

    A target is a dataset's name, a glob of names, or the path of a transform's file or folder.
    """
    follow(lambda **listeners: project().build(targets, **given, **listeners), as_json, trace)


@click.command()
@click.argument("root", shell_complete=options.dataset_names)
@click.option("--dry-run", is_flag=True, help="Show the plan, and run nothing.")
@options.together(_run_options)
def propagate(root: str, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Build everything downstream of ROOT. The root's own producer does not run."""
    if dry_run:
        _show_plan(project().plan(root=dataset_name(root), **given), as_json)
    else:
        follow(lambda **listeners: project().propagate(dataset_name(root), **given, **listeners), as_json)


def _show_plan(made: Plan, as_json: bool) -> None:
    if as_json:
        return show_json(PlanAnswer.of(made))
    if made.steps:
        show_list((), [(step.action, ", ".join(step.outputs), step.kind, step.reason) for step in made.steps])
    for note in made.notes:
        say(f"note: {note}")
    todo = counted(len(made.steps), "step") if made.steps else "nothing to do"
    return say(f"{todo} on {made.branch}; {made.up_to_date:,} up to date")


def follow(start: Callable[..., Batch], as_json: bool, trace: IO[str] | None = None) -> None:
    """Run a batch, with its progress on standard error, and exit by its result."""
    with Progress() as progress:
        batch = start(
            check=False,
            started_by=os.environ.get("USER") or os.environ.get("LOGNAME") or "command line",
            confirm=lambda question: sys.stdin.isatty() and click.confirm(f"{question}. Go on?", err=True),
            on_plan=progress.on_plan,
            on_change=progress.on_change,
            on_queue=lambda busy: tell("waiting", busy.problem.message),
        )
    if trace:
        json.dump(batch.trace(), trace)
    if as_json:
        show_json(BatchAnswer.of(batch))
    else:
        say(progress.summary(batch))
    sys.exit(0 if batch.ok else 1)
