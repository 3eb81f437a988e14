"""How a query can be computed a slice at a time, so that a small change need not run it in full.

`inlining` makes one tree of a query with its CTEs, views and macros. `tracing` finds in that tree which rows of which
tables a slice of the result depends on. `aggregates` splits a GROUP BY into partial results and their sum, and
`rewriting` turns trees back into SQL. Whatever cannot be proven raises `Obstacle`, and the query then runs in full.
"""
