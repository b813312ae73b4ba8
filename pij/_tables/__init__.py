"""Users' tables: reading their files, and understanding their columns. Not public API."""
