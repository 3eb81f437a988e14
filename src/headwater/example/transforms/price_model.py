import json
from statistics import linear_regression

from headwater import Input, Output, transform


@transform(orders=Input("paid_orders"), model=Output("price_model", kind="model"))
def train(orders, model):
    """A model is a versioned folder. This one is a straight line: what an order of so many items should cost."""
    items, amounts = zip(*orders.duckdb().project("items, amount::DOUBLE").fetchall(), strict=True)
    slope, intercept = linear_regression(items, amounts)
    (model.path / "line.json").write_text(json.dumps({"slope": slope, "intercept": intercept}))


@transform(Output("order_scores"), orders=Input("paid_orders"), model=Input("price_model"))
def score(orders, model):
    line = json.loads((model.path / "line.json").read_text())
    expected = f"round({line['slope']} * items + {line['intercept']}, 2)"
    return orders.duckdb().project(f"order_id, amount, {expected} AS expected, amount - expected AS surprise")
