"""What a Spark step cannot do, as far as that shows only once every file is linked."""

from __future__ import annotations

from collections.abc import Sequence

from headwater.transforms import Transform


def check_spark_steps(transforms: Sequence[Transform]) -> None:
    views = {each.target for each in transforms if each.is_view}
    for transform in (each for each in transforms if each.engine == "spark"):
        if transform.incremental:
            transform.problem("a Spark step cannot be incremental", "take incremental=True out, or run it on DuckDB")
        if transform.kind == "sql" and transform.files:
            transform.problem(f"Spark SQL cannot read the file {transform.files[0]}", "make it a source, and read that")
        read = {name: check.line for check in transform.checks for name in check.others} | transform.inputs
        for name in sorted(views & read.keys()):
            transform.problem(f"Spark cannot read `{name}`, which is a view", f"make `{name}` a table", read[name])
        for check in transform.checks:
            if check.query.spec["macros"]:
                message = f"the check `{check.text}` runs on Spark, which has no macros"
                transform.problem(message, "write the condition out", check.line)
