"""`build --verify`: a result that was made in parts must have the rows of a full build."""

from headwater.columns import Column
from headwater.errors import StepError
from headwater.run.runners.context import StepContext
from headwater.sql_text import identifier
from headwater.store import Content
from headwater.wording import counted

# The last digits of a sum depend on the order of its rows.
_TOLERANCE = {"DOUBLE": 1e-9, "FLOAT": 1e-5}


def compare(context: StepContext, incremental: Content, full: Content, hint: str, in_order: bool = False) -> None:
    name = full.dataset
    if incremental.columns != full.columns:
        raise StepError(f"the incremental `{name}` has other columns than a full build", hint)
    floats = [column for column in full.columns if column.type in _TOLERANCE]
    with context.session() as session:
        ours, theirs = (_paired(session.select(each), full.columns, floats, in_order) for each in (incremental, full))
        close = " AND ".join(map(_is_close, floats)) or "true"
        query = (
            f"SELECT count(*) FILTER ({close}) FROM ({ours}) AS ours JOIN ({theirs}) AS theirs USING (__row, __place)"
        )
        agreeing = session.cursor.execute(query).fetchall()[0][0]
    extra, lacking = (incremental.rows or 0) - agreeing, (full.rows or 0) - agreeing
    if extra or lacking:
        message = (
            f"the incremental `{name}` differs from a full build: {counted(extra, 'row')} too many, {lacking:,} missing"
        )
        raise StepError(message, hint)
    context.attempt.log(f"verified: `{name}` has the {counted(full.rows or 0, 'row')} of a full build")


def _paired(rows: str, columns: list[Column], floats: list[Column], in_order: bool) -> str:
    """Each row with its exact values as `__row`, and a `__place` that tells it from others with those."""
    exact = "".join(f", encode({identifier(each.name)}::VARCHAR)" for each in columns if each not in floats)
    names = [identifier(each.name) for each in floats]
    # Rounded first, so that two values that are nearly equal leave the order to the next column.
    order = ", ".join([*(f"printf('%.4e', {name})::DOUBLE" for name in names), *names])
    window = "" if in_order else f"PARTITION BY __row{f' ORDER BY {order}' if order else ''}"
    values = ", ".join([f"row(0{exact}) AS __row", *names])
    return f"SELECT *, row_number() OVER ({window}) AS __place FROM (SELECT {values} FROM ({rows}))"


def _is_close(column: Column) -> str:
    ours, theirs = (f"{side}.{identifier(column.name)}" for side in ("ours", "theirs"))
    is_near = f"abs({ours}::DOUBLE - {theirs}) <= {_TOLERANCE[column.type]} * greatest(abs({theirs}), 1)"
    return f"({ours} IS NOT DISTINCT FROM {theirs} OR (isfinite({theirs}) AND {is_near}))"
