"""Whether a step that must run can do so on new rows alone. Unless that is proven, it runs in full, and says why."""

from collections.abc import Mapping
from typing import NamedTuple

from headwater.names import DatasetName
from headwater.plan.fingerprint import Inputs, differences
from headwater.plan.reasons import Cause, Why
from headwater.store import Recipe, Store, Version
from headwater.transforms import Transform
lazy from headwater.plan.undeclared import may_have_fetched, read_outside


class InFull(Exception):
    """The step must run in full. `cause` is None where that goes without saying, as in a first build."""

    def __init__(self, cause: Cause | None) -> None:
        self.cause = cause


class Driver(NamedTuple):
    """An input of which an incremental step gets only the new rows."""

    seen_rows: int  # how many of its first rows the present output has seen
    # Set if it was made anew, so that its new rows need not be its last ones: they are those that this version lacks.
    seen_version: Version | None = None
    is_only_reread: bool = False  # it was made anew only because a new release has read the same data again


def added_rows(
    transform: Transform,
    present: list[Version],
    old: Recipe,
    recipe: Recipe,
    inputs: Inputs,
    store: Store,
    rewritten: Mapping[DatasetName, Cause],
) -> tuple[dict[DatasetName, Driver], Cause]:
    """Where each driver's new rows begin, and the same as a reason. `old` is the recipe of the `present` outputs.

    The count comes from the input version recorded on the present output, so it is right after a rollback, a reuse
    or a merge. `rewritten` says of inputs that are yet to be built which are known not to merely gain rows.
    """
    incremental, output = transform.traits.incremental, present[0]
    assert incremental
    if any(version.fingerprint != output.fingerprint for version in present):
        raise InFull(Cause(Why.OUTPUTS_FROM_DIFFERENT_RUNS))
    same_drivers = recipe["inputs"] | {name: old["inputs"].get(name) for name in incremental["drivers"]}
    if change := next(differences(transform, old, {**recipe, "inputs": same_drivers}), None):
        raise InFull(change)
    if not any(version.holds_history for version in present):
        for name in incremental.get("also_whole", ()):
            if recipe["inputs"][name] != old["inputs"].get(name):
                raise InFull(Cause(Why.ALSO_READS_ALL, [name]))
    # History cannot start anew, so it goes on even where a driver was made anew. Rows that are only added to can take
    # a late file last, but a result that is replaced may depend on the order.
    is_upgraded = old is not output.recipe
    must_go_on = is_upgraded or may_have_fetched(output) or (read_outside(present) and not output.observed.replaces)
    drivers, parts = {}, []
    for name in incremental["drivers"]:
        if (version := inputs[name]) is None:
            if name in rewritten and not must_go_on:
                raise InFull(rewritten[name])
            parts.append(Cause(Why.IF_ONLY_GAINS, [name]))
        elif (seen := store.versions.rows_inherited(version, output.recipe["inputs"].get(name))) is not None:
            drivers[name] = Driver(seen)
            parts.append(Cause(Why.ON_NEW_ROWS, [name], rows=(version.rows or 0) - seen))
        elif must_go_on and (before := store.versions.get(output.inputs[name])):
            drivers[name] = Driver(0, before, is_only_reread=version.digest == old["inputs"].get(name))
            parts.append(Cause(Why.IF_STILL_HAS_ROWS, [name]))
        else:
            raise InFull(Cause(Why.DID_NOT_ONLY_GAIN, [name]))
    if awaited := [name for name in inputs if inputs[name] is None and name not in incremental["drivers"]]:
        parts.append(Cause(Why.UNLESS_CHANGES, awaited[:1]))
    return drivers, Cause(Why.INCREMENTAL, parts=parts)
