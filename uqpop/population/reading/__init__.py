"""A population's table, read: its individuals in a fixed order, and their coded covariates."""
