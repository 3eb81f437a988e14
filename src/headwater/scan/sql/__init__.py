"""Scanning SQL: one file at a time (`script`), then across files (`linking`)."""
