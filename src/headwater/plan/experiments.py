"""A version that was built with --var, or from uncommitted edits, must not pass for the real thing."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

from headwater import digests
from headwater.graph import Graph
from headwater.names import DatasetName
from headwater.plan.fingerprint import Inputs, logic_of
from headwater.plan.history import history_of
from headwater.plan.policy import BuildPolicy
from headwater.plan.snapshot import BranchSnapshot
from headwater.store import Built, Draft, Version
from headwater.store.versions import Origin, logic
from headwater.transforms import Transform


def varied_by(overridden: Set[str], graph: Graph) -> frozenset[Transform]:
    users = (each for each in graph.transforms if not overridden.isdisjoint(each.variables))
    return frozenset(graph.walk(users, "downstream") if overridden else ())


def overrides_of(
    transform: Transform, inputs: Inputs, policy: BuildPolicy, variables: Mapping[str, Any]
) -> dict[str, str]:
    """Those that a version built now would have."""
    if not policy.overridden:
        return {}
    inherited = (name for version in inputs.values() if version for name in version.origin.overrides)
    reaching = {*transform.variables, *inherited}
    return {name: digests.of_value(repr(variables[name])) for name in sorted(policy.overridden & reaching)}


def has_other_variables(version: Built, variables: Mapping[str, Any]) -> bool:
    """Whether --var gave it, or something that it was made from, a value that this command does not have."""
    # The first release did not record --var, so there any other value may have come from it.
    overrides = version.recipe["variables"] if version.recipe["scheme"] == 1 else version.origin.overrides
    return any(digest != digests.of_value(repr(variables.get(name))) for name, digest in overrides.items())


def origin_of(
    transform: Transform, overrides: Mapping[str, str], batch: Origin, policy: BuildPolicy, snapshot: BranchSnapshot
) -> Origin:
    """Of the versions that a step is about to make. `batch` has what holds for all of its batch."""
    if transform.always:
        batch = batch._replace(is_unsteady=True)
    if not overrides:
        return batch
    if transform not in policy.named_exactly:
        return batch._replace(overrides=overrides, is_trial=True)
    history = history_of(transform, snapshot)
    resumes = history and (history[0].origin.resumes if history[0].origin.overrides else history[0].fingerprint)
    return batch._replace(overrides=overrides, resumes=resumes or None)


def relabelled(versions: Sequence[Built], overrides: Mapping[str, str], inputs: Inputs) -> list[Built]:
    """Equal recipes give equal rows, with --var or without. But what is recorded of that must be this build's."""
    made_from = {name: version for name, version in inputs.items() if version}
    return [
        each
        if each.origin.overrides == overrides
        else Draft.of(each, origin=each.origin._replace(overrides=overrides, is_trial=False), made_from=made_from)
        for each in versions
    ]


def not_from_this_commit(graph: Graph, snapshot: BranchSnapshot) -> set[DatasetName]:
    """The datasets that were made by other code than the graph's, or may have been, and all below them."""

    def is_other(version: Version, transform: Transform) -> bool:
        return version.origin.has_edits or logic(version.recipe["code"], version.recipe["variables"]) != logic_of(
            transform
        )

    pointers = snapshot.pointers
    others = (
        each for name, each in graph.producers.items() if name in pointers and is_other(pointers[name].version, each)
    )
    return {name for transform in graph.walk(others, "downstream") for name in transform.outputs}
