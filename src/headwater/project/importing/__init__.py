"""Turns a compiled dbt project into a plain Headwater project."""

from headwater.project.importing.importer import import_dbt
from headwater.project.importing.report import Imported

__all__ = ["Imported", "import_dbt"]
