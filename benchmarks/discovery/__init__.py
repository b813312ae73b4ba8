"""What `pij.discover` finds, beside the usual tools."""
