"""Why a step runs or does not. The planner gives a reason as data, and only `in_words` turns it into English."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple

from headwater.wording import counted, listed


class Why(Enum):
    """Each value is the wording, with places for the fields of a `Cause`."""

    # It does not run.
    UP_TO_DATE = "up to date"
    ONLY_CHECKED = "kept"
    HELD = "{names} is held by a rollback: `headwater rollback {name} --release` lets it build"
    PINNED = "pinned"
    PINNED_WITH_NEWER_DATA = "{names} is pinned at the fork, and newer data waits: name it as a target to load it"
    KEPT_ON_BRANCH = "{names} keeps its version off the trunk: name it as a target to run it"
    NOT_ASKED_ON_BRANCH = "{names} keeps its version off the trunk: name it as a target to ask its model"
    KEPT_FROM_VARIABLES = "{names} holds history, and is left as it is: name it as a target to add rows made with --var"
    EXPORT_OFF_TRUNK = "the export {names} runs on the trunk only"
    EXPORT_LEFT_OUT = "the export {names} is left out: name it to run it"

    # It runs, or may.
    NEVER_BUILT = "never built"
    FILES_MISSING = "its files are missing or damaged"
    DESTINATION_MISSING = "its file is missing"
    DESTINATION_CHANGED = "its file was changed from outside"
    DESTINATION_MOVED = "its destination now leads elsewhere"
    FORCED = "forced"
    FULL_REFRESH = "full refresh"
    DISCARDS = "discards the {rows} that {names} has accumulated"
    WAS_A_TRIAL = "it starts anew, as all its rows were gathered in a try with --var"
    TO_BE_VERIFIED = "to be verified"
    ALWAYS = "always runs: it {text}"
    INPUTS_MAY_CHANGE = "may run: {names} may change"
    COLUMNS_MAY_BE_SAME = "may run: {parts}, perhaps not in the columns that it reads"
    OUTPUTS_CHANGED_PLACES = "its outputs changed places"
    BROKEN = "{text}"
    WILL_FAIL = "will fail: {text}"

    # It takes what was built before.
    OUTPUTS_MOVED = "its outputs moved"
    REUSED = "reuses a version built before"
    REUSED_AFTER_REJECTION = "the version built before was rejected, and its checks will be tried again"
    SAME_WITHOUT_VARIABLES = "it was built with --var, which made no difference to it"
    RESUMED = "it keeps the rows that were added with --var, and has nothing else to add"
    CARRIED_OVER = "it keeps what it accumulated under an earlier release, and runs if there is new data"

    # How two recipes differ.
    RECIPE_CHANGED = "{parts}"
    OTHER_RELEASE = "it was built by another release of Headwater"
    CODE_CHANGED = "its code changed"
    SETTINGS_CHANGED = "its settings changed"
    SETUP_CHANGED = "{name} changed{text}"
    REINSTALLED = "the installed files of {name} changed"
    VARIABLES_CHANGED = "the variable{s} {names} changed"
    FILES_APPEARED = "{files} appeared"
    FILES_WENT_AWAY = "{files} went away"
    FILES_CHANGED = "{files} changed"
    LOADS_SOME_FILES = "loads {text}"
    INPUTS_CHANGED = "its input{s} {names} changed"

    # How something that it read without declaring it differs.
    DATASET_CHANGED = "the dataset {names} changed"
    ENVIRONMENT_CHANGED = "the environment variable {name} changed"
    QUERY_MAY_DIFFER = "its query through Project has macros, variables or files, which may have changed"

    # It runs on new rows alone.
    INCREMENTAL = "incremental {parts}"
    ON_NEW_ROWS = "on {new_rows} of {names}"
    IF_ONLY_GAINS = "if {names} only gains rows"
    IF_STILL_HAS_ROWS = "if {names} still has all its earlier rows"
    UNLESS_CHANGES = "unless {names} changes"

    IN_PART = "redoes only what the change touches, if that is quicker"

    # It could run in part, or on new rows alone, but does not.
    IN_FULL = "runs in full"
    IN_FULL_BECAUSE = "runs in full, as {parts}"
    CANNOT_BE_SLICED = "runs in full, as {text}"
    NOT_IN_PIECES_YET = "it is not stored in pieces yet"
    READS_FILES_BY_PATH = "it reads files by their path, and not as a source"
    IS_UNSTEADY = "it can give other rows each time"
    OUTPUTS_FROM_DIFFERENT_RUNS = "its outputs come from different runs"
    ALSO_READS_ALL = "it also reads all of {names}"
    DID_NOT_ONLY_GAIN = "{names} did not only gain rows"
    IS_REBUILT = "{names} is rebuilt in full"
    IS_LOADED = "{names} is loaded in full"
    IS_RELOADED = "{names} does not only gain rows, as {parts}"
    HAD_NO_FILES = "it had no files"
    FILE_SORTS_EARLIER = "{name} sorts before files that were loaded earlier"

    # Only its checks are due.
    CHECK_ALWAYS_TRIED = "the check {names} is tried in every build: it {text}"
    CHECK_MAY_BE_TRIED = "the check {names} may be tried: `{text}` may change"
    CHECK_DATA_CHANGED = "the check {names} reads data that changed"
    CHECK_ADDED = "a check was added, and is not yet passed: {names}"


class Cause(NamedTuple):
    why: Why
    names: Sequence[str] = ()  # of datasets, files, variables or checks
    text: str = ""
    rows: int = 0
    parts: Sequence[Cause] = ()

    def __str__(self) -> str:
        names = self.names
        if "{" not in (wording := self.why.value):
            return str(wording)
        return wording.format(
            name=names[0] if names else "",
            names=listed(names),
            s="s" if len(names) > 1 else "",
            files=names[0] if len(names) == 1 else counted(len(names), "file"),
            rows=counted(self.rows, "row"),
            new_rows=counted(self.rows, "new row"),
            text=self.text,
            parts=", ".join(map(str, self.parts)),
        )


Reason = tuple[Cause, ...]


def in_words(reason: Iterable[Cause]) -> str:
    return "; ".join(map(str, reason))
