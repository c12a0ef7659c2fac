"""Models, and the distributions of their inputs."""

from uqpop.models.initial import SCORE_LIMIT, Initial
from uqpop.models.layout import Layout
from uqpop.models.model import Model

__all__ = ["SCORE_LIMIT", "Initial", "Layout", "Model"]
