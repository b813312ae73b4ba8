"""Keeps compiled programs between commands."""

import contextlib

import jax
import platformdirs

_MOST_BYTES = 2**30


def enable() -> None:
    """Uses the user's cache folder, unless they have set JAX's own options."""
    chosen = jax.config.values
    if chosen["jax_compilation_cache_dir"] or not chosen["jax_enable_compilation_cache"]:
        return
    folder = platformdirs.user_cache_path("pij")
    with contextlib.suppress(OSError):  # Without a cache a command is only slower.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
