"""The shipped specs, and the schema of all specs."""
