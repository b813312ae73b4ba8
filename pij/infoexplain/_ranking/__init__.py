"""Scoring and ranking explanations."""
