"""How near `pij.intervene` comes to real edits, beside the usual tools."""
