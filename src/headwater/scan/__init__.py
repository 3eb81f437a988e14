"""Reads a project's files and says what each one reads and writes. It runs none of them."""

from headwater.scan.scanner import Scan, scan, scan_query

__all__ = ["Scan", "scan", "scan_query"]
