"""Figures and pages. Not public API."""
