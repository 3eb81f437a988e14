"""What `gc`, `doctor`, `optimize` and `import` report."""

from typing import Self

from headwater.api.base import ApiModel, Number
from headwater.api.problems import ProblemAnswer
lazy from headwater.project.doctor import Diagnosis


class GcAnswer(ApiModel):
    """`kept_orphans` hold history. Each dataset in `broken_history` has lost files, and so keeps every version."""

    versions: int
    files: int
    bytes: int
    log_lines: int
    leftovers: int
    records: int
    orphans: list[str]
    kept_orphans: list[str]
    broken_history: list[str]
    dry_run: bool


class DoctorAnswer(ApiModel):
    """`rebuild` has the datasets to build again, by branch: never history, nor what is made from lost history."""

    versions: int
    files: int
    bytes: int
    problems: list[ProblemAnswer]
    rebuild: dict[str, list[str]]
    ok: bool

    @classmethod
    def of(cls, diagnosis: Diagnosis, /) -> Self:
        return cls(
            versions=diagnosis.versions,
            files=diagnosis.files,
            bytes=diagnosis.bytes,
            problems=[ProblemAnswer.of(each) for each in diagnosis.problems],
            rebuild=diagnosis.rebuild,
            ok=not diagnosis.problems,
        )


class StorageChoiceAnswer(ApiModel):
    """`present` and `chosen` are each table or view."""

    name: str
    present: str
    chosen: str
    reason: str


class OptimizeAnswer(ApiModel):
    datasets: list[StorageChoiceAnswer]
    seconds_before: Number
    seconds_after: Number
    applied: bool
    speedup: Number


class ImportNoteAnswer(ApiModel):
    id: str
    reason: str
    hint: str | None


class ImportAnswer(ApiModel):
    """`datasets` has each dataset's name, by its id in dbt."""

    datasets: dict[str, str]
    written: list[str]
    skipped: list[ImportNoteAnswer]
    hints: list[ImportNoteAnswer]
