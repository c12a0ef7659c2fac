"""Noise and model error: from measurements and a model to a log density."""
