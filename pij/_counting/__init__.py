"""Columns as tables of counts: their cells, their best codes, and a regression on those codes."""
