"""Formats results as tables, plots, model cards and progress bars."""
