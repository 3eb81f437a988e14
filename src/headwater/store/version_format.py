"""How a version is written in the catalog. Released stores hold this JSON, so its keys never change their meaning.

`body` is `[columns, files, details, recipe]`. `details` has the keys that are named here, and beside them those of the
runner's own state. `checked` has `code`, `code.others` or either with `!bad_rows`, for each check that was tried.

Where `files`, `details` or the recipe's `files` is long, a number stands in its place: see `store/chunks.py`.
"""

import json
from collections.abc import Mapping
from datetime import date, datetime, time
from typing import Any, NamedTuple

from headwater.programs import Statement, Template
from headwater.store.states import NO_STATE, NOTHING_OBSERVED, UNRECORDED, Observed, Read, SavedState, ViewDefinition
from headwater.store.versions import PLAIN, CheckResult, Content, Origin

PLAIN_ORIGIN = "{}"
_KEYS = {"view", "incremental", "history", "read", "always", "accumulates", "replaces", "outside", "reads", "written"}
_TIMES = {each.__name__: each for each in (date, datetime, time)}


class Details(NamedTuple):
    view: ViewDefinition | None = None
    holds_history: bool = False
    observed: Observed = NOTHING_OBSERVED
    read_notes: Mapping[str, Any] | None = None
    state: SavedState = NO_STATE


_NO_DETAILS = Details()


def details_as_json(content: Content) -> dict[str, Any]:
    if taken := _KEYS & content.state.as_json.keys():
        raise TypeError(f"a runner's state cannot have a field called {min(taken)}")
    observed = content.observed
    details = {
        "view": content.view and _view_as_json(content.view),
        "history": content.holds_history,
        "read": content.read_notes,
        "always": observed.always,
        "accumulates": observed.accumulates,
        "incremental": observed.is_incremental,
        "replaces": observed.replaces,
        "outside": observed.outside,
        "reads": [[read.kind, read.what, state] for read, state in sorted(observed.reads.items())],
        "written": observed.written,
    }
    return {key: value for key, value in details.items() if value} | dict(content.state.as_json)


def details_from_json(details: dict[str, Any], scheme: int) -> Details:
    if not details:
        return _NO_DETAILS
    always, outside = details.get("always"), details.get("outside", ())
    if scheme == 1 and always:
        outside = ["network" if always.startswith(("uses the network", "runs a program")) else UNRECORDED]
    observed = Observed(
        always=always,
        accumulates=details.get("accumulates", False),
        is_incremental=details.get("incremental", False),
        replaces=details.get("replaces", False),
        outside=tuple(outside),
        reads={Read(kind, what): state for kind, what, state in details.get("reads", ())},
        written=tuple(details.get("written", ())),
    )
    # The first release had no key for history. It is what a Python step gathered, or a sync with a cursor.
    was_history = observed.accumulates or bool(outside) or "cursor" in details
    return Details(
        view=_view_from_json(details["view"]) if "view" in details else None,
        holds_history=details.get("history", was_history),
        observed=observed,
        read_notes=details.get("read"),
        state=SavedState({key: value for key, value in details.items() if key not in _KEYS}),
    )


def _view_as_json(view: ViewDefinition) -> dict[str, Any]:
    program = {
        "query": _statement(view.query),
        "macros": [_statement(macro) for macro in view.macros],
        "tables": view.tables,
        "file_tables": view.file_tables,
        "staged": view.is_staged,
    }
    return {"file": view.file, "program": program, "matches": view.matches, "depth": view.depth}


def _view_from_json(view: dict[str, Any]) -> ViewDefinition:
    program = view["program"]
    return ViewDefinition(
        file=view["file"],
        query=_statement(program["query"]),
        macros=[_statement(macro) for macro in program["macros"]],
        tables=[(parts, dataset) for parts, dataset in program["tables"]],
        file_tables=[(parts, pattern) for parts, pattern in program["file_tables"]],
        is_staged=program["staged"],
        matches=view["matches"],
        depth=view["depth"],
        variables={name: _variable(value) for name, value in view.get("variables", {}).items()},
    )


def _statement(statement: Statement) -> Statement:
    """Copied key by key in both directions, so that nothing which the scanner adds to its type is stored unawares."""
    copy: Statement = {"text": _template(statement["text"]), "line": statement["line"]}
    if "file" in statement:
        copy["file"] = statement["file"]
    return copy


def _template(template: Template) -> Template:
    copy: Template = []
    for piece in template:
        if isinstance(piece, str):
            copy.append(piece)
        elif "var" in piece:
            copy.append({"var": piece["var"]})
        else:
            copy.append({"files": [_template(path) for path in piece["files"]]})
    return copy


def _variable(value: Any) -> Any:
    """JSON has no dates, so the first release wrapped each date, time and table in an object that names its type."""
    if isinstance(value, list):
        return [_variable(each) for each in value]
    if not isinstance(value, dict):
        return value
    ((type_name, content),) = value.items()
    if type_name in _TIMES:
        return _TIMES[type_name].fromisoformat(content)
    return {key: _variable(each) for key, each in content.items()}


def check_as_text(result: CheckResult) -> str:
    key = f"{result.code}.{result.others}" if result.others else result.code
    return f"{key}!{result.bad_rows}" if result.bad_rows else key


def check_from_text(text: str) -> CheckResult:
    key, _, bad_rows = text.partition("!")
    code, _, others = key.partition(".")
    return CheckResult(code, others, int(bad_rows or 0))


def origin_as_text(origin: Origin) -> str:
    """The names of its fields are the format. A version from format 1 has NULL, as nothing of this was recorded."""
    return json.dumps({name: value for name, value in origin._asdict().items() if value})


def origin_from_text(text: str | None) -> Origin:
    return PLAIN if text in (None, PLAIN_ORIGIN) else Origin(**json.loads(text))
