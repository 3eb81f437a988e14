"""What a runner is asked, and what it answers. Both are plain data, and can be pickled for another process."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import field

from headwater.names import DatasetName
from headwater.plan.verdict import Work
from headwater.records import record
from headwater.store import TRUNK, Built, Content, Version
from headwater.transforms import Transform


@record(kw_only=True)
class StepRequest:
    transform: Transform
    work: Work  # what the planner wants done: its files, its recipe, and whether new files or rows are enough
    inputs: Mapping[DatasetName, Built]
    present: Mapping[DatasetName, Version]  # its outputs as they are now, where they exist
    branch: str
    batch: str
    being_built: Set[DatasetName]  # all that the batch writes
    new_rows: Mapping[DatasetName, Content] = field(default_factory=dict)  # of each driver that was made anew

    @property
    def target(self) -> DatasetName:
        return self.transform.target

    @property
    def is_on_trunk(self) -> bool:
        return self.branch == TRUNK


@record()
class StepResult:
    outputs: Sequence[Content]  # in the order of the transform's outputs
    how: str | None = None  # what the runner did, where that says more than the planner's reason
    extent: str | None = None  # how much it redid, or why it redid all
    is_partial: bool = False  # it kept some of the present rows, so its time says nothing of a full run's
    order_is_free: bool = False  # a run from nothing might give the rows in any order


UNCHANGED = StepResult([], "its source is unchanged")
"""The runner has found that the present versions still stand."""
