"""Data files as people save them, turned into tables with no row dropped and no value changed."""

from headwater.connectors.files.evidence import Evidence, MustLoadAll
from headwater.connectors.files.loading import Loaded, load

__all__ = ["Evidence", "Loaded", "MustLoadAll", "load"]
