"""Whether a fake explanation can win a ranking."""
