"""dbt's tests as checks."""

from __future__ import annotations

import re
from collections.abc import Mapping

from headwater.project.importing.manifest import Node
from headwater.project.importing.text import column, spelled


def _counts_rows(test: Node) -> bool:
    config = test.config
    return [each.replace(" ", "") for each in (config.fail_calc, config.warn_if, config.error_if)] == [
        "count(*)",
        "!=0",
        "!=0",
    ]


def level(test: Node) -> str:
    return "warn" if test.config.severity.lower() == "warn" else "check"


def on_dataset(test: Node, names: Mapping[str, str], dialect: str) -> tuple[str, str] | None:
    """One of dbt's own four tests, as the id of its subject and a check on that. None if it needs its SQL."""
    generic, where, needs = test.test_metadata, test.config.where, test.depends_on.nodes
    if not generic or generic.namespace or not _counts_rows(test):
        return None
    if any(each.endswith(f".test_{generic.name}") and each.split(".")[1] != "dbt" for each in test.depends_on.macros):
        return None  # the project has its own test of that name
    subject = test.attached_node or (needs[0] if len(needs) == 1 else None)
    tested = test.column_name or generic.kwargs.get("column_name")
    if subject not in names or subject is None or not isinstance(tested, str):
        return None
    value, arguments = column(tested), generic.kwargs
    if dialect != "duckdb" and (where or value.startswith("(")):
        return None
    if generic.name == "not_null":
        short, condition = f"not_null({value})", f"{value} IS NOT NULL"
    elif generic.name == "unique":
        short = f"unique({value})"
        condition = f"{value} IS NULL OR count(*) FILTER ({where}) OVER (PARTITION BY {value}) = 1"
    elif generic.name == "accepted_values" and isinstance(values := arguments.get("values"), list) and values:
        quote = "'" if arguments.get("quote", True) else ""  # dbt pastes the values, so they are escaped already
        short = condition = f"{value} IN ({', '.join(f'{quote}{each}{quote}' for each in values)})"
    elif generic.name == "relationships" and re.fullmatch(r"\w+", field := str(arguments.get("field", ""))):
        parent = spelled(names[next((each for each in needs if each != subject), subject)])
        short = f"references({value}, {parent}.{field})"
        condition = f"{value} IS NULL OR {value} IN (SELECT {field} FROM {parent} WHERE {field} IS NOT NULL)"
    else:
        return None
    check = f"({where}) IS NOT TRUE OR {condition}" if where else short
    return None if re.search(r"[\r\n]|--|\*/|\{[{%]", check) else (subject, check)


def as_transform(test: Node, sql: str) -> str:
    """Any other test is a dataset of the rows that fail it."""
    if _counts_rows(test):
        return f"-- @{level(test)} false\n{sql}"
    config = test.config
    limits = [("warn", config.warn_if), *([("check", config.error_if)] if level(test) == "check" else [])]
    head = "".join(f"-- @{word} NOT (failures {' '.join(limit.split())})\n" for word, limit in limits)
    return f"{head}SELECT {config.fail_calc} AS failures FROM (\n{sql}\n) AS failing"
