"""Whether `reading.reliance` is right, and how fast it is."""
