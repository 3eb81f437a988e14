"""The transforms of a project, joined by the datasets that they read and write."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Literal

from headwater.errors import Problem, Refusal, did_you_mean
from headwater.names import DatasetName
from headwater.transforms import Check, Transform

Direction = Literal["upstream", "downstream"]


class Graph:
    """Built anew for each command, and never changed.

    `stored` gives the names of the datasets that have data, to tell an orphan from a typo.
    """

    def __init__(self, transforms: Sequence[Transform], stored: Callable[[], Collection[str]] = tuple) -> None:
        self.transforms, self._stored = transforms, stored
        self.producers: dict[DatasetName, Transform] = {}
        self.readers: dict[DatasetName, list[Transform]] = {}
        for transform in transforms:
            for name in transform.outputs:
                self.producers.setdefault(name, transform)
            for name in transform.inputs:
                self.readers.setdefault(name, []).append(transform)
        self._checks_to_run: dict[Transform, list[Check]] = {}
        self._read_by_checks: dict[Transform, list[DatasetName]] = {}
        self._checked_against: dict[Transform, list[Transform]] = {}  # the steps whose checks read its outputs
        self._checked_later_by: dict[Transform, list[Transform]] = {}
        for transform in transforms:
            for check in transform.checks:
                if all(map(self.is_readable, check.others)):
                    self._place(check, transform)
        ordered, self.unorderable = self._order()  # the latter are in a cycle, or below one
        self._rank = {transform: rank for rank, transform in enumerate(ordered + self.unorderable)}

    def _place(self, check: Check, owner: Transform) -> None:
        """Give a check to its dataset's step, which then waits for all that the check reads.

        Where one of those waits for that step itself, as a parent made from its child does, the last of them gets it.
        """
        steps = list(dict.fromkeys([owner, *(self.producers[name] for name in check.others)]))
        last = (each for each in steps if self._reach([each], self._followers).intersection(steps) == {each})
        step = next(last, owner) if len(steps) > 1 else owner
        self._checks_to_run.setdefault(step, []).append(check)
        if step is not owner:
            self._checked_later_by.setdefault(owner, []).append(step)
        for name in (check.dataset, *check.others):
            if name not in (*step.outputs, *step.inputs, *self.read_by_checks(step)):
                self._read_by_checks.setdefault(step, []).append(name)
                self._checked_against.setdefault(self.producers[name], []).append(step)

    def _order(self) -> tuple[list[Transform], list[Transform]]:
        """Every command needs this order, and one with nothing to do ends before networkx would have loaded."""
        waiting = {each: len(self.waits_for(each)) for each in self.transforms}
        ordered = [each for each, count in waiting.items() if count == 0]
        for transform in ordered:
            for reader in self._followers(transform):
                waiting[reader] -= 1
                if waiting[reader] == 0:
                    ordered.append(reader)
        return ordered, [each for each, count in waiting.items() if count > 0]

    @cached_property
    def kept_in_pieces(self) -> set[Transform]:
        """The steps that need their inputs' unchanged rows to stay as they are, and all above them."""
        return self._reach((each for each in self.transforms if each.traits.needs_pieces), self.before)

    def is_readable(self, name: DatasetName) -> bool:
        return name in self.producers and not self.producers[name].traits.writes_outside

    def producer(self, name: DatasetName) -> Transform:
        if name not in self.producers:
            raise Refusal.of([self.unknown(name), *self.nameless_problems])
        return self.producers[name]

    @cached_property
    def nameless_problems(self) -> list[Problem]:
        """Those of broken transforms whose outputs are unknown: any unknown dataset could be theirs."""
        return [problem for each in self.transforms if not each.outputs for problem in each.problems]

    def unknown(self, name: DatasetName, suggest: bool = True) -> Problem:
        if name in self._stored() and not self.nameless_problems:
            return Problem(f"`{name}` is an orphan: nothing makes it any more", "restore its file, or stop reading it")
        hint = "`headwater ls` lists the datasets; a new one is a file in sources/ or transforms/"
        names = self.producers.keys() if suggest else ()
        in_other_schemas = [each for each in names if each.rpartition(".")[2] == name.rpartition(".")[2]]
        nearest = f"did you mean `{in_other_schemas[0]}`?" if in_other_schemas else did_you_mean(name, names, hint)
        return Problem(f"unknown dataset `{name}`", nearest)

    def checks_to_run(self, transform: Transform) -> Sequence[Check]:
        """The checks that this transform's step tries. They are its own, unless `checked_later_by` says otherwise."""
        return self._checks_to_run.get(transform, ())

    def read_by_checks(self, transform: Transform) -> Sequence[DatasetName]:
        """The datasets that its step needs only for its `checks_to_run`."""
        return self._read_by_checks.get(transform, ())

    def checked_later_by(self, transform: Transform) -> Sequence[Transform]:
        """The steps that try those of its checks which read a dataset made from it."""
        return self._checked_later_by.get(transform, ())

    def before(self, transform: Transform) -> list[Transform]:
        return [self.producers[name] for name in transform.inputs if name in self.producers]

    def after(self, transform: Transform) -> list[Transform]:
        own = (name for name in transform.outputs if self.producers[name] is transform)
        return [reader for name in own for reader in self.readers.get(name, ())]

    def waits_for(self, transform: Transform) -> list[Transform]:
        """The producers of its inputs, and of what its checks read."""
        return self.before(transform) + [self.producers[name] for name in self.read_by_checks(transform)]

    def _followers(self, transform: Transform) -> list[Transform]:
        return self.after(transform) + self._checked_against.get(transform, [])

    def needed_for(self, start: Iterable[Transform]) -> list[Transform]:
        """`start`, its upstream, and all that it takes to check those."""
        return self.ordered(self._reach(start, lambda each: [*self.waits_for(each), *self.checked_later_by(each)]))

    def walk(
        self, start: Iterable[Transform], direction: Direction, through: Callable[[Transform], bool] | None = None
    ) -> list[Transform]:
        """`start` and all that lies that way, in build order. The walk goes on only `through` those that it accepts."""
        step = self.before if direction == "upstream" else self.after
        return self.ordered(self._reach(start, lambda each: step(each) if through is None or through(each) else []))

    def _reach(self, start: Iterable[Transform], step: Callable[[Transform], list[Transform]]) -> set[Transform]:
        found = set(start)
        waiting = list(found)
        while waiting:
            for neighbour in step(waiting.pop()):
                if neighbour not in found:
                    found.add(neighbour)
                    waiting.append(neighbour)
        return found

    def ordered(self, transforms: Iterable[Transform]) -> list[Transform]:
        return sorted(transforms, key=self._rank.__getitem__)

    def below(self, name: DatasetName) -> list[Transform]:
        """All that reads a dataset, directly or not."""
        return self.walk(self.readers.get(name, ()), "downstream")

    def broken_readers(self, datasets: Collection[DatasetName]) -> list[Transform]:
        """The broken transforms that could be reading one of `datasets`."""
        words = {word for name in datasets for word in (name, name.rpartition(".")[2])}
        broken = [each for each in self.transforms if each.might_read]
        return [each for each in broken if each.might_read == "anything" or words.intersection(each.might_read or ())]

    @property
    def edges(self) -> list[tuple[DatasetName, DatasetName]]:
        return [(read, made) for each in self.transforms for read in each.inputs for made in each.outputs]
