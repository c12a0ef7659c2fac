"""Distributions, each reduced to a map from independent standard normal scores."""

from uqpop.models.laws.base import SCORE_LIMIT, Law
from uqpop.models.laws.convert import as_law, law_from_record
from uqpop.models.laws.joint import NormalLaw
from uqpop.models.laws.named import ScipyLaw

__all__ = ["SCORE_LIMIT", "Law", "NormalLaw", "ScipyLaw", "as_law", "law_from_record"]
