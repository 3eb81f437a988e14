"""The library's front door."""

from headwater.project.batches import Batch
from headwater.project.project import Project

__all__ = ["Batch", "Project"]
