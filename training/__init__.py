"""Trains a link against its adversaries, and provides the resumable tasks and optimisers that audits use too."""
