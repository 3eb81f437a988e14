"""Whether a step that must run may redo only what the change touches. How much that is, its runner finds out."""

from headwater.graph import Graph
from headwater.plan.fingerprint import are_alike_but_for, are_outputs_of
from headwater.plan.reasons import Cause, Why
from headwater.plan.verdict import Run
from headwater.store import Version
from headwater.store.states import Slicing
from headwater.transforms import Transform


def _slicing(present: list[Version]) -> Slicing | None:
    return present[0].state.read(Slicing) if present else None


def is_sliced(transform: Transform, present: list[Version]) -> bool:
    """Whether its rows may come from anything but one run of its code on all its inputs' rows."""
    traits, slicing = transform.traits, _slicing(present)
    return traits.can_be_partial and bool(traits.demand or traits.needs_pieces or (slicing and slicing.method))


def with_extent(transform: Transform, run: Run, present: list[Version], graph: Graph) -> Run:
    work = run.work
    assert work
    work = work._replace(in_pieces=bool(transform.traits.demand) or transform in graph.kept_in_pieces)
    in_full = run._replace(work=work, rewrite=Cause(Why.IS_REBUILT, [transform.target]))
    is_stored = not transform.traits.is_view or transform.variables
    if not present or not is_stored or work.is_forced or work.only_verifies:
        return in_full
    output, slicing = present[0], _slicing(present)
    if not slicing and not work.in_pieces:  # it is too small for the question to arise
        return in_full
    if not are_alike_but_for(output.recipe, work.recipe, "inputs", "files"):
        return in_full._replace(extent=Cause(Why.IN_FULL))
    if transform.always or output.observed.always:
        why = Cause(Why.IS_UNSTEADY)
    elif output.recipe["files"] != work.recipe["files"]:
        why = Cause(Why.READS_FILES_BY_PATH)
    elif not are_outputs_of(present, output.fingerprint):
        why = Cause(Why.OUTPUTS_FROM_DIFFERENT_RUNS)
    elif not slicing:
        why = Cause(Why.NOT_IN_PIECES_YET)
    elif not slicing.method:
        return in_full._replace(extent=Cause(Why.CANNOT_BE_SLICED, text=slicing.obstacle))
    else:
        return run._replace(work=work._replace(is_partial=True), extent=Cause(Why.IN_PART))
    return in_full._replace(extent=Cause(Why.IN_FULL_BECAUSE, parts=[why]))
