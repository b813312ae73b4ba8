"""Results on disk. docs/reference/formats.md describes the format."""
