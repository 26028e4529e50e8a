"""The format of a sweep directory, and its contents in memory."""
