"""Runs one job in a process of its own, and records how it ended."""
