"""Reads labelled images, assigns them to four splits, and caches them as memory-mapped arrays."""
