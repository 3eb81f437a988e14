"""Which versions a purge reaches, and which of those stay. It follows what each was made from, and never a name."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set

from headwater import digests
from headwater.graph import Graph
from headwater.kinds.source import SourceSpec
from headwater.names import DatasetName
from headwater.plan.history import is_history
from headwater.project.erasure.identity import originals, versions_of
from headwater.project.erasure.source_files import SourceFiles
from headwater.project.scope import Scope
from headwater.records import record
from headwater.store import TRUNK, Pointer, Version, purging
from headwater.store.lineage import undeclared_inputs
from headwater.store.purging import PastBuild, PastMove


@record(kw_only=True)
class Reach:
    name: DatasetName  # of the purged dataset, as the trunk's code has it
    names: Set[DatasetName]  # all that it has had, except those that another dataset has taken
    files: SourceFiles  # none, unless it is a source
    own: Set[int]  # its versions
    reached: Set[int]  # those, and all that were made from them
    datasets: Set[DatasetName]  # of those versions, and all that the code has below it
    versions: Mapping[int, Version]  # every one in the store
    moves: Sequence[PastMove]  # likewise
    builds: Sequence[PastBuild]  # likewise
    trunk: Mapping[DatasetName, Pointer]  # all its pointers
    dropped: Mapping[str, Mapping[DatasetName, Pointer]]  # by branch
    staying: Sequence[Version]  # of any dataset: what a branch will still point to, and what the views among it need
    erased: Sequence[Version]

    @property
    def on_trunk(self) -> dict[DatasetName, Pointer]:
        return {name: pointer for name, pointer in self.trunk.items() if pointer.version.id in self.reached}

    def below(self, graph: Graph) -> set[DatasetName]:
        """It, and all that this code has below it."""
        return _below(self.name, self.names, self.files, graph)


def reach_of(scope: Scope, name: DatasetName, graphs: Sequence[Graph], foreseen: Version | None = None) -> Reach:
    """The first of `graphs` is the trunk's. In a dry run, `foreseen` is a version that it would publish first."""
    store, code = scope.store, graphs[0]
    versions = {version.id: version for version in store.versions.all()}
    moves, builds, trunk = purging.all_moves(store), purging.all_builds(store), store.branches.pointers(TRUNK)
    its = versions_of(name, trunk[name].version if name in trunk else None, versions, moves)
    taken = {each for each, pointer in trunk.items() if pointer.version.id not in its}
    names = {name} | ({versions[id].dataset for id in its} - taken)
    own = its | {id for id, version in versions.items() if version.dataset == name}
    if name not in code.producers:
        name = min(names & code.producers.keys(), default=name)
    # An earlier dataset of this name loses the versions that it left under it, but not those under its new name.
    renames = originals(versions)
    copies = {new: old for new, old in renames.items() if old in its or old not in own}
    loads = {build.id for build in builds if build.kind == SourceSpec.kind}
    loaded = [versions[id] for id in sorted(its) if versions[id].build in loads]
    files = SourceFiles(scope.root, _patterns(name, names, graphs), loaded, max(renames.keys() - copies, default=0))
    reached = _made_from(own, files, versions, copies, _predecessors(moves), code, store.home)
    if foreseen:
        versions[foreseen.id] = foreseen
        trunk[foreseen.dataset] = trunk[foreseen.dataset]._replace(version=foreseen)
        own, reached = own | {foreseen.id}, reached | {foreseen.id}

    present = trunk[name].version if name in trunk else None
    clean = _made_from_alone(present, own, reached, files, versions, code, store.home)
    pointed_to = [pointer.version.id for pointer in trunk.values()]
    dropped: dict[str, dict[DatasetName, Pointer]] = {}
    for branch in store.branches.names():
        for dataset, pointer in store.branches.pointers(branch, store.branches.own(branch)).items():
            id = pointer.version.id
            may_stay = bool(present and id == present.id) if id in own else id in clean
            if id in reached and not may_stay:
                dropped.setdefault(branch, {})[dataset] = pointer
            else:
                pointed_to.append(id)
    staying = _with_what_views_need(pointed_to, versions)
    in_code = (each for graph in graphs for each in _below(name, names, files, graph))
    return Reach(
        name=name,
        names=names,
        files=files,
        own=own,
        reached=reached,
        datasets={name, *in_code, *(versions[id].dataset for id in reached)},
        versions=versions,
        moves=moves,
        builds=builds,
        trunk=trunk,
        dropped=dropped,
        staying=[versions[id] for id in sorted(staying)],
        erased=[versions[id] for id in sorted(reached - staying)],
    )


