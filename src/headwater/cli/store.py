"""Carrying the catalog elsewhere."""

from __future__ import annotations

from typing import Any

import click

from headwater.cli import options
from headwater.cli.options import project
from headwater.cli.output import say, show_json

_where = click.argument("where", metavar="[FILE_OR_URL]", required=False)


@click.group()
def store() -> None:
    """Back the catalog up, and restore it. By default it is kept beside the data on S3."""


@store.command()
@options.together(_where, options.as_json)
def backup(where: str | None, as_json: bool) -> None:
    """Copy the catalog. The data is not copied."""
    written = project().backup(where)
    show_json({"backup": written}) if as_json else say(f"wrote {written}")


@store.command()
@click.option("--force", is_flag=True, help="Set this store's own catalog aside.")
@click.option("--take-over", is_flag=True, help="The original is gone for good, so gc here may delete what it wrote.")
@options.together(_where, options.as_json)
def restore(where: str | None, as_json: bool, **given: Any) -> None:
    """Make a backup this store's catalog."""
    read = project().restore(where, **given)
    show_json({"restored": read}) if as_json else say(f"restored {read}")
