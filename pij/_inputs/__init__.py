"""Checks users' arrays, and turns them into what the networks take."""
