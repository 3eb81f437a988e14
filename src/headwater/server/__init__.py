"""The HTTP API and the workflow page: a thin layer over the library."""
