"""The statistics that every verb shares: splits, intervals and linear models."""
