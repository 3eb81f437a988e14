"""More pipelines over the small sources, in shapes that stress other things than many small models do."""

from pipelines import Pipeline, many_small


def _step(read, n):
    return f"-- step\nSELECT a.id, a.grp, (a.amount + {n}) % 1000 AS amount, a.label\nFROM <{read}> AS a\n"


def deep_chain(data, depth=300):
    names = ["src_0", *(f"c_{n}" for n in range(depth))]
    return Pipeline(many_small(data, 0).sources, {name: _step(names[n], n) for n, name in enumerate(names[1:])})


def wide_fan_in(data, width=300):
    models = {"base": _step("src_0", 0)} | {f"w_{n}": _step("base", n) for n in range(width)}
    union = "\nUNION ALL ".join(f"SELECT id, amount FROM <w_{n}>" for n in range(width))
    models["together"] = (
        f"WITH everything AS ({union})\nSELECT a.id, max(a.amount) AS top FROM everything AS a GROUP BY a.id\n"
    )
    return Pipeline(many_small(data, 0).sources, models)


def long_queries(data, count=100):
    """Each query has 300 lines, in 37 common table expressions."""
    pipeline = many_small(data, count)
    for name, sql in pipeline.models.items():
        text = f"WITH part_0 AS (\n{sql})"
        for n in range(1, 37):
            text += (
                f",\npart_{n} AS (\n  SELECT id,\n    grp,\n    (amount * {n + 2} + grp) % 1000 AS amount,\n"
                f"    label\n  FROM part_{n - 1}\n  WHERE id <> {n}\n)"
            )
        pipeline.models[name] = f"{text}\nSELECT a.id, a.grp, a.amount, a.label FROM part_36 AS a\n"
    return pipeline


def python_transforms(data, count=200):
    """Twenty chains. A model whose text begins with `python:` is a projection, laid out as a Python transform."""
    reads = [f"src_{n % 10}" for n in range(20)] + [f"p_{n}" for n in range(count)]
    models = {f"p_{n}": f"python:\nSELECT a.id, grp, amount + {n} AS amount FROM <{reads[n]}>" for n in range(count)}
    return Pipeline(many_small(data, 0).sources, models)
