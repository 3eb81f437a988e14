from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import Literal

from headwater.errors import Problem, Refusal, did_you_mean
from headwater.transforms import Check, Transform

Direction = Literal["upstream", "downstream"]
_SUGGESTIONS = 25  # finding the nearest name costs a pass over all names, so only the first few unknown ones get one


class Graph:
    """Built anew for each command. Faults that only show between files are added to the transforms that they stop.

    `stored` gives the names of the datasets that have data, to tell an orphan from a typo.
    """

    def __init__(self, transforms: list[Transform], stored: Callable[[], Collection[str]] = tuple) -> None:
        self.transforms, self._stored = transforms, stored
        self.producers: dict[str, Transform] = {}
        self.readers: dict[str, list[Transform]] = {}
        self._suggested = 0
        for transform in transforms:
            for name in transform.outputs:
                if name in self.producers:
                    self._two_producers(name, self.producers[name], transform)
                else:
                    self.producers[name] = transform
        for transform in transforms:
            for name, line in transform.inputs.items():
                self.readers.setdefault(name, []).append(transform)
                if name not in self.producers:
                    transform.problem(*self.unknown(name), line)
                    transform.problems += [each for other in self._nameless for each in other.problems]
                elif (export := self.producers[name]).kind == "export":
                    transform.problem(
                        f"`{name}` is an export, and no dataset", f"read `{next(iter(export.inputs))}`", line
                    )
        self._awaiting: dict[Transform, list[Transform]] = {}
        self.tried_later: dict[Transform, list[Transform]] = {}  # the other steps that try a transform's checks
        for transform in transforms:
            for check in transform.checks:
                self._place(check, transform)
        self._rank = self._order()

    def _place(self, check: Check, owner: Transform) -> None:
        """Give a check to its dataset's step, which then waits for all that the check reads.

        Where one of those waits for that step itself, as a parent made from its child does, the last of them gets it.
        """
        for name in check.others:
            if name not in self.producers:
                return owner.problem(*self.unknown(name), check.line)
            if self.producers[name].kind == "export":
                return owner.problem(f"`{name}` is an export, and no dataset", "check against its dataset", check.line)
        steps = list(dict.fromkeys([owner, *(self.producers[name] for name in check.others)]))
        free = (each for each in steps if self._reach([each], self._followers).intersection(steps) == {each})
        step = next(free, owner) if len(steps) > 1 else owner
        step.tries.append(check)
        if step is not owner:
            self.tried_later.setdefault(owner, []).append(step)
        for name in (check.dataset, *check.others):
            if name not in (*step.outputs, *step.inputs, *step.awaits):
                step.awaits.append(name)
                self._awaiting.setdefault(self.producers[name], []).append(step)
        return None

    def _followers(self, transform: Transform) -> list[Transform]:
        return self.after(transform) + self._awaiting.get(transform, [])

    def waits_for(self, transform: Transform) -> list[Transform]:
        """The producers of its inputs, and of what its checks read."""
        return self.before(transform) + [self.producers[name] for name in transform.awaits]

    def needed_for(self, start: Iterable[Transform]) -> list[Transform]:
        """`start`, its upstream, and all that it takes to check those."""
        return self.ordered(self._reach(start, lambda each: self.waits_for(each) + self.tried_later.get(each, [])))

    def _reach(self, start: Iterable[Transform], step: Callable[[Transform], list[Transform]]) -> set[Transform]:
        found = set(start)
        waiting = list(found)
        while waiting:
            for neighbour in step(waiting.pop()):
                if neighbour not in found:
                    found.add(neighbour)
                    waiting.append(neighbour)
        return found

    def _two_producers(self, name: str, first: Transform, second: Transform) -> None:
        message = f"`{name}` is made by both {first.id} and {second.id}"
        second.problem(message, "rename one; names ignore letter case and folders")
        first.problems.append(second.problems[-1])

    @cached_property
    def _nameless(self) -> list[Transform]:
        """Broken transforms whose outputs are unknown: any unknown dataset could be theirs."""
        return [each for each in self.transforms if each.problems and not each.outputs]

    def unknown(self, name: str) -> tuple[str, str | None]:
        if name in self._stored() and not self._nameless:
            return f"`{name}` is an orphan: nothing makes it any more", "restore its file, or stop reading it"
        self._suggested += 1
        hint = "`headwater ls` lists the datasets; a new one is a file in sources/ or transforms/"
        names = self.producers if self._suggested <= _SUGGESTIONS else ()
        schemas = [each for each in names if each.rpartition(".")[2] == name.rpartition(".")[2]]
        nearest = f"did you mean `{schemas[0]}`?" if schemas else did_you_mean(name, names, hint)
        return f"unknown dataset `{name}`", nearest

    def _order(self) -> dict[Transform, int]:
        waiting = {each: len(self.waits_for(each)) for each in self.transforms}
        ordered = [each for each, count in waiting.items() if count == 0]
        for transform in ordered:
            for reader in self._followers(transform):
                waiting[reader] -= 1
                if waiting[reader] == 0:
                    ordered.append(reader)
        if stuck := [each for each, count in waiting.items() if count > 0]:
            self._report_cycles(stuck)
        return {transform: rank for rank, transform in enumerate(ordered + stuck)}

    def _report_cycles(self, stuck: list[Transform]) -> None:
        import networkx

        flow: networkx.DiGraph[int] = networkx.DiGraph()
        index = {transform: position for position, transform in enumerate(stuck)}
        for reader in stuck:
            for name in reader.inputs:
                if self.producers.get(name) in index:
                    flow.add_edge(index[self.producers[name]], index[reader], dataset=name)
        for group in networkx.strongly_connected_components(flow):
            if (ring := flow.subgraph(group)).number_of_edges():
                edges = networkx.find_cycle(ring, min(group))
                names = [flow.edges[edge[0], edge[1]]["dataset"] for edge in edges]
                reader = stuck[edges[-1][1]]
                hint = "a dataset cannot be made from itself: drop one of these reads, or rename an output"
                path = " -> ".join([*names, names[0]])
                problem = Problem(f"cycle: {path}", hint, reader.file, reader.inputs[names[-1]] or reader.line)
                for member in group:
                    stuck[member].problems.append(problem)

    def producer(self, name: str) -> Transform:
        if name not in self.producers:
            unknown = Problem(*self.unknown(name))
            raise Refusal.of([unknown, *(problem for each in self._nameless for problem in each.problems)])
        return self.producers[name]

    def before(self, transform: Transform) -> list[Transform]:
        return [self.producers[name] for name in transform.inputs if name in self.producers]

    def after(self, transform: Transform) -> list[Transform]:
        own = (name for name in transform.outputs if self.producers[name] is transform)
        return [reader for name in own for reader in self.readers.get(name, ())]

    def walk(
        self, start: Iterable[Transform], direction: Direction, through: Callable[[Transform], bool] | None = None
    ) -> list[Transform]:
        """`start` and all that lies that way, in build order. The walk goes on only `through` those that it accepts."""
        step = self.before if direction == "upstream" else self.after
        return self.ordered(self._reach(start, lambda each: step(each) if through is None or through(each) else []))

    def ordered(self, transforms: Iterable[Transform]) -> list[Transform]:
        return sorted(transforms, key=self._rank.__getitem__)

    def below(self, name: str) -> list[Transform]:
        """All that reads a dataset, directly or not."""
        return self.walk(self.readers.get(name, ()), "downstream")

    def suspects(self, datasets: Collection[str]) -> list[Transform]:
        """The broken transforms that could be reading one of `datasets`."""
        words = {word for name in datasets for word in (name, name.rpartition(".")[2])}
        broken = [each for each in self.transforms if each.might_read]
        return [each for each in broken if each.might_read == "anything" or words.intersection(each.might_read or ())]

    @property
    def edges(self) -> list[tuple[str, str]]:
        return [(read, made) for each in self.transforms for read in each.inputs for made in each.outputs]
