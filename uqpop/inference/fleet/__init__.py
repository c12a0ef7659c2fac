"""Many individuals at once, from a table or a file."""

from uqpop.inference.fleet.question import Options
from uqpop.inference.fleet.results import FleetResult, infer_fleet, predict_fleet
from uqpop.inference.fleet.running import Spread

__all__ = ["FleetResult", "Options", "Spread", "infer_fleet", "predict_fleet"]
