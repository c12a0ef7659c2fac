"""One spelling for a label, whichever kind of file or DataFrame it came from."""

import re
from contextlib import suppress
from datetime import datetime
from numbers import Real
from typing import Any

import numpy as np


def label(value: Any) -> str:
    """The value as text, or "" if it is missing.

    It is the same for 2, 2.0 and "2.0"; for True and "TRUE"; and for a day and its midnight.
    """
    if isinstance(value, Real) and not isinstance(value, bool):
        return "" if np.isnan(number := float(value)) else f"{number:.15g}"
    text = "" if value is None else str(value).strip()
    if time := moment(text):
        return time.isoformat(" ").removesuffix(" 00:00:00")
    if text.casefold() in ("true", "false"):
        return text.capitalize()
    text = text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text
    return "" if text in ("<NA>", "NaT") else text


def moment(text: str) -> datetime | None:
    """The time that is written as ISO 8601 has it. A lot's label, such as 20240105-01, is none."""
    if re.match(r"\d{4}-\d\d-\d\d($|[ T])", text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    return None
