"""Figures and pages. They are not yet public API."""
