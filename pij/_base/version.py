"""The version of pij. The build reads it here, so that a checkout needs no installed metadata."""

__version__ = "0.1.0"
