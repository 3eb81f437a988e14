"""OpenLineage: `reporter` notes what a batch does, and `sender`, a process of its own, tells the endpoint."""
