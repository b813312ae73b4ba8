"""Attributions of a JAX function."""
