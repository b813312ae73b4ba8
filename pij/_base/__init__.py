"""Types, checks, estimates and seeds, which every other layer uses."""
