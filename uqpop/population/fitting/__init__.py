"""Fit and identify: a mixed model of the individuals, with their noise and the model's error."""
