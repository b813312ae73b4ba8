"""Keeps compiled programs between commands."""

import contextlib
import os

import jax
import platformdirs

# JAX's option -> its default, and ours.
_OPTIONS = {
    "jax_compilation_cache_max_size": (-1, 2**30),
    "jax_persistent_cache_min_compile_time_secs": (1.0, 0.1),
}


def enable() -> None:
    """Uses the user's cache folder. Each option that they have set for JAX stays as they set it."""
    if not jax.config.values["jax_enable_compilation_cache"]:
        return
    if not _is_unset("jax_compilation_cache_dir", None):
        return  # Their own cache is not ours to limit.
    folder = platformdirs.user_cache_path("pij")
    with contextlib.suppress(OSError):  # Without a cache a command is only slower.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        for option, (default, ours) in _OPTIONS.items():
            if _is_unset(option, default):
                jax.config.update(option, ours)


def _is_unset(option: str, default: object) -> bool:
    return option.upper() not in os.environ and jax.config.values[option] == default
