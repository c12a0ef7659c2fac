"""Data-consistent inversion: the ratio r that turns the initial distribution into a prior."""
