"""Readable decoders, and what can be done with one."""
