"""The information about a target in each set of concepts, with its doubt. Arrays go in."""
