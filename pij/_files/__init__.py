"""Readers of users' files, which only the commands import."""
