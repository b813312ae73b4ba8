"""The papers' results, through the public API. Run `python -m experiments.NAME`."""
