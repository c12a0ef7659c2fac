"""Refusals, and the checks of names and counts that every public call shares."""

from collections.abc import Collection, Hashable, Iterable
from difflib import get_close_matches
from numbers import Integral

# A field has thousands of columns; a message lists only the first few.
MOST_NAMES_LISTED = 12


class UqpopError(Exception):
    """uqpop declines to answer. The message gives the cause and the remedy."""


class UnreachableError(UqpopError):
    """A sampler found nothing under this prior that produces the data."""


class UnknownNameError(UqpopError, KeyError):
    """A name that is not a parameter, output or option here."""

    def __str__(self) -> str:
        return str(self.args[0])


def quoted(names: Iterable[object]) -> str:
    """The names in quotation marks, separated by commas."""
    words = [f'"{name}"' for name in names]
    extra = len(words) - MOST_NAMES_LISTED
    return ", ".join(words[:MOST_NAMES_LISTED]) + (f" and {extra} more" if extra > 0 else "")


def unknown_name(name: object, known: Collection[str], kind: str) -> UnknownNameError:
    """The error for a `name` that is no `kind` (such as "output"), with the nearest valid one."""
    folded = {word.casefold(): word for word in known}
    nearest = get_close_matches(str(name).casefold(), folded, n=1)
    hint = f' Did you mean "{folded[nearest[0]]}"?' if nearest else ""
    choices = f" Choose from {quoted(known)}." if known else " There are none."
    return UnknownNameError(f'Unknown {kind} "{name}".{hint}{choices}')


def require_known(names: Iterable[object], known: Collection[str], kind: str) -> None:
    """Refuse the first of `names` that is not in `known`."""
    for name in names:
        if not isinstance(name, Hashable) or name not in known:
            raise unknown_name(name, known, kind)


def require_count(value: object, name: str, least: int, most: int) -> int:
    """`value` as an integer from `least` to `most`, or a refusal naming the argument."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise UqpopError(
            f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}."
        )
    return int(value)
