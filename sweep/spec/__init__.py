"""Loads and validates specs."""
