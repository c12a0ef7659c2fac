"""Distributions, each reduced to a map from independent standard normal scores."""

from uqpop.distributions.base import SCORE_LIMIT, Law
from uqpop.distributions.convert import as_law, law_from_record
from uqpop.distributions.initial import Initial
from uqpop.distributions.joint import NormalLaw
from uqpop.distributions.named import ScipyLaw

__all__ = ["SCORE_LIMIT", "Initial", "Law", "NormalLaw", "ScipyLaw", "as_law", "law_from_record"]
