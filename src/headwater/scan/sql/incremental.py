"""`@incremental`, by which a query demands partial builds, and is refused if it cannot have them."""

import re

from headwater.errors import HeadwaterError
from headwater.names import DatasetName, dataset_name, fold
from headwater.programs import Incremental
from headwater.scan.sql import tokens as lexer
from headwater.scan.sql.linking import dataset_of_parts
from headwater.scan.sql.slicing.inlining import Names, inline
from headwater.scan.sql.slicing.nodes import Obstacle, Unresolved, modifier
from headwater.scan.sql.slicing.tracing import Tables, Tracer
from headwater.scan.sql.syntax import Parser, SyntaxTree, walk


def read_directive(text: str) -> Incremental:
    """`append`, `upsert(key, order_by)` or `partition(column)`, and then perhaps `on dataset`."""
    match = re.fullmatch(r"(?is)(append|upsert|partition)\s*(?:\((.*)\))?(?:\s+(?:on|from)\s+(\S.*))?", text)
    if not match:
        raise ValueError
    strategy = match[1].lower()
    groups: list[list[str]] = []  # the names in each argument
    labelled: list[str | None] = []  # each argument's label, as in `key = id`
    for item in lexer.split(lexer.tokenize(match[2] or "")):
        names = [token.value for token in item if token.is_name]
        label = item[0].word if len(item) > 1 and item[1].text in ("=", ":=") else None
        groups.append(names[1:] if label else names)
        labelled.append(label)
    driver = [dataset_name(match[3].replace('"', ""))] if match[3] else []
    if not all(groups) or not set(labelled) <= {None, "key", "order_by"}:
        raise ValueError
    if strategy == "append" and len(groups) + len(driver) < 2:
        return {"strategy": "append", "drivers": [*driver, *(dataset_name(".".join(group)) for group in groups)]}
    if strategy == "partition" and [len(group) for group in groups] == [1]:
        return {"strategy": "partition", "drivers": driver, "key": groups[0]}
    if strategy == "upsert" and groups:
        order_by = []
        if len(groups) > 1:  # with no label, it is the last argument
            order_by = groups.pop(labelled.index("order_by") if "order_by" in labelled else -1)
        key = [name for group in groups for name in group]
        return {"strategy": "upsert", "drivers": driver, "key": key, "order_by": order_by}
    raise ValueError


def analyse(asked: Incremental, tree: SyntaxTree | None, tables: list[DatasetName], parser: Parser) -> Incremental:
    """`asked`, with its driver. `tables` are those that the query names.

    No table's columns are known while scanning, so this refuses only what cannot be met whatever they are.
    """
    if tree is None:
        hint = "write it with WITH, and give a PIVOT its IN list"
        raise HeadwaterError("an incremental transform is one plain query", hint)
    drivers = asked["drivers"] or tables
    if len(drivers) != 1 or drivers[0] not in tables:
        problem = f"the query does not read `{drivers[0]}`" if asked["drivers"] else "no one input drives this query"
        example = tables[0] if tables else "NAME"
        raise HeadwaterError(problem, f"name the dataset that gains rows: `@incremental ... on {example}`")
    found: Incremental = {**asked, "drivers": drivers, "in_order": False}
    try:
        found["in_order"] = _trace(found, tree, parser)
    except Unresolved:  # the step decides as it runs
        pass
    except Obstacle as why:
        if asked["strategy"] == "partition":
            hint = "select the column, and have it in every GROUP BY and window; or take the directive out"
        elif asked["strategy"] == "append":
            hint = "take the directive out: a build redoes only what a change touches wherever it can"
        else:
            hint = "do that part in a transform below this one"
        raise HeadwaterError(f"@incremental {asked['strategy']} cannot be met: the query {why}", hint) from None
    if asked["strategy"] == "upsert" and not asked["order_by"] and not found["in_order"]:
        hint = f"say which row is the last: upsert({asked['key'][0]}, updated_at)"
        raise HeadwaterError("this query does not keep its input's order, so no row of a key is the last", hint)
    return found


def _trace(how: Incremental, tree: SyntaxTree, parser: Parser) -> bool:
    """Raises Obstacle unless the query can be sliced as asked. Answers whether it keeps the driver's order."""
    (driver,) = how["drivers"]
    names = Names(table=lambda parts: (dataset_of_parts(parts),), macros={})
    inlined = inline(tree.root, names, parser.aggregates, is_collated=False, text_of=parser.text_of)
    weights = {each: int(each.dataset == driver) for each in inlined.references}
    tracer = Tracer(inlined, Tables(columns={}, weights=weights, describe=None), parser.aggregates)
    root, ordered = inlined.root, [each for each in walk(inlined.root) if modifier(each, "ORDER")]
    if how["strategy"] == "partition":
        anchors = [key.reference for key in tracer.trace(root, [fold(how["key"][0])], with_links=False).anchors]
        keeps_order = False
        if any(each.dataset != driver for each in anchors):
            raise Obstacle(f"takes the partition column from elsewhere than a column of `{driver}`")
    else:
        for query in ordered:  # a sorted result is made in full each time, which is right all the same
            query["modifiers"].remove(modifier(query, "ORDER"))
        arms = tracer.arms(root)
        anchors = [arm.anchor for arm in arms if arm.anchor]
        is_straight = len(arms) == 1 and all(query.get("from_table", table) is table for query, table in arms[0].route)
        keeps_order = is_straight and all(query["type"] == "SELECT_NODE" for query, _ in arms[0].route) and not ordered
    if any(each.dataset == driver and each not in anchors for each in inlined.references):
        raise Obstacle(
            f"reads `{driver}` where a new row can change earlier rows, as in a subquery or a join to itself"
        )
    return keeps_order
