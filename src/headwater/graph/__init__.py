"""Which transform makes each dataset, and what follows from that."""

from headwater.graph.graph import Direction, Graph

__all__ = ["Direction", "Graph"]
