"""Inference for a whole table of individuals."""

from uqpop.inference.fleet.tables import FleetResult, infer_file, infer_fleet

__all__ = ["FleetResult", "infer_file", "infer_fleet"]
