"""Removing a shortcut, beside LEACE, DFR and a plain refit."""
