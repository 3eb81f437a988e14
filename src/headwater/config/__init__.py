"""`headwater.toml`: finding it, reading it, and the settings that it holds."""

from headwater.config.loading import FILE_NAME, find_root, load, with_overrides
from headwater.config.settings import Reading, Settings, Source

__all__ = ["FILE_NAME", "Reading", "Settings", "Source", "find_root", "load", "with_overrides"]
