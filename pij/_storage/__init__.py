"""Saving and loading Knowledge. docs/checkpoints.md describes the format."""

from pij._storage.folder import load, save

__all__ = ["load", "save"]
