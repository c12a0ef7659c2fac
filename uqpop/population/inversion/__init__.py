"""Data-consistent inversion of a distribution of outputs, which needs no fits."""
