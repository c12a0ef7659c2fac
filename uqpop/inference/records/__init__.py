"""Priors and posteriors as versioned records, and the migration of earlier ones."""

from uqpop.inference.records.archive import restore, save

__all__ = ["restore", "save"]
