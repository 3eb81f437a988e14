"""Partial builds of a SQL transform: what a change cannot have touched is kept.

There are three methods, and `choice` picks one for each query. `by_piece` keeps an output file for each input piece,
`by_partials` keeps partial aggregates for each, and `by_key` replaces the rows whose keys are touched. All three learn
what is touched from `changes`, and run the user's query on fewer rows through `query`.
"""
