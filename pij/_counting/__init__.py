"""Predictors that are counted or fitted in NumPy. Arrays go in, and nothing is compiled."""
