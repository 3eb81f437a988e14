"""Scanning Python from its syntax tree: one file at a time (`module`), then across imports (`linking`)."""
