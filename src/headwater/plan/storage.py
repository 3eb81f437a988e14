"""Which datasets are worth storing: a pure function of the graph and the figures on record."""

from collections.abc import Mapping, Set
from typing import Literal

from headwater.graph import Graph
from headwater.names import DatasetName
from headwater.plan.costs import Costs, Figures, QueryCost
from headwater.records import record
from headwater.scan.sql.shape import QueryShape, shape_of
from headwater.transforms import Transform

StoredAs = Literal["table", "view"]

# A change must gain both. That also keeps the noise in timings from moving a dataset to and fro.
_LEAST_SECONDS = 0.01
_LEAST_SHARE = 0.1  # of the time that it takes to write the dataset
_MOST_COPIES = 16  # of views' SQL in one query; in stacked views the count doubles with each layer


@record()
class StorageChoice:
    name: str
    present: StoredAs
    chosen: StoredAs
    reason: str


@record()
class StoragePlan:
    datasets: list[StorageChoice]
    seconds_before: float  # the estimated time of all steps, added up
    seconds_after: float


def choose(graph: Graph, figures: Mapping[str, Figures], kept: Mapping[str, str]) -> StoragePlan:
    """`kept` gives the datasets that must be stored for a reason that the graph does not show."""
    shapes = {each: shape_of(program) for each in graph.ordered(graph.transforms) if (program := each.spec.sql())}
    costs = Costs(graph, shapes, figures)
    present = {each.target for each in shapes if each.traits.is_view}
    views, reasons = set(present), {}
    unsteady: dict[str, str] = {}  # the views that give other values on each run, as then does what reads them
    for transform, shape in shapes.items():
        name = transform.target
        varies = _varies(transform, shape, figures.get(name), unsteady)
        if not transform.traits.can_be_view and not transform.traits.demand:
            reasons[transform] = "its code says so" if transform.traits.is_view else "its code makes it a table"
        elif why := kept.get(name) or _needed(graph, transform, shape) or varies:
            reasons[transform] = why
            views.discard(name)
        elif name not in figures:
            reasons[transform] = "it was never stored, so there are no figures for it"
        if varies and name in views:
            unsteady[name] = varies
    search = _ViewSearch(graph, costs, views)
    search.settle([each for each in shapes if each not in reasons])

    def form(name: str, among: Set[str]) -> StoredAs:
        return "view" if name in among else "table"

    datasets = [
        StorageChoice(name, form(name, present), form(name, views), reasons.get(transform) or search.reason(transform))
        for transform in shapes
        for name in transform.outputs
    ]
    return StoragePlan(datasets, costs.total(present), costs.total(views))


def _needed(graph: Graph, transform: Transform, shape: QueryShape) -> str | None:
    readers = graph.after(transform)
    if transform.traits.demand:
        return "it is incremental"
    if not readers:
        return "it is an output: nothing reads it"
    for reader in readers:
        if reader.traits.writes_outside:
            return "it is exported"
        if reader.traits.demand or reader.traits.incremental:
            return f"it feeds the incremental `{reader.target}`"
        if reader.traits.engine == "spark":
            return f"Spark reads it, in `{reader.target}`"
        if not reader.spec.sql():
            return f"{reader.kind.capitalize()} reads it, in `{reader.target}`"
    if transform.variables:
        return "it uses variables, whose values a view would have to keep"
    if transform.files:
        return "it reads files, which can change under a view"
    return "it is sorted, and the readers of a view may lose the order" if shape.sorted else None


def _varies(
    transform: Transform, shape: QueryShape, figures: Figures | None, unsteady: Mapping[str, str]
) -> str | None:
    """Why two readers that each ran its SQL could see different values."""
    if transform.always:
        return f"it {transform.always}"
    if shape.by_order:
        return f"with {shape.by_order}, its values can depend on row order or ties"
    if shape.sums and figures and any("DOUBLE" in kind or "FLOAT" in kind for kind in figures.columns.values()):
        return "it adds up floating-point numbers, whose last digits depend on row order"
    return next(
        (f"it reads the view `{name}`, whose values vary" for name in transform.inputs if name in unsteady), None
    )


class _ViewSearch:
    """Changes `views` one dataset at a time. It starts from the present choice, so a second run changes nothing."""

    def __init__(self, graph: Graph, costs: Costs, views: set[DatasetName]) -> None:
        self._graph, self._costs, self._views = graph, costs, views

    def settle(self, free: list[Transform]) -> None:
        """Each change lowers the total, so this ends."""
        while promising := sorted(filter(self._pays, free), key=lambda each: -self._change(each)[0]):
            for transform in promising:
                if self._pays(transform):
                    self._views ^= {transform.target}

    def reason(self, transform: Transform) -> str:
        gain, too_deep = self._change(transform)
        runs = sum(each.target not in self._views for each in self._affected(transform) if each is not transform)
        readers = "1 stored reader" if runs == 1 else f"{runs} stored readers"
        if transform.target in self._views:
            if gain > -_LEAST_SECONDS:
                return "storing it would gain too little to matter"
            return f"running it in {readers} saves {-gain:.2f} s over storing it"
        if gain <= -_LEAST_SECONDS:
            return f"storing it saves {-gain:.2f} s over running it in {readers}"
        if too_deep and gain >= self._least(transform):
            return "as a view it would stack too many views in one query"
        return "a view would gain too little to matter"

    def _least(self, transform: Transform) -> float:
        return max(_LEAST_SECONDS, _LEAST_SHARE * self._costs.write(transform))

    def _pays(self, transform: Transform) -> bool:
        gain, too_deep = self._change(transform)
        return gain >= self._least(transform) and not too_deep

    def _affected(self, transform: Transform) -> list[Transform]:
        return self._graph.walk([transform], "downstream", lambda each: each is transform or each.target in self._views)

    def _change(self, transform: Transform) -> tuple[float, bool]:
        """The seconds gained by giving a dataset its other form, and whether views would then stack too deep."""
        affected, other = self._affected(transform), self._views ^ {transform.target}
        now: dict[Transform, QueryCost] = {}
        then: dict[Transform, QueryCost] = {}
        gain = sum(self._costs.step(each, self._views, now) - self._costs.step(each, other, then) for each in affected)
        copies = max((then[each].copies for each in affected if each in then), default=0)
        return gain, transform.target in other and copies > _MOST_COPIES
