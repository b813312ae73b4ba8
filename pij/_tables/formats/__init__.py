"""A reader for each kind of file. None can run code from the file."""
