from headwater import Input, Output, Var, transform


@transform(Output("big_orders"), orders=Input("paid_orders"), threshold=Var("big_order"))
def big_orders(orders, threshold):
    # .arrow(), .pandas() and .polars() work too, where those libraries are installed.
    return orders.duckdb().filter(f"amount > {float(threshold)}")
