"""Importing the libraries that only an extra installs."""

from importlib import import_module
from types import ModuleType


class MissingExtraError(ImportError, ValueError):
    """An optional library is missing. As a ValueError, the commands report it in one sentence."""


def require(module: str, extra: str, instead: str = "") -> ModuleType:
    """Import `module`, or say how to install the `extra` that has it, and what to do `instead`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs pij's extra '{extra}' ({error}). To install it, run "
            f'pip install ".[{extra}]" in your clone of pij. {instead}'.rstrip()
        ) from error
