"""Data sets."""

from pij.data.digits import digits

__all__ = ["digits"]
