"""Errors, validation, files and seeds. This package imports nothing else from Funnel."""
