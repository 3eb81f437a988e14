"""What an import did, and what it could not do."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any


class CannotCarry(Exception):
    """One thing of the dbt project stays behind. The arguments are the reason and the way out."""


@dataclass
class Note:
    id: str
    reason: str
    hint: str | None = None


@dataclass
class Imported:
    datasets: dict[str, str] = field(default_factory=dict)  # by dbt's id
    written: list[str] = field(default_factory=list)
    skipped: list[Note] = field(default_factory=list)
    hints: list[Note] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)
