"""Ways to find the least information that solves a task."""
