"""Fill the placeholders in a program's input files and commands."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np

from uqpop.arrays import generator, sobol_normal
from uqpop.distributions import Initial
from uqpop.errors import UqpopError, quoted
from uqpop.models import arithmetic
from uqpop.models.outputs import UnavailableError

# `{{E}}`, `{{2 * r}}` or `{{E:12.5e}}`. Templates are bytes, so any encoding survives. Quotes, and
# commas before any parenthesis, belong to the nested braces of JSON or C.
PLACEHOLDER = re.compile(
    rb"\{\{\s*(?=[^{}:\s\"',])([^{}:\n,\"'(]*?(?:\([^{}:\n\"']*?)?)\s*(?::([^{}\n]*))?\}\}"
)
# Python's format, up to its width; the rest gives the precision and type.
_WIDTH = re.compile(r"(?:.?[<>=^])?[-+ ]?z?#?0?(\d*)(.*)")
# CalculiX and Abaqus read no further, and would drop the exponent of a longer number.
MOST_CHARACTERS = 20
# A format may round a value by up to this share of its range; the surrogate's error shows that.
BLUR = 0.05
# Placeholders are tried at this many points before any run.
TRIAL_POINTS = 16


class Placeholder:
    """One `{{formula:format}}`."""

    def __init__(self, text: bytes, names: tuple[str, ...]) -> None:
        found = PLACEHOLDER.match(text)
        assert found is not None
        self.text, self.formula, self._format = (
            (part or b"").decode(errors="replace").strip() for part in found.group(0, 1, 2)
        )
        try:
            self._compute, self.names = arithmetic.parse(self.formula, names)
        except UqpopError as error:
            raise type(error)(f"In {self.text}: {error}") from None
        parts = _WIDTH.match(self._format)
        assert parts is not None
        self._width, self._has_digits = int(parts[1] or 0), bool(parts[2])

    def value(self, inputs: Mapping[str, Any]) -> Any:
        """The formula's value. Where it has none, the run fails."""
        try:
            value = self._compute({name: _plain(inputs[name]) for name in self.names})
            if isinstance(value, str) or math.isfinite(value):
                return value
        except (ArithmeticError, ValueError):
            pass
        raise ValueError(f"{self.text} has no finite value here.")

    def write(self, value: Any) -> str:
        """The value as the program reads it: with all the digits that fit, unless formatted."""
        try:
            text = format(value, self._format)
            if isinstance(value, float) and not self._has_digits:
                room, digits = self._width or MOST_CHARACTERS, 17
                while len(text) > room and (digits := digits - 1) > 1:
                    text = format(value, f"{self._format}.{digits}")
        except ValueError as error:
            raise UqpopError(f"The placeholder {self.text} has a wrong format: {error}.") from None
        if 0 < self._width < len(text):
            raise UnavailableError(
                f"The placeholder {self.text} writes {text}, which is wider than its field of "
                f"{self._width} and would shift the next one. Widen it, give fewer digits, or "
                "leave the width out."
            )
        return text


def _plain(value: Any) -> Any:
    """Python's own numbers raise where NumPy's would warn."""
    if isinstance(value, str):
        return value
    return int(value) if isinstance(value, Integral) else float(value)


_placeholder = lru_cache(maxsize=4096)(Placeholder)


def fill(text: bytes, inputs: Mapping[str, Any]) -> bytes:
    """The text with each placeholder's value."""

    def written(found: re.Match[bytes]) -> bytes:
        placeholder = _placeholder(found[0], tuple(inputs))
        return placeholder.write(placeholder.value(inputs)).encode()

    return PLACEHOLDER.sub(written, text)


def require_placeholders(texts: Iterable[bytes], inputs: Initial) -> None:
    """Refuse a placeholder that is wrong or blurs its value, and an input that is in none."""
    found = dict.fromkeys(match[0] for text in texts for match in PLACEHOLDER.finditer(text))
    placeholders = [_placeholder(text, inputs.names) for text in found]
    used = {name for placeholder in placeholders for name in placeholder.names}
    if unused := [name for name in inputs.names if name not in used]:
        raise UqpopError(
            f"The program would never see {quoted(unused)}. "
            f"Write {{{{{unused[0]}}}}} in a template or in the command."
        )
    points = inputs.from_scores(sobol_normal(TRIAL_POINTS, len(inputs), generator(0)))
    columns = [
        inputs.decode(name, np.rint(column).astype(int) if whole else column).tolist()
        for name, column, whole in zip(inputs.names, points.T, inputs.integer, strict=True)
    ]
    samples = [dict(zip(inputs.names, row, strict=True)) for row in zip(*columns, strict=True)]
    for placeholder in placeholders:
        categories = placeholder.names & inputs.categories.keys()
        if categories and placeholder.formula not in categories:
            raise UqpopError(f"In {placeholder.text}: {quoted(categories)} is not a number.")
        _require_digits(placeholder, samples)


def _require_digits(placeholder: Placeholder, samples: list[dict[str, Any]]) -> None:
    values = []
    for sample in samples:
        with suppress(ValueError):
            values.append(placeholder.value(sample))
    if not values:
        raise UqpopError(f"{placeholder.text} has no finite value anywhere in the inputs' range.")
    texts = list(map(placeholder.write, values))
    if not isinstance(values[0], float) or not np.ptp(values):
        return
    with suppress(ValueError):  # a format such as % does not read back
        if np.abs(np.array(texts, float) - values).max() > BLUR * np.ptp(values):
            raise UqpopError(
                f"The placeholder {placeholder.text} writes {values[0]:.8g} as "
                f'{texts[0].strip()}, too coarse for the spread of "{placeholder.formula}". Give '
                "it more digits, or the format e."
            )
