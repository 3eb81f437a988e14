"""Making a write survive a power cut."""

import os


def flush_path(path: str) -> None:
    """Flush a file's bytes, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