def _as_called_in(graph: Graph, name: DatasetName, names: Set[DatasetName]) -> Set[DatasetName]:
    return {name} if name in graph.producers else names


def _below(name: DatasetName, names: Set[DatasetName], files: SourceFiles, graph: Graph) -> set[DatasetName]:
    found = {*_as_called_in(graph, name, names), *files.readers_in(graph)}
    readers = [each for each in graph.transforms if not found.isdisjoint(each.inputs)]
    return found | {output for each in graph.walk(readers, "downstream") for output in each.outputs}


def _patterns(name: DatasetName, names: Set[DatasetName], graphs: Sequence[Graph]) -> list[str]:
    """Only a source's. A file that a transform reads is not its own: it may be a list of rates that others read too."""
    makers = (graph.producers.get(each) for graph in graphs for each in _as_called_in(graph, name, names))
    return [pattern for each in makers if each and isinstance(each.spec, SourceSpec) for pattern in each.files]


def _predecessors(moves: Sequence[PastMove]) -> dict[int, int | None]:
    """For each version that was ever published, the one that its branch saw until then."""
    seen: dict[tuple[str, DatasetName], int | None] = {}
    found: dict[int, int | None] = {}
    for move in moves:
        if move.version:
            found.setdefault(move.version, seen.get((move.branch, move.dataset)) or seen.get((TRUNK, move.dataset)))
        seen[move.branch, move.dataset] = move.version
    return found


def _made_from(
    own: Set[int],
    files: SourceFiles,
    versions: Mapping[int, Version],
    copies: Mapping[int, int],
    predecessors: Mapping[int, int | None],
    graph: Graph,
    home: str,
) -> set[int]:
    """`own`, and the versions into which their rows may have gone. `copies` is as from `originals`."""
    reached = set(own)
    states: dict[DatasetName, dict[str, bool]] = defaultdict(dict)  # what a read of it records, and if that is reached
    latest: dict[DatasetName, int] = {}

    def has_read(name: DatasetName, state: str) -> bool:
        """A state that no version has could be that of any."""
        return states[name][state] if state in states[name] else any(states[name].values())

    for id, version in versions.items():  # each comes after those that it was made from
        sources = [*version.inputs.values(), version.parent, copies.get(id)]
        is_history_on_trial = version.holds_history and version.origin.is_trial
        if is_history_on_trial or is_history(version, graph.producers.get(version.dataset)):
            # It has the rows of the one before, though its code may no longer read what they came from.
            sources.append(predecessors.get(id, latest.get(version.dataset)))
        if (
            not reached.isdisjoint(sources)
            or any(has_read(*read) for read in undeclared_inputs(version, home).items())
            or files.were_read_by(version)
        ):
            reached.add(id)
        known, state = states[version.dataset], state_of_read(version)
        known[state] = id in reached or known.get(state, False)
        latest[version.dataset] = id
    return reached


def _made_from_alone(
    present: Version | None,
    own: Set[int],
    reached: Set[int],
    files: SourceFiles,
    versions: Mapping[int, Version],
    graph: Graph,
    home: str,
) -> set[int]:
    """The versions into which no rows of the purged dataset went but those of `present`."""
    clean: set[int] = set()
    states: set[str] = set()  # what an undeclared read of one of them records
    datasets = {versions[id].dataset for id in reached}
    for id, version in versions.items():  # each comes after its inputs
        if id not in reached:
            is_clean = True
        elif id in own:
            is_clean = present is not None and version.digest == present.digest
        else:
            undeclared = undeclared_inputs(version, home)
            is_clean = (
                clean.issuperset(version.inputs.values())
                and all(state in states for name, state in undeclared.items() if name in datasets)
                and not is_history(version, graph.producers.get(version.dataset))
                and (not files.were_read_by(version) or (present is not None and files.are_as_in(version, present)))
            )
        if is_clean:
            clean.add(id)
            states.add(state_of_read(version))
    return clean


def state_of_read(version: Version) -> str:
    """What `ReadStates` records of an undeclared read of this version."""
    return digests.of_value([version.digest])


def _with_what_views_need(ids: Iterable[int], versions: Mapping[int, Version]) -> set[int]:
    found, waiting = set(), list(ids)
    while waiting:
        if (id := waiting.pop()) not in found:
            found.add(id)
            if versions[id].view:
                waiting += versions[id].inputs.values()
    return found
