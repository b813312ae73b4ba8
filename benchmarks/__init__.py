"""Accuracy and speed, measured by scripts that are too long for the tests."""
